"""Map the flow in every set of a stack, and write the outputs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rtcontrol.analyses.speckle import colours, time_courses
from rtcontrol.analyses.speckle.analyzer import SpeckleSettings
from rtcontrol.analyses.speckle.calibration import Calibration
from rtcontrol.analyses.speckle.estimator import INDEX
from rtcontrol.analyses.speckle.exposures import FrameSet
from rtcontrol.analyses.speckle.stacks import Stack
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.validation import validated
from rtcontrol.runtime.file_runner import FileRun, WarningLine, require_positive
from rtcontrol.runtime.threads import parallel_map
from rtcontrol.storage import output_formats as formats
from rtcontrol.storage.flow_maps import map_writer, write_courses
from rtcontrol.storage.images import write_png
from rtcontrol.storage.outputs import atomic_write
from rtcontrol.storage.overwriting import check_outputs
from rtcontrol.storage.videos.video import Video

_MUCH_MASKED = 0.01  # of the pixels
_BASELINE_SHARE = 0.1  # of the stack
_MAX_PX_AT_ONCE = 100_000_000  # over all exposures; each pixel needs about 20 bytes during processing


class Averages(NamedTuple):
    """What is kept of the maps, which are written one at a time."""

    mean: Array  # over time
    times_s: Array
    names: list[str]  # of the regions
    flows: Array  # (times, regions)
    changes: Array  # likewise, relative to the baseline
    metadata: dict[str, Any]


def settings_of(
    exposures_ms: str | float | Sequence[float] | None = None,
    frame_ms: float | None = None,
    offset: float | None = None,
    gain: float | None = None,
    **values: Any,
) -> SpeckleSettings:
    """Check the options. `values` are fields of `SpeckleSettings`, and None leaves a field at its default."""
    if exposures_ms is not None and frame_ms is not None:
        raise InputError("Give either --exposures-ms or --frame-ms, not both.")
    require_positive(frame_ms=frame_ms, gain=gain, beta=values.get("beta"))
    try:
        listed = exposures_ms.split(",") if isinstance(exposures_ms, str) else exposures_ms
        exposures = None if listed is None else [float(each) for each in np.ravel(listed)]
    except ValueError:
        raise InputError(f"--exposures-ms is {exposures_ms!r}, and must be numbers such as 1,2,5.") from None
    values |= {"exposures_ms": exposures, "frame_ms": frame_ms, "offset_adu": offset, "electrons_per_adu": gain}
    return validated(SpeckleSettings, {name: value for name, value in values.items() if value is not None})


@dataclass(frozen=True)
class FlowMapping:
    settings: SpeckleSettings
    fps: float | None
    regions: Sequence[time_courses.Region]
    baseline_s: float | None

    @classmethod
    def of(cls, fps: float | None, regions: Sequence[str], baseline_s: float | None, raw: bool, **values: Any) -> Self:
        """Check the options. `values` are for `settings_of`."""
        require_positive(fps=fps, baseline_s=baseline_s)
        if raw and (values.get("gain") or values.get("calibration")):
            raise InputError("--raw cannot be combined with --gain or --calibration.")
        settings = settings_of(**values, corrects_noise=not raw)
        parsed = [time_courses.Region.parse(str(text), number) for number, text in enumerate(regions, 1)]
        if len({each.name for each in parsed}) < len(parsed):
            raise InputError("--region: two regions have the same name.")
        return cls(settings, fps, parsed, baseline_s)

    def check_outputs(self, stacks: Sequence[Path], outputs: Sequence[Sequence[Path | None]], overwrite: bool) -> None:
        """`outputs` has a path for each stack, for each of the outputs of `measure`."""
        kinds = formats.FLOW_MAPS, formats.PICTURE, formats.CSV, formats.FLOW_MAPS
        inputs = [*stacks, self.settings.calibration, Path(self.settings.model)]
        check_outputs(zip(kinds, outputs, strict=True), inputs, overwrite)

    def __call__(self, run: FileRun, *outputs: Path | None) -> str:
        return "\n".join(self.measure(run, *outputs, keep=lambda _: None)[1])

    def measure(
        self,
        run: FileRun,
        maps: Path | None = None,
        picture: Path | None = None,
        course_file: Path | None = None,
        contrast_file: Path | None = None,
        *,
        keep: Callable[[Array], None],
    ) -> tuple[Averages, list[str]]:
        """`keep` gets each map. Also returns the summary."""
        settings, video = self.settings, run.video
        stack = Stack(video, settings.method(), settings.exposures_ms, settings.frame_ms, self.fps)
        estimator, count = stack.estimator, video.count
        pages = count and (count if stack.numbers is None else int(stack.numbers[-1]) + 1) // estimator.schedule.frames
        indices = [each.pixels(stack.shape, video.origin_px) for each in self.regions]
        sets = stack.sets()
        sets = itertools.chain([next(sets)], sets)  # the first set comes with the calibration
        calibration = stack.mapper.calibration
        assert calibration is not None
        metadata, page_bytes = _metadata(stack, calibration), 4 * stack.shape[0] * stack.shape[1]
        unit, names = metadata["unit"], [region.name for region in self.regions]
        if course_file and not names:
            indices, names = [np.arange(np.prod(stack.shape))], ["field"]
        total, counts, flows = np.zeros(stack.shape), np.zeros(stack.shape, np.int32), []
        with contextlib.ExitStack() as files:
            pixel_um, exposures = _pixel_um(video), len(estimator.schedule.exposures_ms)
            write = maps and files.enter_context(map_writer(maps, metadata, pages and pages * page_bytes, pixel_um))
            write_contrast = contrast_file and files.enter_context(
                map_writer(contrast_file, metadata | {"unit": "K"}, pages and pages * page_bytes * exposures, pixel_um)
            )
            scale = estimator.unit(calibration)[1]
            for flow, contrast in run.counted(_pages(stack, sets, scale, bool(write_contrast), run.cores), pages):
                keep(flow)
                if write:
                    write(flow)
                if write_contrast:
                    write_contrast(contrast[0] if exposures == 1 else contrast)
                known = ~np.isnan(flow)
                np.add(total, flow, out=total, where=known)
                counts += known
                flows.append([time_courses.mean_flow(flow.take(each)) for each in indices])
            if not counts.any():
                raise InputError("Every pixel is saturated, dark or without speckle, so there is no flow to map.")
        mean = total / np.where(counts, counts, np.nan)
        times_s, table = stack.start_s + (np.arange(len(flows)) + 0.5) * stack.set_s, np.array(flows)
        baseline_s = self.baseline_s or _BASELINE_SHARE * len(flows) * stack.set_s
        changes = time_courses.relative_changes(times_s, table, baseline_s)
        if picture:
            with atomic_write(picture) as partial:
                write_png(partial, colours.with_scale(mean, unit, video.pixel_aspect))
        if course_file:
            write_courses(course_file, times_s, table, changes, names, unit)
        made = f"{len(flows)} map{'s' * (len(flows) != 1)} in {unit}, by {estimator.name}."
        notes = _notes(stack, calibration, len(flows), 1 - counts.mean() / stack.mapped)
        lines = [f"Saved {maps}: {made}" if maps else made, *notes]
        return Averages(mean, times_s, names, table, changes, metadata), lines


def _pixel_um(video: Video) -> tuple[float, float, bool]:
    """A pixel's width and height, and whether they are in µm. Otherwise only their ratio is known."""
    width = video.pixel_size_um or 1.0
    return width, width / video.pixel_aspect, bool(video.pixel_size_um)


