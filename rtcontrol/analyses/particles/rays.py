"""Sample the image along rays from each candidate's centre, as input for the verifier network.

The samples follow the candidate's position and size, and are normalised in sign and brightness. So cropping, flipping,
inverting or magnifying the image gives the verifier the same numbers.
"""

import math

import numpy as np
from numpy import float32 as f32

from rtcontrol.analyses.particles import spec
from rtcontrol.analyses.particles.normalise import interpolate
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

RAYS = 16
_INNER, _RINGS = 12, 20  # the inner rings are even, out to 1.5 units; the others widen, and show the neighbourhood
_INSIDE, _LOG_UNIT, _LOG_CONTRAST, _SIGN = range(_RINGS, _RINGS + 4)
CHANNELS = _RINGS + 4
_SPACING_PX, _MAX_ACROSS = 1.4, 4  # of the points that are averaged in one sample
_TURNS = np.array(
    [(np.arange(RAYS) + (np.arange(_MAX_ACROSS)[:, None] + 0.5) / n - 0.5) for n in range(1, _MAX_ACROSS + 1)]
)
_COS, _SIN = (wave(2 * np.pi / RAYS * _TURNS).astype(np.float32) for wave in (np.cos, np.sin))
_SMALLEST_PX, _LARGEST_PX = 0.6, 90.0
_OFFSET, _LOG_SIZES = spec.OFFSET.start, spec.LOG_SIZES.start


@compiled
def unit_px(radius_px: Array) -> Array:
    """The unit of length for sampling: about the radius, but at least 2 px. Takes an array or a number."""
    unit: Array = np.sqrt(radius_px * radius_px + 4)
    return unit


@compiled
def reach_px(radius_px: Array) -> Array:
    reach: Array = 2.5 * unit_px(radius_px) + 12
    return reach


@compiled
def moved(shapes: Array, outputs: Array) -> Array:
    """The shapes with the centres and sizes that the verifier gives for them."""
    better = shapes.copy()
    for n, shape in enumerate(better):
        unit = unit_px(shape[p.RADIUS])
        for axis in range(2):
            shape[axis] += unit * min(max(outputs[n, _OFFSET + axis], -1), 1)
        for size in range(3):
            length = unit * math.exp(min(max(outputs[n, _LOG_SIZES + size], -5), 1))
            shape[p.RADIUS + size] = min(max(length, _SMALLEST_PX), _LARGEST_PX)
    return better


@compiled
def sample(image: Array, shapes: Array, noise: Array, both_contrasts: bool) -> tuple[Array, Array]:
    """The samples (CHANNELS, n, RAYS), and the sign by which each candidate's samples were multiplied."""
    out, signs = np.zeros((CHANNELS, len(shapes), RAYS), np.float32), np.ones(len(shapes), np.float64)
    values = np.empty((_RINGS, RAYS), np.float64)
    for n in range(len(shapes)):
        unit = float(unit_px(shapes[n, p.RADIUS]))
        _average(image, shapes[n, p.X], shapes[n, p.Y], unit, float(reach_px(shapes[n, p.RADIUS])), values)
        level, variance, skew = _moments(values)
        # A faint candidate is in units of the noise, so that a matched filter is linear in the samples.
        floor = max(noise[n] ** 2 / (2 + 0.03 * unit**2), 1e-8 * variance, 1e-200)
        signs[n] = 1.0 if skew >= 0 else -1.0
        gain, log_contrast = signs[n] / math.sqrt(variance + 6 * floor), 0.25 * math.log1p(variance / floor) - 1
        for ring in range(_RINGS):
            means, target, outside = values[ring], out[ring, n], out[_INSIDE, n]
            for ray in range(RAYS):
                missing = math.isnan(means[ray])
                z = f32(0) if missing else f32(min(max((means[ray] - level) * gain, -1e6), 1e6))
                target[ray] = z / np.sqrt(np.sqrt(f32(1) + f32(0.25) * z * z))
                outside[ray] -= f32(0.1) * f32(missing)
        for ray in range(RAYS):
            out[_LOG_UNIT, n, ray], out[_LOG_CONTRAST, n, ray] = math.log(unit) - 2, log_contrast
            out[_SIGN, n, ray] = 0.0 if both_contrasts else signs[n]
    return out, signs


@compiled
def _average(image: Array, x0: f32, y0: f32, unit: float, reach: float, values: Array) -> None:
    """The mean of the image in each ring's part of each ray; NaN outside the frame."""
    right, bottom = f32(image.shape[1] - 0.5), f32(image.shape[0] - 0.5)
    growth, outer = (reach / (1.5 * unit)) ** (1 / (_RINGS - _INNER)), 0.0
    for ring in range(_RINGS):
        inner, outer = outer, outer + unit / 8 if ring < _INNER else outer * growth
        along = min(max(round((outer - inner) / _SPACING_PX), 1), 3 if ring < _INNER else 2)
        across = round(math.pi * (inner + outer) / RAYS / _SPACING_PX)
        across = min(max(across, 1), _MAX_ACROSS if ring < _INNER else 3)
        width = (outer - inner) / along
        if min(x0, y0, right - 1 - x0, bottom - 1 - y0) > outer:
            _average_inside(image, x0, y0, inner, width, along, across, values[ring])
            continue
        for ray in range(RAYS):
            total, count = f32(0), 0
            for i in range(along):
                rho = f32(inner + width * (i + 0.5))
                for j in range(across):
                    x, y = x0 + rho * _COS[across - 1, j, ray], y0 + rho * _SIN[across - 1, j, ray]
                    if f32(-0.5) <= x <= right and f32(-0.5) <= y <= bottom:
                        total, count = total + interpolate(image, x, y), count + 1
            values[ring, ray] = total / count if count else np.nan


@compiled
def _average_inside(
    image: Array, x0: f32, y0: f32, inner: float, width: float, along: int, across: int, out: Array
) -> None:
    """A fast path of `_average` for a ring inside the frame: no bounds checks, and vectorised over the rays."""
    pixels, stride, share = image.ravel(), np.uint32(image.shape[1]), f32(1 / (along * across))
    for ray in range(RAYS):
        out[ray] = 0
    for i in range(along):
        rho = f32(inner + width * (i + 0.5))
        for j in range(across):
            cos, sin = _COS[across - 1, j], _SIN[across - 1, j]
            for ray in range(RAYS):
                x, y = x0 + rho * cos[ray], y0 + rho * sin[ray]
                left, top = np.int32(x), np.int32(y)
                at, u, v = np.uintp(np.uint32(top) * stride + np.uint32(left)), x - f32(left), y - f32(top)
                a, b, c, d = (
                    pixels[at],
                    pixels[at + np.uintp(1)],
                    pixels[at + stride],
                    pixels[at + stride + np.uintp(1)],
                )
                upper = a + u * (b - a)
                out[ray] += share * (upper + v * (c + u * (d - c) - upper))


@compiled
def _moments(values: Array) -> tuple[float, float, float]:
    """The mean and variance of the inner rings, and a sum that is positive if the inside is brighter."""
    total, count = 0.0, 0
    for value in values[:_INNER].ravel():
        if not math.isnan(value):
            total, count = total + value, count + 1
    level, squares, skew = total / max(count, 1), 0.0, 0.0
    for ring in range(_INNER):
        for value in values[ring]:
            if not math.isnan(value):
                squares += (value - level) ** 2
                skew += (value - level) * (ring < _INNER - 3)
    return level, squares / max(count, 1), skew
