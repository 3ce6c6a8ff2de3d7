"""Score detectors on the standard cases or on a recipe's own scenes."""

from rtcontrol.analyses.particles.detector import Detector
from rtcontrol.interfaces.errors import InputError
from rtcontrol_models.particles import cases, report
from rtcontrol_models.particles.recipe import load_recipe
from rtcontrol_models.particles.sources import scenes_for
from rtcontrol_models.tasks import Evaluation


def evaluate(exam: Evaluation) -> str:
    detectors = {name: Detector(name, provider=exam.provider) for name in exam.models}
    classes = next(iter(detectors.values())).spec.classes
    own = scenes_for(*load_recipe(exam.recipe)) if exam.recipe else None
    for name, detector in detectors.items():
        if detector.classes != tuple(each.name for each in (own.classes if own else classes)):
            other = "recipe" if own else "first model"
            raise InputError(f"{name} has other classes than the {other}: {', '.join(detector.classes)}")
    chosen = cases.recipe_cases(own) if own else cases.standard_cases(classes)
    exam.progress(total=len(chosen) * len(detectors))
    scores = {
        name: cases.evaluate(detector, chosen, classes, exam.scenes, exam.seed, lambda: exam.progress(advance=1))
        for name, detector in detectors.items()
    }
    report.plot(scores, classes, exam.picture)
    return report.tables(scores, classes)
