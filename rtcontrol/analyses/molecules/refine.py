"""Fit each molecule's PSF to the photons by maximum likelihood, with its neighbours' light taken into account.

The network's estimate is the starting point and a prior. The prior is weak for an isolated molecule. It is strong in
dense regions, because the network allows for unresolved neighbours, while the fit knows only the listed ones.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from rtcontrol.analyses.molecules.decode import (
    BACKGROUND,
    CONFIDENCE,
    CROWDING,
    ERROR,
    FIRST_BACKGROUND,
    MISFIT,
    PHOTONS,
    X,
    Y,
    Z,
)
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled
from rtcontrol.physics.psf.spline import BY_X, BY_Y, BY_Z, SCRATCH_ROWS, VALUE, Spline, evaluate, stamp

_MAX_STEPS, _SWEEPS = 8, 2
_CONVERGED = 0.3  # converged below this squared step, in standard errors; that step is still taken
_BORDER_PX = 6  # width of the border around the window in which the background is measured
ISOLATED = 0.03  # isolated below this crowding: the neighbours' light under a molecule's PSF, relative to its own
_DATA, _OTHERS, _MASK, _RESIDUAL, _STRUCTURE = range(5)
_LIKELY = 0.3
_DUPLICATE = 0.7  # a duplicate, if likelier molecules already explain this fraction of its light
_PRIOR_ISOLATED, _PRIOR_DENSE, _HALF_DENSE = 0.2, 2.0, 0.3  # weight of the prior; at 1, the network's errors
_SNR_LIKELY, _SNR_UNLIKELY, _SNR_DENSE = 2.0, 4.5, 1.5  # the least photons, in standard errors
_SPLIT_PX, _SPLIT_ISOLATED, _PENALTY = 5.0, 0.03, 12.0  # the penalty is in χ²
_PENALTY_PER_PHOTON = 1e-3  # added χ² penalty, since a second molecule also absorbs PSF errors of a bright one
_UNEVENNESS = 0.01  # relative variation assumed even for a flat background


class _Workspace(NamedTuple):
    """A frame, the model image of the molecules fitted so far, and scratch arrays."""

    photons: Array
    structure: Array  # the background; empty if it is smooth
    saturation: float  # pixels at this level are not fitted
    light: Array
    out: Array  # the PSF and its derivatives
    crop: Array  # a window's data, the others' light, its mask, its residual and the background's variation
    fisher: Array
    score: Array
    shapes: Array  # each molecule's PSF, as added to `light`
    stamped: Array  # the left, top and photons of each
    low_z: float
    high_z: float


@compiled
def refine(
    photons: Array, structure: Array, saturation: float, spline: Spline, found: Array, low_z: float, high_z: float
) -> Array:
    """Fit the rows of `found`, sorted most probable first, in place. Rejected molecules get zero photons.

    Returns the image of the fitted molecules.
    """
    size, window = spline.planes.shape[3], spline.window
    out, crop = np.zeros((SCRATCH_ROWS, size), f32), np.zeros((5, size), f32)
    light, prior = np.zeros(photons.shape, f32), found.copy()
    shapes, stamped = np.empty((len(found), size), f32), np.empty((len(found), 3))
    fisher, score, likely = np.empty((5, 5)), np.empty(5), np.zeros(len(found), np.bool_)
    work = _Workspace(photons, structure, saturation, light, out, crop, fisher, score, shapes, stamped, low_z, high_z)
    for n, each in enumerate(found):
        left, top = evaluate(spline, each[X], each[Y], each[Z], False, out)
        _read_window(work, window, left, top, each)
        crowding = _normal_equations(out, crop, window, each[PHOTONS], each[BACKGROUND], fisher, score)
        # Leave the background free, because dense molecules make its first estimate too high.
        share = fisher[PHOTONS, 4] / fisher[4, 4]
        excess = (share * score[4] - score[PHOTONS]) / (fisher[PHOTONS, PHOTONS] - share * fisher[PHOTONS, 4])
        duplicate = crowding > _DUPLICATE and excess > _DUPLICATE * each[PHOTONS]
        # An unlikely molecule gets only the light that the likely ones leave unexplained.
        likely[n] = each[CONFIDENCE] > _LIKELY and not duplicate
        _add(light, out[VALUE], window, left, top, each[PHOTONS] * likely[n], shapes[n], stamped[n])
    for sweep in range(_SWEEPS):
        for n, each in enumerate(found):
            if sweep and (each[CROWDING] < ISOLATED or each[PHOTONS] == 0):
                continue
            each[BACKGROUND], level_variance = _subtract(work, window, n, each)
            left, top = _fit(work, spline, each, prior[n], 4 if likely[n] else 3, level_variance)
            snr = _SNR_LIKELY if likely[n] else _SNR_UNLIKELY + _SNR_DENSE * min(each[CROWDING], 1.0)
            # A fit that leaves the z range is a hot pixel, or too far out of focus to give a depth.
            if not (each[PHOTONS] ** 2 > snr**2 * fisher[PHOTONS, PHOTONS] and low_z < each[Z] < high_z):
                each[PHOTONS] = 0
            _add(light, out[VALUE], window, left, top, each[PHOTONS], shapes[n], stamped[n])
    _merge_split(work, spline, found)
    return light


@compiled
def _subtract(work: _Workspace, window: int, n: int, each: Array) -> tuple[float, float]:
    """Subtract molecule n from the model image. Returns the background around it, and that estimate's variance."""
    left, top = int(work.stamped[n, 0]), int(work.stamped[n, 1])
    around = _border_level(work, window, left, top, each)
    stamp(work.light, work.shapes[n], window, left, top, -work.stamped[n, 2])
    return around


