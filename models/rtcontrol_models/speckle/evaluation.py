"""`rtcontrol evaluate` for flow models: the paper's comparison, and the linearity of each channel."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rtcontrol.analyses.speckle.estimator import FIT
from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.analyses.speckle.network import FlowNetwork
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.speckle.model import RATE_PER_MM_S
from rtcontrol_models.speckle import test_scenes
from rtcontrol_models.speckle.phantoms import CHANNELS
from rtcontrol_models.tables import markdown
from rtcontrol_models.tasks import Evaluation

_SHOWN = ("fit, σ 2 px", "pixelwise fit")


def evaluate(evaluation: Evaluation) -> str:
    if evaluation.recipe:
        raise InputError("Flow models are scored on simulated channels, and take no --recipe.")
    names = [name for name in evaluation.models if name != FIT]
    networks = {name: FlowNetwork(name, "cpu") for name in names}
    spec = networks[names[0]].spec
    schedules = {"One frame for each exposure": Schedule.cycling(spec.exposures_ms)}
    if sums := spec.as_sums():
        schedules[f"Sums of {sums.frames} frames"] = sums
    models = {Path(name).stem: test_scenes.estimator(name, evaluation.provider) for name in names}
    methods, parts = models | test_scenes.baselines(), []
    evaluation.progress(total=len(schedules) * (evaluation.scenes + len(CHANNELS)))
    figure = Figure(figsize=(2.6 * (len(models) + 4), 2.8 * len(schedules)), layout="constrained")
    rows = figure.subplots(len(schedules), len(models) + 4, squeeze=False)
    for (title, schedule), axes in zip(schedules.items(), rows, strict=True):
        rng = np.random.default_rng([evaluation.seed, schedule.frames])
        scores, maps = defaultdict[str, list[tuple[float, ...]]](list), dict[str, Array]()
        for number, shot in enumerate(test_scenes.paper_shots(schedule, evaluation.scenes, rng)):
            found = {name: method(shot) for name, method in methods.items()}
            for name, speeds in found.items():
                scores[name].append(test_scenes.scores(speeds, shot.phantom))
            if number == evaluation.scenes // 2:
                maps = {"truth": shot.phantom.rates / RATE_PER_MM_S} | {
                    name: found[name] for name in (*models, *_SHOWN)
                }
            evaluation.progress(advance=1)
        table = [[name, *(f"{mean:.3g}" for mean in np.mean(each, axis=0))] for name, each in scores.items()]
        parts.append(f"{title}, {evaluation.scenes} phantoms:\n\n{markdown(['Method', *test_scenes.METRICS], table)}")
        for axis, (name, speeds) in zip(axes, maps.items(), strict=False):
            axis.imshow(speeds, cmap="inferno", vmin=0, vmax=1.2 * maps["truth"].max())
            axis.set(title=name, xticks=[], yticks=[])
        axes[0].set_ylabel(title)
        lines = {name: [name] for name in (*models, _SHOWN[0])}
        for width_um in CHANNELS:
            shots = list(test_scenes.flow_series(width_um, schedule, 3.0, 1000.0, 0.9, rng))
            true = np.array(
                [test_scenes.channel_mean(shot.phantom.rates / RATE_PER_MM_S, shot.phantom) for shot in shots]
            )
            for name, cells in lines.items():
                means = np.array([test_scenes.channel_mean(methods[name](shot), shot.phantom) for shot in shots])
                cells.append("{:.2f}, {:.3f}".format(*test_scenes.line(true, means)))
                if name == next(iter(models)):
                    axes[-1].loglog(true, means, ".", label=f"{width_um} µm")
            evaluation.progress(advance=1)
        axes[-1].plot((0.4, 35), (0.4, 35), "k", linewidth=0.5)
        axes[-1].set(title=next(iter(models)), xlabel="true mean speed, mm/s", ylabel="found")
        axes[-1].legend(fontsize=7)
        header = ["Slope, R²", *(f"{width_um} µm" for width_um in CHANNELS)]
        parts.append(markdown(header, list(lines.values())))
    figure.savefig(evaluation.picture, dpi=80)
    return "\n\n".join(parts)
