"""Fit each particle's physical profile to the raw pixels, with its neighbours' light subtracted.

Least squares is maximum likelihood for uniform noise, so the fit reaches the Cramér–Rao bound if the profile is right.
The network's estimate is the starting point and a weak prior, which stabilises the fit of faint particles.
"""

import math

import numpy as np
from numpy import float32 as f32

from rtcontrol.analyses.particles.neighbours import cell_list, within
from rtcontrol.analyses.particles.normalise import LEVEL, NOISE, SLOPE_X, SLOPE_Y
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

# Columns of the fit's report.
PEAK = 0  # height above the background, or depth below it; NaN if there is no profile or the fit diverged
SIGNIFICANCE = 1  # the matched filter's signal-to-noise ratio
ERROR = 2  # standard error of x and of y, in pixels
CHI2 = 3  # reduced χ²: the mean squared residual, in units of the noise
PIXELS = 4  # the number of pixels in the fit window
REPORT_COLUMNS = 5

_FREE = np.array(  # the columns fitted for each profile, ended by -1
    [
        [p.X, p.Y, p.RADIUS, -1, -1, -1, -1],
        [p.X, p.Y, p.RADIUS, p.BLUR, p.TILT_X, p.TILT_Y, -1],
        [p.X, p.Y, p.RADIUS, p.BLUR, p.ANGLE, -1, -1],
        [p.X, p.Y, p.RADIUS, p.MINOR, p.ANGLE, -1, -1],
        [p.X, p.Y, p.RADIUS, p.MINOR, p.BLUR, p.ANGLE, -1],
        [p.X, p.Y, p.RADIUS, p.BLUR, p.RIM, -1, -1],
        [p.X, p.Y, p.RADIUS, p.BLUR, p.RIM, -1, -1],
    ]
)
_TERMS = 8  # peak, background and up to six of the shape's columns
_SIGMAS, _SIGMAS_OF_A_RIM = 2.6, 2.1  # how much of a profile's fall-off is fitted
_SWEEPS = 10
_MIN_COARSE_PIXELS = 250  # pixels
_MAX_NEIGHBOURS = 16
_CONVERGED_PX, _FULLY_CONVERGED_PX = 0.15, 0.04
_OVERSHOT = 1.1  # a step has overshot if it raised χ² by this factor
_DERIVATIVE_STEP = 0.01  # the step of the numerical derivatives


@compiled
def refine(image: Array, around: Array, kinds: Array, shapes: Array, contrasts: Array, uncertain: Array) -> Array:
    """Improve `shapes` in place, skipping negative kinds, and return the report.

    `around` is from `normalise.local_levels`, and `contrasts` is +1 or −1 for each particle.
    The light of `uncertain` particles is left in their neighbours' pixels.
    """
    return _fit(image, around, kinds, shapes, contrasts, uncertain, windows(kinds, shapes))


@compiled
def windows(kinds: Array, shapes: Array) -> Array:
    """Each particle's fit window, as x, y, outer and inner radius: a disc, or for a ring an annulus."""
    discs = np.zeros((len(kinds), 4), np.float64)
    for n in range(len(kinds)):
        if kinds[n] >= 0:
            hollow = kinds[n] == p.RING or kinds[n] == p.JANUS
            outer = p.reach(kinds[n], shapes[n], _SIGMAS) + 1
            if hollow:  # a broad rim has pixels to spare
                outer = min(outer, max(p.reach(kinds[n], shapes[n], _SIGMAS_OF_A_RIM) + 1, shapes[n, p.RADIUS] + 6.0))
            discs[n, 0], discs[n, 1], discs[n, 2] = shapes[n, p.X], shapes[n, p.Y], outer
            if hollow:
                discs[n, 3] = max(0.0, 2 * shapes[n, p.RADIUS] - outer)
    return discs


