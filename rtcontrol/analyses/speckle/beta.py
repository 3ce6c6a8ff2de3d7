"""β: the K² that still speckle shows in the window."""

import numpy as np

from rtcontrol.analyses.speckle.contrast import Contrast
from rtcontrol.analyses.speckle.fit import blur_table
from rtcontrol.analyses.speckle.noise import tiles
from rtcontrol.interfaces.arrays import Array

_TILE_PX, _MOST_SKEW = 16, 2.0
_SLOWEST, _NEAR = 98, 0.45  # a percentile of the tiles' K², and the share of it that counts as alike
_FAST_NODES = 60  # the table's last, in which the shortest exposure lasts over a hundred correlation times
_TOLERANCE, _CLEAR = 0.0025, 0.03  # of the misfit in ln K²
_FLAT, _LEAST_BETA = 0.7, 0.02


def curves(contrast: Contrast, mask: Array) -> Array:
    """(tiles, 2, exposures): each tile's variance and squared mean.

    K² is taken as the ratio of their averages. A window on still speckle has an unsteady mean, and the average of its
    own K² would be too high.
    """
    masked = tiles(mask, _TILE_PX)
    # An edge in the image, as of a glint or a shadow, has a contrast that lasts too, but in few of a tile's windows.
    first = tiles(contrast.squared[0] + contrast.noise[0], _TILE_PX)[:, ::2, ::2]
    even = np.mean(first, axis=(1, 2)) < _MOST_SKEW * np.median(first, axis=(1, 2))
    sound, moments = even & (masked.mean(axis=(1, 2)) < 0.1), []
    for squared, mean in zip(contrast.squared, contrast.mean, strict=True):
        variance, level = (
            tiles(each, _TILE_PX)[sound].mean((1, 2), float, where=~masked[sound]) for each in (squared * mean**2, mean)
        )
        moments.append((variance, level**2))
    return np.transpose(moments)


def estimate_beta(tile_curves: Array, like: Contrast, power: float) -> float | None:
    """From the slowest parts of the field, by a fit with β free. None where they are too fast to show it."""
    squared = tile_curves[:, 0] / tile_curves[:, 1]
    slowest = squared[:, 0] >= _NEAR * np.percentile(squared[:, 0], _SLOWEST)
    # If those are still, the ones whose contrast falls at all reach into a flow.
    lasting = squared[:, -1] / np.maximum(squared[:, 0], 1e-12)
    usual = np.median(lasting[slowest]) if slowest.any() else 0
    chosen = slowest & (lasting >= 0.97 * usual * (usual > 0.9))
    variance, level = tile_curves[chosen].mean(axis=0) if chosen.any() else np.zeros((2, 1))
    if not (variance > 0).all():
        return None
    curve = variance / level
    _, (moving, mixed) = blur_table(like.schedule, tuple(like.numbers - like.numbers[0]), power)
    share = np.sqrt(np.linspace(0, 1, 401))[:, None, None]
    logs = np.log(curve / (share**2 * moving + 2 * share * (1 - share) * mixed + (1 - share) ** 2))
    betas, misfit = np.exp(logs.mean(axis=2)), logs.std(axis=2)
    # A flat curve is also that of endless flow under a still layer, so of the fits that are as good, take the least β.
    beta = float(betas[misfit <= np.hypot(1.2 * misfit.min(), _TOLERANCE)].min())
    bends = misfit[:, -_FAST_NODES:].min() > max(_CLEAR, 2.5 * misfit.min())  # so the exposures reach down to τc
    return beta if beta > _LEAST_BETA and (bends or curve[-1] > _FLAT * curve[0]) else None
