"""Everything in a real frame that is not a particle: background, dirt, noise and the camera's faults.

Intensities are in units of the noise's standard deviation.
"""

from functools import cache

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles.shapes import log_uniform


@cache
def _noise_pool() -> Array:
    return np.random.default_rng(0).standard_normal(1 << 23, np.float32)


def white_noise(rng: np.random.Generator, side: int) -> Array:
    pool = _noise_pool()
    start = rng.integers(len(pool) - side * side)
    return pool[start : start + side * side].reshape(side, side) * np.float32(rng.choice((-1, 1)))


def smooth_field(rng: np.random.Generator, side: int, scale_px: float) -> Array:
    """A random surface of about unit height that changes over `scale_px`."""
    knots = max(2, round(side / scale_px))
    return cv2.resize(rng.standard_normal((knots, knots), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def texture(rng: np.random.Generator, side: int, height: float) -> Array:
    """Mottling at every scale, as from dirt and particles far out of focus. No octave exceeds `height`."""
    finest, slope = rng.choice((4, 4, 8, 8, 16)), rng.uniform(-0.25, 0.5)
    scales = [scale * rng.uniform(0.75, 1.3) for scale in (4, 8, 16, 32) if scale >= finest]
    weights = np.array(scales) ** slope
    weights *= height / weights[np.array(scales) < 24].max()
    image = np.zeros((side, side), np.float32)
    for scale, weight in zip(scales, weights, strict=True):
        image += smooth_field(rng, side, scale) * np.float32(weight)
    if rng.random() < 0.5:  # stronger in some places than in others
        image *= np.exp(smooth_field(rng, side, 80) * np.float32(0.2))
    return image


def background(rng: np.random.Generator, side: int, contrast: float) -> Array:
    """Uneven light and the things that lie in it, for a scene whose particles reach `contrast`."""
    image = np.zeros((side, side), np.float32)
    if rng.random() < 0.6:
        image += smooth_field(rng, side, rng.uniform(70, 250)) * np.float32(contrast * log_uniform(rng, 0.03, 1.0))
    if rng.random() < 0.15:  # dust, which is dark
        count = int(rng.integers(1, 8))
        shapes = p.round_shapes(rng.uniform(0, side, (count, 2)), log_uniform(rng, 2, 25, count))
        p.draw(image, np.full(count, p.SPOT), shapes, -np.float32(contrast) * rng.random(count, np.float32))
    if rng.random() < 0.15:  # fibres, scratches, glare and the edges of chambers: larger than any particle
        radius = rng.uniform(70, 300)
        shapes = p.round_shapes(rng.uniform(0, side, (1, 2)), radius, log_uniform(rng, 0.7, 6))
        shapes[:, p.ANGLE] = rng.uniform(0, np.pi)
        kind = rng.choice((p.ROD, p.ROD, p.RING, p.SPOT))
        if kind == p.ROD:
            shapes[:, p.MINOR] = rng.choice((rng.uniform(1, 5), rng.uniform(30, 100)))
        elif kind == p.SPOT:
            shapes[:, p.RADIUS] = radius / 2
        else:
            shapes[:, :2] += radius * np.array([np.cos(shapes[0, p.ANGLE]), np.sin(shapes[0, p.ANGLE])])
        peak = rng.choice((-1, 1, 1)) * contrast * log_uniform(rng, 0.3, 100 if kind == p.SPOT else 10)
        p.draw(image, np.array([kind]), shapes, np.array([peak], np.float32))
    return image


def photograph(rng: np.random.Generator, light: Array, contrast: float) -> Array:
    """What a camera and a video file make of `light`."""
    side = len(light)
    noise = white_noise(rng, side)
    style = rng.random()
    if style < 0.15:  # shot noise
        noise *= np.sqrt(1 + np.maximum(light, 0) * np.float32(log_uniform(rng, 0.02, 0.5)))
    elif style < 0.2:  # a few photons a pixel
        photons = float(log_uniform(rng, 0.5, 10))
        mean = np.maximum(photons + light * photons**0.5, 0)
        noise = ((rng.poisson(mean) - mean) / photons**0.5).astype(np.float32)
    elif style < 0.25:  # the long tail of an electron-multiplying sensor
        noise = (np.exp(noise * np.float32(0.4)) - np.float32(1.083)) / np.float32(0.451)
    elif style < 0.33:  # demosaiced or resampled
        noise = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.4, 0.9))
    elif style < 0.36 and contrast > 10:  # a drawing
        noise *= 0
    image: Array = light + noise
    if rng.random() < 0.08:  # rows or columns with their own offsets
        stripes = rng.standard_normal(side, np.float32) * np.float32(rng.uniform(0.05, 0.4))
        image += stripes if rng.random() < 0.5 else stripes[:, None]
    if rng.random() < 0.2:  # hot and dead pixels
        count = int(rng.integers(1, side // 3))
        heights = log_uniform(rng, 4, 500, count) * rng.choice((1, 1, 1, -1), count)
        image[rng.integers(side, size=count), rng.integers(side, size=count)] += heights
    if light.max() > 12 * contrast and rng.random() < 0.6:  # saturated glare
        np.minimum(image, np.float32(light.max() * rng.uniform(0.3, 0.9)), out=image)
    elif rng.random() < 0.12:  # saturated particles
        np.minimum(image, np.float32(np.median(light[::8, ::8]) + max(6, contrast * rng.uniform(0.3, 1))), out=image)
    if rng.random() < 0.06 and contrast > 5:  # a black level set too high
        np.maximum(image, np.float32(light[::8, ::8].min() + rng.uniform(-1, 1)), out=image)
    if rng.random() < 0.25 and contrast > 4:
        image = _compress(rng, image, float(light.min()), float(light.max()), contrast)
    return image


def _compress(rng: np.random.Generator, image: Array, low: float, high: float, contrast: float) -> Array:
    """Eight bits, and mostly JPEG, whose blocks also stand in for H.264's."""
    gain = min(255 / (high - low + 8), float(log_uniform(rng, 40, 255)) / contrast)
    grey = np.clip((image - (low - 4)) * gain + 0.5, 0, 255).astype(np.uint8)
    if rng.random() < 0.3 or gain * contrast < 30:
        return grey
    shift = rng.integers(8)  # a cropped or resized video has its blocks anywhere
    padded = cv2.copyMakeBorder(grey, int(shift), 0, int(shift), 0, cv2.BORDER_REFLECT)
    encoded = cv2.imencode(".jpg", padded, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 96))])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))[shift:, shift:]
