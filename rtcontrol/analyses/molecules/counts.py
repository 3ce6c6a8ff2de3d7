"""Convert camera counts to photons. The noise is measured from the frames, so no camera settings are needed."""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.analyses.molecules.settings import FrameFormat
from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.videos.camera_metadata import CameraMetadata

# Orders of the difference filter that separates noise from the image. Once the fitted molecules are subtracted, a
# lower order is enough, and gives more independent samples.
_ORDER, _ORDER_AFTER_FIT = 16, 4
_MEDIAN_OF_SQUARES = 0.4549  # for a standard normal distribution
_MIN_PIXELS, _OUTLIER = 40, 20  # the last is a square over the variance
_GAIN_TOLERANCE, _MAX_SMOOTHING, _SMOOTHING_FRAMES = 1.35, 1.3, 16
_USABLE_ERROR, _CALIBRATED_ERROR = 0.2, 0.04  # relative standard errors of the gain
_CODEC_NOISE, _CODEC_PHOTONS = 0.01, 100  # the least noise and the most photons, for the whole range of counts
_EMCCD_SKEW, _MAX_SKEW = 1.22, 1.9  # shot noise gives at most 1, and electron multiplication 1.5


class Conversion(NamedTuple):
    """Counts to photons. (counts − `zero`) × `scale` has Poisson variance, even with read noise or EMCCD noise."""

    scale: float
    zero: float
    gain: float  # photons per count, as used in the results
    offset: float
    is_certain: bool  # False if the frames had too little signal to measure the noise
    is_calibrated: bool = False  # whether `gain` is known to about 10%
    is_emccd: bool = False

    def __call__(self, frame: Array) -> Array:
        photons = frame.astype(np.float32)
        photons -= self.zero
        photons *= self.scale
        return np.nan_to_num(photons, copy=False, posinf=0, neginf=0) if frame.dtype.kind == "f" else photons


def measure(
    frames: Sequence[Array],
    offset: float | None = None,
    gain: float | None = None,
    molecules: Sequence[Array] = (),
    stated: FrameFormat | None = None,
) -> Conversion:
    """Calibrate by photon transfer. `offset` and `gain` are the user's; that gain is used if the noise agrees.

    `molecules` are the fitted molecules' images in counts. Without them, a narrow PSF is partly mistaken for noise.
    """
    camera, is_lossy = (stated.camera, stated.is_lossy) if stated else (CameraMetadata(), False)
    images = np.nan_to_num(np.array(frames, np.float32), posinf=0, neginf=0)
    light = np.array(molecules) if len(molecules) else np.zeros_like(images)
    light = np.where(images == images.max(), np.minimum(light, images - np.median(images[0])), light)  # saturated
    rest = images - light
    level, variance, slope, error = _photon_transfer(
        images, rest, light, _ORDER_AFTER_FIT if len(molecules) else _ORDER
    )
    measured = 1 / slope if error < _USABLE_ERROR else None
    skew, skew_error = _skew(rest, light, measured, level - variance * measured) if measured else (0, np.inf)
    skew_error = np.hypot(skew_error, skew * min(error, 1))
    is_emccd = bool(camera.em_gain) or (_EMCCD_SKEW + skew_error < skew < _MAX_SKEW + 2 * skew_error)
    excess = 2 if is_emccd else 1  # electron multiplication doubles the variance
    is_measured = len(molecules) > 0 and error < _CALIBRATED_ERROR and (is_emccd or skew < _EMCCD_SKEW - skew_error)
    if not gain and not is_measured and camera.electrons_per_count:
        gain = camera.electrons_per_count / (camera.em_gain or 1)
    if gain and not (measured and abs(np.log(measured * excess / gain)) > np.log(_GAIN_TOLERANCE)):
        scale = gain / excess
    else:
        scale = measured or (max(level - offset, 1e-9) / variance if offset is not None and variance > 0 else 1.0)
    if is_lossy:  # a codec replaces the noise with artefacts of its own
        span = float(np.ptp(images)) or 1
        variance, scale, is_measured = (
            max(variance, (_CODEC_NOISE * span) ** 2),
            min(scale, _CODEC_PHOTONS / span),
            False,
        )
    zero, smoothing = level - variance * scale, 1.0
    if len(molecules) and not is_lossy:
        smoothing = _smoothing(rest[:_SMOOTHING_FRAMES], light[:_SMOOTHING_FRAMES])
    if smoothing > 1 and scale != (gain or 0) / excess:  # the noise at the PSF's scale is what matters
        scale, is_measured = scale / smoothing, False
    offset = camera.offset if offset is None else offset
    return Conversion(
        float(scale),
        float(zero),
        gain or float(scale * excess),
        float(zero) if offset is None else offset,
        bool(measured or gain),
        bool(is_measured or gain),
        bool(is_emccd),
    )


