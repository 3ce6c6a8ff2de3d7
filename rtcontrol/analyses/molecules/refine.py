"""Fit each molecule's PSF to the photons by maximum likelihood, with its neighbours' light taken into account.

The network's estimate is the starting point and a prior. The prior is weak for an isolated molecule. It is strong in
dense regions, because the network allows for unresolved neighbours, while the fit knows only the listed ones.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from rtcontrol.analyses.molecules.decode import BACKGROUND, CONFIDENCE, CROWDING, ERROR, MISFIT, PHOTONS, X, Y, Z
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled
from rtcontrol.physics.psf.spline import BY_X, BY_Y, BY_Z, SCRATCH_ROWS, VALUE, Spline, evaluate, stamp

_MOST_STEPS, _SWEEPS = 8, 2
_CLOSE_ENOUGH = 0.3  # converged below this squared step, in standard errors; that step is still taken
_RING_PX = 6  # width of the border around the window in which the background is measured
ALONE = 0.03  # isolated below this crowding: the neighbours' light under a molecule's PSF, relative to its own
_DATA, _OTHERS, _MASK, _RESIDUAL = range(4)
_LIKELY = 0.3
_REPEATS = 0.7  # a duplicate, if likelier molecules already explain this fraction of its light
_TRUST_ALONE, _TRUST_IN_A_CROWD, _HALF_CROWDED = 0.2, 2.0, 0.3  # weight of the prior; at 1, the network's errors
_NEEDED_IF_LIKELY, _NEEDED_IF_UNLIKELY, _NEEDED_IN_A_CROWD = 2.0, 4.5, 1.5  # photons, in standard errors
_HALVES_WITHIN_PX, _HALVES_ALONE, _PRICE_OF_A_SECOND = 5.0, 0.03, 12.0  # the last in χ²
_PRICE_A_PHOTON = 1e-3  # added χ² penalty, since a second molecule also absorbs PSF errors of a bright one
_UNEVENNESS = 0.01  # relative variation assumed even for a flat background


class _Bench(NamedTuple):
    """A frame, the model image of the molecules fitted so far, and scratch arrays."""

    photons: Array
    light: Array
    out: Array  # the PSF and its derivatives
    seen: Array  # a window's data, the others' light, its mask and its residual
    normal: Array
    slope: Array
    shapes: Array  # each molecule's PSF, as added to `light`
    stamped: Array  # the left, top and photons of each
    low_z: float
    high_z: float


@compiled
def refine(photons: Array, spline: Spline, found: Array, low_z: float, high_z: float) -> None:
    """Fit the rows of `found`, sorted most probable first, in place. Rejected molecules get zero photons."""
    size, window = spline.planes.shape[3], spline.window
    out, seen = np.zeros((SCRATCH_ROWS, size), f32), np.zeros((4, size), f32)
    light, prior = np.zeros(photons.shape, f32), found.copy()
    shapes, stamped = np.empty((len(found), size), f32), np.empty((len(found), 3))
    normal, slope, likely = np.empty((5, 5)), np.empty(5), np.zeros(len(found), np.bool_)
    work = _Bench(photons, light, out, seen, normal, slope, shapes, stamped, low_z, high_z)
    for n, each in enumerate(found):
        left, top = evaluate(spline, each[X], each[Y], each[Z], False, out)
        _cut(photons, light, window, left, top, seen)
        crowding = _normal_equations(out, seen, window, each[PHOTONS], each[BACKGROUND], normal, slope)
        # Leave the background free, because dense molecules make its first estimate too high.
        share = normal[PHOTONS, 4] / normal[4, 4]
        excess = (share * slope[4] - slope[PHOTONS]) / (normal[PHOTONS, PHOTONS] - share * normal[PHOTONS, 4])
        repeats = crowding > _REPEATS and excess > _REPEATS * each[PHOTONS]
        # An unlikely molecule gets only the light that the likely ones leave unexplained.
        likely[n] = each[CONFIDENCE] > _LIKELY and not repeats
        _shine(light, out[VALUE], window, left, top, each[PHOTONS] * likely[n], shapes[n], stamped[n])
    for sweep in range(_SWEEPS):
        for n, each in enumerate(found):
            if sweep and (each[CROWDING] < ALONE or each[PHOTONS] == 0):
                continue
            each[BACKGROUND], level_variance = _lift(work, window, n, each[BACKGROUND])
            left, top = _fit(work, spline, each, prior[n], 4 if likely[n] else 3, level_variance)
            needed = (
                _NEEDED_IF_LIKELY if likely[n] else _NEEDED_IF_UNLIKELY + _NEEDED_IN_A_CROWD * min(each[CROWDING], 1.0)
            )
            # A fit that leaves the z range is a hot pixel, or too far out of focus to give a depth.
            if not (each[PHOTONS] ** 2 > needed**2 * normal[PHOTONS, PHOTONS] and low_z < each[Z] < high_z):
                each[PHOTONS] = 0
            _shine(light, out[VALUE], window, left, top, each[PHOTONS], shapes[n], stamped[n])
    _join_halves(work, spline, found)


@compiled
def _lift(work: _Bench, window: int, n: int, guess: float) -> tuple[float, float]:
    """Subtract molecule n from the model image. Returns the background around it, and that estimate's variance."""
    left, top = int(work.stamped[n, 0]), int(work.stamped[n, 1])
    around = _surroundings(work.photons, work.light, window, left, top, guess)
    stamp(work.light, work.shapes[n], window, left, top, -work.stamped[n, 2])
    return around


