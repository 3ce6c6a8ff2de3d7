"""Mask the pixels that give no flow: saturated, dark or broken ones."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from rtcontrol.analyses.speckle.contrast import Contrast, Noise
from rtcontrol.analyses.speckle.exposures import FrameSet
from rtcontrol.interfaces.arrays import Array

_FULL_SCALES = {2**bits - 1 for bits in (8, 10, 11, 12, 14, 16)} | {65520}  # the last is 12 bits, shifted up
_MIN_SATURATED = 10
_WIDE_PX = 15  # over which still speckle averages out
_DARK, _BLACK, _DIM = 0.05, 0.002, 0.35  # fractions of the level of the bright regions
_MIN_ELECTRONS = 10.0


def clipped(frames: Sequence[Array]) -> Array:
    """The saturated or non-finite pixels. Files do not state the saturation level, but the counts pile up at it."""
    highest = functools.reduce(np.maximum, frames)
    broken = None if highest.dtype.kind in "iu" else ~np.isfinite(functools.reduce(np.add, frames))
    top = float(highest.max() if broken is None else highest.max(where=~broken, initial=0))
    at_top = highest == top
    if top not in _FULL_SCALES:
        count = np.count_nonzero(at_top)
        if count < _MIN_SATURATED or 2 * count < 3 * np.count_nonzero(highest >= top - max(1, 0.002 * top)) - count:
            at_top[:] = False
    return np.asarray(at_top if broken is None else at_top | broken)


def unusable(frames: FrameSet, contrast: Contrast, noise: Noise) -> Array:
    wide = (_WIDE_PX, _WIDE_PX)
    # Sums of a box filter would carry one NaN through the rest of the image.
    longest, shortest = (cv2.patchNaNs(contrast.mean[n].clip(0, 1e12), 0) for n in (-1, 0))
    level = cv2.blur(longest, wide)
    bright = float(np.percentile(level[::8, ::8], 99))
    dark = (level <= _DARK * bright) | (cv2.blur(shortest, wide) < _MIN_ELECTRONS * noise.counts_per_electron)
    if (dim := level < _DIM * bright).any():  # with an unknown dark level, dark regions are those with only noise
        squared, shot = (cv2.patchNaNs(each[0].clip(-1, 1), 0) for each in (contrast.squared, contrast.noise))
        dark |= dim & (cv2.blur(squared, wide) < 0.5 * cv2.blur(shot, wide))
    flat = ~(contrast.squared[0] + contrast.noise[0] > 1e-10) | (longest <= _BLACK * bright)
    window = contrast.window_px
    saturated = _dilated(clipped(frames.frames), window)
    return saturated | _dilated(dark, _WIDE_PX + window - 1) | _dilated(flat, 2 * window - 1)


def _dilated(mask: Array, side_px: int) -> Array:
    return cv2.dilate(mask.view(np.uint8), np.ones((side_px, side_px), np.uint8)).view(bool) if mask.any() else mask
