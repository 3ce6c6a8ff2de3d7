"""Find the centre of a round particle of any profile, as its centre of radial symmetry."""

import math

import numpy as np
from numpy import float32 as f32

from rtcontrol.analyses.particles.refine import solve
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_ROUNDS, _CONVERGED_PX, _FURTHEST_PX = 4, 0.2, 3.0
_BINS = 28  # the most radial bins across the window; each is at least a pixel wide


@compiled
def centre(image: Array, x: float, y: float, inner: float, outer: float, noise: float) -> tuple[float, float, float]:
    """The centre's x, y and standard error (infinite on failure), from the pixels between the two radii.

    The model is the pixels' own radial profile, which may be brighter on one side and lie on a slope.
    """
    points = _gather(image, x, y, inner, outer)
    bins = int(min(max(outer - inner, 2), _BINS))
    width, count, dx, dy, error = (outer - inner) / bins, points.shape[1], 0.0, 0.0, np.inf
    xs, ys, values = points[0], points[1], points[2]
    sums, terms = np.empty((3, bins + 2), np.float64), np.empty((8, count), np.float32)
    for _ in range(_ROUNDS if count > 8 * bins else 0):
        radii, places = terms[0], terms[7]
        for i in range(count):
            radii[i] = np.sqrt((xs[i] - f32(dx)) ** 2 + (ys[i] - f32(dy)) ** 2 + f32(1e-3))
            places[i] = min(max((radii[i] - f32(inner)) / f32(width), f32(0)), f32(bins))
        profile = _profile(places, values, sums)
        base, squares = profile[: bins + 1].min() if profile[0] < profile[bins] else profile[bins], 0.0
        for i in range(count):
            at = int(places[i])
            rise, cos, sin = profile[at + 1] - profile[at], (xs[i] - dx) / radii[i], (ys[i] - dy) / radii[i]
            level = profile[at] + (places[i] - at) * rise
            terms[0, i], terms[1, i], terms[6, i] = -rise / width * cos, -rise / width * sin, values[i] - level
            terms[2, i], terms[3, i], terms[4, i], terms[5, i] = (
                (level - base) * cos,
                (level - base) * sin,
                xs[i],
                ys[i],
            )
            squares += terms[6, i] ** 2
        system = _normal_equations(terms)
        projections = system[:, 6].copy()
        solve(system)
        for term in range(6):
            squares -= system[term, 6] * projections[term]
        dx, dy, variance = dx + system[0, 6], dy + system[1, 6], max(squares, 0.0) / (count - bins)
        # Residuals beyond the noise are correlated between pixels, so they raise the error more.
        error = math.sqrt(variance * max(1.0, variance / noise**2) * (system[0, 7] + system[1, 8]) / 2)
        if math.hypot(system[0, 6], system[1, 6]) < _CONVERGED_PX:
            break
    return x + dx, y + dy, error if math.hypot(dx, dy) < _FURTHEST_PX and error > 0 else np.inf


@compiled
def _gather(image: Array, x: float, y: float, inner: float, outer: float) -> Array:
    """(3, n): each pixel's x and y from the centre, and its value minus that of the first pixel."""
    points, count, first = np.empty((3, (2 * int(outer) + 3) ** 2), np.float32), 0, f32(0)
    for row in range(max(0, math.ceil(y - outer)), min(len(image), int(y + outer) + 1)):
        for column in range(max(0, math.ceil(x - outer)), min(image.shape[1], int(x + outer) + 1)):
            if inner**2 <= (column - x) ** 2 + (row - y) ** 2 <= outer**2:
                first = first if count else image[row, column]
                points[0, count], points[1, count], points[2, count] = column - x, row - y, image[row, column] - first
                count += 1
    return points[:, :count].copy()


@compiled
def _profile(places: Array, values: Array, sums: Array) -> Array:
    """The knots of the best piecewise linear fit: a tridiagonal system, solved by the Thomas algorithm."""
    sums[:] = 0
    diagonal, beside = sums[0], sums[1]
    knots: Array = sums[2]
    for i in range(len(places)):
        at = int(places[i])
        upper = places[i] - at
        diagonal[at], diagonal[at + 1] = diagonal[at] + (1 - upper) ** 2, diagonal[at + 1] + upper**2
        knots[at], knots[at + 1] = knots[at] + (1 - upper) * values[i], knots[at + 1] + upper * values[i]
        beside[at] += upper * (1 - upper)
    for at in range(len(knots) - 1):  # a smoothness penalty stabilises knots that have few pixels
        diagonal[at], diagonal[at + 1], beside[at] = diagonal[at] + 0.5, diagonal[at + 1] + 0.5, beside[at] - 0.5
    for at in range(1, len(knots)):
        factor = beside[at - 1] / diagonal[at - 1]
        diagonal[at], knots[at] = diagonal[at] - factor * beside[at - 1], knots[at] - factor * knots[at - 1]
    knots[-1] /= diagonal[-1]
    for at in range(len(knots) - 2, -1, -1):
        knots[at] = (knots[at] - beside[at] * knots[at + 1]) / diagonal[at]
    return knots


@compiled
def _normal_equations(terms: Array) -> Array:
    """Normal equations for six terms, with two extra right-hand sides that give the variances of the first two."""
    system = np.zeros((6, 9), np.float64)
    for a in range(6):
        for b in range(a, 7):
            total, first, second = f32(0), terms[a], terms[b]
            for i in range(len(first)):
                total += first[i] * second[i]
            system[a, b] = total
            if b < 6:
                system[b, a] = total
        system[a, a] *= 1.001
    system[0, 7] = system[1, 8] = 1
    return system
