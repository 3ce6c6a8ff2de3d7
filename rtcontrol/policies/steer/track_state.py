"""Arrays with one row for each track, kept in order as tracks come and go."""

import math

import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState


class TrackState:
    """Per-track arrays. The first `present` rows are this frame's particles; the rest were lost recently."""

    remembers = StoredState(1, ids="ids", present="present", seen_s="_seen_s", arrays="_arrays")

    def __init__(self, memory_s: float) -> None:
        self.ids: Array = np.zeros(0, np.int64)
        self.present = 0
        self._memory_s = memory_s
        self._seen_s: Array = np.zeros(0)
        self._arrays: dict[str, Array] = {}

    def update(self, ids: Array, time_s: float) -> bool:
        """Reorder the rows for this frame's ids. Returns whether the rows changed."""
        changed = len(ids) != len(self.ids) or bool((ids != self.ids).any())
        if changed:
            rows = {particle: row for row, particle in enumerate(self.ids.tolist())}
            order = [rows.pop(particle, -1) for particle in ids.tolist()]
            lost = [row for row in rows.values() if time_s - self._seen_s[row] < self._memory_s]
            self.ids = np.concatenate([ids, self.ids[lost]])
            self._seen_s = np.concatenate([np.zeros(len(ids)), self._seen_s[lost]])
            for name, old in self._arrays.items():
                # Row -1 is the NaN row, which new tracks get.
                self._arrays[name] = np.concatenate([old, np.full((1, *old.shape[1:]), math.nan)])[order + lost]
        self.present = len(ids)
        self._seen_s[: self.present] = time_s
        return changed

    def rows(self, name: str, shape: tuple[int, ...] = ()) -> Array:
        """The array of that name, to change in place. A new track's row is NaN."""
        if name not in self._arrays:
            self._arrays[name] = np.full((len(self.ids), *shape), math.nan)
        return self._arrays[name]

    def filled(self, name: str, initial: ArrayLike) -> Array:
        """The rows of this frame's particles. New ones start at `initial`: one number, or a row for each."""
        values = self.rows(name, np.shape(initial)[1:])[: self.present]
        np.copyto(values, initial, where=np.isnan(values))
        return values

    def has(self, name: str) -> bool:
        return name in self._arrays
