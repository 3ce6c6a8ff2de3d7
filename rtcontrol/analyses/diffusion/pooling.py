"""Combine the readings of many blocks into one D with its error, in camera pixels and frames."""

import math
from dataclasses import dataclass

import numpy as np

from rtcontrol.analyses.diffusion.errors import TOO_SLOW, UnmeasurableError
from rtcontrol.interfaces.arrays import Array

_SIGMAS, _WIDE_GAP_SIGMAS, _WIDE_GAP = 4.0, 2.5, 0.15  # blur and codecs usually make a wide gap, and chance does not
_ODDS_UNBIASED, _USUAL_BIAS = 4.0, 0.2  # priors for the bias of the direct fit
_MIN_ERROR = 0.01  # relative; defocus and the flow fit leave about this error, however long the clip
_MAX_ERROR = 1 / 3


@dataclass(frozen=True)
class Pooled:
    diffusion: float
    stderr: float
    guarded: bool  # the direct fit was found to be biased
    direct: float = math.nan  # D by the direct fit
    from_tracks: bool = False


def average(values: Array, covariances: Array, frames: Array) -> tuple[Array, Array]:
    """The mean of values (blocks, n) and its covariance."""
    weights = _weights(covariances, frames)
    return weights @ values, np.tensordot(weights**2, covariances, 1)


def _weights(covariances: Array, frames: Array) -> Array:
    """A block's own variance is too noisy as a weight, but it does show the unusable blocks."""
    variances = frames * np.einsum("nii->n", covariances) + 1e-100
    weights = frames / np.maximum(variances, 2 * np.median(variances))
    return np.asarray(weights / weights.sum())


def pool(diffusions: Array, covariances: Array, frames: Array) -> Pooled:
    """Combine D (blocks, 2) and its covariance (blocks, 2, 2), with the direct fit first."""
    weights, (both, covariance) = _weights(covariances, frames), average(diffusions, covariances, frames)
    gap, gap_variance = _gap(both, covariance)
    chosen = int(disagree(both, covariance))
    variance = covariance[chosen, chosen]
    if len(weights) > 3:  # D may also wander between blocks, as with the temperature
        scatter = weights**2 @ (diffusions[:, chosen] - both[chosen]) ** 2 / (1 - weights @ weights + 1e-12)
        variance = max(variance, scatter)
    if not chosen:  # allow for a bias that is too small to detect
        wide = gap_variance + (_USUAL_BIAS * both[1]) ** 2
        odds = _ODDS_UNBIASED * math.sqrt(wide / gap_variance) * math.exp(gap**2 * (1 / wide - 1 / gap_variance) / 2)
        variance += gap**2 / (1 + odds)
    diffusion = max(float(both[chosen]), 1e-100)
    return Pooled(diffusion, max(math.sqrt(variance), _MIN_ERROR * diffusion), bool(chosen), float(both[0]))


def require_precision(pooled: Pooled) -> Pooled:
    if pooled.stderr < _MAX_ERROR * pooled.diffusion:
        return pooled
    if pooled.diffusion < 0.1:
        raise UnmeasurableError(TOO_SLOW)
    raise UnmeasurableError(
        f"D would be uncertain by {min(pooled.stderr / pooled.diffusion, 1):.0%} or more: the particles are too few or "
        "too faint, or the frames too far apart. Film more of them, for longer or faster."
    )


def disagree(both: Array, covariance: Array) -> bool:
    gap, variance = _gap(both, covariance)
    return bool(gap**2 > (_WIDE_GAP_SIGMAS if abs(gap) > _WIDE_GAP * both[1] else _SIGMAS) ** 2 * variance)


def _gap(both: Array, covariance: Array) -> tuple[float, float]:
    return both[0] - both[1], max(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1], 1e-100)
