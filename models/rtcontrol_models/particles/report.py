"""An evaluation as Markdown tables and as plots."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rtcontrol.analyses.particles.spec import ParticleClass
from rtcontrol_models.particles.cases import ENCOUNTER, SNR, UNEQUAL, Case
from rtcontrol_models.particles.scoring import Score
from rtcontrol_models.tables import markdown

Scores = Mapping[str, Mapping[Case, Score]]  # by detector

_SPOT_BOUND_PX = 2 / math.sqrt(math.pi)  # the Cramér–Rao bound at SNR 1, for a Gaussian of any width
_DASHES = ("-", "--", ":", "-.")


def _figure(value: float, pattern: str) -> str:
    return "" if math.isnan(value) else format(value, pattern)


def _main_case(scores: Mapping[Case, Score]) -> Case:
    return Case(SNR, 10) if Case(SNR, 10) in scores else next(iter(scores))


def tables(scores: Scores, classes: Sequence[ParticleClass]) -> str:
    names, parts = [each.name for each in classes], []
    for detector, own in scores.items():
        rows = [
            [
                case.title,
                *(_figure(share, ".1%") for share in (each.recall, each.precision if len(each.labels) else math.nan)),
                _figure(each.class_accuracy, ".1%"),
                _figure(each.rmse_px(), ".3f"),
                _figure(each.angle_error_deg(), ".2f"),
                f"{each.false / each.frames:.2f}",
            ]
            for case, each in own.items()
        ]
        header = ["Case", "Recall", "Precision", "Class", "RMSE px", "Angle °", "False a frame"]
        main = own[_main_case(own)]
        by_class = [
            [name, *map(str, counts), _figure(main.rmse_px(label), ".3f"), _figure(main.angle_error_deg(label), ".2f")]
            for label, (name, counts) in enumerate(zip(names, main.confusion(len(names)), strict=True))
        ]
        parts += [
            f"## {detector}",
            markdown(header, rows),
            f"What each class was taken for ({_main_case(own).title}):",
            markdown(["Truth", *names, "missed", "RMSE px", "Angle °"], by_class),
        ]
    return "\n\n".join(parts) + "\n"


def plot(scores: Scores, classes: Sequence[ParticleClass], path: Path) -> None:
    swept = any(case.series == SNR for case in next(iter(scores.values())))
    figure = Figure(figsize=(15, 8.5) if swept else (6, 5), layout="constrained")
    if swept:
        *panels, last = figure.subplots(2, 3).flat
        _plot_sweeps(panels, scores, classes)
    _plot_confusion(last if swept else figure.subplots(), scores, classes)
    figure.savefig(path, dpi=90)


def _plot_sweeps(panels: Sequence[Axes], scores: Scores, classes: Sequence[ParticleClass]) -> None:
    found, position, angle, encounters, unequal = panels

    def curve(axes: Axes, series: str, colour: int, name: str, measure: Callable[[Score], float]) -> None:
        for n, own in enumerate(scores.values()):
            points = [(case.value, measure(each)) for case, each in own.items() if case.series == series]
            if any(not math.isnan(y) for _, y in points):
                style = {"color": f"C{colour}", "linestyle": _DASHES[n % 4], "label": "" if n else _plain(name)}
                axes.plot(*zip(*points, strict=True), ".", **style)  # type: ignore[arg-type]

    curve(found, SNR, 0, "recall", lambda each: each.recall)
    curve(found, SNR, 1, "precision", lambda each: each.precision)
    curve(found, SNR, 2, "right class", lambda each: each.class_accuracy)
    for label, each in enumerate(classes):
        curve(position, SNR, label, each.name, partial(Score.rmse_px, label=label))
        curve(angle, SNR, label, each.name, partial(Score.angle_error_deg, label=label))
        curve(encounters, ENCOUNTER.format(each.name), label, each.name, lambda each: each.recall)
        curve(unequal, UNEQUAL.format(each.name), label, each.name, lambda each: each.recall)
    position.plot([1, 100], [_SPOT_BOUND_PX, _SPOT_BOUND_PX / 100], color="0.7", zorder=0, label="bound for a spot")
    for n, detector in enumerate(scores):
        found.plot([], [], color="black", linestyle=_DASHES[n % 4], label=_plain(detector))
    found.set(title="Detection", xlabel="SNR", xscale="log", ylim=(0, 1.03))
    position.set(title="Position error", xlabel="SNR", ylabel="RMSE (px)", xscale="log", yscale="log")
    angle.set(title="Angle error", xlabel="SNR", ylabel="median (°)", xscale="log", yscale="log")
    encounters.set(title="Close encounters, SNR 10", xlabel="distance (diameters)", ylabel="recall", ylim=(0, 1.03))
    unequal.set(title="Unequal neighbours, the dimmer at SNR 5", xlabel="brightness ratio", ylabel="recall")
    unequal.set_ylim(0, 1.03)
    for axes in panels:
        axes.grid(alpha=0.3)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=9)


def _plot_confusion(axes: Axes, scores: Scores, classes: Sequence[ParticleClass]) -> None:
    detector, own = next(iter(scores.items()))
    names, counts = [_plain(each.name) for each in classes], own[_main_case(own)].confusion(len(classes))
    axes.imshow(counts, cmap="Blues", vmax=2 * counts.max() + 1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, str(count), ha="center", va="center")
    axes.set_xticks(range(len(names) + 1), [*names, "missed"])
    axes.set_yticks(range(len(names)), names)
    axes.set(title=f"{_plain(detector)}: {_main_case(own).title}", xlabel="taken for", ylabel="truth")


def _plain(text: str) -> str:
    """Escape dollar signs, which Matplotlib reads as mathtext."""
    return text.replace("$", r"\$")
