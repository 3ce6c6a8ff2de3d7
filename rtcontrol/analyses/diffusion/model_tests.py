"""Test that the particles diffuse freely, and choose between the spectrum and the tracks.

Free diffusion makes the correlation decay exponentially in time, at a rate that is proportional to q². A clear
deviation from that is refused. A small one is added to the error.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rtcontrol.analyses.diffusion import errors, pooling
from rtcontrol.analyses.diffusion.errors import UnmeasurableError
from rtcontrol.analyses.diffusion.pooling import Pooled
from rtcontrol.interfaces.arrays import Array

# One block's results. Each is a row of values, followed by their covariance.
EXPONENTS = "exponents"  # n in rate ∝ (q²)ⁿ, by the direct and by the guarded fit
COARSE, COARSE_EXPONENTS = "coarse", "coarse_exponents"  # D and n by both fits, from the lowest wave numbers only
LONG_LAG = "long_lag"  # D by the guarded fit on every second frame
TRACKS = "tracks"  # as `measure_tracks` gives them
FRAMES = "frames"
Results = Mapping[str, Array]

_SIGMAS = 2.5
_MAX_EXPONENT_DEVIATION, _FLAT_EXPONENT = 0.3, 0.4
_MIXTURE_DEVIATION, _HARDLY_MOVING_PX2 = 0.1, 0.05
_MAX_LAG_RATIO = 1.6  # between D at long and at short lags, either way
_MAX_BLUR_RATIO = 2.0  # of the guarded to the direct D. Motion blur gives up to 1.5, and straight motion 3.
_BLUR_BIAS = 1 / 3  # of the direct D, if the exposure fills the frame time
_BIAS_PER_DEVIATION = 0.6  # one standard error, since the deviation is about the largest bias that it can cause


def choose(spectral: Pooled | UnmeasurableError, blocks: Sequence[Results]) -> Pooled:
    """The better of the spectral estimate and that of the tracks. Raises `UnmeasurableError` if neither holds."""
    try:
        tracks = _from_tracks(blocks)
    except UnmeasurableError as error:
        # The tracks may have followed only the slow particles. If the spectrum shows motion, it saw the others.
        if isinstance(spectral, Pooled) and str(error) == errors.CONFINED and _shows_displacement(blocks):
            return spectral
        raise
    if isinstance(spectral, UnmeasurableError):
        if tracks is None:
            raise spectral
        return pooling.require_precision(tracks)
    if tracks is None:
        return spectral
    # Both see the same steps, so a large difference between them is a bias of the spectrum.
    gap, stderr = abs(tracks.diffusion - spectral.diffusion), math.hypot(tracks.stderr, spectral.stderr)
    if gap > _SIGMAS * stderr or tracks.stderr / tracks.diffusion < 0.6 * spectral.stderr / spectral.diffusion:
        return pooling.require_precision(tracks)
    return pooling.require_precision(_widened(spectral, _significant(gap, stderr) / spectral.diffusion))


def tested(spectral: Pooled, blocks: Sequence[Results]) -> Pooled:
    """The spectral estimate, with the error of its model. Raises `UnmeasurableError` if the model does not hold."""
    if (found := _average(blocks, EXPONENTS)) is None:
        return spectral
    if spectral.diffusion < _HARDLY_MOVING_PX2:
        pooling.require_precision(spectral)
    exponent, stderr = _exponent(found[0], np.sqrt(np.diag(found[1])), spectral.guarded)
    deviation = _significant(exponent - 1, 1.5 * stderr)
    long, long_stderr = math.inf, 0.0
    if (found := _average(blocks, LONG_LAG)) is not None:
        long, long_stderr = found[0].item(), math.sqrt(found[1].item())
    is_superlinear = spectral.diffusion > max(
        _MAX_BLUR_RATIO * spectral.direct, 1.5 * spectral.direct + 2 * spectral.stderr
    )
    if exponent > _FLAT_EXPONENT and is_superlinear and long + 1.5 * long_stderr > _MAX_LAG_RATIO * spectral.diffusion:
        raise UnmeasurableError(errors.DIRECTED)
    if 1 - exponent > max(_MIXTURE_DEVIATION, _SIGMAS * stderr) and (mean := _mean_of_mixture(blocks, exponent)):
        return mean
    if deviation > _MAX_EXPONENT_DEVIATION and (exponent < _FLAT_EXPONENT or abs(exponent - 1) > _SIGMAS * stderr):
        flat = exponent < _FLAT_EXPONENT
        raise UnmeasurableError(errors.DIRECTED if exponent > 1 else errors.NO_DISPLACEMENT if flat else errors.CURVED)
    if found is not None:
        skew = math.sqrt(min(max(1, spectral.diffusion / long), 2))  # a low value also has too low an error
        spectral = _tested_in_time(spectral, long, math.hypot(skew * long_stderr, spectral.stderr))
    return _widened(spectral, deviation / max(exponent, 0.3) if exponent < 1 else deviation / 2)


def _exponent(exponents: Array, stderrs: Array, is_guarded: bool) -> tuple[float, float]:
    """One exponent and its error, from those of the direct and of the guarded fit."""
    # If a frame has little in common with the one after next, only the direct fit can show a flat decay.
    is_flat = exponents[0] < min(_FLAT_EXPONENT, 1 - _SIGMAS * stderrs[0]) and exponents[1] - 2 * stderrs[1] < 0.5
    if not is_flat and (is_guarded or exponents[0] > 1 + _MAX_EXPONENT_DEVIATION):  # noise raises the direct one
        return float(exponents[1]), float(stderrs[1])
    weights = (0.02**2 + stderrs**2) ** -1 * (1, not is_flat)
    return float(np.average(exponents, weights=weights)), float(np.average(stderrs, weights=weights))


def _mean_of_mixture(blocks: Sequence[Results], whole_exponent: float) -> Pooled | None:
    """D from coarse detail, if the model holds there. Traps and blinking make it worse there, and not better."""
    if 2 * sum(COARSE in each for each in blocks) < len(blocks) or not (found := _average(blocks, COARSE_EXPONENTS)):
        return None
    exponent, stderr = float(found[0][0]), math.sqrt(found[1][0, 0])
    if exponent - stderr < max(whole_exponent, 1 - _MAX_EXPONENT_DEVIATION):
        return None
    return _widened(pooling.pool(*_stacked(blocks, COARSE)), max(abs(1 - exponent), (1 - whole_exponent) / 2))


def _shows_displacement(blocks: Sequence[Results]) -> bool:
    found = _average(blocks, EXPONENTS)
    return found is not None and bool(found[0][0] - math.sqrt(found[1][0, 0]) > 0.5)


def _from_tracks(blocks: Sequence[Results]) -> Pooled | None:
    """None unless at least half of the blocks have tracks. Raises `UnmeasurableError` if they do not diffuse."""
    if 2 * sum(TRACKS in each for each in blocks) < max(len(blocks), 1):
        return None
    values, covariances, frames = _stacked(blocks, TRACKS)
    pooled = pooling.pool(values[:, :2], covariances[:, :2, :2], frames)
    values, covariance = pooling.average(values, covariances, frames)
    direct, stderr = float(values[0]), math.sqrt(covariance[0, 0])
    if values[1] < direct:  # a trap lowers the guarded estimate three times as much as the direct one
        pooled = Pooled(direct, stderr, False)
    # The estimates share their steps, so their differences vary less than they do.
    gap_stderrs = np.sqrt(np.diag(covariance) - 2 * covariance[0] + covariance[0, 0]).tolist()
    for lag in (1, 2) if values[1] < direct else (2,):
        skew = math.sqrt(max(1, values[lag] / pooled.diffusion))  # a mean square is often far above its expected value
        pooled = _tested_in_time(pooled, float(values[lag]), skew * gap_stderrs[lag])
    if not pooled.guarded:  # with few steps, motion blur goes unnoticed
        pooled = _widened(pooled, _BLUR_BIAS * gap_stderrs[1] / math.hypot(gap_stderrs[1], _BLUR_BIAS * direct))
    return replace(pooled, from_tracks=True)


def _tested_in_time(short: Pooled, long: float, stderr: float) -> Pooled:
    """Compare D at short lags with D at long lags. `stderr` is that of their difference."""
    gap = long - short.diffusion
    if abs(gap) > _SIGMAS * stderr and not 1 / _MAX_LAG_RATIO < long / short.diffusion < _MAX_LAG_RATIO:
        raise UnmeasurableError(errors.DIRECTED if gap > 0 else errors.CONFINED)
    # A trap changes D at short lags much less than at long ones.
    return _widened(short, _significant(gap, stderr) / (long if gap > 0 else 2 * short.diffusion))


def _significant(deviation: float, stderr: float) -> float:
    """The size of a deviation, without the part that noise explains."""
    return math.sqrt(max(0.0, deviation**2 - stderr**2))


def _widened(pooled: Pooled, deviation: float) -> Pooled:
    return replace(pooled, stderr=math.hypot(pooled.stderr, _BIAS_PER_DEVIATION * deviation * pooled.diffusion))


def _stacked(blocks: Sequence[Results], name: str) -> tuple[Array, Array, Array]:
    """The values, covariances and frame counts of the blocks that have this result."""
    found, frames = (np.array([each[key] for each in blocks if name in each]) for key in (name, FRAMES))
    return found[:, 0], found[:, 1:], frames[:, 0]


def _average(blocks: Sequence[Results], name: str) -> tuple[Array, Array] | None:
    return pooling.average(*_stacked(blocks, name)) if any(name in each for each in blocks) else None
