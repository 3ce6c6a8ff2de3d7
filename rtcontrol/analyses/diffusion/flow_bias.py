"""Correct a flow for the bias that comes from subtracting the mean frame.

Subtracting the mean leaves a stationary negative of each bead's path. This makes the bead seem faster, by up to half
if it travels less than its own size. The size of this bias is computed from the fitted decay.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import j1

from rtcontrol.analyses.diffusion.decay import Decay
from rtcontrol.analyses.diffusion.flow_warp import Flow
from rtcontrol.analyses.diffusion.spectra import Rings
from rtcontrol.interfaces.arrays import Array

_SPEEDS = np.geomspace(1e-3, 6, 24)  # px per frame, at the pyramid level


def corrected_flow(raw: Flow, rings: Rings, fitted: Decay, level: int) -> Flow:
    """The corrected flow. `rings` and `fitted` must come from the level at which the flow was found."""
    count, q = len(raw.gains) + 1, np.sqrt(rings.q2)
    lags = np.arange(1 - count, count)
    correlation = fitted.power[:, None] * np.exp(-fitted.diffusion * np.outer(rings.q2, np.abs(lags)))
    correlation[:, count - 1] += fitted.floor
    terms, apparent = correlation * _pair_weights(count) * q[:, None], _SPEEDS.copy()
    gradient_power = float(q @ terms.sum(axis=1)) / 2
    if not gradient_power > 0:
        return raw
    # Solve for the speed at which Lucas–Kanade converges. Over a ring, a shift r contributes J₁(qr).
    for _ in range(6):
        moments = (terms * j1(q[:, None] * (np.outer(_SPEEDS, lags) - apparent[:, None])[:, None])).sum(axis=(1, 2))
        slopes = terms * np.cos(0.87 * q[:, None] * (np.outer(_SPEEDS, lags) - apparent[:, None])[:, None])
        apparent += moments / np.maximum(slopes.sum(axis=2) @ q / 2, gradient_power / 2)
    apparent = np.maximum.accumulate(np.maximum(apparent, _SPEEDS))
    factors = np.interp(np.linalg.norm(raw.field, axis=2) / 2**level, apparent, _SPEEDS / apparent, right=1)
    return replace(raw, field=raw.field * factors[..., None], steady_loss=raw.steady_loss * float(np.mean(factors**2)))


@lru_cache(8)
def _pair_weights(count: int) -> Array:
    """The weight of each lag's correlation in the product of consecutive frames, after mean subtraction."""
    centring = np.eye(count) - 1 / count
    return np.asarray(np.mean([np.correlate(centring[t + 1], centring[t], "full") for t in range(count - 1)], axis=0))
