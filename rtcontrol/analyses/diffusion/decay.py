"""Fit D to the rings of the spectrum: the image correlation decays as exp(−q²Dτ), whatever the beads look like.

Each ring gives three sums, and has two unknowns of its own: the signal power and the noise power. The *direct* fit
assumes white noise and a known exposure, and compares lag 1 with lag 0. The *guarded* fit ignores anything that lasts
only one frame, so in effect it compares lag 2 with lag 1. Noise, compression and motion blur cannot bias it, but its
error is about twice as large.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rtcontrol.analyses.diffusion.spectra import Rings
from rtcontrol.interfaces.arrays import Array

NOISE_ERROR = 0.05  # relative error of the measured white noise power

_ANGLES = (np.arange(256) + 0.5) * np.pi / 256
_RESPONSES = np.stack([np.ones(256), 1 - np.cos(_ANGLES), 1 - np.cos(2 * _ANGLES)])  # frequency response of each sum
_GUESSES = np.geomspace(1e-4, 100, 100)
_LOWEST_SHARE, _TINY = 0.08, 1e-100


@dataclass(frozen=True)
class Decay:
    diffusion: float  # px² per frame, at the pyramid level
    factors: Array  # (rings, 3): the derivative of D with respect to each ring's sums
    rates: Array  # each ring's own q²D
    weights: Array  # each ring's share in the fit
    power: Array  # signal power in each ring
    floor: Array  # noise power in each ring
    retained: float  # the fraction of the bead signal that is left after subtracting the mean frame

    def exponent(self, q2: Array) -> float:
        """A quick form of `fit_exponent`, for rates that are nearly proportional to q²."""
        logs = np.log(q2) - self.weights @ np.log(q2)
        ratios = np.nan_to_num(self.rates) / (self.diffusion * q2)
        return float(1 + self.weights @ (logs * ratios) / (self.weights @ logs**2 + _TINY))


def first_guess(rings: Rings) -> float:
    normals = np.cross(_pattern(rings, _GUESSES[:, None] * rings.q2, 0.0), rings.mixing[..., 0])
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True) + _TINY
    misfits = (normals * rings.sums / rings.sums[:, :1]).sum(axis=-1) ** 2
    return float(_GUESSES[(misfits @ (rings.modes * np.maximum(correlation(rings), 0))).argmin()])


def correlation(rings: Rings) -> Array:
    """Each ring's correlation from one frame to the next, which is 0 for noise."""
    return np.asarray(1 - rings.sums[:, 1] / rings.sums[:, 0] * rings.mixing[:, 0, 0] / rings.mixing[:, 1, 0])


def fit(rings: Rings, start: float, exposure: float, guarded: bool) -> Decay:
    """Gauss–Newton on a combination of each ring's sums that is zero at the true D. `exposure` is in frames."""
    noise, diffusion = rings.mixing[..., 0], start
    for _ in range(30):
        rates = np.clip(diffusion * rings.q2, 1e-6, 12)
        factors, residuals, slopes, white, weights, power, pattern = _linearised(rings, rates, exposure, guarded)
        # The two unknowns are D, and how far the white noise is from what was measured.
        design = np.column_stack([slopes * rings.q2, white])
        solver = np.linalg.solve(design.T * weights @ design + np.diag([_TINY, NOISE_ERROR**-2]), design.T * weights)
        step, more_noise = solver @ residuals
        diffusion += np.clip(step, -diffusion / 2, diffusion)
        if abs(step) < 1e-4 * diffusion:
            break
    each = rates + np.divide(residuals - more_noise * white, slopes, out=np.full(len(rates), np.nan), where=slopes != 0)
    shares = weights * design[:, 0] ** 2
    shares /= shares.sum() + _TINY
    floor, retained = (rings.sums[:, 0] - power * pattern[:, 0]) / noise[:, 0], float(shares @ pattern[:, 0])
    return Decay(float(diffusion), solver[0][:, None] * factors, each, shares, power, floor, retained)


