"""The frames of a file as sets of exposures."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from rtcontrol.analyses.speckle.exposures import FrameSet, Gatherer, Schedule
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_STEADY, _MOST_LOST = 0.2, 0.5  # the largest jitter, in periods; the least fraction of frames that must be present


def frame_numbers(times_s: Array | None) -> Array | None:
    """Frame numbers from timestamps, with gaps for dropped frames. None if the frame rate is not steady."""
    if times_s is None or len(times_s) < 3 or not (period_s := np.median(np.diff(times_s))) > 0:
        return None
    steps = np.diff(times_s) / period_s
    whole = np.rint(steps)
    if np.abs(steps - whole).max() > _STEADY or whole.min() < 1 or len(whole) < _MOST_LOST * whole.sum():
        return None
    return np.concatenate([[0], np.cumsum(whole)]).astype(int)


def sets_of(frames: Iterable[Array], numbers: Array | None, schedule: Schedule) -> Iterator[FrameSet]:
    gatherer, count, any_set = Gatherer(schedule), 0, False
    for pixels, number in zip(frames, itertools.count() if numbers is None else numbers, strict=False):
        count += 1
        if (found := gatherer.add(int(number), np.array(pixels))) is not None:
            any_set = True
            yield found
    if not any_set:
        cause = "too many are missing between them" if count >= schedule.frames else f"one set takes {schedule.frames}"
        raise InputError(f"It has {count} frame{'s' * (count != 1)}, and {cause}.")