@compiled
def _fit(
    work: _Bench, spline: Spline, each: Array, prior: Array, trusted: int, level_variance: float
) -> tuple[int, int]:
    """Fit one molecule, with a prior on its first `trusted` columns. Returns the corner of its window."""
    out, seen, normal, slope, window = work.out, work.seen, work.normal, work.slope, spline.window
    level, left, top, crowded = each[BACKGROUND], -(1 << 30), 0, 0.0
    for step in range(_MOST_STEPS):
        place = evaluate(spline, each[X], each[Y], each[Z], True, out)
        if place != (left, top):
            left, top = place
            _cut(work.photons, work.light, window, left, top, seen)
        crowding = _normal_equations(out, seen, window, each[PHOTONS], each[BACKGROUND], normal, slope)
        if step == 0:
            each[CROWDING], crowded = crowding, crowding / (crowding + _HALF_CROWDED)
        normal[4, 4] += 1 / level_variance
        slope[4] += (level - each[BACKGROUND]) / level_variance
        for k in range(trusted):
            weight = (_TRUST_ALONE + _TRUST_IN_A_CROWD * crowded) / prior[ERROR + k] ** 2
            normal[k, k] += weight
            slope[k] += weight * (prior[k] - each[k])
        moved = _step(normal, slope, each, work.low_z, work.high_z)
        if moved < _CLOSE_ENOUGH or each[PHOTONS] ** 2 < normal[PHOTONS, PHOTONS]:
            break
    each[MISFIT] = _misfit(out[VALUE], seen, window, each[PHOTONS])
    for k in range(4):  # the fit treats neighbours as exact, so it underestimates errors in dense regions
        each[ERROR + k] = math.sqrt(normal[k, k] + crowded * max(prior[ERROR + k] ** 2 - normal[k, k], 0.0))
    return left, top


@compiled
def _join_halves(work: _Bench, spline: Spline, found: Array) -> None:
    """Merge pairs that one molecule explains equally well. The network may split a broad or bright molecule."""
    order = np.argsort(found[:, Y])
    for place, n in enumerate(order):
        for m in order[place + 1 :] if found[n, CROWDING] > ALONE else order[:0]:
            if found[m, Y] - found[n, Y] > _HALVES_WITHIN_PX:
                break
            if abs(found[m, X] - found[n, X]) < _HALVES_WITHIN_PX and min(found[n, PHOTONS], found[m, PHOTONS]) > 0:
                brighter = found[n, PHOTONS] > found[m, PHOTONS]
                _try_as_one(work, spline, found, n if brighter else m, m if brighter else n)


