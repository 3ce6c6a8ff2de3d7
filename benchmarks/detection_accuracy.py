"""The default detector beside the shipped TinyYOLOv2, and a trackpy that is tuned anew for every case."""

from functools import partial

import numpy as np
from peers import tuned_trackpy

from rtcontrol import Detector
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles import test_scenes
from rtcontrol_models.particles.cases import AUTHORS, FAINT, MONOLAYER, SNR, UNEQUAL, Case, evaluate, standard_cases
from rtcontrol_models.tables import markdown

FRAMES, SEED = 100, 2027


def describe(result, classifies):
    if not len(result.labels):
        return f"{result.false} phantoms"
    text = f"{result.recall:.1%} / {result.precision:.1%} / {result.rmse_px():.3f}".replace("nan%", "–").replace(
        "nan", "–"
    )
    if classifies and len(set(result.labels)) > 1:
        text += f", class {result.class_accuracy:.1%}"
    if classifies and set(result.labels) == {p.JANUS}:
        text += f", {result.angle_error_deg():.1f}°"
    return text


def main():
    finders = {"rtcontrol": Detector(provider="cpu"), "TinyYOLOv2": Detector("tinyyolov2", provider="cpu")}
    classes = finders["rtcontrol"].spec.classes
    standard = standard_cases(classes)
    cases = {Case(SNR, 10): standard[Case(SNR, 10)]}
    for each in test_scenes.usual_species(classes)[:3]:
        cases[Case(f"{classes[each.label].name} alone, at SNR", 10)] = partial(
            test_scenes.scattered, species=[each], snr=10
        )
    others = [Case(FAINT, 2), Case("spots of s = 2 px, at SNR", 2), Case(AUTHORS, 1)]
    others += [Case(UNEQUAL.format("spot"), 10), Case(UNEQUAL.format("ring"), 10), Case("chains of touching rings")]
    others += [Case(MONOLAYER.format(name)) for name in ("spot", "disc", "ring")]
    cases |= {case: standard[case] for case in others + [case for case in standard if case.series.startswith("empty")]}
    lone = partial(test_scenes.scattered, species=[test_scenes.Species(p.SPOT, p.SPOT, (4, 4))], snr=2, across=1)
    cases[Case("one spot of s = 2 px in a frame, at SNR", 2)] = lone
    rows = []
    for case, draw in cases.items():
        rng, own = np.random.default_rng(1), dict(finders)
        if not case.series.startswith("empty"):
            own["trackpy"] = tuned_trackpy([draw(rng) for _ in range(2)], classes)
        cells = [
            describe(
                evaluate(find, {case: draw}, classes, FRAMES // (10 if "monolayer" in case.series else 1), SEED, list)[
                    case
                ],
                name != "trackpy",
            )
            for name, find in own.items()
        ]
        rows.append([case.title, *cells, ""][:4])
    print(f"Recall / precision / RMSE in px, over {FRAMES} frames each\n")
    print(markdown(["Case", *finders, "trackpy"], rows))


if __name__ == "__main__":
    main()
