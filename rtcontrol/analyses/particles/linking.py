"""Give each detection the id of the track that it continues."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtcontrol.analyses.particles import motion_model as m
from rtcontrol.analyses.particles import track_state as state
from rtcontrol.analyses.particles.assignment import best_matching, margins
from rtcontrol.analyses.particles.detector import Detections
from rtcontrol.analyses.particles.local_flow import flow_at, voted_flow
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.physics.compiled import compiled

_AMBIGUOUS = math.log(5)  # a link is ambiguous if another choice is a fifth as likely
_MIN_VOTERS, _ROUNDS = 6, 4
_COLLAPSE = 0.7  # fraction of a link's usual gain; below it the sample may have jumped
_SMALL_SHIFT = 0.25  # fraction of the particle spacing; a smaller shift cannot match the wrong particles
_CONFIDENT_GAIN = 3.5
_REPEAT_PX = 1e-6


class Links(NamedTuple):
    """One row for each detection."""

    ids: Array
    labels: Array  # the track's most frequent recent class, so that one misclassified frame changes nothing
    contrasts: Array  # likewise: +1 or −1
    ages: Array  # frames in which the track has been seen, this one included
    ambiguous: Array  # whether another link was nearly as likely


class _Matching(NamedTuple):
    partners: Array  # for each track, its detection or −1
    keeps_id: Array
    ambiguous: Array
    gains: Array  # the log-odds of each link
    shifts: Array
    sample: Array

    @property
    def gain(self) -> float:
        return float(self.gains.sum())


class Linker:
    """Links detections by the most likely assignment under `motion_model`, whose parameters it learns from the video.

    `shape` is the frame shape. A track survives `memory` missed frames, and more while it touches another.
    """

    FIRST_FRAMES = 8  # for `prepare`
    remembers = StoredState(
        2,
        states="_states",
        beliefs="_beliefs",
        rates="_rates",
        usual_gain="_usual_gain",
        next_id="_next_id",
        last="_last",
    )

    def __init__(self, classes: int, shape: Sequence[int], max_step_px: float | None = None, memory: int = 3) -> None:
        self._limit, self._memory, self._area = max_step_px or math.inf, memory, float(math.prod(shape))
        self._states, self._last = np.zeros((0, m.VOTES + classes)), np.zeros((0, m.ID))
        self._beliefs, self._rates = 0.5 * m.flat_belief(), state.first_rates()
        self._usual_gain, self._next_id = 0.0, 0

    @classmethod
    def warm_up(cls) -> None:
        """Compile every step."""
        linker, ones = cls(1, (100, 100)), np.ones(9)
        for shift in range(3):
            centres = 20.0 * np.indices((3, 3)).reshape(2, -1).T + shift
            linker.link(Detections(centres, 0 * ones.astype(int), *[ones] * 6))

    def prepare(self, first_frames: Sequence[Detections], numbers: Sequence[int]) -> None:
        """Learn the motion at a video's start by linking its first frames backwards. Then link them as usual."""
        for n in reversed(range(len(first_frames))):
            self.link(first_frames[n], numbers[min(n + 1, len(numbers) - 1)] - numbers[n] or 1)
        self._states = tracks = self._states[: len(self._last)]
        tracks[:, m.FLOW : m.PUSH] *= -1
        tracks[:, m.ID], tracks[:, m.AGE], self._next_id = np.arange(len(tracks)), 0, len(tracks)

    def push(self, ids: Array, displacements_px: Array) -> None:
        """Expect these tracks to be moved, as by the laser, before the next frame."""
        if len(ids):
            at = rows_of(self._states[:, m.ID], ids)
            self._states[:, m.PUSH : m.PUSH + 2] += displacements_px[at] * (ids[at] == self._states[:, m.ID])[:, None]

    def link(self, detections: Detections, frames_passed: int = 1) -> Links:
        found = _rows(detections)
        ambiguous = np.zeros(len(found), bool)
        if len(found) and found.shape == self._last.shape and np.abs(found - self._last).max() < _REPEAT_PX:
            self._states[: len(found), m.AGE] += 1  # a repeated frame says nothing about the motion
        else:
            matching = self._match(found, frames_passed)
            ambiguous[matching.partners[matching.ambiguous]] = True
            self._advance(found, matching, frames_passed)
        seen, self._last = self._states[: len(found)], found
        ids, labels, ages = seen[:, [m.ID, m.LABEL, m.AGE]].astype(int).T
        return Links(ids, labels, np.where(seen[:, m.CONTRAST] < 0, -1, 1), ages, ambiguous)

    def _match(self, found: Array, elapsed: int) -> _Matching:
        tracks, sample = self._states, state.normalised(self._beliefs)
        best = self._assign(found, sample, elapsed, np.zeros((len(tracks), 2)))
        seen = np.flatnonzero(tracks[:, m.MISSED] == 0)
        if min(len(seen), len(found)) < _MIN_VOTERS:
            return best
        pairs, unknown = min(len(seen), len(found)), np.count_nonzero(tracks[seen, m.STEPS] < 2) > len(seen) / 2
        if best.gain < _COLLAPSE * self._usual_gain * pairs or (unknown and self._rates[state.BIRTHS + 1] < 4):
            places = m.best_predictions(tracks, elapsed)
            shifts = np.zeros_like(places)
            shifts[seen] = voted_flow(places[seen], found)
            plain, voted = (self._refined(found, elapsed, places, each) for each in (best.shifts, shifts))
            # The voted flow is fitted to the steps that it predicts, so it must be clearly better, locally and overall.
            leads = np.column_stack([tracks[seen, :2], np.tile((voted.gains - plain.gains)[seen, None], 2)])
            wanted = flow_at(tracks[:, :2].copy(), leads, np.full(len(tracks), -1))[:, :1] > 0
            near = np.hypot(*voted.shifts.T)[:, None] < _SMALL_SHIFT * math.sqrt(self._area / pairs)
            voted = self._assign(found, voted.sample, elapsed, voted.shifts * (wanted | near))
            best = max(best, plain if plain.gain + 0.3 * pairs + 3 > voted.gain else voted, key=lambda each: each.gain)
        self._usual_gain += 0.3 * (best.gain / pairs - self._usual_gain)
        return best

    def _refined(self, found: Array, elapsed: int, places: Array, shifts: Array) -> _Matching:
        """Expectation–maximisation: alternate the links with the step sizes and, if `shifts` is not zero, the flow."""
        tracks, sample = self._states, state.normalised(self._beliefs)
        for _ in range(_ROUNDS):
            partners = self._assign(found, sample, elapsed, shifts).partners
            beliefs = m.posteriors(tracks, found, partners, sample, elapsed, shifts)
            sample = state.normalised(state.pooled(self._beliefs, tracks, beliefs))
            if shifts.any():
                steps, own = state.flow_steps(tracks, found, partners, elapsed)
                flows = flow_at((tracks[:, :2] + places + shifts) / 2, steps, own)
                shifts = tracks[:, :2] + flows * (tracks[:, m.MISSED, None] + elapsed) - places
        return self._assign(found, sample, elapsed, shifts)

    def _assign(self, found: Array, sample: Array, elapsed: int, shifts: Array) -> _Matching:
        links = _best_links(self._states, found, sample, self._rates, self._area, elapsed, shifts, self._limit)
        return _Matching(*links, shifts, sample)

    def _advance(self, found: Array, matching: _Matching, elapsed: int) -> None:
        partners, keeps_id, _, gains, shifts, _ = matching
        beliefs = _learn(self._states, found, partners, gains, self._beliefs, self._rates, self._area, elapsed, shifts)
        self._states, self._next_id = state.advance(
            self._states, found, partners, keeps_id, beliefs, elapsed, self._memory, self._next_id
        )


