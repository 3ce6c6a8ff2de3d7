"""Compute the squared speckle contrast K² of each exposure in a set of frames, corrected for camera noise."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from rtcontrol.analyses.speckle.exposures import FrameSet, Schedule
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

WINDOW_PX = 5
_MIN_LEVEL = np.float32(1e-12)


@dataclass(frozen=True)
class Noise:
    """A frame's variance is `counts_per_electron` × (counts − `dark`) + `floor`."""

    dark: Array | float = 0.0
    counts_per_electron: float = 0.0
    floor: float = 0.0  # read noise and rounding
    nested: bool = False  # the frames of a set are cumulative sums with the same start, so they share noise


@dataclass(frozen=True)
class Contrast:
    """Each array is (exposures, rows, columns), from the shortest exposure to the longest."""

    squared: Array  # K², averaged over the repeats of an exposure; noise can make it negative
    noise: Array  # the noise contribution that was subtracted from K²
    mean: Array  # counts over the dark level
    schedule: Schedule
    numbers: Array  # frame numbers
    window_px: int


def measure(frames: FrameSet, schedule: Schedule, noise: Noise, window_px: int = WINDOW_PX) -> Contrast:
    """Compute the contrast. Pixels near the border take the values of the nearest whole window."""
    shape = (len(schedule.exposures_ms), *frames.frames[0].shape)
    squared, mean, shares = np.full(shape, 0, np.float32), np.full(shape, 0, np.float32), np.empty(shape, np.float32)
    repeats = np.zeros(len(squared), np.float32)
    for exposure, image in images(frames, schedule, noise.dark):
        _add_moments(image, (0,) * window_px, mean[exposure], squared[exposure])
        repeats[exposure] += 1
    kept = 1 - 1 / window_px**2  # the fraction of white noise variance left after subtracting the window's mean
    slope = np.float32(kept * noise.counts_per_electron)
    for n, count in enumerate(schedule.summed):
        floor = np.float32(kept * count * noise.floor)
        _normalise(squared[n].ravel(), shares[n].ravel(), mean[n].ravel(), 1 / repeats[n], slope, floor)
    return Contrast(squared, shares, mean, schedule, frames.numbers, window_px)


def images(frames: FrameSet, schedule: Schedule, dark: Array | float) -> Iterator[tuple[int, Array]]:
    """Yield the exposure's index and the dark-subtracted image, for every repeat of every exposure."""
    lit = (np.subtract(frame, dark, dtype=np.float32) for frame in frames.frames)
    if not schedule.frame_ms:
        yield from zip(np.argsort(np.argsort(schedule.exposures_ms, kind="stable")), lit, strict=True)
        return
    # Each sum is made of the longest sums that fit into it.
    counts, sums = schedule.summed, dict[int, Array]()
    parts = {count: max(each for each in (1, *counts[:n]) if count % each == 0) for n, count in enumerate(counts)}
    for done, image in enumerate(lit, 1):
        finished = {1: image}
        for n, (count, part) in enumerate(parts.items()):
            if count > 1 and part in finished:
                sums[count] = sums[count] + finished[part] if count in sums else finished[part]
                if done % count == 0:
                    finished[count] = sums.pop(count)
            if count in finished:
                yield n, finished[count]


def difference_contrasts(frames: FrameSet, contrast: Contrast, noise: Noise) -> Iterator[Array]:
    """For each exposure but the longest, the K² of its difference from the longest.

    Static speckle cancels in this difference pixel by pixel. Its scatter would otherwise hide fast flow's contrast.
    """
    if contrast.schedule.frame_ms:  # the longest is the mean of the repeats, so variances add up
        yield from (squared - contrast.squared[-1] for squared in contrast.squared[:-1])
        return
    order, times_ms = np.argsort(contrast.schedule.exposures_ms, kind="stable"), contrast.schedule.sorted_ms
    levels = np.maximum([np.nanmean(mean[::4, ::4]) for mean in contrast.mean], _MIN_LEVEL)
    longest = np.subtract(frames.frames[order[-1]], noise.dark, dtype=np.float32)
    unused = np.zeros_like(longest)
    for n, index in enumerate(order[:-1]):
        image, found = np.subtract(frames.frames[index], noise.dark, dtype=np.float32), np.zeros_like(longest)
        cv2.scaleAdd(longest, -float(levels[n] / levels[-1]), image, image)
        _add_moments(image, (0,) * contrast.window_px, unused, found)
        if noise.nested:  # the two variances subtract, where those of separate exposures add
            found *= float((times_ms[-1] + times_ms[n]) / (times_ms[-1] - times_ms[n]))
        found /= np.square(np.maximum(contrast.mean[n], _MIN_LEVEL, out=image), out=image)
        found -= contrast.noise[n]
        found -= contrast.noise[-1]
        yield found


@compiled
def _add_moments(image: Array, taps: tuple[int, ...], means: Array, variances: Array) -> None:
    """Add the local means and variances. The window size is `len(taps)`, so that numba unrolls the loops.

    Squares are taken about the means of the window's columns, since K² may be 10⁻⁵ and float32 has seven digits.
    """
    size, (rows, columns) = len(taps), image.shape
    half, share, inner = size // 2, np.float32(1 / size), columns - size + 1
    level, spread = np.empty(columns, np.float32), np.empty(columns, np.float32)
    mean, variance = np.empty(columns, np.float32), np.empty(columns, np.float32)
    inner_mean, inner_variance = mean[half:], variance[half:]
    for r in range(rows):
        top = min(max(r - half, 0), rows - size)
        block = image[top : top + size]
        for c in range(columns):
            total = squares = np.float32(0)
            for k in range(size):
                total += block[k, c]
            for k in range(size):
                off = block[k, c] - share * total
                squares += off * off
            level[c], spread[c] = share * total, share * squares
        for c in range(inner):
            total = squares = np.float32(0)
            for k in range(size):
                total += level[c + k]
            for k in range(size):
                off = level[c + k] - share * total
                squares += off * off + spread[c + k]
            inner_mean[c], inner_variance[c] = share * total, share * squares
        for c in range(half):
            mean[c], variance[c] = mean[half], variance[half]
            mean[-1 - c], variance[-1 - c] = mean[-1 - half], variance[-1 - half]
        for c in range(columns):
            means[r, c] += mean[c]
            variances[r, c] += variance[c]


@compiled
def _normalise(variance: Array, noise: Array, mean: Array, share: float, slope: np.float32, floor: np.float32) -> None:
    for n in range(len(mean)):
        mean[n] *= share
        level = max(mean[n], _MIN_LEVEL)
        noise[n] = (slope * level + floor) / (level * level)
        variance[n] = share * variance[n] / (level * level) - noise[n]
