"""`rtcontrol evaluate` for DPD models: the paper's table, plus the spectral estimator."""

from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.diffusion_optics import SHAPES
from rtcontrol_models.diffusion import test_scenes
from rtcontrol_models.tables import markdown
from rtcontrol_models.tasks import Evaluation


def evaluate(request: Evaluation) -> str:
    if request.recipe:
        raise InputError("Diffusion models are scored on the paper's clips, and take no --recipe.")
    methods = {name: test_scenes.estimator(name, request.provider) for name in request.models}
    methods["spectral"] = test_scenes.estimator(None)
    request.progress(total=len(SHAPES) * request.scenes)
    scores = defaultdict[tuple[str, str], dict[str, test_scenes.Score]](lambda: defaultdict(test_scenes.Score))
    for shape in SHAPES:
        for clip, frames in test_scenes.clips(shape, request.scenes, request.seed):
            for name, method in methods.items():
                found = method(frames)
                scores[shape, "all"][name].add(clip, found)
                scores[shape, clip.flow][name].add(clip, found)
            request.progress(advance=1)
    titles = [Path(name).stem for name in methods]
    figure = Figure((10, 4.6), layout="constrained")
    for axes, shape in zip(figure.subplots(1, len(SHAPES)), SHAPES, strict=True):
        for title, score in zip(titles, scores[shape, "all"].values(), strict=True):
            truths, estimates, errors = score.answered()
            axes.errorbar(truths, estimates - truths, 1.96 * errors, fmt=".", lw=0.7, label=title.replace("$", r"\$"))
        axes.axhline(0, color="k", linewidth=0.5)
        axes.set(title=shape, xlabel="true D (µm²/s)", ylabel="error, with its 95% interval (µm²/s)")
    figure.axes[0].legend(frameon=False)
    figure.savefig(request.picture, dpi=100)
    table = markdown(["Beads", "Flow", *titles], [[*case, *map(str, row.values())] for case, row in scores.items()])
    return f"{table}\n\nMean absolute error in µm²/s / share of 95% intervals that hold the truth."