@compiled
def _best_links(
    tracks: Array, found: Array, sample: Array, rates: Array, area: float, elapsed: int, shifts: Array, limit: float
) -> tuple[Array, Array, Array, Array]:
    """The first four fields of a `_Matching`."""
    appearance, thresholds = rates[state.APPEARANCE : -1] / rates[-1], state.link_thresholds(tracks, rates, area)
    columns, gains, keeps_id = m.candidates(tracks, found, sample, appearance, thresholds, elapsed, shifts, limit)
    choice = best_matching(columns, gains, len(found))
    partners, keeps, link_gains = np.full(len(tracks), -1), np.zeros(len(tracks), np.bool_), np.zeros(len(tracks))
    for t, k in enumerate(choice):
        if k >= 0:
            partners[t], keeps[t], link_gains[t] = columns[t, k], keeps_id[t, k], gains[t, k]
    return partners, keeps, margins(columns, gains, choice, len(found)) < _AMBIGUOUS, link_gains


@compiled
def _learn(
    tracks: Array,
    found: Array,
    partners: Array,
    gains: Array,
    sums: Array,
    rates: Array,
    area: float,
    elapsed: int,
    shifts: Array,
) -> Array:
    """Update the sample's `sums` and `rates`, and return the tracks' new beliefs."""
    sample = state.normalised(sums)
    beliefs = m.posteriors(tracks, found, partners, sample, elapsed, shifts)
    for t, belief in enumerate(beliefs):
        # An uncertain link may join different particles, so it gets less weight in learning the step sizes.
        for n in range(len(belief) if partners[t] >= 0 and gains[t] < _CONFIDENT_GAIN else 0):
            belief[n] += (sample[n] - belief[n]) * (1 - math.exp(gains[t] - _CONFIDENT_GAIN))
    if len(tracks):
        for n, total in enumerate(state.pooled(sums, tracks, beliefs)):
            sums[n] = total
        state.learn_rates(rates, tracks, found, partners, gains, area)
    return beliefs


def rows_of(wanted: Array, ids: Array) -> Array:
    """The index in `ids` of each wanted id, or any index if it is missing."""
    order = np.argsort(ids)
    return np.asarray(order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)])


def _rows(found: Detections) -> Array:
    rows = np.empty((len(found.labels), m.ID))
    rows[:, :2], rows[:, m.ERROR], rows[:, m.LOG_RADIUS] = found.centres, found.errors, np.log(found.radii)
    floor = 1e-3 * np.abs(found.intensities).max(initial=0) + 1e-30
    rows[:, m.LOG_INTENSITY] = np.log(np.maximum(found.intensities, floor))
    rows[:, m.CONTRAST], rows[:, m.LABEL] = found.contrasts, found.labels
    return rows
