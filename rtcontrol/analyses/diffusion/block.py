"""Measure one block of consecutive frames: the flow, then D by both fits, with their errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from rtcontrol.analyses.diffusion import decay, model_tests
from rtcontrol.analyses.diffusion.errors import FAR_APART, NO_BEADS, UnmeasurableError
from rtcontrol.analyses.diffusion.flow import find_flow
from rtcontrol.analyses.diffusion.flow_bias import corrected_flow
from rtcontrol.analyses.diffusion.flow_warp import Flow
from rtcontrol.analyses.diffusion.pyramid import Pyramid
from rtcontrol.analyses.diffusion.spectra import Rings, Spectra
from rtcontrol.analyses.diffusion.tracks import measure_tracks
from rtcontrol.interfaces.arrays import Array

MIN_FRAMES, MIN_SIDE_PX = 8, 48
MIN_RETAINED = 0.38  # fraction of the bead signal that must be left after subtracting the mean frame

_FLOW_SIDE_PX = 180  # the flow is found on frames from this to twice this size
_MAX_PX = 1_200_000  # pixels in a frame, at the finest pyramid level used
_MAX_DIFFUSION = 0.56  # px² per frame at a pyramid level; above this, the next coarser level is used
_MIN_LEVEL_SIDE_PX = 32
_WARP_ERROR_PX2 = 0.0015  # the largest apparent D that pure flow gives
_MEAN_ERROR = 0.02  # relative error of D when subtracting the mean frame removes half of the bead signal
_SMOOTH_FRAMES, _MAX_SMOOTH = (7, 15), (0.95, 0.85)  # Brownian beads that can be measured reach 0.90 and 0.72
_MAX_CORRECTIONS, _CONVERGED = 8, 2e-4  # the flow's last change, squared and divided by D
_MAX_UNTESTED = 0.06  # smaller deviations from the model, and smaller errors, need no slower tests
_COARSE_RATE = 0.25  # coarse detail decays more slowly than this
_UNBIASED_RETAINED = 0.8  # with less of the signal kept, free beads give an exponent that is too low, in proportion
_FAST_RATE = 0.3  # above it, the long lags are fitted at the next coarser level
_SIGMAS = 10.0  # required significance of the correlation between frames; a flow fitted to noise gives up to half of it


@dataclass(frozen=True)
class BlockResult:
    """The measurement of one block, in camera pixels and frames."""

    diffusions: Array  # by the direct and by the guarded fit
    covariance: Array
    flow: Array  # (NODES, NODES, 2)
    retained: float  # the fraction of the bead signal that is left after background subtraction
    q2: Array  # of each ring
    rates: Array  # (2, rings): each ring's own q²D, by both fits
    weights: Array  # (2, rings)
    tests: dict[str, Array]  # as `model_tests` names them

    @property
    def rate(self) -> float:
        """The decay rate q²D, averaged over the rings by their weights in the fit."""
        return float(self.weights[1] @ self.q2 * self.diffusions[1])


def measure(frames: Sequence[Array], exposure: float, pixel_aspect: float) -> BlockResult:
    """Measure one block. `exposure` is a fraction of the frame time."""
    pyramid = Pyramid(frames, np.array([pixel_aspect, 1]) / max(pixel_aspect, 1))
    area, narrower = math.prod(pyramid.shape), min(pyramid.shape)
    coarsest = int(math.log2(narrower / _MIN_LEVEL_SIDE_PX))
    finest = min(coarsest, max(int(narrower >= 4 * _MIN_LEVEL_SIDE_PX), math.ceil(math.log(area / _MAX_PX, 4))))
    level = int(np.clip(math.log2(math.sqrt(area) / _FLOW_SIDE_PX), 0, coarsest))
    flow_level, tried = level, {level}
    flow, spectra, guarded = _fit_with_flow(pyramid, level, exposure)
    while True:
        wanted = int(np.clip(level + math.ceil(math.log(guarded.diffusion / _MAX_DIFFUSION, 4)), finest, coarsest))
        if wanted in tried:
            break
        tried.add(level := min(wanted, level + 1))
        if level > flow_level + 1:  # the steps were too long to measure the flow well
            flow_level, (flow, spectra, guarded) = level, _fit_with_flow(pyramid, level, exposure)
        else:
            spectra, guarded = _fit_decay(pyramid, level, flow, exposure)
    rings = spectra.rings
    direct = decay.fit(rings, guarded.diffusion, exposure, guarded=False)
    fits, scale = (direct, guarded), 4**level
    diffusions = scale * np.array([each.diffusion for each in fits])
    systematic = diffusions[1] * _MEAN_ERROR * (1 / max(guarded.retained, 0.01) - 1) ** 2
    systematic += _WARP_ERROR_PX2 * min(1.0, float(np.abs(flow.field).max()))
    covariance = scale**2 * _covariance(spectra, np.stack([each.factors for each in fits]))
    retained = 0.0 if _only_drifts(pyramid.detail(level).moving) else guarded.retained
    error, gap = math.sqrt(covariance[0, 0]) / diffusions[0], abs(diffusions[1] / diffusions[0] - 1)
    tests, is_regular = {}, False
    if retained >= MIN_RETAINED:
        fits_differ = gap > max(_MAX_UNTESTED, math.sqrt(covariance[1, 1]) / diffusions[0])
        is_regular = not fits_differ and abs(direct.exponent(rings.q2) - 1) < _MAX_UNTESTED
        regular = np.vstack([np.ones(2), 9 * covariance / diffusions[0] ** 2])
        tests[model_tests.EXPONENTS] = regular if is_regular else _exponents(spectra, rings, fits, exposure)
        if tests[model_tests.EXPONENTS][0].min() < 1 - _MAX_UNTESTED:
            tests |= _coarse_detail(spectra, diffusions.max() / scale, exposure, scale)
        coarser = min(coarsest, level + int(guarded.weights @ rings.q2 * guarded.diffusion > _FAST_RATE))
        if fits_differ and (long := _long_lag(frames, pyramid.sides, coarser, flow, exposure)) is not None:
            tests[model_tests.LONG_LAG] = long
    if not is_regular or error > _MAX_UNTESTED / 2:
        size_px = float(np.average(rings.q2, weights=np.abs(guarded.power) + 1e-100)) ** -0.5
        longest_px = (5 * math.sqrt(2 * diffusions.max()) / pyramid.sides.min() + np.abs(flow.field).max()) / 2**level
        tracks = measure_tracks(pyramid.detail(level), size_px, longest_px, exposure, pyramid.sides * 2**level)
        tests |= {} if tracks is None else {model_tests.TRACKS: tracks}
    return BlockResult(
        diffusions,
        covariance + systematic**2,
        flow.field,
        retained,
        rings.q2 / scale,
        np.stack([each.rates for each in fits]),
        np.stack([each.weights for each in fits]),
        tests,
    )


def _exponents(spectra: Spectra, rings: Rings, fits: Sequence[decay.Decay], exposure: float) -> Array:
    found = [decay.fit_exponent(rings, each, exposure, bool(guarded)) for guarded, each in enumerate(fits)]
    exponents, factors = map(np.array, zip(*found, strict=True))
    allowance = max(1.0, _UNBIASED_RETAINED / max(MIN_RETAINED, fits[1].retained))
    exponents = np.maximum(exponents, np.minimum(1, allowance * exponents))
    return np.vstack([exponents, _covariance(spectra, factors)])


def _coarse_detail(spectra: Spectra, diffusion: float, exposure: float, scale: int) -> dict[str, Array]:
    """Both fits on the lowest wave numbers, where a mixture of particles decays at the rate of its mean D."""
    count = max(4, int(np.searchsorted(spectra.rings.q2, _COARSE_RATE / diffusion)))
    if count > len(spectra.rings.q2) - 2:
        return {}
    rings = replace(spectra.rings, modes=spectra.rings.modes * (np.arange(len(spectra.rings.q2)) < count))
    fits = [decay.fit(rings, diffusion, exposure, guarded) for guarded in (False, True)]
    if min(each.retained for each in fits) < MIN_RETAINED:
        return {}
    covariance = scale**2 * _covariance(spectra, np.stack([each.factors for each in fits]))
    return {
        model_tests.COARSE: np.vstack([[scale * each.diffusion for each in fits], covariance]),
        model_tests.COARSE_EXPONENTS: _exponents(spectra, rings, fits, exposure),
    }


def _long_lag(frames: Sequence[Array], sides: Array, level: int, flow: Flow, exposure: float) -> Array | None:
    """D and its variance from every second frame, which compares lag 4 with lag 2. None if that cannot be fitted."""
    if len(frames := frames[::2]) < MIN_FRAMES:
        return None
    try:
        spectra, fit = _fit_decay(Pyramid(frames, sides), level, flow.at_half_rate(), exposure / 2)
    except UnmeasurableError:
        return None
    if fit.retained < MIN_RETAINED or fit.weights @ spectra.rings.q2 * fit.diffusion > 2:
        return None
    scale = 4**level / 2
    return np.vstack([[scale * fit.diffusion], scale**2 * _covariance(spectra, fit.factors[None])])


def _only_drifts(moving: Array) -> bool:
    """Whether each pixel follows a parabola, as when beads drift by about their size. The fits then fail."""
    count = len(moving)
    pixels = moving[:, ::2, ::2].reshape(count, -1)
    products = pixels @ pixels.T
    trends = np.linalg.qr(np.vander(np.arange(count), 3, increasing=True))[0][:, 1:]
    curvature = np.diff(np.eye(count), 2, axis=0)
    noise, total = (np.trace(curvature @ products @ curvature.T) / 6 / len(curvature), np.trace(products))
    smooth = np.trace(trends.T @ products @ trends) - 2 * noise
    signal = total - (count - 1) * noise
    return bool(smooth > max(np.interp(count, _SMOOTH_FRAMES, _MAX_SMOOTH) * signal, total / 10))


def _fit_with_flow(pyramid: Pyramid, level: int, exposure: float) -> tuple[Flow, Spectra, decay.Decay]:
    flow = measured = find_flow(pyramid.detail(level))
    for _ in range(_MAX_CORRECTIONS):
        spectra, guarded = _fit_decay(pyramid, level, flow, exposure)
        before, flow = flow, corrected_flow(measured, spectra.rings, guarded, level)
        if 2 * np.mean((flow.field - before.field) ** 2) < _CONVERGED * guarded.diffusion * 4**level:
            break
    return flow, spectra, guarded


def _fit_decay(pyramid: Pyramid, level: int, flow: Flow, exposure: float) -> tuple[Spectra, decay.Decay]:
    spectra = Spectra(pyramid, level, flow)
    _require_correlation(spectra.rings)
    return spectra, decay.fit(spectra.rings, decay.first_guess(spectra.rings), exposure, guarded=True)


def _require_correlation(rings: Rings) -> None:
    if len(rings.q2) < 4:
        raise UnmeasurableError(NO_BEADS)
    if 2 * rings.modes @ np.maximum(decay.correlation(rings), 0) ** 2 < _SIGMAS**2:
        # Beads raise the middle wave numbers far above the camera's noise, even if no two frames are alike.
        stands_out = np.median(rings.sums[:, 0] - 1.5 * rings.white) > 0
        raise UnmeasurableError(FAR_APART if stands_out else NO_BEADS)


def _covariance(spectra: Spectra, factors: Array) -> Array:
    """The covariance of both fits, from the scatter between parts of the clip. Valid for any mix of beads."""
    shares = spectra.shares(factors)
    from_noise = shares.sum(axis=(1, 2, 3))
    shares -= from_noise[:, None, None, None] * spectra.noises / (spectra.noises.sum() + 1e-100)
    for axis in (2, 3):  # patches much wider than a bead, which are nearly independent
        shares = np.add.reduceat(shares, np.arange(0, shares.shape[axis], 2), axis=axis)
    # Splitting by patch shows persistent differences between beads. Splitting by time too works for very few beads.
    splits = (each.reshape(len(factors), -1) for each in (shares, shares.sum(axis=1)))
    parts = max(splits, key=lambda each: np.sum(each[0] ** 2))
    squares = shares[0].ravel() ** 2
    freedom = max(2.0, 1.5 * squares.sum() ** 2 / (squares @ squares + 1e-100))
    from_noise *= decay.NOISE_ERROR / 2
    return np.asarray(parts @ parts.T * (stdtrit(freedom, 0.975) / 1.96) ** 2 + np.outer(from_noise, from_noise))
