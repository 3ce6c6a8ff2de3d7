"""Combine the readings of many blocks into one D with its error, in camera pixels and frames."""

import math
from dataclasses import dataclass

import numpy as np

from rtcontrol.analyses.diffusion.errors import TOO_STILL, UnmeasurableError
from rtcontrol.interfaces.arrays import Array

_SURE_SIGMAS, _LIKELY_SIGMAS, _WIDE_GAP = 4.0, 2.5, 0.15  # blur and codecs usually make a wide gap, and chance does not
_ODDS_UNBIASED, _USUAL_BIAS = 4.0, 0.2  # priors for the bias of the direct fit
_LEAST_ERROR = 0.01  # relative; defocus and the flow fit leave about this error, however long the clip
_MOST_ERROR = 1 / 3


@dataclass(frozen=True)
class Pooled:
    diffusion: float
    stderr: float
    guarded: bool  # the direct fit was found to be biased


def pool(diffusions: Array, covariances: Array, frames: Array) -> Pooled:
    """Combine D (blocks, 2) and its covariance (blocks, 2, 2), with the direct fit first."""
    # A block's own variance is too noisy as a weight, but it does show the unusable blocks.
    variances = frames * np.einsum("nii->n", covariances) / np.median(diffusions) ** 2 + 1e-12
    shares = frames / np.maximum(variances, 2 * np.median(variances))
    shares /= shares.sum()
    both, covariance = shares @ diffusions, np.tensordot(shares**2, covariances, 1)
    gap, gap_variance = _gap(both, covariance)
    chosen = int(disagree(both, covariance))
    variance = covariance[chosen, chosen]
    if len(shares) > 3:  # D may also wander between blocks, as with the temperature
        scatter = shares**2 @ (diffusions[:, chosen] - both[chosen]) ** 2 / (1 - shares @ shares + 1e-12)
        variance = max(variance, scatter)
    if not chosen:  # allow for a bias that is too small to detect
        wide = gap_variance + (_USUAL_BIAS * both[1]) ** 2
        odds = _ODDS_UNBIASED * math.sqrt(wide / gap_variance) * math.exp(gap**2 * (1 / wide - 1 / gap_variance) / 2)
        variance += gap**2 / (1 + odds)
    diffusion, stderr = float(both[chosen]), math.sqrt(variance)
    if not stderr < _MOST_ERROR * diffusion:
        raise UnmeasurableError(TOO_STILL if diffusion < 0.1 else _too_few(stderr / diffusion))
    return Pooled(diffusion, max(stderr, _LEAST_ERROR * diffusion), bool(chosen))


def disagree(both: Array, covariance: Array) -> bool:
    gap, variance = _gap(both, covariance)
    return bool(gap**2 > (_LIKELY_SIGMAS if abs(gap) > _WIDE_GAP * both[1] else _SURE_SIGMAS) ** 2 * variance)


def _gap(both: Array, covariance: Array) -> tuple[float, float]:
    return both[0] - both[1], max(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1], 1e-100)


def _too_few(error: float) -> str:
    return (
        f"D would be uncertain by {min(error, 1):.0%} or more: the particles are too few or too faint, or the frames "
        "too far apart. Film more of them, for longer or faster."
    )
