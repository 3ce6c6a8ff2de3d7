"""Map the flow in every set of a stack, and write the outputs."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.analyses.speckle import colours, time_courses
from rtcontrol.analyses.speckle.analyzer import SpeckleSettings
from rtcontrol.analyses.speckle.calibration import Calibration
from rtcontrol.analyses.speckle.exposures import FrameSet
from rtcontrol.analyses.speckle.meter import INDEX, FlowMeter
from rtcontrol.analyses.speckle.stacks import frame_numbers, sets_of
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, naming
from rtcontrol.runtime.file_runner import FileRun
from rtcontrol.runtime.threads import in_order
from rtcontrol.storage.flow_maps import map_writer, write_courses
from rtcontrol.storage.images import write_png
from rtcontrol.storage.outputs import replacing
from rtcontrol.storage.videos.video import Video

_BASELINE_SHARE = 0.1  # of the stack
_MOST_PX_AT_ONCE = 100_000_000  # over all exposures; each pixel needs about 20 bytes during processing


class Stack:
    """A video file, with the `FlowMeter` for its frames."""

    def __init__(self, video: Video, settings: SpeckleSettings, fps: float | None) -> None:
        self.video, frame_ms, method = video, settings.frame_ms, settings.method()
        self.shape = video.first().shape
        self.numbers = video.numbers if video.numbers is not None or not frame_ms else frame_numbers(video.times_s)
        self.period_ms = 1000 / fps if fps else None
        own_fps = video.fps
        if video.numbers is not None and len(video.numbers) > 1 and own_fps:  # a recording of every Nth frame
            own_fps *= np.diff(video.numbers).min()
        # A file often states a playback rate, so its rate is used only if the dead time is plausible.
        if not fps and own_fps and 1 <= 1000 / own_fps / (frame_ms or 1000 / own_fps) <= 5:
            self.period_ms = 1000 / own_fps
        with naming(video.path):
            self.meter = FlowMeter(method, self.shape, settings.exposures_ms, frame_ms, self.period_ms)
            size = self.meter.schedule.frames
            if not frame_ms and video.count and self.numbers is None and video.count % size:
                raise InputError(f"Its {video.count} frames are not whole sets of {size} exposures.")

    def sets(self) -> Iterator[FrameSet]:
        with contextlib.closing(iter(self.video)) as frames:
            yield from sets_of(frames, self.numbers, self.meter.schedule)

    def first_sets(self, least: int = 1) -> list[FrameSet]:
        return list(itertools.islice(self.sets(), max(least, self.meter.sets_needed)))

    @property
    def set_s(self) -> float:
        """The time between maps. Without a frame rate, no dead time is assumed."""
        schedule = self.meter.schedule
        if period_ms := self.period_ms or schedule.period_ms:
            return schedule.frames * period_ms / 1000
        return sum(schedule.exposures_ms) / 1000


@dataclass(frozen=True)
class FlowMapping:
    settings: SpeckleSettings
    fps: float | None
    areas: Sequence[time_courses.Area]
    baseline_s: float | None

    def __call__(
        self, run: FileRun, maps: Path, picture: Path | None, course_file: Path | None, contrast_file: Path | None
    ) -> str:
        stack = Stack(run.video, self.settings, self.fps)
        meter, count = stack.meter, stack.video.count
        pages = count and (count if stack.numbers is None else int(stack.numbers[-1]) + 1) // meter.schedule.frames
        places = [area.pixels(stack.shape) for area in self.areas] or [np.arange(np.prod(stack.shape))]
        calibration = meter.calibrate(stack.first_sets())
        about, page_bytes = _about(stack, calibration), 4 * stack.shape[0] * stack.shape[1]
        total, seen, flows = np.zeros(stack.shape), np.zeros(stack.shape, np.int32), []
        with contextlib.ExitStack() as files:
            pixel_um, exposures = stack.video.pixel_size_um, len(meter.schedule.exposures_ms)
            write = files.enter_context(map_writer(maps, about, pages and pages * page_bytes, pixel_um))
            write_contrast = contrast_file and files.enter_context(
                map_writer(contrast_file, about | {"unit": "K"}, pages and pages * page_bytes * exposures, pixel_um)
            )
            for flow, contrast in run.counted(_pages(stack, calibration, bool(write_contrast), run.cores), pages):
                write(flow)
                if write_contrast:
                    write_contrast(contrast[0] if exposures == 1 else contrast)
                known = ~np.isnan(flow)
                np.add(total, flow, out=total, where=known)
                seen += known
                flows.append([time_courses.mean_flow(flow.take(each)) for each in places if course_file])
            if not seen.any():
                raise InputError("Every pixel is saturated, dark or without speckle, so there is no flow to map.")
        if picture:
            with replacing(picture) as partial:
                write_png(partial, colours.with_scale(total / np.where(seen, seen, np.nan), about["unit"]))
        if course_file:
            times_s, table = (np.arange(len(flows)) + 0.5) * stack.set_s, np.array(flows)
            baseline_s = self.baseline_s or _BASELINE_SHARE * len(flows) * stack.set_s
            names = [area.name for area in self.areas] or ["field"]
            write_courses(
                course_file, times_s, table, time_courses.changes(times_s, table, baseline_s), names, about["unit"]
            )
        saved = f"Saved {maps}: {len(flows)} map{'s' * (len(flows) != 1)} in {about['unit']}, by {meter.name}."
        return "\n".join([saved, *_remarks(stack, calibration, 1 - seen.mean() / len(flows))])


def _pages(stack: Stack, calibration: Calibration, with_contrast: bool, cores: int) -> Iterator[tuple[Array, Array]]:
    """Yield the flow and K of each set. A lost set gives pages of NaN, so that the others keep their times."""
    scale, due = np.float32(stack.meter.unit(calibration)[1]), 0
    blank = np.broadcast_to(np.float32(np.nan), (len(stack.meter.schedule.exposures_ms), *stack.shape))

    def work(frames: FrameSet) -> tuple[Array, Array]:
        found = stack.meter.map(frames, calibration)
        if not with_contrast:
            return scale * found.rates, blank
        return scale * found.rates, np.where(found.unusable, np.nan, np.sqrt(found.contrast.squared.clip(0)))

    for frames, pages in in_order(work, stack.sets(), max(1, min(cores, _MOST_PX_AT_ONCE // blank.size))):
        yield from [(blank[0], blank)] * (frames.index - due)
        yield pages
        due = frames.index + 1


def _about(stack: Stack, calibration: Calibration) -> dict[str, Any]:
    return {
        "unit": stack.meter.unit(calibration)[0],
        "model": stack.meter.name,
        "exposures_ms": stack.meter.schedule.rising_ms.tolist(),
        "interval_s": stack.set_s,
        "window_px": calibration.window_px,
        "beta": calibration.beta,
        "beta_from": calibration.beta_from,
        "dark_adu": float(np.mean(calibration.noise.dark)),
        "counts_per_electron": calibration.noise.counts_per_electron,
    }


def _remarks(stack: Stack, calibration: Calibration, masked: float) -> Iterator[str]:
    noise, schedule = calibration.noise, stack.meter.schedule
    if stack.meter.name == INDEX:
        yield f"One exposure gives only β/(TK²), which still tissue lowers. β is {calibration.beta:.3g}."
    else:
        yield f"β: {calibration.beta:.3g}, from {calibration.beta_from}."
        if noise.counts_per_electron:
            per_count, dark = 1 / noise.counts_per_electron, np.mean(noise.dark)
            yield f"Noise: that of {per_count:.3g} electrons a count over a dark level of {dark:.0f}, taken out."
        else:
            yield "Noise: not taken out, so fast flow may read low. --gain or --calibration gives it."
    if schedule.frame_ms and schedule.period_ms > 1.001 * schedule.frame_ms:
        yield f"Dead time: {schedule.period_ms - schedule.frame_ms:.3g} ms between frames."
    if stack.numbers is not None and (lost := int(stack.numbers[-1]) + 1 - len(stack.numbers)):
        yield f"Missing frames: {lost}."
    if masked > 0:
        yield f"Masked as NaN: {100 * masked:.2g}% of the pixels, which are saturated, dark or could not be fitted."
