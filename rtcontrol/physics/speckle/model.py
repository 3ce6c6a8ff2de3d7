"""Speckle contrast as a function of flow and exposure. A rate is an inverse correlation time, 1/τc, in 1/ms."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf

from rtcontrol.interfaces.arrays import Array

# The field's correlation is exp(−(τ/τc)ⁿ).
Motion = Literal["usual", "ordered", "diffuse"]
POWERS: dict[Motion, float] = {"usual": 1.0, "ordered": 2.0, "diffuse": 0.5}

RATE_PER_MM_S = 2 * math.pi / 0.633  # τc = λ/2πv, at 633 nm
_SERIES_BELOW, _SERIES_TERMS = 0.1, 9


def blur(x: ArrayLike, power: float = 1.0) -> Array:
    """Fₙ(x): the mean of exp(−(τ/τc)ⁿ) over all pairs of moments in an exposure of x correlation times."""
    x = np.asarray(x, float)
    small = x**power < _SERIES_BELOW  # where the closed forms lose precision by cancellation
    y = np.where(small, 1.0, x)
    if power == 1:
        closed = 2 * (np.expm1(-y) + y) / y**2
    elif power == 2:
        closed = (np.expm1(-(y**2)) + math.sqrt(math.pi) * y * erf(y)) / y**2
    else:
        closed = 4 * ((2 * y + 6 * np.sqrt(y) + 6) * np.exp(-np.sqrt(y)) + y - 6) / y**2
    terms = [2 / (math.factorial(k) * (power * k + 1) * (power * k + 2)) for k in reversed(range(_SERIES_TERMS))]
    return np.where(small, np.polyval(terms, -(np.where(small, x, 0) ** power)), closed)


def summed_blur(rates: Array, frame_ms: float, starts_ms: Array, power: float = 1.0) -> Array:
    """`blur` for sums of frames with gaps between them, averaged over the sums. `starts_ms` is (sums, frames)."""
    lags, pairs = np.unique(np.abs(starts_ms[:, :, None] - starts_ms[:, None]).round(9), return_counts=True)

    def area(span_ms: Array) -> Array:
        return np.asarray(span_ms**2 * blur(np.multiply.outer(rates, np.abs(span_ms)), power))

    # The integral over two frames is a second difference of the integral over one long exposure.
    between = (area(lags + frame_ms) + area(lags - frame_ms) - 2 * area(lags)) / (2 * frame_ms**2)
    return np.asarray(between @ pairs / pairs.sum())


def squared_contrast(x: ArrayLike, dynamic: ArrayLike = 1.0, beta: float = 1.0, power: float = 1.0) -> Array:
    """K², where the fraction `dynamic` (ρ) of the light was scattered by moving particles."""
    x, rho = np.asarray(x, float), np.asarray(dynamic, float)
    moving, mixed = blur(2 ** (1 / power) * x, power), blur(x, power)
    return np.asarray(beta * (rho**2 * moving + 2 * rho * (1 - rho) * mixed + (1 - rho) ** 2))
