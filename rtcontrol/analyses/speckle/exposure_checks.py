"""Check the stated exposures against the frames, and find where a cycle of exposures starts."""

from collections.abc import Sequence

import numpy as np

from rtcontrol.analyses.speckle.contrast import Noise
from rtcontrol.analyses.speckle.exposures import FrameSet, Schedule
from rtcontrol.analyses.speckle.masks import clipped
from rtcontrol.analyses.speckle.noise import sampled_tiles
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_MAX_TILES = 600
_MIN_DIFFERENCE, _LARGE_DIFFERENCE = 0.1, np.log(2)  # of ln K² between two frames
_SIGNIFICANT = 3.5  # standard errors
_MIN_CHANGE = 0.15  # of the speckle between two frames, relative to its variance, for a tile to count as flowing
_SAME_EXPOSURE = "so they cannot all have the same exposure. If they cycle through exposures, give those."


def brightness(frames: Sequence[Array]) -> Array:
    """Each frame's mean, from about 2,000 of its pixels."""
    step = max(1, round((frames[0].size / 2000) ** 0.5)) | 1
    pixels = np.array([frame[::step, ::step] for frame in frames], np.float32).reshape(len(frames), -1)
    return np.asarray(np.where(np.isfinite(pixels), pixels, 0).mean(axis=1), float)


def check_equal_brightness(levels: Array) -> None:
    if levels.max() > 2 * levels.min() >= 0:
        raise InputError(f"The frames' brightness varies by more than a factor of two, {_SAME_EXPOSURE}")


def check_equal_contrast(frames: Sequence[Array]) -> None:
    if _contrast_differences(frames[:16]).max() > 1.5 * _LARGE_DIFFERENCE:
        raise InputError(f"The contrast varies strongly from frame to frame, {_SAME_EXPOSURE}")


def cycle_start(frames: Sequence[Array], levels: Array, exposures_ms: Sequence[float]) -> int:
    """Which of these consecutive frames has the first exposure of the cycle. It is 0 unless the frames show otherwise.

    Longer exposures are brighter. If the light is dimmed to make them equally bright, they have the lower contrast.
    """
    times_ms = np.array([np.roll(exposures_ms, start) for start in range(len(frames))])
    longer = times_ms[:, :, None] > times_ms[:, None]  # (start, frame, other frame)
    if levels.max() > 1.5 * levels.min() > 0:
        errors = (longer * np.log(levels / levels[:, None])).max(axis=(1, 2))
        if errors.min() < _MIN_DIFFERENCE and (len(frames) > 2 or levels.max() > 3 * levels.min()):
            return 0 if errors[0] < _MIN_DIFFERENCE else int(errors.argmin())
    rises = longer * _contrast_differences(frames).clip(0)
    errors = rises.sum(axis=(1, 2))
    start = 0 if errors[0] <= 2 * errors.min() else int(errors.argmin())
    # With constant light, the dark level distorts the contrast, but the brightness would have had the right order.
    is_constant_light = levels.max() > max(3.0, (times_ms.max() / times_ms.min()) ** 0.5) * levels.min() > 0
    if is_constant_light or rises[start].max() > _LARGE_DIFFERENCE:
        raise InputError(
            "The frames' brightness and contrast do not follow the exposures. Give all of them, in the frames' order."
        )
    return start


def _contrast_differences(frames: Sequence[Array]) -> Array:
    """ln K² of each frame minus that of each other, mainly where the contrast varies. 0 if it is not significant."""
    tiles = np.array([sampled_tiles(frame, 8, _MAX_TILES) for frame in frames]).reshape(len(frames), -1, 64)
    with np.errstate(all="ignore"):
        logs = np.log(tiles.var(axis=2) / tiles.mean(axis=2) ** 2)
    logs = logs[:, np.isfinite(logs).all(axis=0)]
    weights = logs.var(axis=0)
    terms = (logs[:, None] - logs) * weights
    sums = terms.sum(axis=2)
    differences = sums / max(weights.sum(), 1e-30)
    is_significant = sums**2 > _SIGNIFICANT**2 * np.square(terms).sum(axis=2)
    return np.where(is_significant & (np.abs(differences) > _MIN_DIFFERENCE), differences, 0)


def check_contrast_falls(sets: Sequence[FrameSet], schedule: Schedule, noise: Noise) -> None:
    """Where the speckle changes between frames, K² must fall with the exposure T, but no faster than 1/T."""
    times_ms = schedule.sorted_ms
    if schedule.frame_ms or times_ms[-1] < 2 * times_ms[0]:
        return
    ends = np.argsort(schedule.exposures_ms)[[0, -1]]
    with np.errstate(all="ignore"):
        short, long = np.concatenate([_relative_tiles([each.frames[n] for n in ends], noise) for each in sets], axis=1)
        first, last, change = (_speckle_variance(each) for each in (short, long, short - long))
        is_speckle = first + last > 0.2 * (short.var(axis=(1, 2)) + long.var(axis=(1, 2)))
        if 2 * np.count_nonzero(is_speckle) < np.count_nonzero(short.var(axis=(1, 2)) > 0.01):  # finer than a pixel
            first, last, change = (each.var(axis=(1, 2)) for each in (short, long, short - long))
            is_speckle = first + last > 0.1
        flows = is_speckle & (change > _MIN_CHANGE * (first + last))
        falls = ((first - last) / (first + last))[flows]  # 0 for a constant K², and 1 if nothing is left of it
    if len(falls) < max(4, 0.03 * len(flows)):
        return
    shares = ((first - last) / np.where(flows, change, 1))[flows]  # 1 in fast flow, whatever the static part
    (mean, error), (share, share_error) = ((each.mean(), each.std() / np.sqrt(len(each))) for each in (falls, shares))
    stated = f"from {times_ms[0]:g} to {times_ms[-1]:g} ms"
    if mean < min(0.15, 0.01 + _SIGNIFICANT * error) and share + 2.5 * share_error < 0.6:
        raise InputError(
            f"The speckle changes between frames, but its contrast does not fall {stated}. "
            "The frames seem to have one exposure: give only that one."
        )
    if mean - _SIGNIFICANT * error > (1.5 * times_ms[-1] - times_ms[0]) / (1.5 * times_ms[-1] + times_ms[0]) + 0.03:
        raise InputError(f"The contrast falls more than any flow can lower it {stated}. Check the exposures.")


def _relative_tiles(frames: Sequence[Array], noise: Noise) -> Array:
    """(frames, tiles, 16, 16): the unsaturated tiles as relative deviations from their means."""
    usable = ~sampled_tiles(clipped(frames), 16, _MAX_TILES).any(axis=(1, 2))
    lit = (np.subtract(frame, noise.dark, dtype=np.float32) for frame in frames)
    tiles = np.array([sampled_tiles(each, 16, _MAX_TILES)[usable] for each in lit])
    return np.asarray(tiles / tiles.mean(axis=(2, 3), keepdims=True) - 1)


def _speckle_variance(tiles: Array) -> Array:
    """The covariance of neighbouring pixels, to which white noise adds nothing."""
    across, down = tiles[:, :, 1:] * tiles[:, :, :-1], tiles[:, 1:] * tiles[:, :-1]
    return np.asarray((across.mean(axis=(1, 2)) + down.mean(axis=(1, 2))) / 2 + tiles.var(axis=(1, 2)) / 256)
