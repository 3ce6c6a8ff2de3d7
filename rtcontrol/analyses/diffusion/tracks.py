"""Measure the steps of a few particles by template matching, which does not rely on the spectrum.

The spectrum of a few particles is too noisy to test its model, and a codec or the mean frame can bias it. A track
counts only if its steps explain how the image changes, which excludes blinking, crowding and textured backgrounds.
"""

import itertools
import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from rtcontrol.analyses.diffusion.pyramid import FilteredFrames
from rtcontrol.interfaces.arrays import Array

_MAX_PARTICLES, _MAX_COVERAGE = 40, 0.15  # their number, and the fraction of the frame that their templates cover
_MIN_PEAK, _MIN_PEAK_TO_NOISE = 0.02, 3.0  # of the strongest particle's power, and of the background's
_SMOOTHING_PX, _NOISE_AREA_PX = 0.8, 7.0  # smoothed noise is correlated over this area
_MAX_RADIUS_PX, _MAX_SEARCH_PX = 14, 16
_MAX_UNEXPLAINED = 0.3  # fraction of a track's change that may be left after the shifts
_MAX_RESIDUAL, _MAX_STEP2 = 4.0, 20.0  # relative to the medians; beyond them, a step is a collision or a wrong match
_MIN_STEPS, _MIN_TRACKED = 8, 0.5  # steps in a track; fraction of all the particles' steps that must be found
_MAX_STEP_TO_SPACING = 0.08  # with longer steps, neighbours are confused
_SHORT_LAG, _LONG_LAG = 2, 6
_MIN_ERROR = 0.03


def measure_tracks(
    detail: FilteredFrames, size_px: float, longest_px: float, exposure: float, sides: Array
) -> Array | None:
    """D by three estimators, followed by their covariance (4, 3). None unless the clip has a few trackable particles.

    The estimators use the variance of the steps, that plus the covariance of consecutive steps (Vestergaard et al.,
    Phys. Rev. E 89, 022726), and the slope of the mean squared displacement at longer lags. `size_px` is the σ of a
    particle's image and `longest_px` the longest step, both in the level's pixels. `sides` are the width and height of
    such a pixel, in the result's unit. `exposure` is a fraction of the frame time.
    """
    radius, search = min(max(round(3 * size_px), 3), _MAX_RADIUS_PX), min(math.ceil(longest_px) + 1, _MAX_SEARCH_PX)
    middle = len(detail.moving) // 2
    starts = _moving_particles(detail, middle, size_px, radius)
    max_count = min(_MAX_PARTICLES, 1 + _MAX_COVERAGE * detail.fixed.size / (2 * radius + 1) ** 2)
    if not 0 < len(starts) <= max_count or len(detail.moving) <= _MIN_STEPS:
        return None
    images = np.stack([_smoothed(each + detail.fixed) for each in detail.moving])
    earlier, later = (_follow(each, starts, radius, search) for each in (images[middle::-1], images[middle:]))
    found = np.concatenate([earlier[:, ::-1] * (-1, -1, 1, 1, 1), later], axis=1)
    noise = float(np.median(np.diff(images[:, ::3, ::3], axis=0) ** 2)) / 0.455  # the median of χ² with one degree
    found = _reliable(found, noise)
    steps = found[..., :2]
    if np.isfinite(steps).sum() < _MIN_TRACKED * 2 * len(starts) * (len(images) - 1):
        return None
    steps = steps - np.nanmean(steps, axis=1, keepdims=True)
    if np.nanstd(steps) > min(_MAX_STEP_TO_SPACING * math.sqrt(detail.fixed.size / len(starts)), search / 3):
        return None
    change, residual = np.nanmean(found[..., 2:4], axis=1).T - noise
    unexplained = max(0.0, float(np.mean(residual / change)))
    # A neighbour or a background in the template lowers the variance of the steps by about the unexplained fraction.
    steps *= sides / math.sqrt(1 - unexplained)
    return _estimates(steps, float(np.nanmean(found[..., 4]) * np.mean(sides**2)), exposure, unexplained)


