"""Measure diffusion in a whole video, and write the outputs."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from rtcontrol.analyses.diffusion.diffusometer import Estimate, Scale
from rtcontrol.analyses.diffusion.errors import unknown_scale
from rtcontrol.analyses.diffusion.measurement import Measurement
from rtcontrol.analyses.diffusion.sample import QUANTITIES
from rtcontrol.analyses.diffusion.settings import DiffusionSettings
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.validation import validated
from rtcontrol.runtime.file_runner import FileRun, WarningLine
from rtcontrol.storage import output_formats as formats
from rtcontrol.storage.outputs import atomic_write
from rtcontrol.storage.overwriting import check_outputs
from rtcontrol.storage.videos.video import Video

FORMAT_VERSION = 1
FLOW_COLUMNS = ["x_um", "y_um", "vx_um_s", "vy_um_s"]

_GAP_FRACTION = 0.5  # a frame interval that differs from the median by this fraction starts a new block
_FLOW_NODES = slice(None, None, 4)


@dataclass(frozen=True)
class Diffusometry:
    settings: DiffusionSettings
    pixel_size_um: float | None
    fps: float | None
    exposure_ms: float | None
    as_json: bool

    @classmethod
    def of(
        cls, pixel_size_um: float | None, fps: float | None, exposure_ms: float | None, as_json: bool, **values: Any
    ) -> Self:
        """Check the options. `values` are fields of `DiffusionSettings`."""
        for name, value in (("pixel-size-um", pixel_size_um), ("fps", fps), ("exposure-ms", exposure_ms)):
            if value is not None and not 1e-6 <= value <= 1e7:
                raise InputError(f"--{name} is {value:g}, and must be above zero: from 1e-6 to 1e7.")
        return cls(validated(DiffusionSettings, values), pixel_size_um, fps, exposure_ms, as_json)

    def check_outputs(
        self, videos: Sequence[Path], pictures: Sequence[Path | None], flows: Sequence[Path | None], overwrite: bool
    ) -> None:
        check_outputs([(formats.PLOT, pictures), (formats.CSV, flows)], [*videos, Path(self.settings.model)], overwrite)

    def __call__(self, run: FileRun, picture: Path | None, flow: Path | None) -> str:
        (report, _), lines = self.measure(run, picture, flow)
        return json.dumps(report, allow_nan=False) if self.as_json else "\n".join(lines)

    def measure(
        self, run: FileRun, picture: Path | None, flow: Path | None
    ) -> tuple[tuple[dict[str, Any], Array], list[str]]:
        """The report and the rows of the flow field; and the summary."""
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

            with atomic_write(picture) as partial:
                plot(partial, meter, estimate, first, None if mapped is None else mapped[0])
        flow_rows = _flow_rows(estimate.flow_um_s, first.shape, run.video.origin_px, scale.sides_um)
        if flow:
            with atomic_write(flow) as partial:
                np.savetxt(partial, flow_rows, "%.5g", ",", header=",".join(FLOW_COLUMNS), comments="")
        report = self._report(run.video.path, measurement, estimate, mapped)
        return (report, flow_rows), _summary(report)

    def _scale(self, video: Video) -> Scale:
        pixel_size_um, fps = self.pixel_size_um or video.pixel_size_um, self.fps or video.fps
        if not (pixel_size_um and fps):
            raise unknown_scale(("pixel_size_um",) * (not pixel_size_um) + ("fps",) * (not fps))
        return Scale(pixel_size_um, fps, (self.exposure_ms or video.exposure_ms or 0) / 1000, video.pixel_aspect)

    def _report(self, path: Path, measurement: Measurement, estimate: Estimate, mapped: Array | None) -> dict[str, Any]:
        scale = measurement.scale
        report: dict[str, Any] = {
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
            report |= {name: value, f"stderr_{name}": stderr}
        if mapped is not None:
            report["map_um2_s"], report["map_stderr_um2_s"] = np.where(np.isnan(mapped), None, mapped).tolist()  # type: ignore[call-overload]
        return report


def _gaps(video: Video) -> set[int]:
    """The frames that do not follow the one before at the usual interval."""
    times = video.times_s if video.numbers is None else video.numbers
    if times is None or len(times) < 2:
        return set()
    steps = np.diff(times)
    usual = np.median(steps)
    return set((1 + np.flatnonzero(np.abs(steps - usual) > _GAP_FRACTION * usual)).tolist()) if usual > 0 else set()


def _flow_rows(flow_um_s: Array, shape: tuple[int, ...], origin_px: tuple[int, int], sides_um: Array) -> Array:
    flow_um_s = flow_um_s[_FLOW_NODES, _FLOW_NODES]
    places = np.meshgrid(*((origin_px + np.linspace(0, np.subtract(shape[::-1], 1), len(flow_um_s))) * sides_um).T)
    return np.dstack([*places, flow_um_s]).reshape(-1, 4)


def _summary(report: dict[str, Any]) -> list[str]:
    diffusion, stderr = report["diffusion_um2_s"], report["stderr_um2_s"]
    used = (
        report["frames_used"]
        if report["frames_used"] == report["frames"]
        else "{frames_used} of {frames}".format(**report)
    )
    size = f"{report['pixel_size_um']:.4g}"
    if report["pixel_aspect"] != 1:
        size += f" × {report['pixel_size_um'] / report['pixel_aspect']:.4g}"
    lines = [
        f"{report['video']}: D = {_with_error(diffusion, stderr)} µm²/s (standard error), "
        f"from {used} frames at {report['fps']:g} fps and {size} µm a pixel.",
        "Flow: {:.3g} µm/s along x and {:.3g} along y on average, and up to {:.3g}.".format(
            *report["mean_flow_um_s"], report["fastest_flow_um_s"]
        ),
    ]
    for name, (word, unit) in QUANTITIES.items():
        if f"stderr_{name}" in report:
            lines.append(f"{word}: {_with_error(report[name], report['stderr_' + name])} {unit}.")
    if report["frames_repeated"]:
        lines.append(WarningLine(f"{report['frames_repeated']} frames repeat the frame before. They were left out."))
    if report["method"] == "tracks":
        lines.append("The particles are few, so D is from their tracks.")
    if report["guarded"]:
        lines.append("The frames hold motion blur or compression noise, so the fit that is robust to it was used.")
    if "map_um2_s" in report:
        lines.append("Map of D, in µm²/s:")
        lines += ["".join("–".rjust(9) if d is None else f"{d:9.3g}" for d in row) for row in report["map_um2_s"]]
    return lines


def _with_error(value: float, stderr: float) -> str:
    places = max(0, 1 - math.floor(math.log10(stderr)))
    return f"{value:.{places}f} ± {stderr:.{places}f}"
