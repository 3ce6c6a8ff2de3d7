"""How far the laser's spots will move their particles, learnt from how far they did."""

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.messages import Pushes

_FORGETS = 0.98  # at each frame with light


class PushResponse:
    """Least squares of the particles' steps on their pushes, for one speed that all share."""

    remembers = StoredState(1, sums="_sums", ids="_ids", centres="_centres")

    def __init__(self) -> None:
        self._sums = np.zeros(2)  # of push · step, and of push · push
        self._ids, self._centres = np.zeros(0, int), np.zeros((0, 2))

    def expected_px(self, pushes: Pushes, frames: int) -> Array:
        return pushes.aimed_mw * (frames * max(self._sums[0], 0) / (self._sums[1] or 1))

    def learn(self, pushes: Pushes | None, frames: int, ids: Array, centres: Array) -> None:
        """From the tracks that were in the last frame and are in this one."""
        if pushes is not None and len(pushes.ids) and len(ids) and len(self._ids):
            before, now = (_rows_of(pushes.ids, each) for each in (self._ids, ids))
            both = (self._ids[before] == pushes.ids) & (ids[now] == pushes.ids)
            push, step = frames * pushes.aimed_mw[both], centres[now[both]] - self._centres[before[both]]
            self._sums = _FORGETS * self._sums + (np.vdot(push, step), np.vdot(push, push))
        self._ids, self._centres = ids, centres


def _rows_of(wanted: Array, ids: Array) -> Array:
    order = np.argsort(ids)
    return np.asarray(order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)])
