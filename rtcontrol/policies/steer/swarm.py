"""What an interaction rule sees of the particles, and what it may remember."""

from bisect import bisect_left
from collections import deque
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.policies.steer.track_state import TrackState

HISTORY_S = 30.0
_SNAPSHOT_EVERY_S = 0.01
_MEMORY_S = 1.0


class Swarm:
    """The input of a rule. A rule is a function from a `Swarm` to the desired velocities, (n, 2) in µm/s."""

    time_s: float  # since the rule was chosen
    step_s: float  # since the rule last ran
    ids: Array  # (n,), ascending
    classes: Array
    positions_um: Array  # (n, 2), predicted for the moment at which the light will arrive
    radii_um: Array
    angles_rad: Array  # the measured orientation; NaN for round particles

    remembers = StoredState(
        1,
        {"roster": "_tracks"},
        rng="rng",
        memory="memory",
        time_s="time_s",
        started_s="_started_s",
        tracks="_tracks",
        past="_past",
    )

    def __init__(self, field_um: tuple[float, float], seed: int) -> None:
        self.field_um = field_um
        self.rng = np.random.default_rng(seed)
        self.memory: dict[str, Any] = {}  # for a rule's state that is not per particle
        self._tracks = TrackState(_MEMORY_S)
        self._history: deque[tuple[float, Array, Array]] = deque()
        self._started_s: float | None = None
        self._max_delay_s = 0.0

    @property
    def _past(self) -> list[tuple[float, Array, Array]]:
        """The part of the history that the rule has used. Recording all of it would be slow."""
        return [entry for entry in self._history if entry[0] >= self.time_s - self._max_delay_s - _MEMORY_S]

    @_past.setter
    def _past(self, entries: list[tuple[float, Array, Array]]) -> None:
        self._history = deque(entries)

    def __len__(self) -> int:
        return len(self.ids)

    def state(self, name: str, initial: ArrayLike = 0.0) -> Array:
        """A per-particle array that persists between steps. Change it in place. New particles start at `initial`."""
        return self._tracks.filled(name, initial)

    @property
    def headings_rad(self) -> Array:
        """A virtual heading for each particle, random at first. A reflecting boundary turns it. Change it in place."""
        headings = self._tracks.rows("heading")[: len(self)]
        new = np.isnan(headings)
        headings[new] = self.rng.uniform(-np.pi, np.pi, int(new.sum()))
        return headings

    def past_positions_um(self, delay_s: float) -> Array:
        """Each particle's position `delay_s` ago, or its current position if it was not seen then."""
        self._max_delay_s = max(self._max_delay_s, delay_s)
        entry = bisect_left(self._history, self.time_s - delay_s, hi=len(self._history) - 1, key=itemgetter(0))
        _, ids, positions = self._history[entry]
        past = self.positions_um.copy()
        _, now_rows, then_rows = np.intersect1d(self.ids, ids, assume_unique=True, return_indices=True)
        past[now_rows] = positions[then_rows]
        return past

    def offsets_um(self) -> Array:
        """(n, n, 2): from particle i to particle j."""
        return np.asarray(self.positions_um[None] - self.positions_um[:, None])

    def advance(self, now_s: float, particles: Array, positions_um: Array) -> None:
        """Called by the controller before each run of the rule."""
        if self._started_s is None:
            self._started_s, self.time_s = now_s, 0.0
        self.step_s, self.time_s = now_s - self._started_s - self.time_s, now_s - self._started_s
        self.ids, self.classes, self.positions_um = particles["id"], particles["class"], positions_um
        self.radii_um, self.angles_rad = particles["radius_um"], particles["angle_rad"]
        self._tracks.update(self.ids, now_s)
        if not self._history or self.time_s - self._history[-1][0] >= 0.99 * _SNAPSHOT_EVERY_S:
            self._history.append((self.time_s, self.ids.copy(), positions_um.copy()))
            while self._history[0][0] < self.time_s - HISTORY_S:
                self._history.popleft()

    def reflect(self, velocities: Array) -> None:
        """Turn back, in place, whatever is within two radii of the field's edge and heading out.

        A particle whose heading was turned has its state "reflected" set to 1, for a rule to read and clear.
        """
        margin = 2 * self.radii_um[:, None]
        outwards = (self.positions_um > self.field_um - margin).astype(int) - (self.positions_um < margin)
        velocities[velocities * outwards > 0] *= -1
        if self._tracks.has("heading") and outwards.any():
            facing = unit_vectors(self.headings_rad)
            self.state("reflected")[(facing * outwards > 0).any(axis=1)] = 1
            facing[facing * outwards > 0] *= -1
            self.headings_rad[:] = np.arctan2(facing[:, 1], facing[:, 0])


def unit_vectors(angles_rad: Array) -> Array:
    return np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