@compiled
def _try_as_one(work: _Bench, spline: Spline, found: Array, n: int, m: int) -> None:
    window, light, stamped, one = spline.window, work.light, work.stamped, found[n].copy()
    left, top = int(stamped[n, 0]), int(stamped[n, 1])
    one[BACKGROUND], level_variance = _surroundings(work.photons, light, window, left, top, one[BACKGROUND])
    as_two = _chi_square(work, window, left, top, found[n, BACKGROUND])
    one[PHOTONS] += found[m, PHOTONS]
    for k in (n, m):
        stamp(light, work.shapes[k], window, int(stamped[k, 0]), int(stamped[k, 1]), -stamped[k, 2])
    _cut(work.photons, light, window, left, top, work.seen)
    others = (work.seen[_OTHERS] * work.shapes[n]).sum() / (one[PHOTONS] * (work.shapes[n] ** 2).sum())
    if others < _HALVES_ALONE:  # in dense regions the network is more reliable
        x, y = _fit(work, spline, one, found[n], 0, level_variance)
        stamp(light, work.out[VALUE], window, x, y, one[PHOTONS])
        as_one = _chi_square(work, window, left, top, one[BACKGROUND])
        stamp(light, work.out[VALUE], window, x, y, -one[PHOTONS])
        price = _PRICE_OF_A_SECOND + _PRICE_A_PHOTON * one[PHOTONS]
        if as_one < as_two + price and work.low_z < one[Z] < work.high_z:
            _shine(light, work.out[VALUE], window, x, y, one[PHOTONS], work.shapes[n], stamped[n])
            for k in range(len(one)):
                found[n, k] = one[k]
            found[m, PHOTONS] = stamped[m, 2] = 0
            return
    for k in (n, m):
        stamp(light, work.shapes[k], window, int(stamped[k, 0]), int(stamped[k, 1]), stamped[k, 2])


@compiled
def _chi_square(work: _Bench, window: int, left: int, top: int, level: float) -> float:
    """χ² of a window against the model image of all molecules."""
    _cut(work.photons, work.light, window, left, top, work.seen)
    data, known, mask, total = work.seen[_DATA], work.seen[_OTHERS], work.seen[_MASK], f32(0)
    for i in range(len(data)):
        model = max(f32(level) + known[i], f32(0.5))
        total += mask[i] * (data[i] - model) ** 2 / model
    return float(total)


@compiled
def _shine(
    light: Array, values: Array, window: int, left: int, top: int, photons: float, shape: Array, stamped: Array
) -> None:
    """Add a molecule to the model image, and record what was added, so that it can be subtracted again."""
    stamp(light, values, window, left, top, photons)
    stamped[0], stamped[1], stamped[2] = left, top, photons
    for i in range(len(shape)):
        shape[i] = values[i]


@compiled
def _surroundings(photons: Array, light: Array, window: int, left: int, top: int, guess: float) -> tuple[float, float]:
    """The background on four sides of a window, and its variance, which grows as the sides disagree."""
    total, squares, sides, count = 0.0, 0.0, 0, 0
    for x, y, width, height in (
        (left, top - _RING_PX, window, _RING_PX),
        (left, top + window, window, _RING_PX),
        (left - _RING_PX, top, _RING_PX, window),
        (left + window, top, _RING_PX, window),
    ):
        first, last, side, pixels = max(x, 0), min(x + width, photons.shape[1]), f32(0), 0
        for row in range(max(y, 0), min(y + height, photons.shape[0])):
            data, known = photons[row, first:], light[row, first:]
            for i in range(last - first):
                side += data[i] - known[i]
            pixels += max(last - first, 0)
        if pixels >= window:
            total, squares, sides, count = (
                total + float(side) / pixels,
                squares + (float(side) / pixels) ** 2,
                sides + 1,
                count + pixels,
            )
    if sides < 2:
        return guess, guess * guess + 1
    level = max(total / sides, 0.5)
    spread = (squares - total * total / sides) / (sides - 1) - 2 * level * sides / count
    return level, level / count + max(spread, 0.0) + (_UNEVENNESS * level) ** 2


@compiled
def _cut(photons: Array, light: Array, window: int, left: int, top: int, seen: Array) -> None:
    seen[:] = 0
    first, last = max(0, -left), min(window, photons.shape[1] - left)
    for row in range(max(0, -top), min(window, photons.shape[0] - top)):
        at = row * (window + 3) + first
        data, others, mask = seen[_DATA, at:], seen[_OTHERS, at:], seen[_MASK, at:]
        source, known = photons[top + row, left + first :], light[top + row, left + first :]
        for i in range(last - first):
            data[i], others[i], mask[i] = source[i], max(known[i], f32(0)), 1


