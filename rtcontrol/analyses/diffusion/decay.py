"""Fit D to the rings of the spectrum: the image correlation decays as exp(−q²Dτ), whatever the beads look like.

Each ring gives three sums, and has two unknowns of its own: the signal power and the noise power. The *direct* fit
assumes white noise and a known exposure, and compares lag 1 with lag 0. The *guarded* fit ignores anything that lasts
only one frame, so in effect it compares lag 2 with lag 1. Noise, compression and motion blur cannot bias it, but its
error is about twice as large.
"""

from dataclasses import dataclass

import numpy as np

from rtcontrol.analyses.diffusion.spectra import Rings
from rtcontrol.interfaces.arrays import Array

NOISE_ERROR = 0.05  # relative error of the measured white noise power

_ANGLES = (np.arange(256) + 0.5) * np.pi / 256
_RESPONSES = np.stack([np.ones(256), 1 - np.cos(_ANGLES), 1 - np.cos(2 * _ANGLES)])  # frequency response of each sum
_GUESSES = np.geomspace(1e-4, 100, 100)
_TINY = 1e-100


@dataclass(frozen=True)
class Decay:
    diffusion: float  # px² per frame, at the pyramid level
    factors: Array  # (rings, 3): the derivative of D with respect to each ring's sums
    rates: Array  # each ring's own q²D
    weights: Array  # each ring's share in the fit
    power: Array  # signal power in each ring
    floor: Array  # noise power in each ring
    kept: float  # the fraction of the bead signal that is left after subtracting the mean frame


def first_guess(rings: Rings) -> float:
    normals = np.cross(_pattern(rings, _GUESSES[:, None] * rings.q2, 0.0), rings.mixing[..., 0])
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + _TINY
    misfits = (normals * rings.sums / rings.sums[:, :1]).sum(axis=-1) ** 2
    return float(_GUESSES[(misfits @ (rings.modes * np.maximum(lasting(rings), 0))).argmin()])


def lasting(rings: Rings) -> Array:
    """Each ring's correlation from one frame to the next, which is 0 for noise."""
    return np.asarray(1 - rings.sums[:, 1] / rings.sums[:, 0] * rings.mixing[:, 0, 0] / rings.mixing[:, 1, 0])


def fit(rings: Rings, start: float, exposure: float, guarded: bool) -> Decay:
    """Gauss–Newton on a combination of each ring's sums that is zero at the true D. `exposure` is in frames."""
    noise, diffusion = rings.mixing[..., 0], start
    for _ in range(30):
        rates = np.clip(diffusion * rings.q2, 1e-6, 12)
        pattern = _pattern(rings, rates, exposure)
        factors: Array = np.cross(pattern, noise if guarded else (0, 0, 1))
        factors /= np.linalg.norm(factors, axis=1, keepdims=True) + _TINY
        power, weights = _weigh(rings, rates, pattern, factors)
        slopes = power * (factors * (_pattern(rings, 1.001 * rates, exposure) - pattern)).sum(axis=1) / (0.001 * rates)
        white = rings.white * (factors * noise).sum(axis=1)
        residuals = (factors * rings.sums).sum(axis=1) - white
        # The two unknowns are D, and how far the white noise is from what was measured.
        design = np.column_stack([slopes * rings.q2, white])
        solver = np.linalg.solve(design.T * weights @ design + np.diag([_TINY, NOISE_ERROR**-2]), design.T * weights)
        step, more_noise = solver @ residuals
        diffusion += np.clip(step, -diffusion / 2, diffusion)
        if abs(step) < 1e-4 * diffusion:
            break
    own = rates + np.divide(residuals - more_noise * white, slopes, out=np.full(len(rates), np.nan), where=slopes != 0)
    shares = weights * design[:, 0] ** 2
    shares /= shares.sum() + _TINY
    floor, kept = (rings.sums[:, 0] - power * pattern[:, 0]) / noise[:, 0], float(shares @ pattern[:, 0])
    return Decay(float(diffusion), solver[0][:, None] * factors, own, shares, power, floor, kept)


def _pattern(rings: Rings, rates: Array, exposure: float) -> Array:
    """(…, rings, 3): the sums that a pattern of unit power gives, if it decays at those rates."""
    lags = np.arange(rings.mixing.shape[2])
    fallen = np.minimum(rates, 12)[..., None] * lags
    lost = rings.q2[:, None] * lags * (lags * rings.steady_loss + rings.unsteady_loss) / 2
    decay = np.exp(np.minimum(lost, 0.9 * fallen) - fallen)
    if exposure:  # motion blur, which mostly lowers the correlation at lag 0
        z = np.maximum(rates * exposure, 1e-3)[..., None] + 1j * exposure * np.outer(np.sqrt(rings.q2), rings.drifts)
        itself, others = (z + np.expm1(-z)) / z**2, (np.cosh(z) - 1) / z**2
        decay[..., 0] *= itself.real.mean(axis=-1) / np.maximum(others.real.mean(axis=-1), 0.01)
    return np.asarray((rings.mixing @ decay[..., None])[..., 0])


def _weigh(rings: Rings, rates: Array, pattern: Array, factors: Array) -> tuple[Array, Array]:
    """The signal power, and the inverse variance of each ring's combination of sums, assuming Gaussian modes."""
    noise, total = rings.mixing[..., 0], rings.sums[:, 0]
    power = lasting(rings) * total / (pattern[:, 0] - pattern[:, 1] * noise[:, 0] / noise[:, 1] + _TINY)
    power = np.clip(power, 0, total / pattern[:, 0])
    g = np.exp(-np.maximum(rates, 0.01))[:, None]
    spectrum = (
        power[:, None] * (1 - g * g) / (1 - 2 * g * np.cos(_ANGLES) + g * g) + (total - power * pattern[:, 0])[:, None]
    )
    return power, rings.modes / (np.mean((factors @ _RESPONSES * spectrum) ** 2, axis=1) + _TINY)
