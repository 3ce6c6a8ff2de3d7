"""Predict how far the laser spots will move their particles, from how far they moved them before."""

import numpy as np

from rtcontrol.analyses.particles.linking import rows_of
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.messages import Pushes

_FORGETTING = 0.98  # forgetting factor, per frame with the laser on


class PushResponse:
    """A least-squares fit of the particles' steps to their pushes, with one speed for all particles."""

    remembers = StoredState(1, sums="_sums", ids="_ids", centres="_centres")

    def __init__(self) -> None:
        self._sums = np.zeros(2)  # of push · step, and of push · push
        self._ids, self._centres = np.zeros(0, int), np.zeros((0, 2))

    def expected_px(self, pushes: Pushes, frames: int) -> Array:
        return pushes.aimed_mw * (frames * max(self._sums[0], 0) / (self._sums[1] or 1))

    def learn(self, pushes: Pushes | None, frames: int, ids: Array, centres: Array) -> None:
        """Update the fit from the pushed tracks that are in both the previous frame and this one."""
        if pushes is not None and len(pushes.ids) and len(ids) and len(self._ids):
            before, now = (rows_of(pushes.ids, each) for each in (self._ids, ids))
            both = (self._ids[before] == pushes.ids) & (ids[now] == pushes.ids)
            push, step = frames * pushes.aimed_mw[both], centres[now[both]] - self._centres[before[both]]
            self._sums = _FORGETTING * self._sums + (np.vdot(push, step), np.vdot(push, push))
        self._ids, self._centres = ids, centres
