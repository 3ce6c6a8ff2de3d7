"""Estimate a camera's noise and dark level from speckle frames alone.

Shot noise falls with the exposure just as the contrast of fast flow does, so exposure cannot separate them. The spatial
spectrum can: noise is white, and speckle is not. Speckle's leakage into the finest band grows with its coarse power.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft
from scipy.optimize import lsq_linear

from rtcontrol.analyses.speckle.contrast import Noise, images
from rtcontrol.analyses.speckle.exposures import FrameSet, Schedule
from rtcontrol.analyses.speckle.masks import clipped
from rtcontrol.interfaces.arrays import Array

TILE_PX = 32
_MAX_TILES, _MIN_TILES = 10_000, 4
_BANDS = ((0.52, 1.0), (0.44, 0.52), (0.08, 0.35))  # fine, nearly as fine and coarse, in cycles a pixel
_MAX_LEAK = 0.6  # with more leakage, the speckle is as fine as the noise
_MAX_PRNU = 0.02  # the largest relative variation of pixel response (PRNU)
_SCATTER = 0.15  # of one tile's fine power
_UNEVEN_LIGHT = 1.25  # from the dimmest tile to the brightest
_MAX_EDGE = 4.0  # the largest ratio of an edge's fine power to its drop from the previous band
_OUTLIER, _SIGNIFICANT = 3.5, 25.0  # in standard errors; in χ²


def tiles(image: Array, side_px: int = TILE_PX) -> Array:
    """Cut an image into whole tiles: (tiles, side, side)."""
    rows, columns = (side // side_px for side in image.shape)
    whole = image[: rows * side_px, : columns * side_px]
    return whole.reshape(rows, side_px, columns, side_px).swapaxes(1, 2).reshape(-1, side_px, side_px)


def sampled_tiles(image: Array, side_px: int, max_tiles: int) -> Array:
    """As `tiles`, but as float32 and on a grid of about `max_tiles` at most."""
    rows, columns = (side // side_px for side in image.shape)
    step = math.ceil(math.sqrt(rows * columns / max_tiles))
    grid = image[: rows * side_px, : columns * side_px].reshape(rows, side_px, columns, side_px).swapaxes(1, 2)
    return (
        grid[(rows - 1) % step // 2 :: step, (columns - 1) % step // 2 :: step]
        .astype(np.float32, order="C")
        .reshape(-1, side_px, side_px)
    )


def estimate_noise(sets: Sequence[FrameSet], schedule: Schedule, dark: Array | float | None = None) -> Noise:
    """Estimate the noise model. Its gain is 0 if noise and speckle cannot be told apart."""
    known = dark if dark is not None else _dark_from_exposures(sets[0], schedule)
    level = 0.0 if known is None else known
    table = np.concatenate([_tile_powers(frames, schedule, level, _MAX_TILES // len(sets)) for frames in sets])
    fine, near, coarse, mean = table[(table[:, 0] > 1e-9 * table[:, -1] ** 2) & (table[:, -1] > 0)].T
    if len(fine) < _MIN_TILES or (max_leak := _max_leakage(fine, near, coarse, mean)) is None:
        return Noise(level)
    if schedule.frame_ms:
        # A vessel's edge leaks far more than speckle. The slope of a tile's frame-averaged spectrum reveals it.
        scatter = 1.5 * _SCATTER / schedule.frames**0.5
        error = np.maximum(near - (1 + 2 * scatter) * fine, 0)
        other, max_other = error, _MAX_EDGE
    else:
        scatter, error, other, max_other = _SCATTER, 0 * fine, mean**2, _MAX_PRNU**2
    terms = np.column_stack([coarse, mean, other, np.ones_like(mean)])
    bounds = np.array([[0, 0, 0, -np.inf], [max_leak, np.inf, max_other, np.inf]])
    factors, misfit = _robust_fit(terms, bounds, fine, scatter, error)
    plain, plain_misfit = _robust_fit(terms[:, :3], bounds[:, :3], fine, scatter, error)
    # Under even light, gain and floor cannot be told apart, and need not be.
    if mean.max() < _UNEVEN_LIGHT * mean.min() or plain_misfit < misfit + _SIGNIFICANT:
        factors = np.append(plain, 0)
    leak = factors[0]
    slope, floor = factors[1] / max(1 - leak, 0.01), factors[3] / max(1 - leak, 0.01)
    if leak > _MAX_LEAK or slope <= 0 or is_white(sets[0]):
        return Noise(level)
    if known is None and floor < 0:  # the dark level is where the shot noise extrapolates to zero
        level = float(min(-floor / slope, mean.min()))
        floor += slope * level
    noise = Noise(level, float(slope), float(floor))
    return Noise(level, float(slope), float(floor), _is_nested(sets[0], schedule, noise))


def is_white(frames: FrameSet) -> bool:
    """Whether the frames are spatially white noise, with no speckle grain."""
    patches = np.concatenate([tiles(frames.frames[n])[:_MAX_TILES] for n in (0, -1)]).astype(np.float32)
    fine, _, coarse, _ = band_powers(np.nan_to_num(patches, posinf=0, neginf=0)).T
    return bool(coarse.mean() <= 1.2 * fine.mean())


def _max_leakage(fine: Array, near: Array, coarse: Array, mean: Array) -> float | None:
    """The largest fraction of the coarse power that can leak into the finest band.

    None if that band may be all speckle: tiles with the least speckle have a sloping spectrum, like those with most.
    """
    order, count = np.argsort(coarse / mean), max(_MIN_TILES, len(mean) // 10)
    weakest, strongest = order[:count], order[-count:]
    ratios = fine / coarse
    distinct = ratios[weakest].mean() > 2 * ratios[strongest].mean()
    if not (distinct or np.median(near[weakest] / fine[weakest]) < 1.15):
        return None
    if distinct and ratios[strongest].mean() > 0.15:  # aliased speckle has a flat spectrum too
        return 1.0
    # The spectrum of speckle falls with frequency, so a flat spectrum means little speckle.
    return 1e-5 + 3 * max(0.0, float(np.median((near - fine)[strongest] / coarse[strongest])))


def _tile_powers(frames: FrameSet, schedule: Schedule, dark: Array | float, max_samples: int) -> Array:
    """`band_powers` of tiles across the set. For summed frames, the static part is removed and frames are averaged."""
    usable = np.flatnonzero(~tiles(clipped(frames.frames)).any(axis=(1, 2)))
    usable = usable[:: -(-len(usable) * schedule.frames // max_samples) or 1]
    patches = np.array([tiles(np.subtract(frame, dark, dtype=np.float32))[usable] for frame in frames.frames])
    table = band_powers(patches.reshape(-1, TILE_PX, TILE_PX))
    if schedule.frame_ms:
        moving = (patches - patches.mean(axis=0)).reshape(-1, TILE_PX, TILE_PX)
        table[:, :-1] = band_powers(moving)[:, :-1] * len(patches) / (len(patches) - 1)
        table = table.reshape(len(patches), len(usable), table.shape[1]).mean(axis=0)
    return table


def band_powers(patches: Array) -> Array:
    """For each patch: the power in each band, scaled as the variance of white noise, and the mean."""
    hann = np.hanning(TILE_PX + 2)[1:-1].astype(np.float32)
    window = np.outer(hann, hann)
    weights = window**2 / np.sum(window**2)
    mean = np.tensordot(patches, weights, 2)
    power = np.abs(fft.rfft2((patches - mean[:, None, None]) * window)) ** 2 / np.sum(window**2)
    radius = np.hypot(fft.fftfreq(TILE_PX)[:, None], fft.rfftfreq(TILE_PX))
    bands = [(radius > low) & (radius <= high) for low, high in _BANDS]
    return np.column_stack([*(power[:, band].mean(axis=1) for band in bands), mean]).astype(float)


def _robust_fit(terms: Array, bounds: Array, power: Array, share: float, error: Array) -> tuple[Array, float]:
    """Robust bounded least squares: the coefficients and χ². A tile's error is `share` of its power, and `error`."""
    expected, kept, (low, high) = power, np.ones(len(power), bool), bounds
    for _ in range(6):
        scatter = np.hypot(share * expected, error)
        scaled = terms[kept] / scatter[kept, None]
        sizes = np.linalg.norm(scaled, axis=0) + 1e-30
        factors = lsq_linear(scaled / sizes, power[kept] / scatter[kept], (low * sizes, high * sizes), "bvls").x / sizes
        expected = np.maximum(terms @ factors, 0.1 * power)
        errors = np.abs(power - expected) / scatter
        kept = errors <= max(_OUTLIER, np.median(errors))
    return factors, float(np.sum(np.minimum(errors, _OUTLIER) ** 2))


