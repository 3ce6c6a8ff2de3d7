"""An image pyramid that matches the frames to the step size, with the smooth and the fixed background removed."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array

_BACKGROUND_PX = 3.0  # at the pyramid level; wider features are uneven illumination, or far out of focus
_HIGH_PASS = np.array([1, -6, 15, -20, 15, -6, 1]) / np.sqrt(924)  # the sixth difference; it keeps white noise power


class FilteredFrames(NamedTuple):
    moving: Array  # (frames, rows, columns) float32, with `fixed` subtracted
    fixed: Array
    level: int
    shape: tuple[int, ...]  # of the camera's frames
    gain_maps: dict[tuple[int, int], Array]  # cache of the weights from `groups`, by level and first frame


class Pyramid:
    """An image pyramid: level n has pixels 2ⁿ wide. Its filters change only the beads' shape, which D ignores."""

    def __init__(self, frames: Sequence[Array], sides: Array) -> None:
        self.count, self.shape = len(frames), frames[0].shape
        self.sides = sides  # a pixel's width and height, relative to the longer one
        self._frames, self._gains = frames, _illumination(frames)
        self._gain_maps: dict[tuple[int, int], Array] = {}
        self._binned, self._noise = dict[int, list[Array]](), dict[int, Array]()
        self._detail: dict[int, FilteredFrames] = {}

    def detail(self, level: int) -> FilteredFrames:
        """The high-pass filtered frames at a level. Their mean is taken as the fixed background."""
        if level not in self._detail:
            binned = self._bin(level)
            detail = np.empty((self.count, *binned[0].shape), np.float32)
            for out, frame, gain in zip(detail, binned, self._gains.tolist(), strict=True):
                cv2.addWeighted(frame, 1 / gain, cv2.GaussianBlur(frame, (17, 17), _BACKGROUND_PX), -1 / gain, 0, out)
            detail -= (mean := detail.mean(axis=0))
            self._detail[level] = FilteredFrames(detail, mean, level, self.shape, self._gain_maps)
        return self._detail[level]

    def noise(self, level: int, frame: int) -> Array:
        """Noise variance map, from the change to the next frame at the Nyquist frequency, which no lens resolves."""
        if frame not in self._noise:
            before, after = (np.asarray(each, np.float32) for each in self._frames[frame : frame + 2])
            chequer = cv2.sepFilter2D(after - before, -1, _HIGH_PASS, _HIGH_PASS)
            self._noise[frame] = cv2.pyrDown(chequer * chequer) * (0.5 / self._gains[frame] ** 2)
        variance = self._noise[frame]
        for _ in range(level - 1):
            variance = cv2.pyrDown(variance)
        return variance if level else cv2.pyrUp(variance, dstsize=self.shape[::-1])

    def _bin(self, level: int) -> list[Array]:
        if level == 0:
            return [np.asarray(frame, np.float32) for frame in self._frames]
        if level not in self._binned:
            finer = self._bin(level - 1) if level > 1 else (np.asarray(each, np.float32) for each in self._frames)
            self._binned[level] = [cv2.pyrDown(frame) for frame in finer]
        return self._binned[level]


def _illumination(frames: Sequence[Array]) -> Array:
    """The relative illumination in each frame, from the background. Uncorrected flicker looks like motion."""
    down, across = (1 + side // 128 for side in frames[0].shape)
    samples = np.array([frame[::down, ::across] for frame in frames], np.float32)
    means = samples.mean(axis=(1, 2))
    if means.min() <= 0 or np.median(samples[0]) < 2 * samples[0].std():
        return np.ones(len(frames), np.float32)
    return np.asarray(means / means.mean())


def noise_spectrum(level: int, down: Array, across: Array) -> Array:
    """The spectrum of white noise at a level, after the B-spline warp, on a grid of wave numbers in rad/px."""

    def binned(q: Array, level: int) -> Array:
        if level == 0:
            return np.ones_like(q)
        return np.asarray(sum(np.cos(half / 2) ** 8 * binned(half, level - 1) / 2 for half in (q / 2, q / 2 + np.pi)))

    rows, columns = (binned(q, level) * np.sinc(q / (2 * np.pi)) ** 8 for q in (down, across))
    background = np.outer(*(np.exp(-((q * _BACKGROUND_PX) ** 2) / 2) for q in (down, across)))
    return np.asarray(np.outer(rows, columns) * (1 - background) ** 2)
