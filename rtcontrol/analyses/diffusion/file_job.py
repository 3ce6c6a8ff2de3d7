"""Measure diffusion in a whole video, and write the outputs."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.analyses.diffusion.diffusometer import Estimate, Scale
from rtcontrol.analyses.diffusion.measurement import Measurement
from rtcontrol.analyses.diffusion.sample import QUANTITIES
from rtcontrol.analyses.diffusion.settings import DiffusionSettings
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.runtime.file_runner import FileRun
from rtcontrol.storage.outputs import replacing
from rtcontrol.storage.videos.video import Video

FORMAT_VERSION = 1

_LATE = 0.5  # a frame interval that differs from the median by this fraction starts a new block
_FLOW_NODES = slice(None, None, 4)


@dataclass(frozen=True)
class Diffusometry:
    settings: DiffusionSettings
    pixel_size_um: float | None
    fps: float | None
    exposure_ms: float | None
    as_json: bool

    def __call__(self, run: FileRun, picture: Path | None, flow: Path | None) -> str:
        scale, first = self._scale(run.video), run.video.first()
        measurement = Measurement(first.shape, scale, self.settings.network(first.shape), self.settings.map_cells)
        gaps, meter, cells = _gaps(run.video), measurement.meter, measurement.cells
        for number, frame in enumerate(run.counted(run.video)):
            if number in gaps:
                measurement.interrupt()
            measurement.add(frame)
        measurement.interrupt()
        if (self.exposure_ms or 0) > 1.02 * (period_ms := 1000 / meter.scale.fps):
            raise InputError(f"--exposure-ms is longer than the {period_ms:.3g} ms between the frames.")
        estimate, mapped = measurement.estimate(), cells.map_um2_s() if cells.meters else None
        if picture:
            from rtcontrol.analyses.diffusion.plot import plot  # matplotlib takes longer to load than a clip to measure

            with replacing(picture) as partial:
                plot(partial, meter, estimate, first, None if mapped is None else mapped[0])
        if flow:
            _write_flow(flow, estimate.flow_um_s, first.shape, run.video.origin_px, scale.sides_um)
        facts = self._facts(run.video.path, measurement, estimate, mapped)
        return json.dumps(facts, allow_nan=False) if self.as_json else _sentences(facts)

    def _scale(self, video: Video) -> Scale:
        pixel_size_um, fps = self.pixel_size_um or video.pixel_size_um, self.fps or video.fps
        if not (pixel_size_um and fps):
            wanted = (("pixel size", "--pixel-size-um", pixel_size_um), ("frame rate", "--fps", fps))
            names, options = zip(*((name, option) for name, option, value in wanted if not value), strict=True)
            raise InputError(f"{video.path} does not state its {' or its '.join(names)}. Give {' and '.join(options)}.")
        return Scale(pixel_size_um, fps, (self.exposure_ms or video.exposure_ms or 0) / 1000, video.pixel_aspect)

    def _facts(self, path: Path, measurement: Measurement, estimate: Estimate, mapped: Array | None) -> dict[str, Any]:
        scale = measurement.scale
        facts: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "video": str(path),
            "diffusion_um2_s": estimate.diffusion_um2_s,
            "stderr_um2_s": estimate.stderr_um2_s,
            "model": Path(self.settings.model).stem,
            "guarded": estimate.guarded,
            "method": estimate.method,
            "frames": measurement.frames,
            "frames_repeated": measurement.repeats,
            "frames_used": estimate.frames,
            "pixel_size_um": scale.pixel_size_um,
            "pixel_aspect": scale.pixel_aspect,
            "fps": scale.fps,
            "exposure_ms": 1000 * scale.exposure_s or None,
            "mean_flow_um_s": estimate.flow_um_s.mean(axis=(0, 1)).tolist(),
            "fastest_flow_um_s": float(np.linalg.norm(estimate.flow_um_s[4:-4, 4:-4], axis=2).max()),
        }
        if derived := self.settings.derived(estimate.diffusion_um2_s, estimate.stderr_um2_s):
            name, value, stderr = derived
            if math.isnan(value):
                raise InputError(
                    f"{path}: D is {estimate.diffusion_um2_s:.3g} µm²/s, which beads of that diameter have in liquid "
                    "water at no temperature. Check --diameter-um, or give --temperature-c to get the viscosity."
                )
            facts |= {name: value, f"stderr_{name}": stderr}
        if mapped is not None:
            facts["map_um2_s"], facts["map_stderr_um2_s"] = np.where(np.isnan(mapped), None, mapped).tolist()  # type: ignore[call-overload]
        return facts


def _gaps(video: Video) -> set[int]:
    """The frames that do not follow the one before at the usual interval."""
    times = video.times_s if video.numbers is None else video.numbers
    if times is None or len(times) < 2:
        return set()
    steps = np.diff(times)
    usual = np.median(steps)
    return set((1 + np.flatnonzero(np.abs(steps - usual) > _LATE * usual)).tolist()) if usual > 0 else set()


def _write_flow(
    path: Path, flow_um_s: Array, shape: tuple[int, ...], origin_px: tuple[int, int], sides_um: Array
) -> None:
    flow_um_s = flow_um_s[_FLOW_NODES, _FLOW_NODES]
    places = np.meshgrid(*((origin_px + np.linspace(0, np.subtract(shape[::-1], 1), len(flow_um_s))) * sides_um).T)
    rows = np.dstack([*places, flow_um_s]).reshape(-1, 4)
    with replacing(path) as partial:
        np.savetxt(partial, rows, "%.5g", ",", header="x_um,y_um,vx_um_s,vy_um_s", comments="")


def _sentences(facts: dict[str, Any]) -> str:
    diffusion, stderr = facts["diffusion_um2_s"], facts["stderr_um2_s"]
    used = (
        facts["frames_used"] if facts["frames_used"] == facts["frames"] else "{frames_used} of {frames}".format(**facts)
    )
    size = f"{facts['pixel_size_um']:.4g}"
    if facts["pixel_aspect"] != 1:
        size += f" × {facts['pixel_size_um'] / facts['pixel_aspect']:.4g}"
    lines = [
        f"{facts['video']}: D = {_with_error(diffusion, stderr)} µm²/s (standard error), "
        f"from {used} frames at {facts['fps']:g} fps and {size} µm a pixel.",
        "Flow: {:.3g} µm/s along x and {:.3g} along y on average, and up to {:.3g}.".format(
            *facts["mean_flow_um_s"], facts["fastest_flow_um_s"]
        ),
    ]
    for name, (word, unit) in QUANTITIES.items():
        if f"stderr_{name}" in facts:
            lines.append(f"{word}: {_with_error(facts[name], facts['stderr_' + name])} {unit}.")
    if facts["frames_repeated"]:
        lines.append(f"{facts['frames_repeated']} frames repeat the frame before. D is from the others, at their rate.")
    if facts["method"] == "tracks":
        lines.append("The particles are few, so D is from their tracks.")
    if facts["guarded"]:
        lines.append("The frames hold motion blur or compression noise, so the fit that is robust to it was used.")
    if "map_um2_s" in facts:
        lines.append("Map of D, in µm²/s:")
        lines += ["".join("–".rjust(9) if d is None else f"{d:9.3g}" for d in row) for row in facts["map_um2_s"]]
    return "\n".join(lines)


def _with_error(value: float, stderr: float) -> str:
    places = max(0, 1 - math.floor(math.log10(stderr)))
    return f"{value:.{places}f} ± {stderr:.{places}f}"