def _dark_from_exposures(frames: FrameSet, schedule: Schedule) -> float | None:
    """The dark level, as the intercept of mean counts against exposure time. It needs constant illumination."""
    times_ms, usable = np.array(schedule.exposures_ms), ~clipped(frames.frames)
    if schedule.frame_ms or len(set(times_ms)) < 3 or not usable.any():
        return None
    means = np.array([frame.mean(where=usable, dtype=float) for frame in frames.frames])
    if means.min() <= 0 or means.max() < 2 * means.min():
        return None
    slope, dark = np.polyfit(times_ms, means, 1, w=1 / means)
    return max(0.0, float(dark)) if np.allclose(slope * times_ms + dark, means, rtol=0.03) and slope > 0 else None


def _is_nested(frames: FrameSet, schedule: Schedule, noise: Noise) -> bool:
    """Whether the exposures share noise: then the difference of two has less noise than independent ones give."""
    if schedule.frame_ms or len(set(schedule.exposures_ms)) < max(2, schedule.frames):
        return False
    usable = np.flatnonzero(~tiles(clipped(frames.frames)).any(axis=(1, 2)))[:500]
    by_length = dict(images(frames, schedule, noise.dark))
    short, long = (tiles(by_length[n])[usable] for n in (0, 1))
    if not len(usable) or not (ratio := float(long.mean() / short.mean())) > 1.2:
        return False
    variances = [noise.counts_per_electron * band_powers(each)[:, -1] + noise.floor for each in (short, long)]
    apart = variances[0] + variances[1] / ratio**2
    return bool(np.median(band_powers(short - long / ratio)[:, 0] - apart * ratio / (ratio + 1)) < 0)