def _pages(
    stack: Stack, sets: Iterator[FrameSet], scale: float, with_contrast: bool, cores: int
) -> Iterator[tuple[Array, Array]]:
    """Yield the flow and K of each set. A lost set gives pages of NaN, so that the others keep their times."""
    due = 0
    blank = np.broadcast_to(np.float32(np.nan), (len(stack.estimator.schedule.exposures_ms), *stack.shape))

    def work(frames: FrameSet) -> tuple[Array, Array]:
        found = stack.mapper.map(frames)
        if not with_contrast:
            return scale * found.rates, blank
        return scale * found.rates, np.where(found.unusable, np.nan, np.sqrt(found.contrast.squared.clip(0)))

    for frames, pages in parallel_map(work, sets, max(1, min(cores, _MAX_PX_AT_ONCE // blank.size))):
        yield from [(blank[0], blank)] * (frames.index - due)
        yield pages
        due = frames.index + 1
    yield from [(blank[0], blank)] * (stack.mapper.grouper.next_index - due)


def _metadata(stack: Stack, calibration: Calibration) -> dict[str, Any]:
    offsets: dict[str, Any] = {"start_s": stack.start_s, "origin_px": stack.video.origin_px}
    return {
        "unit": stack.estimator.unit(calibration)[0],
        "model": stack.estimator.name,
        "exposures_ms": stack.estimator.schedule.sorted_ms.tolist(),
        "interval_s": stack.set_s,
        "window_px": calibration.window_px,
        "beta": calibration.beta,
        "beta_from": calibration.beta_from,
        "dark_adu": float(np.mean(calibration.noise.dark)),
        "counts_per_electron": calibration.noise.counts_per_electron,
    } | {name: value for name, value in offsets.items() if np.any(value)}


def _notes(stack: Stack, calibration: Calibration, pages: int, masked: float) -> Iterator[str]:
    noise, schedule = calibration.noise, stack.estimator.schedule
    if stack.estimator.name == INDEX:
        yield f"One exposure gives only the index β/(TK²), which static tissue lowers. β is {calibration.beta:.3g}."
    else:
        yield f"β: {calibration.beta:.3g}, from {calibration.beta_from}."
        if noise.counts_per_electron:
            per_count, dark = 1 / noise.counts_per_electron, np.mean(noise.dark)
            yield f"Noise: subtracted, for {per_count:.3g} electrons per count and a dark level of {dark:.0f}."
        else:
            yield WarningLine("Noise: not subtracted, so fast flow may read low. Give --gain or --calibration.")
    if schedule.frame_ms and schedule.period_ms > 1.001 * schedule.frame_ms:
        yield f"Dead time: {schedule.period_ms - schedule.frame_ms:.3g} ms between frames."
    if stack.numbers is not None and (lost := int(stack.numbers[-1]) + 1 - len(stack.numbers)):
        yield WarningLine(f"Missing frames: {lost}.")
    if stack.is_stated:
        stated = ", ".join(f"{ms:g}" for ms in ([schedule.frame_ms] if schedule.frame_ms else schedule.exposures_ms))
        yield f"Exposure: {stated} ms, as the file states."
    if repeats := stack.mapper.grouper.repeats:
        yield WarningLine(f"Repeated frames: {repeats}, left out.")
    if shifts := stack.mapper.cycle_shifts:
        later = f", and moves {shifts - bool(stack.start)} more times" * (shifts > bool(stack.start))
        yield f"The cycle of exposures starts at frame {stack.first + stack.start}{later}."
    if pages > stack.mapped:
        cause = stack.problem or "Too many of their frames are missing."
        yield WarningLine(f"Pages of NaN: {pages - stack.mapped}. {cause}")
    if masked > 0:
        line = f"Masked as NaN: {100 * masked:.2g}% of the pixels, which are saturated, dark or could not be fitted."
        yield WarningLine(line) if masked > _MUCH_MASKED else line
