"""Estimate the sample's drift from the localisations, assuming that the structure itself does not change.

A drift is accepted only by cross-validation: it must also sharpen localisations that it was not fitted to.
"""

import math

import numpy as np
from scipy.spatial import cKDTree

from rtcontrol.analyses.molecules import blinks, fiducials
from rtcontrol.analyses.molecules.drift_curve import NO_DRIFT, Drift, fitted, interpolation, positions_um
from rtcontrol.analyses.molecules.drift_search import BIN_UM, search
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.compiled import compiled

_MIN_BLINKS, _MAX_BLINKS, _MAX_VALIDATED = 120, 150_000, 40_000
_INTERVALS, _MIN_PER_INTERVAL = (1, 3, 8, 20, 50), 50  # between knots
_TOLERANCE = 0.01  # fiducials may sharpen this much less than the molecules themselves
_TILE_UM = 0.37
_TIME_BLOCKS, _NEIGHBOURS, _ROUNDS = 12, 24, 24
_SIGNIFICANT, _CONTRADICTS = 3.0, -2.0  # in standard errors


def estimate(table: Array) -> Drift | None:
    """The drift since the first frame, or None if the sample stands still. Raises `InputError` if that is unknown."""
    numbers = fiducials.find(table)
    beads, molecules = fiducials.drift_of(table, numbers), blinks.merge(table[numbers < 0])
    sample, frames = molecules[:: 1 + len(molecules) // _MAX_VALIDATED], len(np.unique(molecules["frame"]))
    if len(sample) < _MIN_BLINKS or frames < _TIME_BLOCKS:
        if beads is None:
            raise InputError(f"The drift cannot be found from {len(sample)} blinks in {frames} frames.")
        return _from_start(beads, table)
    still = _sharpness(sample, NO_DRIFT)
    scores = _cross_validated(sample, still)
    intervals = max(scores, key=lambda each: scores[each].sum())
    is_sharper = significance(scores[intervals] - still) > _SIGNIFICANT
    best = scores[intervals] if is_sharper else still
    if beads and significance(_sharpness(sample, beads) - (1 - _TOLERANCE) * best) > _CONTRADICTS:
        return _from_start(beads, table)
    if is_sharper:
        molecules = molecules[:: 1 + len(molecules) // _MAX_BLINKS]
        return _from_start(_fit(molecules, *search(molecules), intervals), table)
    # Moving each part of the movie to a different place shows how many neighbours there are by chance.
    scattered = Drift(np.quantile(sample["frame"], (0, 1)), np.array([[0, 0, 0], [0.6, 0.4, 0]]))
    if significance(still - _sharpness(sample, scattered)) < _SIGNIFICANT:
        raise InputError("The drift cannot be found: early and late frames have no structure in common.")
    return None


def significance(gains: Array) -> float:
    """The mean of `gains` in standard errors."""
    return float(gains.sum() / (np.sqrt(np.square(gains).sum()) + 1e-9))


def halves(table: Array) -> Array:
    """Split the rows like a chessboard, so that the blinks of one molecule at one time stay together."""
    return np.asarray(np.floor(table["position_um"] / _TILE_UM).sum(axis=1) % 2 == 0)


def _from_start(drift: Drift, table: Array) -> Drift | None:
    shifts = drift.shifts_um - drift.at(table["frame"][:1])
    return drift._replace(shifts_um=shifts) if shifts.any() else None


def _cross_validated(table: Array, still: Array) -> dict[int, Array]:
    """For each number of intervals, the sharpness of each row under a drift that was fitted to the other half."""
    counts = [count for count in _INTERVALS if count * _MIN_PER_INTERVAL <= len(table)][-3:]
    scores = {count: still.copy() for count in counts}
    for half in (black := halves(table), ~black):
        if half.sum() >= _MIN_BLINKS // 4 and np.ptp(table["frame"][half]):
            rough = search(table[half])
            for count in counts:
                scores[count][~half] = _sharpness(table, _fit(table[half], *rough, count), ~half)
    return scores


def _widths_um(table: Array) -> Array:
    """The spread in x, y and z of the distance between two blinks of one molecule."""
    lateral, axial = (1.5 * float(np.median(np.nan_to_num(table[name]))) for name in ("error_um", "error_z_um"))
    return np.array([max(lateral, 0.008), max(lateral, 0.008), max(axial, 0.02)])


def _pairs(positions: Array, rows: Array, within_um: float, blocks: int) -> tuple[Array, Array]:
    """Each of `rows` with its neighbours from other times. Pairs from the same time say nothing about the drift."""
    distances, partners = cKDTree(positions[:, :2]).query(
        positions[rows, :2], _NEIGHBOURS, distance_upper_bound=within_um
    )
    first, second = rows[np.nonzero(np.isfinite(distances))[0]], partners[np.isfinite(distances)]
    is_apart = np.abs(first - second) > len(positions) // blocks
    return first[is_apart], second[is_apart]


def _sharpness(table: Array, drift: Drift, chosen: Array | slice = slice(None)) -> Array:
    """For each chosen row, the logarithm of the density of its neighbours once the drift is removed."""
    positions, widths, rows = positions_um(drift.removed_from(table)), _widths_um(table), np.arange(len(table))[chosen]
    first, second = _pairs(positions, rows, 3 * widths[0], _TIME_BLOCKS)
    weights = np.exp(-np.square((positions[first] - positions[second]) / widths).sum(axis=1) / 2)
    return np.log1p(3 * np.bincount(first, weights, len(table))[rows])


def _fit(table: Array, rough_um: Array, jumps: Array, intervals: int) -> Drift:
    """Refine a drift by least squares on pair distances, with Gaussian weights that narrow to the precision."""
    frames, positions, widths = table["frame"], positions_um(table), _widths_um(table)
    even = np.rint(np.quantile(frames, np.linspace(0, 1, intervals + 1)))
    for jump in frames[jumps]:  # a knot close to a jump would have too few rows to fix it
        even = even[
            (np.abs(np.searchsorted(frames, even) - np.searchsorted(frames, jump)) > len(frames) / intervals / 4)
        ]
    knots = np.unique(np.concatenate([frames[[0, -1]], even, frames[jumps - 1], frames[jumps]])).astype(float)
    shifts = fitted(knots, frames, np.pad(rough_um, ((0, 0), (0, 1)))).shifts_um
    before, share = interpolation(knots, frames)
    for start in (1.5, 0.3):
        aligned = positions - Drift(knots, shifts).at(frames)
        first, second = _pairs(aligned, np.arange(len(table)), 2 * widths[0] + 2 * BIN_UM, max(intervals, _TIME_BLOCKS))
        for wider in np.linspace(start, -start, _ROUNDS // 2).clip(0):
            kernel, aligned = (
                widths + wider * np.array([BIN_UM / 2, BIN_UM / 2, 0.1]),
                positions - Drift(knots, shifts).at(frames),
            )
            normal, right = _normal_equations(aligned, first, second, before, share, kernel, len(knots))
            # Over-relax: plain steps fall short by at least half, because the weights favour the current estimate.
            shifts = shifts + 1.8 * np.linalg.solve(normal + np.eye(len(knots)), right)
    return Drift(knots, shifts)


@compiled
def _normal_equations(
    positions: Array, first: Array, second: Array, before: Array, share: Array, widths: Array, count: int
) -> tuple[Array, Array]:
    normal, right = np.zeros((count, count)), np.zeros((count, 3))
    for a, b in zip(first, second):  # noqa: B905  (numba has no `strict`)
        gap = positions[a, 0] - positions[b, 0], positions[a, 1] - positions[b, 1], positions[a, 2] - positions[b, 2]
        weight = math.exp(-((gap[0] / widths[0]) ** 2 + (gap[1] / widths[1]) ** 2 + (gap[2] / widths[2]) ** 2) / 2)
        knots, terms = (
            (before[a], before[a] + 1, before[b], before[b] + 1),
            (1 - share[a], share[a], share[b] - 1, -share[b]),
        )
        for j in range(4):
            for k in range(4):
                normal[knots[j], knots[k]] += weight * terms[j] * terms[k]
            for axis in range(3):
                right[knots[j], axis] += weight * terms[j] * gap[axis]
    return normal, right