def _smoothed(image: Array) -> Array:
    return cv2.GaussianBlur(image, (0, 0), _SMOOTHING_PX)


def _moving_particles(detail: FilteredFrames, frame: int, size_px: float, radius: int) -> Array:
    """The x and y of the particles in a frame, without those that are stuck or at the edge."""
    motion = np.mean([_smoothed(each) ** 2 for each in detail.moving[frame - 3 : frame + 4]], axis=0)
    contrast = _smoothed(detail.moving[frame] + detail.fixed) ** 2
    motion, contrast = (cv2.GaussianBlur(each, (0, 0), size_px) for each in (motion, contrast))
    power = np.sqrt(motion * contrast)
    threshold = max(_MIN_PEAK * power.max(), _MIN_PEAK_TO_NOISE * np.percentile(power[::2, ::2], 25))
    is_peak = (power == cv2.dilate(power, np.ones((2 * radius + 1,) * 2, np.uint8))) & (power > threshold)
    is_peak &= motion * contrast.max() > 2 * _MIN_PEAK * contrast * motion.max()
    return np.argwhere(is_peak[radius + 2 : -radius - 2, radius + 2 : -radius - 2])[:, ::-1] + radius + 2


def _reliable(found: Array, noise: float) -> Array:
    """The tracks whose steps explain the change of the image, with NaN for each doubtful step."""

    def long_enough(tracks: Array) -> Array:
        return np.asarray(tracks[np.isfinite(tracks[..., 0]).sum(axis=1) >= _MIN_STEPS])

    if not len(found := long_enough(found)):
        return found
    squares = np.sum((found[..., :2] - np.nanmedian(found[..., :2], axis=1, keepdims=True)) ** 2, axis=2)
    for values, limit in ((found[..., 3].copy(), _MAX_RESIDUAL), (squares, _MAX_STEP2)):
        medians = np.nanmedian(values, axis=1, keepdims=True)
        found[values > limit * np.maximum(medians, np.median(medians))] = np.nan
    found = long_enough(found)
    change, residual = np.nanmean(found[..., 2:4], axis=1).T - noise
    return np.asarray(found[(residual < _MAX_UNEXPLAINED * change) & (change > noise / 2)])


def _follow(images: Array, starts: Array, radius: int, search: int) -> Array:
    """(particles, steps, 5), as `_steps` gives them. NaN after a particle is lost or reaches the edge."""
    side, size = 2 * radius + 1, np.array(images.shape[:0:-1])
    found, places = np.full((len(starts), len(images) - 1, 5), np.nan), starts.astype(float)
    for number, (before, after) in enumerate(itertools.pairwise(images)):
        inside = np.flatnonzero(((places > radius + 1) & (places < size - radius - 2)).all(axis=1))
        if not len(inside):
            break
        corners, matches = np.rint(places[inside]).astype(int) - radius, []
        for x, y in corners:
            left, top = max(0, x - search), max(0, y - search)
            area = after[top : y + side + search, left : x + side + search]
            scores = cv2.matchTemplate(area, template := before[y : y + side, x : x + side], cv2.TM_SQDIFF)
            matches.append(_nearest_minimum(scores, x - left, y - top, template) + (left, top))
        patches = (
            sliding_window_view(image, (side, side))[at[:, 1], at[:, 0]]
            for image, at in ((before, corners), (after, corners), (after, np.array(matches)))
        )
        found[inside, number] = _steps(*patches)
        found[inside, number, :2] += matches - corners
        places += found[:, number, :2]
    return found


def _nearest_minimum(scores: Array, x: int, y: int, template: Array) -> Array:
    """Of the good matches, the x and y of the nearest one, since a neighbour may look the same."""
    best = float(scores.min())
    is_good = scores <= best + max(float(np.vdot(template, template)) - best, 0) / 2
    minima = np.argwhere(is_good & (scores == cv2.erode(scores, np.ones((5, 5), np.uint8))))[:, ::-1]
    return np.asarray(minima[np.sum((minima - (x, y)) ** 2, axis=1).argmin()])