@compiled
def _normal_equations(
    out: Array, seen: Array, window: int, photons: float, level: float, normal: Array, slope: Array
) -> float:
    """Compute the Fisher information and the score for x, y, z, photons and background. Returns the crowding."""
    values, by_x, by_y, by_z = out[VALUE], out[BY_X], out[BY_Y], out[BY_Z]
    data, others, mask, residual, n, b = (
        seen[_DATA],
        seen[_OTHERS],
        seen[_MASK],
        seen[_RESIDUAL],
        f32(photons),
        f32(level),
    )
    xx = xy = xz = xv = xb = yy = yz = yv = yb = zz = zv = zb = vv = vb = bb = rx = ry = rz = rv = rb = ov = f32(0)
    for i in range(window * (window + 3) - 3):
        x, y, z, v = by_x[i], by_y[i], by_z[i], values[i]
        model = b + others[i] + n * v
        w, r = mask[i] / max(model, f32(0.5)), (data[i] - model) * mask[i]
        residual[i] = r
        wx, wy, wz, wv = w * x, w * y, w * z, w * v
        xx, xy, xz, xv, xb, rx = xx + wx * x, xy + wx * y, xz + wx * z, xv + wx * v, xb + wx, rx + wx * r
        yy, yz, yv, yb, ry = yy + wy * y, yz + wy * z, yv + wy * v, yb + wy, ry + wy * r
        zz, zv, zb, rz = zz + wz * z, zv + wz * v, zb + wz, rz + wz * r
        vv, vb, rv, bb, rb, ov = vv + wv * v, vb + wv, rv + wv * r, bb + w, rb + w * r, ov + wv * others[i]
    rows = (xx, xy, xz, xv, xb), (xy, yy, yz, yv, yb), (xz, yz, zz, zv, zb), (xv, yv, zv, vv, vb), (xb, yb, zb, vb, bb)
    scales, scores = (photons, photons, photons, 1.0, 1.0), (rx, ry, rz, rv, rb)
    for j in range(5):
        slope[j] = scales[j] * scores[j]
        for k in range(5):
            normal[j, k] = scales[j] * scales[k] * rows[j][k]
    return float(ov / (n * vv + 1e-20))


@compiled
def _step(normal: Array, slope: Array, each: Array, low_z: float, high_z: float) -> float:
    """Take one limited step, inverting `normal` in place. Returns the squared step in standard errors."""
    for k in range(5):
        pivot = 1 / normal[k, k]
        normal[k, k] = 1
        for j in range(5):
            normal[k, j] *= pivot
        for i in range(5):
            if i != k:
                factor, normal[i, k] = normal[i, k], 0
                for j in range(5):
                    normal[i, j] -= factor * normal[k, j]
    limits, square, shrink = (1.0, 1.0, (high_z - low_z) / 8, each[PHOTONS] / 2, each[BACKGROUND] / 2), 0.0, 1.0
    for apply in (False, True):
        for k in range(5):
            move = 0.0
            for j in range(5):
                move += normal[k, j] * slope[j]
            if apply:
                each[k if k < 4 else BACKGROUND] += shrink * move
            else:
                square, shrink = square + move * slope[k], min(shrink, limits[k] / (abs(move) + 1e-30))
    each[Z] = min(max(each[Z], low_z), high_z)
    return square


@compiled
def _misfit(values: Array, seen: Array, window: int, photons: float) -> float:
    """The fraction of the molecule's image that the PSF does not explain. Neighbour products cancel the noise."""
    residual, mask, side, left, whole = seen[_RESIDUAL], seen[_MASK], window + 3, f32(0), f32(0)
    right, below, values_right, values_below = residual[1:], residual[side:], values[1:], values[side:]
    for i in range((window - 1) * side - 3):
        left += residual[i] * (right[i] + below[i])
        whole += mask[i] * values[i] * (values_right[i] + values_below[i])
    return float(left / (photons * photons * whole + 1e-20))
