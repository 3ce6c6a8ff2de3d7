"""Estimate the coherence factor β: the K² of static speckle in the window."""

import cv2
import numpy as np

from rtcontrol.analyses.speckle.contrast import Contrast
from rtcontrol.analyses.speckle.fit import blur_table
from rtcontrol.analyses.speckle.noise import tiles
from rtcontrol.interfaces.arrays import Array

_TILE_PX, _MAX_SKEW = 16, 2.0
_SLOW_PERCENTILE, _SLOW_FRACTION = 98, 0.45  # a slow tile's K² is at least this fraction of that percentile
_FAST_NODES = 60  # the table's last nodes, where the shortest exposure is over 100 correlation times
_TOLERANCE, _SIGNIFICANT_MISFIT = 0.0025, 0.03  # of the misfit in ln K²
_VESSEL_RATIO = 0.22  # of the K² nearby
_MAX_MASKED, _MIN_TILES = 0.25, 4
_FLAT_RATIO, _MIN_BETA = 0.7, 0.02


def tile_moments(contrast: Contrast, mask: Array) -> Array:
    """(tiles, 2, exposures): each tile's variance and squared mean.

    K² is taken as the ratio of their averages. On static speckle the window mean fluctuates, so the average of each
    window's own K² would be too high.
    """
    masked = tiles(mask | _near_faster_flow(contrast, mask), _TILE_PX)
    if np.count_nonzero(masked.mean(axis=(1, 2)) < _MAX_MASKED) < _MIN_TILES:
        masked = tiles(mask, _TILE_PX)
    # Skip tiles with an edge, as of a glint or a shadow. Its contrast is static too, but only in a few windows.
    first = tiles(contrast.squared[0] + contrast.noise[0], _TILE_PX)[:, ::2, ::2]
    even = np.mean(first, axis=(1, 2)) < _MAX_SKEW * np.median(first, axis=(1, 2))
    usable, moments = even & (masked.mean(axis=(1, 2)) < _MAX_MASKED), []
    for squared, mean in zip(contrast.squared, contrast.mean, strict=True):
        variance, level = (
            tiles(each, _TILE_PX)[usable].mean((1, 2), float, where=~masked[usable])
            for each in (squared * mean**2, mean)
        )
        moments.append((variance, level**2))
    return np.transpose(moments)


def _near_faster_flow(contrast: Contrast, mask: Array) -> Array:
    """The pixels in and beside vessels. Their lower contrast would be taken for a lower β."""
    local = cv2.blur(np.where(mask, 0, contrast.squared[0] + contrast.noise[0]).clip(0, 4), (5, 5))
    usual = cv2.blur(cv2.dilate(cv2.blur(local, (15, 15)), np.ones((15, 15), np.uint8)), (15, 15))
    return cv2.dilate((local < _VESSEL_RATIO * usual).view(np.uint8), np.ones((9, 9), np.uint8)).view(bool)


def estimate_beta(tile_curves: Array, example: Contrast, power: float) -> float | None:
    """Fit β to the slowest parts of the field. None if even those are too fast to determine it."""
    squared = tile_curves[:, 0] / tile_curves[:, 1]
    slowest = squared[:, 0] >= _SLOW_FRACTION * np.percentile(squared[:, 0], _SLOW_PERCENTILE)
    # If the slowest tiles are static, drop those whose contrast falls at all: they overlap a flow.
    remaining = squared[:, -1] / np.maximum(squared[:, 0], 1e-12)
    usual = np.median(remaining[slowest]) if slowest.any() else 0
    chosen = slowest & (remaining >= 0.97 * usual * (usual > 0.9))
    variance, level = tile_curves[chosen].mean(axis=0) if chosen.any() else np.zeros((2, 1))
    if not (variance > 0).all():
        return None
    curve = variance / level
    _, (moving, mixed) = blur_table(example.schedule, tuple(example.numbers - example.numbers[0]), power)
    share = np.sqrt(np.linspace(0, 1, 401))[:, None, None]
    logs = np.log(curve / (share**2 * moving + 2 * share * (1 - share) * mixed + (1 - share) ** 2))
    betas, misfit = np.exp(logs.mean(axis=2)), logs.std(axis=2)
    # Very fast flow under a static layer also gives a flat curve, so take the lowest β of the equally good fits.
    # A falling curve from single frames is noisy, and there the lowest would be biased.
    is_flat, good = curve[-1] > _FLAT_RATIO * curve[0], betas[misfit <= np.hypot(1.2 * misfit.min(), _TOLERANCE)]
    beta = float(good.min() if is_flat or example.schedule.frame_ms else np.percentile(good, 40))
    is_determined = misfit[:, -_FAST_NODES:].min() > max(_SIGNIFICANT_MISFIT, 2.5 * misfit.min())
    return beta if beta > _MIN_BETA and (is_determined or is_flat) else None
