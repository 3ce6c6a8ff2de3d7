"""Fiducial markers: spots that stay on for much of a movie. Their motion gives the drift."""

import numpy as np
from scipy import ndimage

from rtcontrol.analyses.molecules import blinks
from rtcontrol.analyses.molecules.drift_curve import Drift, fitted, positions_um
from rtcontrol.interfaces.arrays import Array

_STEP_UM = 0.02  # the usual motion from one frame to the next is smaller than this
_MIN_FRAMES, _ENOUGH_FRAMES = 20, 200  # between these, a track must last a tenth of the movie
_JUMP_UM, _JUMP_FRAMES = 1.5, 4  # a track may go on this far away, this soon
_MIN_COVERAGE, _MAX_TRACKS = 0.8, 500
_JUMP_STEPS = 8  # a jump is this many times the median step


def find(table: Array) -> Array:
    """For each row, the number of its fiducial, or −1."""
    if not len(table):
        return np.zeros(0, int)
    tracks = blinks.link(table, _STEP_UM)
    is_long = np.bincount(tracks) >= np.clip(np.ptp(table["frame"]) // 10, _MIN_FRAMES, _ENOUGH_FRAMES)
    return np.where(is_long[tracks], np.cumsum(is_long)[tracks] - 1, -1)


def drift_of(table: Array, numbers: Array) -> Drift | None:
    """The drift that the fiducials show; all zero if they stand still. None if they cover too little of the movie."""
    count = len(np.unique(table["frame"]))
    longest = np.argsort(-np.bincount(numbers[numbers >= 0]))[:_MAX_TRACKS]
    table, numbers = table[chosen := np.isin(numbers, longest)], np.unique(numbers[chosen], return_inverse=True)[1]
    frames, when = np.unique(table["frame"], return_inverse=True)
    if len(frames) < max(_MIN_FRAMES, _MIN_COVERAGE * count):
        return None
    shifts = _shifts(table, np.unique(_joined(table, numbers), return_inverse=True)[1], when)
    limit = _JUMP_STEPS * np.median(np.linalg.norm(np.diff(shifts, axis=0), axis=1)) + 1e-3
    median = ndimage.median_filter(shifts, (3, 1), mode="nearest")  # a blink beside a fiducial disturbs single frames
    shifts = np.where(np.linalg.norm(shifts - median, axis=1, keepdims=True) > limit / 2, median, shifts)
    jumps = np.flatnonzero(np.linalg.norm(np.diff(shifts, axis=0), axis=1) > limit)
    is_tested = np.arange(len(frames)) % 2 == 1
    is_tested[jumps] = is_tested[jumps + 1] = False

    def knots(spacing: int) -> Array:
        return np.unique(frames[np.concatenate([np.arange(0, len(frames), spacing), [-1], jumps, jumps + 1])])

    def errors(spacing: int) -> Array:
        """In the frames that the curve was not fitted to."""
        curve = fitted(knots(spacing), frames[~is_tested], shifts[~is_tested])
        return np.asarray(np.square(curve.at(frames[is_tested]) - shifts[is_tested]).sum(axis=1))

    spacing = min((2**power for power in range(1, len(frames).bit_length() + 1)), key=lambda each: errors(each).mean())
    gains = np.square(shifts[is_tested] - shifts[~is_tested].mean(axis=0)).sum(axis=1) - errors(spacing)
    curve = fitted(knots(spacing), frames, shifts * (gains.mean() > 3 * gains.std() / len(gains) ** 0.5))
    return curve._replace(source=f"{count} fiducials" if (count := np.bincount(when).max()) > 1 else "one fiducial")


def _joined(table: Array, numbers: Array) -> Array:
    """Give one number to the tracks that a jump has cut apart."""
    first = table[np.unique(numbers, return_index=True)[1]]
    last = table[::-1][np.unique(numbers[::-1], return_index=True)[1]]
    wait = first["frame"][:, None] - last["frame"]
    distances = np.linalg.norm(first["position_um"][:, None] - last["position_um"], axis=2)
    is_alike = np.abs(np.log(first["photons"][:, None] / last["photons"])) < np.log(2)
    distances[~(is_alike & (wait > 0) & (wait <= _JUMP_FRAMES))] = np.inf
    joined = np.arange(len(first))
    for n in np.argsort(first["frame"]):
        if distances[n, before := distances[n].argmin()] < _JUMP_UM:
            joined[n], distances[:, before] = joined[before], np.inf
    return joined[numbers]


def _shifts(table: Array, numbers: Array, when: Array) -> Array:
    """(frames, 3): the shift that all fiducials share. One that is loose gets a low weight."""

    def means(groups: Array, values: Array, weights: Array, count: int = 0) -> Array:
        sums = np.column_stack([np.bincount(groups, column * weights, count) for column in values.T])
        return np.asarray(sums / (np.bincount(groups, weights, count)[:, None] + 1e-30))

    positions, variances = positions_um(table), np.square(table["error_um"]).mean(axis=1).astype(float) + 1e-7
    order, weights = np.argsort(numbers, kind="stable"), 1 / variances
    follows = (np.diff(numbers[order]) == 0) & (np.diff(when[order]) <= _JUMP_FRAMES)
    later, steps = order[1:][follows], np.diff(positions[order], axis=0)[follows]
    shifts = means(when[later], steps, weights[later], when[-1] + 1).cumsum(axis=0)
    for _ in range(20):
        moved = positions - means(numbers, positions - shifts[when], weights)[numbers]
        shifts = means(when, moved, weights)
        weights = 1 / (
            variances + means(numbers, np.square(moved - shifts[when]), weights)[:, :2].mean(axis=1)[numbers]
        )
    return shifts
