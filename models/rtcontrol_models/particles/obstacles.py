"""Things with sharp edges that are not particles: field stops, walls, fibres and burnt-in captions."""

import string

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles import imperfections, optics
from rtcontrol_models.particles.shapes import log_uniform


def outline(rng: np.random.Generator, side: int) -> Array:
    """The signed distance to a random circle, corner, channel or straight edge, positive inside."""
    turn = rng.integers(4) * np.pi / 2 + (rng.uniform(0, np.pi) if rng.random() < 0.65 else 0)
    x, y = np.arange(side, dtype=np.float32) - rng.uniform(0, side, (2, 1)).astype(np.float32)
    cos, sin = np.float32(np.cos(turn)), np.float32(np.sin(turn))
    u, v, style = cos * x + sin * y[:, None], cos * y[:, None] - sin * x, rng.random()
    if style < 0.5:
        radius = float(log_uniform(rng, 55, 400))
        return np.asarray((radius - np.sqrt((u - radius) ** 2 + v**2)) * (1 if rng.random() < 0.85 else -1))
    if style < 0.7:
        return np.asarray(np.minimum(u, v) * (1 if rng.random() < 0.6 else -1))
    return np.asarray(np.minimum(u, float(rng.uniform(30, 150)) - u) if style < 0.85 else u)


def wall(rng: np.random.Generator, distance: Array, height: float) -> tuple[Array, float]:
    """A line along the outline, with its fringes and a step in brightness; and its half width in pixels."""
    library, width = optics.library(), float(log_uniform(rng, 1.5, 12))
    row = rng.choice(np.flatnonzero(library.radii < max(width / 3.2, 0.6)))
    samples = np.abs(distance) * np.float32(library.radii[row] / width / optics.STEP)
    line = library.profiles[row].take(samples.astype(np.intp), mode="clip")
    step = np.tanh(distance / np.float32(width)) * np.float32(rng.normal(0, 0.4))
    return cv2.GaussianBlur((line + step) * np.float32(height), (0, 0), 0.6), 1.5 * width


def fibres(rng: np.random.Generator, side: int) -> Array:
    """Hairs, scratches and filaments, of unit height. Each is longer than any rod."""
    image = np.zeros((side, side), np.uint8)
    for _ in range(rng.integers(1, 5)):
        turns = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, rng.uniform(0, 0.12), rng.integers(18, 50)))
        path = rng.uniform(0, side, 2) + np.cumsum(6 * np.column_stack([np.cos(turns), np.sin(turns)]), axis=0)
        shade, width = int(rng.integers(100, 256)), int(rng.integers(1, 5))
        cv2.polylines(image, [np.rint(16 * path).astype(np.int32)], False, shade, width, cv2.LINE_AA, 4)
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), float(log_uniform(rng, 0.6, 3)))
    return np.asarray(blurred / max(float(blurred.max()), 1.0))


def dirt(rng: np.random.Generator, side: int, contrast: float) -> Array:
    """Specks on the glass and the mottling that comes with them, far fainter than particles of height `contrast`."""
    height = min(contrast / 10, 5.0) * float(log_uniform(rng, 0.4, 1))
    count = rng.poisson(float(log_uniform(rng, 1, 30)))
    image = imperfections.texture(rng, side, height * rng.uniform(0.08, 0.45))
    image *= np.exp(imperfections.smooth_field(rng, side, 50) * np.float32(rng.uniform(0, 0.3)))
    shapes = p.round_shapes(rng.uniform(0, side, (count, 2)), log_uniform(rng, 2.2, 22, count))
    shapes[:, p.MINOR] *= rng.uniform(0.5, 1, count)
    shapes[:, p.BLUR], shapes[:, p.ANGLE] = 0.3 * shapes[:, p.RADIUS], rng.uniform(0, np.pi, count)
    shapes[:, p.RIM] = 0.4
    peaks = height * rng.uniform(0.3, 1, count) * rng.choice((-1, 1), count)
    p.draw(
        image, rng.choice((p.ELLIPSE, p.ELLIPSE, p.ELLIPSE, p.RING, p.BEAD), count), shapes, peaks.astype(np.float32)
    )
    return image


def caption(rng: np.random.Generator, side: int) -> Array:
    """The opacity mask of a random timestamp or scale bar."""
    image, (x, y) = np.zeros((side, side), np.uint8), rng.integers(-10, side - 20, 2).tolist()
    text = "".join(
        rng.choice(list(string.digits * 3 + "00000.:= msut" * 2 + string.ascii_letters), rng.integers(3, 12))
    )
    size = float(log_uniform(rng, 0.3, 1.2))
    cv2.putText(
        image, text, (x, y), int(rng.choice((0, 2, 3))), size, 255, int(1 + 2 * size * rng.random()), cv2.LINE_AA
    )
    if rng.random() < 0.5:
        cv2.rectangle(
            image, (x, y + 6), (x + int(rng.integers(40, 140)), y + int(rng.integers(8, 16))), 255, cv2.FILLED
        )
    return image.astype(np.float32) / 255
