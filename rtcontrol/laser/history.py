"""The current sample's dose, baselines and finished regions. They survive new requests and controller restarts."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.laser.dose import MAX_CELLS, DoseLimits, DoseMap, Grid

_MAX_BASELINES = 4096  # then the oldest is overwritten
# The sample's number and a count of baselines; dose and finished cells; the baselines' keys and values.
_PARTS = (2, MAX_CELLS**2, MAX_CELLS**2, _MAX_BASELINES, _MAX_BASELINES)
HISTORY_LENGTH = sum(_PARTS)


class SampleHistory:
    """Stored in `memory`: `HISTORY_LENGTH` doubles, initially zero, which the supervisor shares with the controller.

    An undeflected beam always hits the same place, so its dose map has one cell.
    """

    remembers = StoredState(1, nonzero="_nonzero", dose="dose")

    def __init__(self, sensor: Sensor, deflects: bool = True, memory: Array | None = None) -> None:
        self._memory = np.zeros(HISTORY_LENGTH) if memory is None else memory
        parts = np.split(self._memory, np.cumsum(_PARTS[:-1]))
        self._counts, energy_mj, self._finished, self._keys, self._baselines = parts
        self._grid = Grid(sensor)
        self.dose = DoseMap(self._grid if deflects else Grid(sensor, 1), energy_mj)

    def select_sample(self, sample: int) -> bool:
        """Clear the history if the sample number has changed. Returns whether it has."""
        if is_new := sample != int(self._counts[0]):
            self._memory[1:] = 0
            self._counts[0] = sample  # written last, so that the next controller clears again if this one is killed
            self.dose.cancel_prepaid_dose()
        return is_new

    def finish(self, points_um: Array) -> None:
        """Mark the points where light has had its lasting effect."""
        self._finished[self._grid.cells(points_um)] = 1

    def is_finished(self, points_um: Array) -> Array:
        return np.asarray(self._finished[self._grid.cells(points_um)] > 0)

    def keep_baseline(self, key: int, baseline: float) -> None:
        """`key` is from 1 to 2⁵³, and identifies the value and the region."""
        slot = int(self._counts[1]) % _MAX_BASELINES
        self._keys[slot] = 0
        self._baselines[slot] = baseline
        self._keys[slot] = key
        self._counts[1] += 1

    def baseline(self, key: int) -> float | None:
        found = self._baselines[self._keys == key]
        return float(found[0]) if len(found) else None

    @property
    def _nonzero(self) -> tuple[Array, Array]:
        """The memory in sparse form, for a recording: indices and values."""
        indices = np.flatnonzero(self._memory != 0)
        return indices, self._memory[indices]

    @_nonzero.setter
    def _nonzero(self, entries: tuple[Array, Array]) -> None:
        self._memory[:] = 0
        self._memory[entries[0]] = entries[1]


@runtime_checkable
class DoseLimiting(Protocol):
    """A policy that limits the dose in regions. The controller enforces `dose_limits` on every table."""

    dose_limits: DoseLimits | None

    def begin(self, history: SampleHistory) -> None:
        """Called before the first `aim`, and before the first `aim` on each new sample."""

    def regions(self, dark_because: str | None) -> list[dict[str, Any]]:
        """Region status for `/status`. `dark_because` is why the beam is off, regardless of the policy."""