def fit_exponent(rings: Rings, start: Decay, exposure: float, guarded: bool) -> tuple[float, Array]:
    """Fit rates that grow as (q²)ⁿ, where diffusion has n = 1. Returns n and its derivatives, like `Decay.factors`."""
    # The lowest rings hardly count for D and are easily disturbed, but they would have great leverage here.
    is_low = np.cumsum(start.weights) < _LOWEST_SHARE
    is_low[max(0, np.count_nonzero(rings.modes) - 4) :] = False
    rings = replace(rings, modes=rings.modes * ~is_low)
    pivot = float(np.exp(start.weights @ np.log(rings.q2)))
    exponent, rate = 1.0, start.diffusion * pivot
    for _ in range(12):
        rates = rate * (rings.q2 / pivot) ** exponent
        line = _linearised(rings, rates, exposure, guarded)
        slopes = line.slopes * np.minimum(rates, 12)
        design = np.column_stack([slopes, slopes * np.log(rings.q2 / pivot), line.white])
        normal = design.T * line.weights @ design + np.diag([1e-6, 1e-6, NOISE_ERROR**-2])
        solver = np.linalg.solve(normal, design.T * line.weights)
        steps = np.clip(solver[:2] @ line.residuals, -0.4, 0.4)
        rate, exponent = rate * np.exp(steps[0]), float(np.clip(exponent + steps[1], -1, 3))
        if np.abs(steps).max() < 0.01:
            break
    return exponent, solver[1][:, None] * line.factors


class _Residuals(NamedTuple):
    """For each ring, a combination of its sums that is zero at the true decay rate."""

    factors: Array  # (rings, 3)
    residuals: Array  # its value
    slopes: Array  # its derivative with respect to the rate
    white: Array  # the part that white noise added, and that was subtracted
    weights: Array
    power: Array
    pattern: Array


def _linearised(rings: Rings, rates: Array, exposure: float, guarded: bool) -> _Residuals:
    noise, rates = rings.mixing[..., 0], np.clip(rates, 1e-6, 12)
    pattern = _pattern(rings, rates, exposure)
    factors: Array = np.cross(pattern, noise if guarded else (0, 0, 1))
    factors /= np.linalg.norm(factors, axis=1, keepdims=True) + _TINY
    power, weights = _power_and_weights(rings, rates, pattern, factors)
    slopes = power * (factors * (_pattern(rings, 1.001 * rates, exposure) - pattern)).sum(axis=1) / (0.001 * rates)
    white = rings.white * (factors * noise).sum(axis=1)
    return _Residuals(factors, (factors * rings.sums).sum(axis=1) - white, slopes, white, weights, power, pattern)


def _pattern(rings: Rings, rates: Array, exposure: float) -> Array:
    """(…, rings, 3): the sums that a pattern of unit power gives, if it decays at those rates."""
    lags = np.arange(rings.mixing.shape[2])
    exponents = np.minimum(rates, 12)[..., None] * lags
    lost = rings.q2[:, None] * lags * (lags * rings.steady_loss + rings.unsteady_loss) / 2
    decay = np.exp(np.minimum(lost, 0.9 * exponents) - exponents)
    if exposure:  # motion blur, which mostly lowers the correlation at lag 0
        z = np.maximum(rates * exposure, 1e-3)[..., None] + 1j * exposure * np.outer(np.sqrt(rings.q2), rings.drifts)
        same_frame, other_frames = (z + np.expm1(-z)) / z**2, (np.cosh(z) - 1) / z**2
        decay[..., 0] *= same_frame.real.mean(axis=-1) / np.maximum(other_frames.real.mean(axis=-1), 0.01)
    return np.asarray((rings.mixing @ decay[..., None])[..., 0])


def _power_and_weights(rings: Rings, rates: Array, pattern: Array, factors: Array) -> tuple[Array, Array]:
    """The signal power, and the inverse variance of each ring's combination of sums, assuming Gaussian modes."""
    noise, total = rings.mixing[..., 0], rings.sums[:, 0]
    power = correlation(rings) * total / (pattern[:, 0] - pattern[:, 1] * noise[:, 0] / noise[:, 1] + _TINY)
    power = np.clip(power, 0, total / pattern[:, 0])
    g = np.exp(-np.maximum(rates, 0.01))[:, None]
    spectrum = (
        power[:, None] * (1 - g * g) / (1 - 2 * g * np.cos(_ANGLES) + g * g) + (total - power * pattern[:, 0])[:, None]
    )
    return power, rings.modes / (np.mean((factors @ _RESPONSES * spectrum) ** 2, axis=1) + _TINY)
