"""Shared by the steering policies: the confirmed particles, the focus offset, and the progress of a pattern."""

import math
from typing import Any

import numpy as np

from rtcontrol.geometry.pattern import pattern_of
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Goal, LiveSettings, Result, Sensor

# Between the 0.5 that the paper measured and the 0.85 of its beam model, so that it works for both.
_OFFSET_IN_RADII = 0.7
_MIN_AGE = 3  # frames; a brief false detection must not be illuminated
_ERROR_MEMORY_S = 0.25
_SETTLED_AFTER_S = 0.5


def confirmed_particles(result: Result) -> Array:
    """The rows of the particle table that have been seen often enough to act on, by rising id."""
    if (table := result.tables.get(particle_table.NAME)) is None:
        raise InputError("the analyzer gives no table of particles, so there is nothing to steer")
    order = table["id"].argsort()
    return table.take(order[table["age"][order] >= _MIN_AGE])


def focus_offsets_um(radii_um: Array, live: LiveSettings) -> Array:
    return _OFFSET_IN_RADII * radii_um if live.focus_offset_um is None else np.full(len(radii_um), live.focus_offset_um)


class PatternProgress:
    """A goal's pattern, and the progress towards it."""

    def __init__(self, goal: Goal, sensor: Sensor) -> None:
        self.pattern = pattern_of(goal, sensor)
        self._owners = np.full(len(self.pattern), -1)
        self._squares = self._mean_squares = np.full(len(self.pattern), np.nan)
        self._time_s = self._unsettled_at_s = -math.inf

    def observe(self, time_s: float, targets: Array, ids: Array, positions_um: Array) -> None:
        """Record the errors. The particles with these ids and positions are assigned to these target indices."""
        self._owners, self._squares = np.full(len(self.pattern), -1), np.full(len(self.pattern), np.nan)
        self._owners[targets] = ids
        self._squares[targets] = np.square(positions_um - self.pattern.targets(time_s)[targets]).sum(axis=1)
        tolerance2 = self.pattern.request.tolerance_um**2
        # Cap the error of an empty or distant target at three tolerances, so that the running mean recovers quickly.
        bounded = np.fmin(self._squares, 9 * tolerance2)
        weight = 1 - math.exp(-(time_s - self._time_s) / _ERROR_MEMORY_S)
        self._mean_squares = bounded if weight == 1 else self._mean_squares + weight * (bounded - self._mean_squares)
        if weight > 0.99 or self._mean_squares.max(initial=0) > tolerance2:
            self._unsettled_at_s = time_s
        self._time_s = time_s

    def status(self) -> dict[str, Any]:
        if not len(self.pattern):
            return {}
        filled, errors_um = self._owners >= 0, np.sqrt(self._squares).tolist()
        rows = zip(self.pattern.targets(self._time_s).tolist(), self._owners.tolist(), errors_um, strict=True)
        targets = [
            {"x_um": x, "y_um": y, "particle": owner if owner >= 0 else None, "error_um": error if owner >= 0 else None}
            for (x, y), owner, error in rows
        ]
        settled = self._time_s - self._unsettled_at_s >= _SETTLED_AFTER_S
        rms_um = math.sqrt(self._squares[filled].mean()) if filled.any() else None
        return {"pattern": {"settled": settled, "rms_error_um": rms_um, "targets": targets}}
