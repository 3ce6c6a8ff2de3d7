"""Random particles: their sizes, and where they lie among each other."""

import math

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

# By profile: the radii in pixels that a recipe gets unless it names its own.
RADIUS_PX = ((2.0, 12.0), (4.0, 26.0), (5.0, 22.0), (4.5, 18.0), (6.0, 24.0), (2.5, 26.0))
_ASPECT = np.array([(1, 1), (1, 1), (1, 1), (0.28, 0.67), (0.12, 0.42), (1, 1)])  # minor over radius
_BLUR = np.array([(0.5, 0.5), (0.06, 0.32), (0.1, 0.38), (0.5, 0.5), (0.15, 0.6), (0.1, 0.32)])  # over minor


def log_uniform(rng: np.random.Generator, low: Array | float, high: Array | float, count: int | None = None) -> Array:
    return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), count)))


def random_shapes(rng: np.random.Generator, kinds: Array, radius_px: Array) -> Array:
    """Shapes (n, SHAPE_COLUMNS) at the origin, with the proportions that each kind really has."""
    count = len(kinds)
    shapes = p.round_shapes(np.zeros((count, 2)), radius_px)
    narrowest = np.where(kinds == p.ELLIPSE, 2.0, 1.2)
    shapes[:, p.MINOR] = np.maximum(radius_px * rng.uniform(*_ASPECT[kinds].T), np.minimum(narrowest, radius_px))
    shapes[:, p.BLUR] = np.maximum(shapes[:, p.MINOR] * rng.uniform(*_BLUR[kinds].T), 0.8)
    shapes[:, p.BLUR] = np.where(kinds == p.ROD, np.minimum(shapes[:, p.BLUR], 2.5), shapes[:, p.BLUR])
    shapes[:, p.ANGLE] = rng.uniform(-np.pi, np.pi, count)
    shapes[:, p.RIM] = log_uniform(rng, 0.3, 1.6, count)
    return shapes


@compiled
def _extent(shape: Array, direction: float) -> float:
    turn = direction - shape[p.ANGLE]
    return math.hypot(shape[p.RADIUS] * math.cos(turn), shape[p.MINOR] * math.sin(turn))


@compiled
def place(rng: np.random.Generator, shapes: Array, low: float, high: float, spacing: float, sticky: float) -> Array:
    """Give the shapes centres between `low` and `high`; returns which of them found room.

    Centres are at least `spacing` times the sum of the radii apart. With probability `sticky` a
    particle is set against one of the last few, which grows chains and clusters.
    """
    placed = np.zeros(len(shapes), np.bool_)
    for n in range(len(shapes)):
        shape = shapes[n]
        for _ in range(12):
            x, y = low + (high - low) * rng.random(), low + (high - low) * rng.random()
            other = n - 1 - int(3 * rng.random() ** 2)
            if other >= 0 and placed[other] and rng.random() < sticky:
                direction = 2 * math.pi * rng.random()
                gap = _extent(shape, direction) + _extent(shapes[other], direction)
                gap *= spacing * (1.001 + 0.3 * rng.random() ** 2)
                x, y = (shapes[other, p.X] + gap * math.cos(direction), shapes[other, p.Y] + gap * math.sin(direction))
            free = low <= x <= high and low <= y <= high
            for m in range(n):
                dx, dy = x - shapes[m, p.X], y - shapes[m, p.Y]
                if free and placed[m] and max(abs(dx), abs(dy)) < 5 + spacing * (shape[p.RADIUS] + shapes[m, p.RADIUS]):
                    direction = math.atan2(dy, dx)
                    contact = _extent(shape, direction) + _extent(shapes[m], direction)
                    free = math.hypot(dx, dy) >= max(5.0, spacing * contact)
            if free:
                shape[p.X], shape[p.Y], placed[n] = x, y, True
                break
    return placed
