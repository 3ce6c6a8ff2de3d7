"""Random particle sizes and arrangements."""

import math

import numpy as np

from rtcontrol.analyses.particles.neighbours import cell_list, within
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

# The default radius range in pixels, for each profile.
RADIUS_PX = ((1.4, 30.0), (3.5, 30.0), (5.0, 26.0), (4.0, 28.0), (5.0, 32.0), (2.5, 30.0))
_ASPECT = np.array([(1, 1), (1, 1), (1, 1), (0.28, 0.67), (0.12, 0.42), (1, 1)])  # minor radius / radius
_BLUR = np.array([(0.5, 0.5), (0.04, 0.32), (0.1, 0.38), (0.5, 0.5), (0.15, 0.6), (0.1, 0.32)])  # blur / minor radius
_CLOSEST_PX = 3.8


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
def _gap(shape: Array, other: Array, dx: float, dy: float) -> float:
    """The distance between two ellipses' centres, divided by their contact distance (Berne and Pechukas)."""
    xx = xy = yy = 0.0
    for each in (shape, other):
        cos, sin = math.cos(each[p.ANGLE]), math.sin(each[p.ANGLE])
        # Weighted so that two circles of unequal size also touch at the sum of their radii.
        weight = (shape[p.MINOR] + other[p.MINOR]) / each[p.MINOR]
        long, short = weight * each[p.RADIUS] ** 2, weight * each[p.MINOR] ** 2
        xx, yy = xx + long * cos * cos + short * sin * sin, yy + long * sin * sin + short * cos * cos
        xy += (long - short) * cos * sin
    return math.sqrt((yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy))


@compiled
def place(rng: np.random.Generator, shapes: Array, low: float, high: float, spacing: float, sticky: float) -> Array:
    """Place the shapes between `low` and `high`. Returns which of them fit.

    Centres are at least `spacing` times the sum of the radii apart. With probability `sticky` a particle is placed
    against one of the last few, which grows chains and clusters.
    """
    placed = np.zeros(len(shapes), np.bool_)
    for n in range(len(shapes)):
        shape = shapes[n]
        for _ in range(12):
            x, y = low + (high - low) * rng.random(), low + (high - low) * rng.random()
            other = n - 1 - int(3 * rng.random() ** 2)
            if other >= 0 and placed[other] and rng.random() < sticky:
                direction = 2 * math.pi * rng.random()
                gap = spacing * (1.001 + 0.3 * rng.random() ** 2)
                gap /= _gap(shape, shapes[other], math.cos(direction), math.sin(direction))
                x, y = (shapes[other, p.X] + gap * math.cos(direction), shapes[other, p.Y] + gap * math.sin(direction))
            free = low <= x <= high and low <= y <= high
            for m in range(n):
                dx, dy = x - shapes[m, p.X], y - shapes[m, p.Y]
                if free and placed[m] and max(abs(dx), abs(dy)) < 5 + spacing * (shape[p.RADIUS] + shapes[m, p.RADIUS]):
                    free = math.hypot(dx, dy) >= _CLOSEST_PX and _gap(shape, shapes[m], dx, dy) >= spacing
            if free:
                shape[p.X], shape[p.Y], placed[n] = x, y, True
                break
    return placed


def lattice(rng: np.random.Generator, side: int, pitch_px: float) -> Array:
    """The sites (n, 2) of a crystal or a glass that fills the scene, or a part of it, with vacancies."""
    reach = int(0.85 * side / pitch_px) + 3
    cells = np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach + rng.random(2)
    basis = np.eye(2) if rng.random() < 0.15 else np.array([[1, 0], [0.5, 0.75**0.5]])
    turn = rng.uniform(0, np.pi) * (rng.random() < 0.8)
    sites = pitch_px * cells @ basis @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    sites += rng.normal(0, pitch_px * rng.choice((0.005, 0.03, 0.06, 0.15, 0.3)), sites.shape) + side / 2
    kept = (np.abs(sites - side / 2) < side / 2 + pitch_px).all(axis=1)
    kept &= rng.random(len(sites)) >= rng.choice((0, 0, 0.03, 0.1, 0.3))
    if rng.random() < 0.35:  # a raft, or the crystal's edge
        kept &= np.hypot(*(sites - rng.uniform(0, side, 2)).T) < side * rng.uniform(0.3, 0.9)
    return np.asarray(sites[kept])


@compiled
def relax(shapes: Array, spacing: float) -> Array:
    """Push round shapes apart until they barely overlap. Returns which of them fit."""
    near, placed = np.empty(len(shapes), np.int64), np.ones(len(shapes), np.bool_)
    for sweep in range(7):
        cells = cell_list(shapes)
        for n in range(len(shapes)):
            own = spacing * shapes[n, p.RADIUS]
            reach = max(2 * own, _CLOSEST_PX)  # the larger particle of a pair finds the smaller
            for m in near[: within(shapes, cells, float(shapes[n, p.X]), float(shapes[n, p.Y]), reach, near)]:
                dx, dy = shapes[m, p.X] - shapes[n, p.X], shapes[m, p.Y] - shapes[n, p.Y]
                contact, distance = max(own + spacing * shapes[m, p.RADIUS], _CLOSEST_PX), math.hypot(dx, dy) + 1e-6
                if m == n or distance >= contact or not (placed[n] and placed[m]):
                    continue
                if sweep >= 4 and distance < 0.85 * contact:
                    placed[m if shapes[m, p.RADIUS] <= shapes[n, p.RADIUS] else n] = False
                    continue
                push = 0.5 * (contact / distance - 1)
                shapes[m, p.X], shapes[m, p.Y] = shapes[m, p.X] + push * dx, shapes[m, p.Y] + push * dy
                shapes[n, p.X], shapes[n, p.Y] = shapes[n, p.X] - push * dx, shapes[n, p.Y] - push * dy
    return placed