@compiled
def _fit(
    work: _Workspace, spline: Spline, each: Array, prior: Array, with_prior: int, level_variance: float
) -> tuple[int, int]:
    """Fit one molecule, with a prior on its first `trusted` columns. Returns the corner of its window."""
    out, crop, fisher, score, window = work.out, work.crop, work.fisher, work.score, spline.window
    level, left, top, crowded = each[BACKGROUND], -(1 << 30), 0, 0.0
    for step in range(_MAX_STEPS):
        place = evaluate(spline, each[X], each[Y], each[Z], True, out)
        if place != (left, top):
            left, top = place
            _read_window(work, window, left, top, each)
        crowding = _normal_equations(out, crop, window, each[PHOTONS], each[BACKGROUND], fisher, score)
        if step == 0:
            each[CROWDING], crowded = crowding, crowding / (crowding + _HALF_DENSE)
        fisher[4, 4] += 1 / level_variance
        score[4] += (level - each[BACKGROUND]) / level_variance
        for k in range(with_prior):
            weight = (_PRIOR_ISOLATED + _PRIOR_DENSE * crowded) / prior[ERROR + k] ** 2
            fisher[k, k] += weight
            score[k] += weight * (prior[k] - each[k])
        moved = _step(fisher, score, each, work.low_z, work.high_z)
        if moved < _CONVERGED or each[PHOTONS] ** 2 < fisher[PHOTONS, PHOTONS]:
            break
    each[MISFIT] = _misfit(out[VALUE], crop, window, each[PHOTONS])
    for k in range(4):  # the fit treats neighbours as exact, so it underestimates errors in dense regions
        each[ERROR + k] = math.sqrt(fisher[k, k] + crowded * max(prior[ERROR + k] ** 2 - fisher[k, k], 0.0))
    return left, top


@compiled
def _merge_split(work: _Workspace, spline: Spline, found: Array) -> None:
    """Merge pairs that one molecule explains equally well. The network may split a broad or bright molecule."""
    order = np.argsort(found[:, Y])
    for place, n in enumerate(order):
        for m in order[place + 1 :] if found[n, CROWDING] > ISOLATED else order[:0]:
            if found[m, Y] - found[n, Y] > _SPLIT_PX:
                break
            if abs(found[m, X] - found[n, X]) < _SPLIT_PX and min(found[n, PHOTONS], found[m, PHOTONS]) > 0:
                brighter = found[n, PHOTONS] > found[m, PHOTONS]
                _try_merge(work, spline, found, n if brighter else m, m if brighter else n)