def _steps(before: Array, after: Array, matched: Array) -> Array:
    """Refine the matches by Lucas–Kanade.

    For each patch: the x and y of the remaining shift, the mean squared change without any shift and with it, and the
    variance that noise adds to the shift.
    """
    taper = np.sin(np.pi * (np.arange(before.shape[1]) + 0.5) / before.shape[1])
    window = np.outer(taper, taper) / taper.sum() ** 2

    def gradient(patches: Array) -> Array:
        return np.stack([ndimage.correlate1d(patches, np.array([1, -8, 0, 8, -1]) / 12, axis) for axis in (2, 1)], 1)

    def products(first: Array, second: Array) -> Array:
        return np.asarray(np.einsum("nayx,nbyx->nab", first * window, second))

    def power(patches: Array) -> Array:
        return np.asarray(np.sum(patches**2 * window, axis=(1, 2)))

    slopes, difference = gradient((before + matched) / 2), before - matched
    hessian, moments = products(slopes, slopes) + 1e-30 * np.eye(2), products(slopes, difference[:, None])
    hessian += 1e-6 * np.trace(hessian, axis1=1, axis2=2)[:, None, None] * np.eye(2)
    residual = difference - np.einsum("na,nayx->nyx", np.linalg.solve(hessian, moments)[..., 0], slopes)
    # Noise adds to the gradient's power, and would shorten the shifts. The residual has four times that noise.
    noise_share = 2 * np.sum(gradient(residual) ** 2 * window, axis=(1, 2, 3)) / 8 / np.trace(hessian, axis1=1, axis2=2)
    inverse = np.linalg.inv(hessian) / (1 - np.minimum(noise_share, 0.5))[:, None, None]
    variance = power(residual) * _NOISE_AREA_PX * 0.8 * window.max() * np.trace(inverse, axis1=1, axis2=2) / 2
    found = np.column_stack([(inverse @ moments)[..., 0], power(before - after), power(residual), variance])
    is_lost = (np.abs(found[:, :2]).max(axis=1) > 1.5) | (found[:, 3] > np.minimum(power(before), power(matched)))
    return np.where(is_lost[:, None], np.nan, found)


def _estimates(steps: Array, noise: float, exposure: float, unexplained: float) -> Array:
    """Each track's mean step is its drift, and has been removed. The formulas allow for the diffusion lost with it."""
    counts = np.isfinite(steps).sum(axis=1, keepdims=True)

    def slope(first: int, last: int) -> tuple[float, int]:
        """Half the slope of the mean squared displacement between two lags, and the number of values in it."""
        squares, expected = [], []
        for lag in (first, last):
            moves = sliding_window_view(steps, lag, axis=1).sum(axis=-1) if lag else 0 * steps
            known = np.isfinite(moves)
            squares.append(np.sum(moves[known] ** 2) / max(known.sum(), 1))
            expected.append(np.sum(known * lag * (1 - lag / counts)) / max(known.sum(), 1))
        return (squares[1] - squares[0]) / max(2 * (expected[1] - expected[0]), 1e-9), int(known.sum())

    (plain, count), (guarded, pairs), (long, runs) = slope(0, 1), slope(1, 2), slope(_SHORT_LAG, _LONG_LAG)
    direct = max(plain - noise / 2, plain / 4) / (1 - exposure / 3)
    # The variances for Gaussian steps, widened if the particles differ.
    spread = max(2.0, float(np.nanmean(steps**4) / np.nanmean(steps**2) ** 2 - 1)) / (count - 2 * len(steps))
    covariance = np.diag([0, 4 / max(pairs - 4 * len(steps), 1e-3), 14 / max(runs - 4 * len(steps), 1e-3)]) + spread
    covariance += (_MIN_ERROR + unexplained) ** 2
    covariance *= max(direct, plain, guarded) ** 2
    covariance[0, 0] += (noise / 4) ** 2
    return np.vstack([[direct, guarded, long], covariance])
