"""The plot of a measurement: the fit, the flow, and the map if there is one."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rtcontrol.analyses.diffusion.diffusometer import Diffusometer, Estimate
from rtcontrol.analyses.diffusion.flow_warp import NODES
from rtcontrol.interfaces.arrays import Array

_FITS = ("lag 1 against lag 0", "lag 2 against lag 1")
_BINS = 24


def plot(path: Path, meter: Diffusometer, estimate: Estimate, frame: Array, map_um2_s: Array | None) -> None:
    count = 2 if map_um2_s is None else 3
    figure = Figure(figsize=(5.2 * count, 4.4), layout="constrained")
    axes = figure.subplots(1, count)
    width, height = frame.shape[::-1] * meter.scale.sides_um
    diffusion, stderr = estimate.diffusion_um2_s, estimate.stderr_um2_s
    axes[0].set_title(f"D = {diffusion:.3g} ± {stderr:.2g} µm²/s, from the {estimate.method}")
    if meter.rings:  # tracks can give D where no spectrum could be fitted
        _fit(axes[0], meter, estimate)
    _flow(axes[1], estimate.flow_um_s, frame, (width, height))
    if map_um2_s is not None:
        figure.colorbar(axes[2].imshow(map_um2_s, extent=(0, width, height, 0)), label="D (µm²/s)")
        axes[2].set(title="Map of D", xlabel="x (µm)")
    figure.savefig(path, dpi=100)


def _fit(axes: Axes, meter: Diffusometer, estimate: Estimate) -> None:
    """Diffusion puts the decay rates on a line through the origin. A point's area is its weight in the fit."""
    rings = np.hstack(meter.rings)
    q2, used = rings[0] / meter.scale.sides_um.max() ** 2, int(estimate.guarded)
    bins = (np.sqrt(q2 / q2.max()) * _BINS).astype(int) if len(meter.rings) > 1 else np.arange(len(q2))
    for number, name in enumerate(_FITS):
        rates, weights = np.nan_to_num(rings[1 + number]) * meter.scale.fps, rings[3 + number]
        totals = np.bincount(bins, weights)
        shown = totals > 1e-3 * totals.max()
        x, y = (np.bincount(bins, weights * each)[shown] / totals[shown] for each in (q2, rates))
        colours = {"color": "C0"} if number == used else {"facecolors": "none", "edgecolors": "0.55"}
        label = name + (", used" if number == used and estimate.method == "spectrum" else "")
        axes.scatter(x, y, 4 + 70 * totals[shown] / totals.max(), label=label, **colours)  # type: ignore[arg-type]
    ends, diffusion, margin = np.array([0, 1.05 * q2.max()]), estimate.diffusion_um2_s, 1.96 * estimate.stderr_um2_s
    axes.plot(ends, diffusion * ends, "C1", linewidth=1, label="q²D, with its 95% interval")
    axes.fill_between(ends, (diffusion - margin) * ends, (diffusion + margin) * ends, color="C1", alpha=0.2, lw=0)
    axes.set(xlim=ends, ylim=(0, 1.3 * diffusion * ends[1]), xlabel="q² (rad²/µm²)", ylabel="decay rate (1/s)")
    axes.legend(frameon=False, loc="upper left")


def _flow(axes: Axes, flow_um_s: Array, frame: Array, field_um: tuple[float, float]) -> None:
    low, high = np.percentile(frame, (0.1, 99.9))
    axes.imshow(frame, "gray", vmin=low, vmax=high, extent=(0, field_um[0], field_um[1], 0))
    some = slice(2, None, 6)
    arrows, places = flow_um_s[some, some], (np.linspace(0, side, NODES)[some] for side in field_um)
    fastest = float(np.linalg.norm(arrows, axis=2).max())
    axes.quiver(
        *places, arrows[..., 0], arrows[..., 1], color="C1", angles="xy", pivot="mid", scale=14 * fastest + 1e-9
    )
    axes.set(title=f"Flow, up to {fastest:.2g} µm/s", xlabel="x (µm)", ylabel="y (µm)")
