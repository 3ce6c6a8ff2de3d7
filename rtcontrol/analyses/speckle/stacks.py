"""Read a video file as sets of exposures, with the timing that the user gives or the file states."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from rtcontrol.analyses.speckle.estimator import DEFAULT_MODEL, FlowEstimator, Method
from rtcontrol.analyses.speckle.exposures import FrameSet
from rtcontrol.analyses.speckle.mapper import WRONG_CYCLE, FlowMapper
from rtcontrol.analyses.speckle.texture import lossy_error
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, error_prefix
from rtcontrol.storage.recording import layout
from rtcontrol.storage.recording.folder import RecordingFolder
from rtcontrol.storage.toml import read_toml
from rtcontrol.storage.videos.video import Video

_MAX_JITTER, _MIN_PRESENT = 0.2, 0.5  # in periods; as a fraction of the frames
_MAX_PERIOD = 5  # in exposures; a longer frame period is taken as a playback rate


class Stack:
    """A video file, with the `FlowMapper` for its frames."""

    def __init__(
        self,
        video: Video,
        method: Method,
        exposures_ms: Sequence[float] | None,
        frame_ms: float | None,
        fps: float | None = None,
    ) -> None:
        self.video, self.shape = video, video.first().shape
        with error_prefix(video.path):
            if video.lossy_codec:
                raise lossy_error(video.lossy_codec)
            self.is_stated = not (exposures_ms or frame_ms)
            if self.is_stated:
                exposures_ms, frame_ms = _stated_exposures(video)
            # Frames are numbered from 0 here. A range of frames has no gaps in its numbers, but may have in its times.
            numbers, self.first = video.numbers, 0 if video.numbers is None else int(video.numbers[0])
            has_gaps = numbers is not None and numbers[-1] - numbers[0] >= len(numbers)
            self.numbers = numbers - self.first if numbers is not None and has_gaps else None
            if self.numbers is None and frame_ms:
                self.numbers = frame_numbers(video.times_s)
            self.period_ms = 1000 / fps if fps else _stated_period_ms(video, frame_ms)
            self._is_camera_rate = bool(fps)
            period_ms = self.period_ms and frame_ms and (self.period_ms if fps else max(self.period_ms, frame_ms))
            # If the file states a timing that the default network was not trained for, the fit is used.
            may_fit = method.model == DEFAULT_MODEL and (self.is_stated or (not fps and video.exposure_ms is not None))
            crop = video.whole_shape and (video.whole_shape, video.origin_px)
            self.estimator = FlowEstimator(method, self.shape, exposures_ms, frame_ms, period_ms, crop, may_fit)
        self.mapper = FlowMapper(self.estimator)
        if not frame_ms:
            self.mapper.grouper.shift(-self.first)
        self.start = self.mapped = 0  # the frames before the first cycle of exposures, and the sets so far
        self.problem: str | None = None  # the last cause for which a set was left out

    def sets(self) -> Iterator[FrameSet]:
        """The sets that pass the checks, once `mapper` is calibrated."""
        mapper = self.mapper
        expected = self.video.count and self.video.count // self.estimator.schedule.frames
        for each in self._frames():
            for frames in mapper.add(*each):
                self.mapped += 1
                yield frames
            self.problem = mapper.problem or self.problem
            if expected and mapper.rejected - mapper.cycle_shifts > expected / 2:
                break  # `_check_counts` refuses it
        else:
            self.mapped += len(last := mapper.calibrate())
            yield from last
        self._check_counts()

    def checked_sets(self) -> Iterator[FrameSet]:
        """As `sets`, but without calibrating."""
        for each in self._frames():
            if frames := self.mapper.checked_set(*each):
                self.mapped += 1
                yield frames
            self.problem = self.mapper.problem or self.problem
        self._check_counts()

    def _frames(self) -> Iterator[tuple[int, Array, float | None]]:
        mapper = self.mapper
        period_ms = None if self._is_camera_rate else self.period_ms  # a file's rate counts repeated frames too
        numbers = itertools.count() if self.numbers is None else map(int, self.numbers)
        with contextlib.closing(iter(self.video)) as frames:
            for pixels, number in zip(frames, numbers, strict=False):
                if mapper.rejected == mapper.sets_seen:
                    self.start = mapper.grouper.start
                yield number, np.array(pixels), period_ms

    def _check_counts(self) -> None:
        mapper, size, sets, problem = self.mapper, self.estimator.schedule.frames, self.mapped, self.problem
        distinct = mapper.grouper.distinct
        frames = distinct + mapper.grouper.repeats
        if mapper.cycle_shifts - bool(self.start) > max(1, sets / 5):
            raise InputError(WRONG_CYCLE)
        if problem and (not sets or mapper.rejected - mapper.cycle_shifts > sets):
            raise InputError(problem + " That holds for most of its frames; --frames chooses others." * bool(sets))
        if not sets:
            cause = "too many are missing between them" if distinct >= size else f"one set takes {size}"
            repeats = f", of which {frames - distinct} repeat the frame before" * (distinct < frames)
            raise InputError(f"It has {frames} frame{'s' * (frames != 1)}{repeats}, and {cause}.")
        # In so few sets, a wrong number of exposures may not show.
        is_numbered = mapper.cycle_shifts or self.numbers is not None or self.video.numbers is not None
        if not (self.estimator.schedule.frame_ms or is_numbered) and sets < 3 and distinct % size:
            raise InputError(f"Its {frames} frames are not whole sets of {size} exposures.")

    @property
    def start_s(self) -> float:
        """When the first map starts, from the start of the whole video."""
        return (self.first + self.start) / self.estimator.schedule.frames * self.set_s

    @property
    def set_s(self) -> float:
        """The time between maps. Without a frame rate, no dead time is assumed."""
        schedule = self.estimator.schedule
        period_ms = (self.period_ms or 0) * (1 if self._is_camera_rate else self.mapper.repeat_factor)
        return (schedule.frames * max(period_ms, schedule.frame_ms or 0) or sum(schedule.exposures_ms)) / 1000


def _stated_exposures(video: Video) -> tuple[Sequence[float] | None, float | None]:
    """The cycle of exposures, or the exposure of frames that are to be summed."""
    exposures_ms, frame_ms = None, video.exposure_ms
    if (video.path / layout.MANIFEST).is_file():
        analyzer = read_toml(video.path / layout.RIG).get("analyzer", {})
        settings = (each["value"] for each in RecordingFolder(video.path).events if each["kind"] == "settings")
        used_ms = sorted({each["exposure_ms"] for each in settings if each.get("exposure_ms")})
        if analyzer.get("type") == "speckle" and (analyzer.get("exposures_ms") or analyzer.get("frame_ms")):
            exposures_ms, frame_ms = analyzer.get("exposures_ms"), analyzer.get("frame_ms")
        elif len(used_ms) > 1:
            raise InputError("Its exposure changed while it was recorded. Choose a part with --frames and --frame-ms.")
        elif used_ms:
            frame_ms = used_ms[0]
    if not (exposures_ms or frame_ms):
        raise InputError(
            "It does not state its exposure. Give either --exposures-ms, the exposure of each frame of a set (one "
            "number for a single exposure), or --frame-ms, that of short frames which are to be summed."
        )
    return ([frame_ms], None) if frame_ms and video.count == 1 else (exposures_ms, frame_ms)


def _stated_period_ms(video: Video, frame_ms: float | None) -> float | None:
    if not video.fps:
        return None
    every = np.diff(video.numbers).min() if video.numbers is not None and len(video.numbers) > 1 else 1
    period_ms = float(1000 / video.fps / every)  # a recording may hold every Nth frame
    # A file that states its exposure was written by the camera's software, so it has the camera's rate.
    return period_ms if not frame_ms or video.exposure_ms or period_ms <= _MAX_PERIOD * frame_ms else None


def frame_numbers(times_s: Array | None) -> Array | None:
    """Frame numbers from timestamps, with gaps for dropped frames. None if the frame rate is not steady."""
    if times_s is None or len(times_s) < 3 or not (period_s := np.median(np.diff(times_s))) > 0:
        return None
    steps = np.diff(times_s) / period_s
    whole = np.rint(steps)
    if np.abs(steps - whole).max() > _MAX_JITTER or whole.min() < 1 or len(whole) < _MIN_PRESENT * whole.sum():
        return None
    return np.concatenate([[0], np.cumsum(whole)]).astype(int)