@compiled
def _fit(
    image: Array, around: Array, kinds: Array, shapes: Array, contrasts: Array, uncertain: Array, windows: Array
) -> Array:
    count = len(kinds)
    report = np.zeros((count, REPORT_COLUMNS), np.float64)
    start, bounds = shapes.copy(), np.zeros(count + 1, np.int64)
    capacity, largest = 0, 1
    for n in range(count):
        area = min((2 * int(windows[n, 2]) + 3) ** 2, image.size)
        capacity, largest = capacity + area, max(largest, area)
    points = np.empty((3, capacity), np.float32)  # x, y and value of each particle's pixels
    active, thirds = np.zeros(count, np.bool_), np.zeros(count, np.int64)
    for n in range(count):
        bounds[n + 1] = bounds[n]
        for phase in range(3):
            bounds[n + 1] = _gather(image, around[n], contrasts[n], windows[n], phase, points, bounds[n + 1])
            if phase == 0:
                thirds[n] = bounds[n + 1]
        active[n] = bounds[n + 1] - bounds[n] > 2 * _TERMS
        report[n, PEAK], report[n, PIXELS] = 0.0 if active[n] else np.nan, bounds[n + 1] - bounds[n]
    first, neighbours = _neighbours(windows, uncertain)
    work = np.empty((_TERMS + 1, largest), np.float32)
    for sweep in range(_SWEEPS + 1):
        for n in range(count):
            has_neighbours = first[n + 1] > first[n]
            # The first sweep only measures brightness, which is what neighbours need to know.
            if not active[n] or (sweep == 0 and not has_neighbours):
                continue
            # A third of a large particle's pixels is enough to come close.
            rough = sweep <= 1 and thirds[n] - bounds[n] > _MIN_COARSE_PIXELS
            end = thirds[n] if rough else bounds[n + 1]
            xs, ys = points[0, bounds[n] : end], points[1, bounds[n] : end]
            values, data, light = points[2, bounds[n] :], work[_TERMS], work[0]
            for i in range(xs.size):
                data[i] = values[i]
            for m in neighbours[first[n] : first[n + 1]]:
                if report[m, PEAK] > 0:
                    peak = f32(report[m, PEAK] * contrasts[m] * contrasts[n])
                    p.evaluate(kinds[m], shapes[m], xs, ys, light)
                    for i in range(xs.size):
                        data[i] -= peak * light[i]
            noise = max(around[n, NOISE], 1e-30)
            moved = _step(kinds[n], shapes[n], start[n], xs, ys, work, noise, sweep > 0, report[n])
            drift = math.hypot(shapes[n, p.X] - start[n, p.X], shapes[n, p.Y] - start[n, p.Y])
            if sweep > 0 and not drift < 2.5 + 0.25 * start[n, p.RADIUS]:
                for column in range(p.SHAPE_COLUMNS):
                    shapes[n, column] = start[n, column]
                report[n, PEAK], active[n] = np.nan, False
            elif sweep > 0:
                # An isolated particle's next step would be far smaller. With neighbours it may not be.
                enough = (
                    min(max(_FULLY_CONVERGED_PX, 1.5 * report[n, ERROR]), _CONVERGED_PX)
                    if has_neighbours
                    else _CONVERGED_PX
                )
                active[n] = rough or moved > enough
                if moved > 2 * enough:
                    for m in neighbours[first[n] : first[n + 1]]:
                        active[m] = not math.isnan(report[m, PEAK])
    return report


@compiled
def _gather(image: Array, around: Array, contrast: float, window: Array, phase: int, points: Array, end: int) -> int:
    """Append every third row of the window to `points`, background-subtracted and with positive contrast."""
    x0, y0, reach, inner = window[0], window[1], window[2], window[3]
    slope, sign = f32(around[SLOPE_X]), f32(contrast)
    for y in range(max(0, math.ceil(y0 - reach)) + phase, min(image.shape[0], math.floor(y0 + reach) + 1), 3):
        outside = math.sqrt(max(0.0, reach**2 - (y - y0) ** 2))
        inside = math.sqrt(max(0.0, inner**2 - (y - y0) ** 2))
        spans = (x0 - outside, x0 - inside if inside else x0 + outside), (x0 + inside, x0 + outside if inside else 0.0)
        for low, high in spans:
            left = max(0, math.ceil(low))
            count = min(image.shape[1], math.ceil(high)) - left
            if count <= 0:
                continue
            level = f32(around[LEVEL] + around[SLOPE_X] * (left - x0) + around[SLOPE_Y] * (y - y0))
            # Unsigned, because checks for negative indices would keep the loop from vectorising.
            row, at, column = np.uintp(y), np.uintp(end), np.uintp(left)
            for i in range(count):
                step = np.uintp(i)
                points[0, at + step], points[1, at + step] = f32(np.int32(left + i)), f32(y)
                points[2, at + step] = sign * (image[row, column + step] - level - slope * f32(np.int32(i)))
            end += count
    return end


