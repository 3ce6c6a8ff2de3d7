"""From single frames to flow maps: group them into sets, check each set, and calibrate. For files and for live use."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtcontrol.analyses.speckle import exposure_checks
from rtcontrol.analyses.speckle.calibration import Calibration
from rtcontrol.analyses.speckle.contrast import Noise
from rtcontrol.analyses.speckle.estimator import FlowEstimator, FlowMap
from rtcontrol.analyses.speckle.exposures import FrameGrouper, FrameSet
from rtcontrol.analyses.speckle.texture import check_speckle
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

# Sets are checked for speckle until they reach this score, and again after such a change of the brightness.
_TRUSTED_SCORE, _NEW_BRIGHTNESS = 8, 0.2
_STEADY_SETS = 4  # if the cycle shifts twice within so many sets, it has other exposures than those stated
WRONG_CYCLE = "The frames do not cycle through the stated exposures. Give all of them, in the frames' order."


class FlowMapper:
    """β and the noise are estimated only once, because a new estimate would shift the baselines of time courses."""

    def __init__(self, estimator: FlowEstimator) -> None:
        self.estimator, self.grouper = estimator, FrameGrouper(estimator.schedule)
        self.problem: str | None = None  # why the last set was rejected
        self.sets_seen = self.rejected = self.cycle_shifts = 0
        self.repeat_factor = 1.0  # frames received for each distinct frame
        # Plain values, so that a recording can store them.
        self._estimate: tuple[Any, ...] = ()
        self._waiting: list[tuple[Any, ...]] = []
        self._checked = (0.0, 0)  # a brightness, and the score of the speckle checks at it
        self._cycle = (_STEADY_SETS, False)  # the sets since the cycle shifted, and whether it had just shifted before

    @property
    def calibration(self) -> Calibration | None:
        return Calibration(Noise(*self._estimate[0]), *self._estimate[1]) if self._estimate else None

    def add(self, number: int, pixels: Array, period_ms: float | None, max_sets: float = math.inf) -> list[FrameSet]:
        """Add a frame, and return the sets that can now be mapped. The first `max_sets` at most wait to calibrate."""
        if (frames := self.checked_set(number, pixels, period_ms)) is None:
            return []
        if self._estimate:
            self.problem = None
            return [frames]
        self._waiting.append((frames.index, frames.frames, frames.numbers))
        return self.calibrate() if len(self._waiting) >= min(self.estimator.sets_needed, max_sets) else []

    def calibrate(self) -> list[FrameSet]:
        """Calibrate on the sets that are waiting, if any, and return them."""
        sets, self._waiting = [FrameSet(*each) for each in self._waiting], []
        if sets:
            found = self.estimator.calibrate(sets)
            self.problem = None
            self._estimate = tuple(vars(found.noise).values()), tuple(vars(found).values())[1:]
        return sets

    def map(self, frames: FrameSet) -> FlowMap:
        """Several threads may call this at once."""
        calibration = self.calibration
        assert calibration is not None
        return self.estimator.map(frames, calibration)

    def checked_set(self, number: int, pixels: Array, period_ms: float | None) -> FrameSet | None:
        """Add a frame, and return the set that it completes, unless that fails a check."""
        if (frames := self.grouper.add(number, pixels)) is None:
            return None
        self.sets_seen += 1
        if not self._estimate:
            self.repeat_factor = 1 + self.grouper.repeats / max(1, self.grouper.distinct - 1)
        if period_ms:
            self.estimator.set_period(period_ms * self.repeat_factor)
        try:
            self._check(frames)
        except InputError as error:
            self.problem, self.rejected = str(error), self.rejected + 1
            return None
        return frames

    def _check(self, frames: FrameSet) -> None:
        schedule, images = self.estimator.schedule, frames.frames
        levels = exposure_checks.brightness(images)
        if schedule.frame_ms:
            exposure_checks.check_equal_brightness(levels)
        elif len(images) > 1:
            self._check_cycle(images, levels)
        level, score = self._checked
        if not abs(levels.mean() - level) <= _NEW_BRIGHTNESS * level:
            level, score = float(levels.mean()), 0
        if score >= _TRUSTED_SCORE:
            return
        # A small frame may pass or fail by chance, so the sets before it count too.
        try:
            self._check_speckle(frames)
        except InputError:
            self._checked = level, max(score - 2, -_TRUSTED_SCORE)
            if score <= 0:
                raise
        else:
            self._checked = level, score + 1
            if score < -2:
                raise InputError(self.problem or "The frames before these had no speckle.")

    def _check_cycle(self, images: Sequence[Array], levels: Array) -> None:
        exposures_ms, (parallel_map, is_unsteady) = self.estimator.schedule.exposures_ms, self._cycle
        if start := exposure_checks.cycle_start(images, levels, exposures_ms):
            self.grouper.shift(start)
            self._cycle, self.cycle_shifts = (0, parallel_map < _STEADY_SETS), self.cycle_shifts + 1
            order = ",".join(f"{ms:g}" for ms in np.roll(exposures_ms, start))
            raise InputError(f"The frames' order is {order} ms, so the cycle of exposures starts {start} frames later.")
        self._cycle = parallel_map + 1, is_unsteady
        if is_unsteady and parallel_map < _STEADY_SETS:
            raise InputError(WRONG_CYCLE)

    def _check_speckle(self, frames: FrameSet) -> None:
        schedule, images, noise = self.estimator.schedule, frames.frames, self.estimator.known_noise
        if schedule.frame_ms:
            exposure_checks.check_equal_contrast(images)
        order = np.argsort(schedule.exposures_ms, kind="stable") if not schedule.frame_ms else range(len(images))
        try:
            check_speckle(images[order[0]], images[order[1]] if len(images) > 1 else None, noise)
        except InputError:
            if len(images) == 1 or (schedule.frame_ms or 0) >= 1:
                raise
            # A very short exposure may be mostly noise.
            longer = np.mean(images[:10], axis=0) if schedule.frame_ms else images[order[len(order) // 2]]
            check_speckle(longer, None, Noise(noise.dark))
