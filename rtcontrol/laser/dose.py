"""The laser dose on each part of the field, and dose limits for regions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtcontrol.geometry.measurement import SAMPLES
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol.physics.compiled import compiled

MAX_CELLS = SAMPLES  # along each side of the field, so that a region's samples miss no cell


class Grid:
    """A grid over the field: one cell per pixel, but at most `most` cells per side."""

    def __init__(self, sensor: Sensor, most: int = MAX_CELLS) -> None:
        self._columns, self._rows = min(sensor.width_px, most), min(sensor.height_px, most)
        self._per_um = np.array([self._columns, self._rows]) / sensor.field_um
        self.size = self._columns * self._rows

    def cells(self, points_um: Array) -> Array:
        """The flat index of the cell that holds each point (n, 2)."""
        return _cells(points_um, self._per_um, self._columns, self._rows)


class DoseMap:
    """The dose in mJ in each grid cell, stored in `energy_mj`.

    A scan table's dose is added before the table is written, for the longest time that the deflector could repeat it.
    The next table subtracts the unused part. So the dose is never too low, even if the process is killed.
    """

    remembers = StoredState(1, cells="cells", power_mw="power_mw", paid_until_s="_paid_until_s", now_s="_now_s")

    def __init__(self, grid: Grid, energy_mj: Array) -> None:
        self.grid, self._energy_mj = grid, energy_mj[: grid.size]
        self.cells: Array = np.zeros(0, np.int64)  # of the current spots
        self.power_mw: Array = np.zeros(0)
        self._paid_until_s = self._now_s = 0.0
        self.set_spots(np.zeros((0, 2)), np.zeros(0), 0.0)  # triggers JIT compilation

    def set_spots(self, positions_um: Array, power_mw: Array, now_s: float) -> None:
        """Replace the current spots."""
        cells = self.grid.cells(positions_um)
        _add(self._energy_mj, cells, power_mw, DEAD_MAN_S)
        _add(self._energy_mj, self.cells, self.power_mw, -max(0.0, self._paid_until_s - now_s))
        self.cells, self.power_mw, self._now_s, self._paid_until_s = cells, power_mw, now_s, now_s + DEAD_MAN_S

    def spread(self, inside: Array, energy_mj: float) -> None:
        self._energy_mj[inside] += energy_mj / inside.sum()

    def cancel_prepaid_dose(self) -> None:
        """Call after the map is cleared, so that no unused dose is subtracted."""
        self._paid_until_s = self._now_s

    def sum_mj(self, inside: Array | None = None, now_s: float | None = None) -> float:
        """The dose in the mask `inside` (default: all cells) up to `now_s` (default: the last table)."""
        cells = slice(None) if inside is None else inside
        power_mw = self.power_mw if inside is None else self.power_mw[inside[self.cells]]
        unused_s = max(0.0, self._paid_until_s - (self._now_s if now_s is None else now_s))
        return max(0.0, float(self._energy_mj[cells].sum() - unused_s * power_mw.sum()))


class DoseLimits:
    """A dose limit for each region, counting all spots. A region is given as points that cover it."""

    remembers = ("spent",)

    def __init__(self, dose: DoseMap, regions_um: Sequence[Array], max_mj: float) -> None:
        self._dose, self.max_mj = dose, max_mj
        self._inside = np.zeros((len(regions_um), dose.grid.size), bool)
        for inside, points_um in zip(self._inside, regions_um, strict=True):
            inside[dose.grid.cells(points_um)] = True
        self.spent: Array = self.doses_mj() >= max_mj

    def doses_mj(self, now_s: float | None = None) -> Array:
        return np.array([self._dose.sum_mj(inside, now_s) for inside in self._inside])

    def assume(self, doses_mj: Array) -> None:
        """Raise each region to a known dose, spread evenly over its cells."""
        for inside, dose_mj in zip(self._inside, doses_mj, strict=True):
            self._dose.spread(inside, max(0.0, dose_mj - self._dose.sum_mj(inside)))

    def forbids(self, positions_um: Array) -> Array:
        """A mask of the spots in regions that have reached the limit."""
        return np.asarray(self._inside[:, self._dose.grid.cells(positions_um)][self.spent].any(axis=0))

    def check(self, positions_um: Array, power_mw: Array, now_s: float) -> Array:
        """As `forbids`, after marking as spent each region that one more table would take over the limit."""
        wanted_mw = self._inside[:, self._dose.grid.cells(positions_um)] @ power_mw
        self.spent = self.spent | (self.doses_mj(now_s) + wanted_mw * DEAD_MAN_S > self.max_mj)
        return self.forbids(positions_um)

    def status(self) -> list[dict[str, Any]]:
        """For each region: its current power, its dose, and the time left at that power."""
        powers_mw = self._inside[:, self._dose.cells] @ self._dose.power_mw
        return [
            {
                "power_mw": power_mw,
                "dose_mj": dose_mj,
                "max_dose_mj": self.max_mj,
                "time_left_s": 0.0 if spent else max(0.0, self.max_mj - dose_mj) / power_mw if power_mw else None,
            }
            for power_mw, dose_mj, spent in zip(powers_mw.tolist(), self.doses_mj().tolist(), self.spent, strict=True)
        ]

    @property
    def limit_message(self) -> str | None:
        if not (spent := np.flatnonzero(self.spent).tolist()):
            return None
        where = f" in {', '.join(f'regions[{number}]' for number in spent)}" if len(self.spent) > 1 else ""
        return (
            f"the dose limit of {self.max_mj:g} mJ is spent{where}, and the light there stays off. "
            "Raise max_dose_mj, or declare a new sample"
        )


@compiled
def _cells(points_um: Array, per_um: Array, columns: int, rows: int) -> Array:
    cells = np.empty(len(points_um), np.int64)
    for n in range(len(cells)):
        column = min(max(int(points_um[n, 0] * per_um[0]), 0), columns - 1)
        cells[n] = column + columns * min(max(int(points_um[n, 1] * per_um[1]), 0), rows - 1)
    return cells


@compiled
def _add(energy_mj: Array, cells: Array, power_mw: Array, seconds: float) -> None:
    for n in range(len(cells)):
        energy_mj[cells[n]] += power_mw[n] * seconds