@compiled
def _try_merge(work: _Workspace, spline: Spline, found: Array, n: int, m: int) -> None:
    window, light, stamped, one = spline.window, work.light, work.stamped, found[n].copy()
    left, top = int(stamped[n, 0]), int(stamped[n, 1])
    one[BACKGROUND], level_variance = _border_level(work, window, left, top, one)
    as_two = _chi_square(work, window, left, top, found[n])
    one[PHOTONS] += found[m, PHOTONS]
    for k in (n, m):
        stamp(light, work.shapes[k], window, int(stamped[k, 0]), int(stamped[k, 1]), -stamped[k, 2])
    _read_window(work, window, left, top, one)
    others = (work.crop[_OTHERS] * work.shapes[n]).sum() / (one[PHOTONS] * (work.shapes[n] ** 2).sum())
    if others < _SPLIT_ISOLATED:  # in dense regions the network is more reliable
        x, y = _fit(work, spline, one, found[n], 0, level_variance)
        stamp(light, work.out[VALUE], window, x, y, one[PHOTONS])
        as_one = _chi_square(work, window, left, top, one)
        stamp(light, work.out[VALUE], window, x, y, -one[PHOTONS])
        penalty = _PENALTY + _PENALTY_PER_PHOTON * one[PHOTONS]
        if as_one < as_two + penalty and work.low_z < one[Z] < work.high_z:
            _add(light, work.out[VALUE], window, x, y, one[PHOTONS], work.shapes[n], stamped[n])
            for k in range(len(one)):
                found[n, k] = one[k]
            found[m, PHOTONS] = stamped[m, 2] = 0
            return
    for k in (n, m):
        stamp(light, work.shapes[k], window, int(stamped[k, 0]), int(stamped[k, 1]), stamped[k, 2])


@compiled
def _chi_square(work: _Workspace, window: int, left: int, top: int, each: Array) -> float:
    """χ² of a window against the model image of all molecules."""
    _read_window(work, window, left, top, each)
    data, known, mask, total = work.crop[_DATA], work.crop[_OTHERS], work.crop[_MASK], f32(0)
    for i in range(len(data)):
        model = max(f32(each[BACKGROUND]) + work.crop[_STRUCTURE, i] + known[i], f32(0.5))
        total += mask[i] * (data[i] - model) ** 2 / model
    return float(total)


@compiled
def _add(
    light: Array, values: Array, window: int, left: int, top: int, photons: float, shape: Array, stamped: Array
) -> None:
    """Add a molecule to the model image, and record what was added, so that it can be subtracted again."""
    stamp(light, values, window, left, top, photons)
    stamped[0], stamped[1], stamped[2] = left, top, photons
    for i in range(len(shape)):
        shape[i] = values[i]


@compiled
def _border_level(work: _Workspace, window: int, left: int, top: int, each: Array) -> tuple[float, float]:
    """The background on four sides of a window, and its variance, which grows as the sides disagree."""
    photons, light, guess = work.photons, work.light, each[BACKGROUND]
    total, squares, sides, count = 0.0, 0.0, 0, 0
    for x, y, width, height in (
        (left, top - _BORDER_PX, window, _BORDER_PX),
        (left, top + window, window, _BORDER_PX),
        (left - _BORDER_PX, top, _BORDER_PX, window),
        (left + window, top, _BORDER_PX, window),
    ):
        first, last, side, pixels = max(x, 0), min(x + width, photons.shape[1]), f32(0), 0
        for row in range(max(y, 0), min(y + height, photons.shape[0])):
            data, known = photons[row, first:], light[row, first:]
            for i in range(last - first):
                side += data[i] - known[i]
            if work.structure.size:
                for value in work.structure[row, first : max(first, last)]:
                    side -= value - f32(each[FIRST_BACKGROUND])
            pixels += max(last - first, 0)
        if pixels >= window:
            mean = float(side) / pixels
            total, squares, sides, count = total + mean, squares + mean**2, sides + 1, count + pixels
    if sides < 2:
        return guess, guess * guess + 1
    level = max(total / sides, 0.5)
    spread = (squares - total * total / sides) / (sides - 1) - 2 * level * sides / count
    return level, level / count + max(spread, 0.0) + (_UNEVENNESS * level) ** 2


@compiled
def _read_window(work: _Workspace, window: int, left: int, top: int, each: Array) -> None:
    photons, light, crop, saturation = work.photons, work.light, work.crop, f32(work.saturation)
    crop[:] = 0
    first, last = max(0, -left), min(window, photons.shape[1] - left)
    for row in range(max(0, -top), min(window, photons.shape[0] - top)):
        at = row * (window + 3) + first
        data, others, mask = crop[_DATA, at:], crop[_OTHERS, at:], crop[_MASK, at:]
        source, known = photons[top + row, left + first :], light[top + row, left + first :]
        for i in range(last - first):
            data[i], others[i], mask[i] = source[i], max(known[i], f32(0)), source[i] < saturation
        if work.structure.size:
            variation, structure = crop[_STRUCTURE, at:], work.structure[top + row, left + first :]
            for i in range(last - first):
                variation[i] = structure[i] - f32(each[FIRST_BACKGROUND])


