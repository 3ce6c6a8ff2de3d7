"""Give each detection the id of the track that it continues."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from rtcontrol.analysis.particles.detector import Detections
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_X, _Y, _RADIUS, _LABEL, _MISSED, _AGE, _ID, _VOTES = range(8)  # columns of a track; one vote for each class
# A step of Brownian motion exceeds 4.2 times its median length once in 200,000.
_REACH_IN_MEDIANS = 4.2
_LEAST_REACH_PX = 3.0
_FIRST_REACH_PX = 30.0
_VOTE_MEMORY = 0.9
_CANDIDATES = 8


class Links(NamedTuple):
    """One row for each detection."""

    ids: Array
    labels: Array  # the class that the track has mostly had of late, so that one odd frame changes nothing
    ages: Array  # frames in which the track has been seen, this one included


class Linker:
    """Joins frames by the assignment with the least squared displacement.

    How far a particle may move is learnt for each class from the video itself, unless
    `max_step_px` sets it. A track survives `memory` frames without a detection.
    """

    remembers = ("_tracks", "_typical_step_px", "_next_id")

    def __init__(self, classes: int, max_step_px: float | None = None, memory: int = 3) -> None:
        self._max_step_px, self._memory = max_step_px, memory
        self._tracks = np.zeros((0, _VOTES + classes))
        self._typical_step_px = np.full(classes, np.nan)
        self._next_id = 0

    def link(self, found: Detections, frames_passed: int = 1) -> Links:
        tracks = self._tracks
        rows = np.column_stack([found.centres, found.radii, found.labels]).astype(float)
        if self._max_step_px is None:
            _learn_steps(tracks, rows, frames_passed, self._typical_step_px)
            reach = _REACH_IN_MEDIANS * self._typical_step_px
        else:
            reach = np.full(len(self._typical_step_px), self._max_step_px)
        pairs, costs, new_costs, source, contested = _candidates(
            tracks, rows, frames_passed, reach, self._max_step_px is None
        )
        if contested:
            _settle_contests(pairs, costs, new_costs, source)
        self._tracks, self._next_id = _advance(tracks, rows, source, frames_passed, self._memory, self._next_id)
        seen = self._tracks[: len(rows)]
        return Links(seen[:, _ID].astype(int), seen[:, _LABEL].astype(int), seen[:, _AGE].astype(int))


@compiled
def _learn_steps(tracks: Array, rows: Array, frames_passed: int, typical: Array) -> None:
    """Follow the median distance from a track to its nearest detection of its class, which needs no links."""
    steps = np.empty(64, np.float64)
    for label in range(len(typical)):
        count = 0
        for track in tracks:
            if track[_LABEL] != label or track[_MISSED] > 0 or count == len(steps):
                continue
            nearest = _FIRST_REACH_PX**2
            for row in rows:
                if row[_LABEL] == label:
                    nearest = min(nearest, (row[_X] - track[_X]) ** 2 + (row[_Y] - track[_Y]) ** 2)
            if nearest < _FIRST_REACH_PX**2:  # otherwise the particle is gone
                at = count
                while at > 0 and steps[at - 1] > nearest:
                    steps[at] = steps[at - 1]
                    at -= 1
                steps[at] = nearest
                count += 1
        if count:
            step = np.sqrt(steps[count // 2] / frames_passed)
            if np.isnan(typical[label]):
                typical[label] = step * (1 + 2 / count)  # few particles give a poor first estimate
            else:
                step = min(step, 2 * typical[label] + 0.5)
                typical[label] += min(0.3, 0.03 * count) * (step - typical[label])


@compiled
def _candidates(
    tracks: Array, rows: Array, frames_passed: int, reach: Array, learnt: bool
) -> tuple[Array, Array, Array, Array, bool]:
    """Possible (detection, track) pairs and their costs, the cost of a new track for each detection, and
    the answer, which holds unless the last value says that some pairs compete.
    """
    pairs, costs = (np.empty((_CANDIDATES * len(rows), 2), np.int64), np.empty(_CANDIDATES * len(rows), np.float64))
    source, claimed = np.full(len(rows), -1, np.int64), np.zeros(len(tracks), np.bool_)
    limits = np.empty(len(tracks), np.float64)
    for t in range(len(tracks)):
        track = tracks[t]
        limit = reach[int(track[_LABEL])]
        limit = 0.0 if np.isnan(limit) else limit * np.sqrt(track[_MISSED] + frames_passed)
        # A large particle may always move by nearly its radius, as a swimmer does when the laser comes on.
        limits[t] = max(limit, _LEAST_REACH_PX, track[_RADIUS] - _LEAST_REACH_PX) ** 2 if learnt else limit**2
    count, contested, new_costs = 0, False, np.zeros(len(rows), np.float64)
    for d in range(len(rows)):
        row, first = rows[d], count
        for t in range(len(tracks)):
            squared = (row[_X] - tracks[t, _X]) ** 2 + (row[_Y] - tracks[t, _Y]) ** 2
            if squared >= limits[t]:
                continue
            same_class = row[_LABEL] == tracks[t, _LABEL]
            ratio = max(row[_RADIUS] / tracks[t, _RADIUS], tracks[t, _RADIUS] / row[_RADIUS])
            # What has changed its look as well as its place is more likely another particle, or a merger of two.
            if learnt and (ratio > 1.5 or not same_class):
                near = max(_LEAST_REACH_PX, 0.25 * min(row[_RADIUS], tracks[t, _RADIUS]))
                if squared > near**2 or (ratio > 2.2 and not same_class):
                    continue
            # Between equal distances, prefer a track of the same class that was seen last frame.
            cost, at = squared + (not same_class) + min(tracks[t, _MISSED], 2.0), count
            new_costs[d] = max(new_costs[d], limits[t] + 3)
            if count - first == _CANDIDATES:
                at = first + int(np.argmax(costs[first:count]))
                if cost >= costs[at]:
                    continue
            else:
                count += 1
            pairs[at, 0], pairs[at, 1], costs[at] = d, t, cost
            contested = contested or claimed[t] or source[d] >= 0
            source[d], claimed[t] = t, True
    return pairs[:count], costs[:count], new_costs, source, contested


def _settle_contests(pairs: Array, costs: Array, new_costs: Array, source: Array) -> None:
    """Correct `source` for the pairs that share a detection or a track with another pair."""
    shared = (np.bincount(pairs[:, 0])[pairs[:, 0]] > 1) | (np.bincount(pairs[:, 1])[pairs[:, 1]] > 1)
    (detections, rows), (tracks, columns) = (np.unique(side, return_inverse=True) for side in pairs[shared].T)
    savings = np.zeros((len(detections), len(tracks)))  # against starting a new track
    savings[rows, columns] = new_costs[pairs[shared, 0]] - costs[shared]
    rows, columns = linear_sum_assignment(savings, maximize=True)
    source[detections] = -1
    source[detections[rows]] = np.where(savings[rows, columns] > 0, tracks[columns], -1)


@compiled
def _advance(
    tracks: Array, rows: Array, source: Array, frames_passed: int, memory: int, next_id: int
) -> tuple[Array, int]:
    """The new tracks: one for each detection, in order, and then those that are only remembered."""
    out = np.zeros((len(rows) + len(tracks), tracks.shape[1]), np.float64)
    continued = np.zeros(len(tracks), np.bool_)
    for d in range(len(rows)):
        track = out[d]
        if source[d] >= 0:
            continued[source[d]] = True
            for column in range(_AGE, len(track)):
                track[column] = tracks[source[d], column] * (_VOTE_MEMORY if column >= _VOTES else 1.0)
        else:
            track[_ID] = next_id
            next_id += 1
        track[_X], track[_Y], track[_RADIUS] = rows[d, _X], rows[d, _Y], rows[d, _RADIUS]
        track[_AGE] += 1
        track[_VOTES + int(rows[d, _LABEL])] += 1
        track[_LABEL] = np.argmax(track[_VOTES:])
    count = len(rows)
    for t in range(len(tracks)):
        # A track that was seen only once is more likely noise than a particle to wait for.
        if not continued[t] and tracks[t, _MISSED] + frames_passed <= memory and tracks[t, _AGE] > 1:
            for column in range(tracks.shape[1]):
                out[count, column] = tracks[t, column]
            out[count, _MISSED] += frames_passed
            count += 1
    return out[:count], next_id