@compiled
def _neighbours(windows: Array, uncertain: Array) -> tuple[Array, Array]:
    """Particle n overlaps the particles `neighbours[first[n]:first[n + 1]]`."""
    count, cells = len(windows), cell_list(windows)
    first, neighbours = np.zeros(count + 1, np.int64), np.empty(_MAX_NEIGHBOURS * count, np.int64)
    near, widest = np.empty(count, np.int64), 0.0
    for n in range(count):
        widest = max(widest, windows[n, 2])
    for n in range(count):
        x, y, reach, end = windows[n, 0], windows[n, 1], windows[n, 2], first[n]
        for m in near[: within(windows, cells, x, y, reach + widest, near) if reach > 0 else 0]:
            touching = math.hypot(x - windows[m, 0], y - windows[m, 1]) < reach + windows[m, 2]
            if touching and m != n and windows[m, 2] > 0 and not uncertain[m] and end - first[n] < _MAX_NEIGHBOURS:
                neighbours[end] = m
                end += 1
        first[n + 1] = end
    return first, neighbours


@compiled
def _dot(a: Array, b: Array, count: int) -> float:
    total = f32(0)
    for i in range(count):
        total += a[i] * b[i]
    return float(total)


@compiled
def _step(
    kind: int, shape: Array, start: Array, xs: Array, ys: Array, work: Array, noise: float, move: bool, report: Array
) -> float:
    """One Gauss–Newton step on the data in the last row of `work`. Returns how far it went, in pixels."""
    count = xs.size
    model, ones, data = work[0], work[1], work[_TERMS]
    p.evaluate(kind, shape, xs, ys, model)
    for i in range(count):
        ones[i] = 1
    mean_model, mean_data = _dot(model, ones, count) / count, _dot(data, ones, count) / count
    energy = max(_dot(model, model, count) - count * mean_model**2, 1e-6)
    peak = (_dot(model, data, count) - count * mean_model * mean_data) / energy
    report[PEAK], report[SIGNIFICANCE] = peak, peak * math.sqrt(energy) / noise
    last_chi2, report[CHI2] = report[CHI2], np.inf
    if not move or not peak > 0:
        return 0.0
    # From here on everything is in units of the peak.
    gain, level = f32(1 / peak), f32(mean_data / peak - mean_model)
    for i in range(count):
        data[i] = data[i] * gain - model[i] - level
    mean_square = _dot(data, data, count) / count
    report[CHI2] = mean_square * (peak / noise) ** 2
    variance = max(mean_square, (noise / peak) ** 2)
    free, terms = _FREE[kind], 2
    while free[terms - 2] >= 0:
        column, slope = free[terms - 2], work[terms]
        before = shape[column]
        shape[column] += _DERIVATIVE_STEP
        p.evaluate(kind, shape, xs, ys, slope)
        per_unit = f32(1) / (shape[column] - before)
        shape[column] = before
        for i in range(count):
            slope[i] = (slope[i] - model[i]) * per_unit
        terms += 1
    system = np.empty((terms, terms + 1), np.float64)
    for a in range(terms):
        system[a, terms] = _dot(work[a], data, count)
        for b in range(a + 1):
            system[a, b] = system[b, a] = _dot(work[a], work[b], count)
    report[ERROR] = math.sqrt(2 * variance / (system[2, 2] + system[3, 3] + 1e-9))
    for a in range(2, terms):
        column = free[a - 2]
        stiffness = variance / _prior_sigma(column, start) ** 2
        system[a, a] += stiffness
        system[a, terms] += stiffness * (start[column] - shape[column])
    solve(system)
    report[PEAK] = peak * (1 + min(max(system[0, terms], -0.5), 0.5))
    # From a poor start, full steps can oscillate around the solution.
    moved, share = 0.0, 0.5 if 0 < _OVERSHOT * last_chi2 < report[CHI2] else 1.0
    for a in range(2, terms):
        column = free[a - 2]
        limit = _prior_sigma(column, start)
        change = min(max(system[a, terms], -limit), limit)
        shape[column] += share * change
        if p.RADIUS <= column <= p.BLUR:
            shape[column] = min(max(shape[column], 0.5 * start[column]), 2 * start[column])
        if column <= p.ANGLE:
            moved = max(moved, abs(change) * (shape[p.RADIUS] if column == p.ANGLE else 1.0 if column <= p.Y else 0.5))
    return moved


@compiled
def _prior_sigma(column: int, start: Array) -> float:
    """How far the network's estimate may be off, as a standard deviation."""
    if column <= p.Y:
        return 1.5
    return float(0.25 * start[column]) if column <= p.BLUR else 0.4


@compiled
def solve(system: Array) -> None:
    """Gauss–Jordan elimination of a positive definite system, leaving the answers in the columns beyond the square."""
    size = len(system)
    for a in range(size):
        scale = 1 / (system[a, a] + 1e-9)
        for c in range(a, system.shape[1]):
            system[a, c] *= scale
        for b in range(size):
            if b != a:
                factor = system[b, a]
                for c in range(a, system.shape[1]):
                    system[b, c] -= factor * system[a, c]
