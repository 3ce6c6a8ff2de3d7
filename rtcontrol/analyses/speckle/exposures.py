"""How frames make up a set of exposures: one frame for each, or sums of short ones."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.speckle.model import summed_blur
from rtcontrol.storage.videos.repeats import MAX_REPEATS

PAPER_MS = (1.0, 2.0, 5.0, 10.0, 15.0, 25.0, 50.0)
_SHORTER_MS = (0.05, 0.1, 0.2, 0.5)
_MIN_MS, _MAX_MS, MIN_FRAME_MS, _MAX_EXPOSURES = 0.001, 10_000.0, 0.05, 64
_MAX_SPAN = 1.5  # dropped frames may lengthen a set by this factor


@dataclass(frozen=True)
class Schedule:
    """The exposures of a set. With `frame_ms`, they are sums of frames that begin every `period_ms`."""

    exposures_ms: tuple[float, ...]  # in the order of the frames
    frame_ms: float | None = None
    period_ms: float = 0.0

    @classmethod
    def cycling(cls, exposures_ms: Sequence[float]) -> "Schedule":
        if not 1 <= len(exposures_ms) <= _MAX_EXPOSURES or not all(_MIN_MS <= each <= _MAX_MS for each in exposures_ms):
            raise InputError(f"Give 1 to {_MAX_EXPOSURES} exposures, each from {_MIN_MS:g} to {_MAX_MS:g} ms.")
        return cls(tuple(map(float, exposures_ms)))

    @classmethod
    def summing(
        cls, frame_ms: float, period_ms: float | None = None, wanted_ms: Sequence[float] | None = None
    ) -> "Schedule":
        """The sums closest to `wanted_ms`. Default: the paper's exposures and any shorter ones."""
        if not MIN_FRAME_MS <= frame_ms <= _MAX_MS:
            raise InputError(f"A frame's exposure must be from {MIN_FRAME_MS:g} to {_MAX_MS:g} ms.")
        if period_ms is not None and not 0.999 * frame_ms <= period_ms < math.inf:
            raise InputError(f"Frames that come every {period_ms:g} ms cannot be exposed for {frame_ms:g} ms.")
        counts = sorted({max(1, round(each / frame_ms)) for each in wanted_ms or _SHORTER_MS + PAPER_MS})
        return cls(tuple(count * frame_ms for count in counts), frame_ms, max(frame_ms, period_ms or 0))

    @property
    def sorted_ms(self) -> Array:
        """The exposures in ascending order, which is the order of all per-exposure arrays."""
        return np.sort(self.exposures_ms)

    @property
    def summed(self) -> list[int]:
        """The number of frames summed in each exposure."""
        return [round(each / (self.frame_ms or each)) for each in self.sorted_ms]

    @property
    def frames(self) -> int:
        """The number of frames in a set."""
        return self.summed[-1] if self.frame_ms else len(self.exposures_ms)

    @property
    def is_single(self) -> bool:
        return len(set(self.exposures_ms)) == 1

    def repeats(self) -> list[Array]:
        """For each exposure, which of a set's frames are added up: (repeats, frames)."""
        if not self.frame_ms:
            return [np.array([[index]]) for index in np.argsort(self.exposures_ms, kind="stable")]
        return [np.arange(self.frames // count * count).reshape(-1, count) for count in self.summed]

    def duty_cycle(self, numbers: Array) -> float:
        """The exposed fraction of these frames' time. Dead time and dropped frames lower it."""
        return self.frame_ms / self.period_ms * len(numbers) / (np.ptp(numbers) + 1) if self.frame_ms else 1.0

    def blurs(self, rates: Array, numbers: Array, power: float) -> Array:
        """(rates, exposures): the blur function Fₙ, for the actual times of the summed frames."""
        starts_ms = (numbers - numbers[0]) * self.period_ms
        pairs = zip(self.sorted_ms, self.repeats(), strict=True)
        return np.column_stack(
            [summed_blur(rates, self.frame_ms or ms, starts_ms[which], power) for ms, which in pairs]
        )


@dataclass(frozen=True)
class FrameSet:
    index: int  # a lost set leaves a gap in the indices
    frames: Sequence[Array]
    numbers: Array


class FrameGrouper:
    """Groups frames into sets. A summed set that has lost a few frames is filled up from the previous set.

    Exact copies of the frame before, as a change of frame rate leaves, are dropped and take no frame number.
    """

    remembers = StoredState(
        1,
        frames="_frames",
        numbers="_numbers",
        due="next_index",
        start="start",
        distinct="distinct",
        repeats="repeats",
        repeats_in_a_row="_in_a_row",
    )

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._size = schedule, schedule.frames
        self._frames, self._numbers, self.next_index = deque[Array](maxlen=self._size), deque[int](maxlen=self._size), 0
        self.start = 0  # the number of a frame that starts a set, modulo the set's size
        self.distinct = self.repeats = self._in_a_row = 0

    def shift(self, frames: int) -> None:
        """Start the last set, and all later ones, this many frames later."""
        self.start, self.next_index = (self.start + frames) % self._size, max(0, self.next_index - 1)

    def add(self, number: int, pixels: Array) -> FrameSet | None:
        """Add a frame, without copying it. Returns a set if this frame completes a usable one."""
        is_repeat = self._size > 1 and bool(self._frames) and _are_equal(pixels, self._frames[-1])
        self._in_a_row = self._in_a_row + 1 if is_repeat else 0
        if 0 < self._in_a_row <= MAX_REPEATS:
            self.repeats += 1
            return None
        count = 1
        if self._in_a_row == MAX_REPEATS + 1:  # so long a pause is a still sample without noise
            count, self.repeats = self._in_a_row, self.repeats - MAX_REPEATS
        last = number - self.repeats
        sets = [self._append(each, pixels) for each in range(last + 1 - count, last + 1)]
        return next(filter(None, sets), None)

    def _append(self, number: int, pixels: Array) -> FrameSet | None:
        self._frames.append(pixels)
        self._numbers.append(number)
        self.distinct += 1
        ended, late = divmod(number + 1 - self.start, self._size)
        if ended <= self.next_index or len(self._frames) < self._size:
            return None
        self.next_index, span = ended, number - self._numbers[0] + 1
        if self._schedule.frame_ms:
            usable = span <= _MAX_SPAN * self._size and late <= self._size // 2
        else:
            usable = span == self._size and not late
        return FrameSet(ended - 1, list(self._frames), np.array(self._numbers)) if usable else None


def _are_equal(one: Array, other: Array) -> bool:
    middle = len(one) // 2  # one row decides nearly always, and is much faster
    return one[middle].tobytes() == other[middle].tobytes() and one.tobytes() == other.tobytes()
