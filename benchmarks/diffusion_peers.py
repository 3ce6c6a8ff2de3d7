"""The methods that the paper compares with: tracking, iPED and Olsen–Adrian. Each gives D in µm²/s and no error."""

import math
import warnings

import numpy as np
import trackpy
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.optimize import least_squares

from rtcontrol.physics.diffusion_clips import PX2_PER_UM2_S

_WINDOW_PX = 64
# The fastest flow and three of the longest steps' σ. Beyond that, links to the wrong bead cost more than they gain.
_SEARCH_PX = 15


def tracking(frames):
    """trackpy on one core with its default options, with drift removed, from the mean squared step."""
    trackpy.quiet()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        noise = np.median(np.abs(np.diff(frames[0].astype(float)))) / 0.954
        found = trackpy.batch(frames, 9, minmass=max(50, 12 * noise), processes=1)
        if len(found) < 2 * len(frames):
            return math.nan, math.nan
        tracks = trackpy.link(found, _SEARCH_PX, adaptive_stop=4, adaptive_step=0.9)
        tracks = trackpy.subtract_drift(tracks).reset_index(drop=True).sort_values(["particle", "frame"])
    steps = tracks.groupby("particle")[["x", "y"]].diff().dropna().to_numpy()
    return np.mean(steps**2) / 2 / PX2_PER_UM2_S, math.nan


def _spectra(frames):
    """The cross and auto spectra, summed over tapered windows."""
    taper, cross, auto, before = np.hanning(_WINDOW_PX).astype(np.float32), 0, 0, None
    for frame in frames:
        windows = sliding_window_view(frame.astype(np.float32), (_WINDOW_PX,) * 2)[
            :: _WINDOW_PX // 2, :: _WINDOW_PX // 2
        ]
        now = fft.rfft2((windows - windows.mean(axis=(2, 3), keepdims=True)) * np.outer(taper, taper))
        if before is not None:
            cross += (now * before.conj()).sum(axis=(0, 1))
            auto += (np.abs(now) ** 2 + np.abs(before) ** 2).sum(axis=(0, 1)) / 2
        before = now
    return cross, auto


def _variance(spectrum, skips_centre=False):
    """Of the round Gaussian on a floor that fits its transform best."""
    plane = fft.fftshift(fft.irfft2(spectrum))
    plane, (y, x) = plane / plane.max(), np.indices(plane.shape)
    counts = (x != _WINDOW_PX // 2) | (y != _WINDOW_PX // 2) | (not skips_centre)

    def residuals(p):
        return (p[0] * np.exp(-((x - p[1]) ** 2 + (y - p[2]) ** 2) / (2 * p[3] ** 2)) + p[4] - plane)[counts]

    return least_squares(residuals, [1, x.flat[plane.argmax()], y.flat[plane.argmax()], 2.5, 0]).x[3] ** 2


def iped(frames):
    cross, auto = _spectra(frames)
    return _variance(cross / auto) / 2 / PX2_PER_UM2_S, math.nan


def olsen_adrian(frames):
    """The centre of the autocorrelation, which holds the noise, is left out of its fit."""
    cross, auto = _spectra(frames)
    return (_variance(cross) - _variance(auto, skips_centre=True)) / 2 / PX2_PER_UM2_S, math.nan
