"""Everything in a real frame that is not a particle: background, dirt, noise and the camera's faults.

Intensities are in units of the noise's standard deviation.
"""

from functools import cache
from typing import NamedTuple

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
    """Smooth noise of about unit amplitude, on a length scale of `scale_px`."""
    knots = max(2, round(side / scale_px))
    return cv2.resize(rng.standard_normal((knots, knots), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def texture(rng: np.random.Generator, side: int, height: float) -> Array:
    """Multi-scale texture, as from dirt and far defocused particles. No octave exceeds `height`."""
    finest, slope = rng.choice((4, 4, 8, 8, 16)), rng.uniform(-0.25, 0.5)
    scales = [scale * rng.uniform(0.75, 1.3) for scale in (4, 8, 16, 32) if scale >= finest]
    weights = np.array(scales) ** slope
    weights *= height / weights[np.array(scales) < 24].max()
    image = np.zeros((side, side), np.float32)
    for scale, weight in zip(scales, weights, strict=True):
        image += smooth_field(rng, side, scale) * np.float32(weight)
    if rng.random() < 0.25:  # the speckle and the fringes of coherent light
        grain = float(log_uniform(rng, 0.8, 2.5))
        speckle: Array = cv2.GaussianBlur(white_noise(rng, side), (0, 0), grain, sigmaY=grain * rng.uniform(1, 2.5))
        speckle -= cv2.GaussianBlur(speckle, (0, 0), 2 * grain)
        image += (speckle if rng.random() < 0.5 else speckle.T) * np.float32(height / speckle.std())
    if rng.random() < 0.2:  # smudges, all of one sign
        image = np.maximum(image - np.float32(height * rng.uniform(0, 1)), 0) * np.float32(rng.choice((-1, 1)))
    if rng.random() < 0.5:  # stronger in some places than in others
        image *= np.exp(smooth_field(rng, side, 80) * np.float32(0.2))
    return image


def background(rng: np.random.Generator, side: int, contrast: float) -> Array:
    """Uneven light, bands and glare, for a scene whose particles reach `contrast`."""
    image = np.zeros((side, side), np.float32)
    if rng.random() < 0.6:
        image += smooth_field(rng, side, rng.uniform(90, 250)) * np.float32(contrast * log_uniform(rng, 0.03, 1.5))
    if rng.random() < 0.1:  # a rolling shutter under a flickering lamp, or fringes from a window
        turn = rng.choice((0, np.pi / 2, rng.uniform(0, np.pi)))
        steps = np.arange(side, dtype=np.float32) * np.float32(2 * np.pi / log_uniform(rng, 6, 200))
        phase = steps * np.float32(np.cos(turn)) + steps[:, None] * np.float32(np.sin(turn)) + rng.uniform(0, 7)
        image += np.sin(phase) * np.float32(contrast * log_uniform(rng, 0.02, 0.25))
    if rng.random() < 0.06:
        glare = p.round_shapes(rng.uniform(0, side, (1, 2)), log_uniform(rng, 60, 250))
        p.draw(image, np.array([p.SPOT]), glare, np.array([contrast * log_uniform(rng, 0.5, 100)], np.float32))
    return image


class Photograph(NamedTuple):
    frame: Array
    ceiling: float  # the saturation level
    shot_noise: float  # the variance that a unit of light adds
    faintest: float  # the lowest particle peak that survives compression


def photograph(rng: np.random.Generator, light: Array, contrast: float, lit: Array | None = None) -> Photograph:
    """Apply camera noise and video artefacts to `light`. `lit` is the field stop's transmission."""
    side, shot_noise = len(light), float(log_uniform(rng, 0.02, 1)) * (rng.random() < 0.25 and contrast > 4)
    image = light + _noise(rng, light, contrast, shot_noise)
    if rng.random() < 0.08:  # rows or columns with their own offsets
        stripes = rng.standard_normal(side, np.float32) * np.float32(rng.uniform(0.05, 0.4))
        image += stripes if rng.random() < 0.5 else stripes[:, None]
    low, high, ceiling = float(light.min()), float(light.max()), np.inf
    if high > 12 * contrast and rng.random() < 0.6:  # saturated glare
        ceiling = high * rng.uniform(0.5, 0.9)
    elif rng.random() < 0.12:  # saturated particles
        ceiling = float(np.median(light[::8, ::8])) + max(6, contrast * rng.uniform(0.3, 1))
    np.minimum(image, np.float32(ceiling), out=image)
    if rng.random() < 0.06 and contrast > 5:  # a black level set too high
        np.maximum(image, np.float32(low + rng.uniform(-1, 1)), out=image)
    if rng.random() < 0.15 and contrast > 5:  # gamma
        black, span = low - 4 - contrast * float(log_uniform(rng, 0.05, 1)), high - low + 1
        image = black + span * (np.maximum(image - black, 0) / span) ** np.float32(log_uniform(rng, 0.45, 1.5))
        low, high = float(image.min()), float(image.max())
    if lit is not None:
        low -= max(5.0, contrast * float(log_uniform(rng, 0.3, 20)))
        read_noise = rng.choice((0, rng.uniform(0.1, 1))) * np.sqrt(1 - lit * lit) * white_noise(rng, side)
        image = (low + (image - low) * lit + read_noise).astype(np.float32)
    if rng.random() < 0.15:  # hot and dead pixels
        count = int(rng.integers(1, side // 3))
        heights = log_uniform(rng, 4, 500, count) * rng.choice((1, 1, 1, -1), count)
        image[rng.integers(side, size=count), rng.integers(side, size=count)] += heights
    gain = min(255 / (high - low + 8), float(log_uniform(rng, 18, 255)) / contrast)
    if rng.random() < 0.4 and contrast > 4 and gain * contrast > 15:
        grey = np.clip((image - (low - 4)) * gain + 0.5, 0, 255).astype(np.uint8)
        if rng.random() < 0.2:
            return Photograph(grey, ceiling, shot_noise, 2 / gain)
        quality = int(rng.integers(int(np.interp(gain * contrast, (15, 60, 150), (75, 40, 20))), 96))
        return Photograph(_compress(rng, grey, quality), ceiling, shot_noise, (4 + 0.2 * (95 - quality)) / gain)
    return Photograph(image, ceiling, shot_noise, 0.0)


def _noise(rng: np.random.Generator, light: Array, contrast: float, shot_noise: float) -> Array:
    noise, style = white_noise(rng, len(light)), rng.random()
    if shot_noise:
        noise *= np.sqrt(1 + np.maximum(light, 0) * np.float32(shot_noise))
    elif style < 0.05:  # a few photons per pixel
        photons = float(log_uniform(rng, 0.5, 10))
        mean = np.maximum(photons + light * photons**0.5, 0)
        noise = ((rng.poisson(mean) - mean) / photons**0.5).astype(np.float32)
    elif style < 0.11:  # the long-tailed noise of an EMCCD
        noise = (np.exp(noise * np.float32(0.4)) - np.float32(1.083)) / np.float32(0.451)
    elif style < 0.15 and contrast > 10:  # a noise-free synthetic image
        noise *= 0
    style = rng.random()
    if style < 0.16:  # demosaiced, denoised or enlarged
        return cv2.GaussianBlur(noise, (0, 0), float(log_uniform(rng, 0.4, 1.8)))
    if style < 0.2:  # sharpened
        return np.asarray(noise + (noise - cv2.GaussianBlur(noise, (0, 0), 1.2)) * np.float32(rng.uniform(0.2, 1)))
    return noise


def _compress(rng: np.random.Generator, grey: Array, quality: int) -> Array:
    """JPEG compression. With smoothed block edges, it also imitates H.264."""
    shift = rng.integers(8)  # cropping or resizing shifts the block grid
    padded = cv2.copyMakeBorder(grey, int(shift), 0, int(shift), 0, cv2.BORDER_REFLECT)
    encoded = cv2.imencode(".jpg", padded, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    grey = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))[shift:, shift:]
    return cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.4, 0.9)) if rng.random() < 0.4 else grey