@compiled
def _normal_equations(
    out: Array, crop: Array, window: int, photons: float, level: float, fisher: Array, score: Array
) -> float:
    """Compute the Fisher information and the score for x, y, z, photons and background. Returns the crowding."""
    values, by_x, by_y, by_z = out[VALUE], out[BY_X], out[BY_Y], out[BY_Z]
    data, others, mask, residual = crop[_DATA], crop[_OTHERS], crop[_MASK], crop[_RESIDUAL]
    n, b, variation = f32(photons), f32(level), crop[_STRUCTURE]
    xx = xy = xz = xv = xb = yy = yz = yv = yb = zz = zv = zb = vv = vb = bb = rx = ry = rz = rv = rb = ov = f32(0)
    for i in range(window * (window + 3) - 3):
        x, y, z, v = by_x[i], by_y[i], by_z[i], values[i]
        model = b + variation[i] + others[i] + n * v
        w, r = mask[i] / max(model, f32(0.5)), (data[i] - model) * mask[i]
        residual[i] = r
        wx, wy, wz, wv = w * x, w * y, w * z, w * v
        xx, xy, xz, xv, xb, rx = xx + wx * x, xy + wx * y, xz + wx * z, xv + wx * v, xb + wx, rx + wx * r
        yy, yz, yv, yb, ry = yy + wy * y, yz + wy * z, yv + wy * v, yb + wy, ry + wy * r
        zz, zv, zb, rz = zz + wz * z, zv + wz * v, zb + wz, rz + wz * r
        vv, vb, rv, bb, rb, ov = vv + wv * v, vb + wv, rv + wv * r, bb + w, rb + w * r, ov + wv * others[i]
    rows = (xx, xy, xz, xv, xb), (xy, yy, yz, yv, yb), (xz, yz, zz, zv, zb), (xv, yv, zv, vv, vb), (xb, yb, zb, vb, bb)
    scales, sums = (photons, photons, photons, 1.0, 1.0), (rx, ry, rz, rv, rb)
    for j in range(5):
        score[j] = scales[j] * sums[j]
        for k in range(5):
            fisher[j, k] = scales[j] * scales[k] * rows[j][k]
    return float(ov / (n * vv + 1e-20))


@compiled
def _step(fisher: Array, score: Array, each: Array, low_z: float, high_z: float) -> float:
    """Take one limited step, inverting `normal` in place. Returns the squared step in standard errors."""
    for k in range(5):
        pivot = 1 / fisher[k, k]
        fisher[k, k] = 1
        for j in range(5):
            fisher[k, j] *= pivot
        for i in range(5):
            if i != k:
                factor, fisher[i, k] = fisher[i, k], 0
                for j in range(5):
                    fisher[i, j] -= factor * fisher[k, j]
    limits, square, shrink = (1.0, 1.0, (high_z - low_z) / 8, each[PHOTONS] / 2, each[BACKGROUND] / 2), 0.0, 1.0
    for apply in (False, True):
        for k in range(5):
            move = 0.0
            for j in range(5):
                move += fisher[k, j] * score[j]
            if apply:
                each[k if k < 4 else BACKGROUND] += shrink * move
            else:
                square, shrink = square + move * score[k], min(shrink, limits[k] / (abs(move) + 1e-30))
    each[Z] = min(max(each[Z], low_z), high_z)
    return square


@compiled
def _misfit(values: Array, crop: Array, window: int, photons: float) -> float:
    """The fraction of the molecule's image that the PSF does not explain. Neighbour products cancel the noise."""
    residual, mask, side, left, whole = crop[_RESIDUAL], crop[_MASK], window + 3, f32(0), f32(0)
    right, below, values_right, values_below = residual[1:], residual[side:], values[1:], values[side:]
    for i in range((window - 1) * side - 3):
        left += residual[i] * (right[i] + below[i])
        whole += mask[i] * values[i] * (values_right[i] + values_below[i])
    return float(left / (photons * photons * whole + 1e-20))