def _filtered(images: Array, kernel: Array, down: Array | None = None) -> Array:
    return np.array(
        [cv2.sepFilter2D(image, -1, kernel, kernel if down is None else down)[4:-4, 4:-4] for image in images]
    )


def _blurred(images: Array, sigma_px: float) -> Array:
    return _filtered(images, cv2.getGaussianKernel(2 * round(3 * sigma_px) + 1, sigma_px, cv2.CV_32F))


def _photon_transfer(images: Array, rest: Array, light: Array, order: int) -> tuple[float, float, float, float]:
    """The background's counts and variance, the slope of the variance against the counts, and its relative error."""
    kernel = _difference(order)
    noise, squared, n = _filtered(rest, kernel), _filtered(light * light, kernel**2), len(images)
    means = _filtered(light, kernel**2) + _filtered(rest, _difference(_ORDER) ** 2)
    # Saturated and masked pixels have no noise. Those near the highest counts may not be linear.
    ceiling = float(images.max())
    clipped = _filtered((images == ceiling).astype(np.float32), kernel**2) > 0
    noise[clipped], squared[clipped], means[clipped] = 0, 0, np.median(means[0])
    usable = np.abs(noise) > 1e-4 * np.abs(noise).mean()
    if n >= 4:  # remove the sensor's fixed pattern
        noise = (noise - noise.mean(axis=0)) * (n / (n - 1)) ** 0.5
        means, squared = (((n - 2) * each + each.mean(axis=0)) / (n - 1) for each in (means, squared))
    if usable.sum() < _MIN_PIXELS:
        return float(np.median(images)), 0.0, 0.0, np.inf
    squares, means, squared = noise[usable] ** 2, means[usable], squared[usable]
    # The first bin is the darkest background, and is wide enough to hold its noise.
    level = float(np.quantile(means[:: 1 + len(means) // 50_000], 0.2))
    edges = level + (np.sqrt(np.median(squares[means <= level]) / _MEDIAN_OF_SQUARES) + 1e-6) * 1.4 ** np.arange(1, 24)
    bins = np.searchsorted(edges, means)
    # An error of the PSF looks like noise that grows with the square of a molecule's brightness. Molecules of different
    # brightness go in different bins, so that the two can be told apart.
    brightness = np.log2(1 + np.maximum(squared, 0) / np.maximum(means - level, edges[0] - level) / (edges[0] - level))
    bins = np.where(bins > 0, bins + len(edges) * brightness.astype(int), 0)
    kept = np.flatnonzero((bins == 0) | (means < (level + ceiling) / 2))
    kept = kept[np.argsort(bins[kept].astype(np.uint16), kind="stable")]
    first, *others = np.split(kept, np.flatnonzero(np.diff(bins[kept])) + 1)
    groups = [first, *(each for each in others if len(each) >= _MIN_PIXELS)]
    rows = np.array([(means[each].mean(), squared[each].mean(), _variance(squares[each])) for each in groups], float)
    if len(groups) < 2:
        return rows[0, 0], rows[0, 2], 0.0, np.inf
    samples = np.array([len(each) for each in groups[1:]]) / (3.4 * order)  # the filter correlates neighbouring pixels
    rise, errors = _regression(rows[1:, :2] - rows[0, :2], rows[1:, 2], rows[0, 2], samples)
    if not rise[1] > 2 * errors[1] > 0:
        rise, errors = _regression(rows[1:, :1] - rows[0, :1], rows[1:, 2], rows[0, 2], samples)
    return rows[0, 0], rows[0, 2], rise[0], errors[0] / rise[0] if rise[0] > 0 else np.inf


def _regression(design: Array, variances: Array, base: float, samples: Array) -> tuple[Array, Array]:
    """The coefficients of the rise of `variances` above `base`, and their standard errors."""
    expected, units = variances, np.abs(design).max(axis=0) + 1e-30
    for _ in range(3):  # weights from the fitted line, since those from the data favour low variances
        weights = np.sqrt(samples) / (expected + 1e-12)
        inverse = np.linalg.pinv(design / units * weights[:, None])
        coefficients = inverse @ ((variances - base) * weights) / units
        expected = base + (design @ coefficients).clip(0)
    return coefficients, np.linalg.norm(inverse, axis=1) / units


def _variance(squares: Array) -> float:
    """The mean of squared noise, without outliers such as hot pixels."""
    rough = np.median(squares[:: 1 + len(squares) // 2000]) / _MEDIAN_OF_SQUARES
    return float(squares[squares <= _OUTLIER * rough].mean())


def _smoothing(rest: Array, light: Array) -> float:
    """The noise at a PSF's scale over that of single pixels, if resampling has correlated them. Otherwise 1."""
    changes = rest - rest.mean(axis=0) if len(rest) >= 4 else rest
    high, low = _difference(8), cv2.getGaussianKernel(9, 1.3, cv2.CV_32F).ravel()
    low = np.asarray(low / np.linalg.norm(low), np.float32)
    # The high-pass along one axis removes the image, and leaves the noise's spectrum along the other.
    finest, *others = (_filtered(changes, *pair) for pair in ((high, high), (low, high), (high, low)))
    has_noise = (np.abs(finest) > 1e-4 * np.abs(finest).mean()) & (_blurred(light, 2) < np.median(np.abs(finest)))
    if has_noise.sum() < _MIN_PIXELS**2:
        return 1.0
    base, across, down = (_variance(each[has_noise] ** 2) for each in (finest, *others))
    ratio = across * down / base**2
    return ratio if ratio > _MAX_SMOOTHING + 20 / has_noise.sum() ** 0.5 else 1.0


def _difference(order: int) -> Array:
    """A high-pass filter that keeps the variance of white noise."""
    return np.array([(-1) ** n * comb(order, n) / comb(2 * order, order) ** 0.5 for n in range(order + 1)], "f4")


def _skew(rest: Array, light: Array, scale: float, zero: float) -> tuple[float, float]:
    """The background noise's third moment over its variance, in photons, and its standard error."""
    n, photons = len(rest), (rest - np.float32(zero)) * np.float32(scale)
    variance = np.maximum(_blurred(photons, 3), 1)
    changes = photons - photons.mean(axis=0) if n >= 4 else photons
    # The difference filter has almost no third moment, so this one is the frame minus a low-pass with a sharp cut-off.
    low_pass = np.sinc(0.55 * np.arange(-6, 7)) * np.hanning(15)[1:-1]
    low_pass = (low_pass / low_pass.sum()).astype(np.float32)
    noise, kernel = changes[:, 4:-4, 4:-4] - _filtered(changes, low_pass), -np.outer(low_pass, low_pass)
    kernel[6, 6] += 1
    usable = (_blurred(light, 1.5) * scale < np.sqrt(variance)) & (noise * noise < 40 * variance)
    if usable.sum() < _MIN_PIXELS:
        return 0.0, np.inf
    noise, variance = noise[usable].astype(float), variance[usable]
    terms = (noise / variance) ** 2
    factor = (kernel**2).sum() / (kernel**3).sum() * (n / (n - 2) if n >= 4 else 1)
    return factor * (terms * noise).sum() / terms.sum(), factor * np.sqrt(((terms * noise) ** 2).sum()) / terms.sum()
