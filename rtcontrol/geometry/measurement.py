"""Measure a named value of a result in regions of the field."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from rtcontrol.geometry.regions import Region
from rtcontrol.interfaces import value_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Result, Sensor
from rtcontrol.interfaces.particle_table import Contrast, of_contrast
from rtcontrol.interfaces.protocols import Strict

SAMPLES = 200  # along each side of a region's bounding box
_MIN_VALID_FRACTION = 0.5


class MeasureRequest(Strict):
    """Measure a named value of the analysis in each region."""

    value: str = Field("density", max_length=100, description="density (rows per µm²), a column or an image")
    regions: list[Region] = Field([], max_length=16, description="Default: the whole field")
    contrast: Contrast | None = Field(None, description="Particle contrast. Default: bright; dark with `invert`")

    def check_value(self, measures: Sequence[str]) -> None:
        """Refuse a value that is not in `measures`, unless that is empty."""
        if measures and self.value not in measures:
            raise InputError(f"value: this analysis measures no {self.value!r}. It has: {', '.join(measures)}")


class Patch:
    """The part of a region that lies in the field."""

    def __init__(self, region: Region, sensor: Sensor) -> None:
        self._region, self._sensor = region, sensor
        self._covered: dict[tuple[int, ...], tuple[Array, Array]] = {}
        centre, radius = np.array(region.center_um or (0, 0)), region.radius_um or 0
        corners = np.array(region.corners_um or [centre - radius, centre + radius], float).clip(0, sensor.field_um)
        self._low, self._high = corners.min(axis=0), corners.max(axis=0)
        self.samples_um = self._grid(np.full(2, SAMPLES))
        self.area_um2 = float(np.prod(self._high - self._low)) * len(self.samples_um) / SAMPLES**2

    def key(self, value: str) -> int:
        """A hash of the value's name and the region, independent of the order of the corners."""
        return 1 + int.from_bytes(hashlib.sha256(self.samples_um.tobytes() + value.encode()).digest()[:6])

    def spots_um(self, spacing_um: float) -> Array:
        """An even grid of spots, or one central spot for a small region."""
        spots = self._grid(np.ceil((self._high - self._low) / spacing_um).astype(int))
        from_centre_um = np.hypot(*(self.samples_um - self.samples_um.mean(axis=0)).T)
        return spots if len(spots) else self.samples_um[[from_centre_um.argmin()]]

    def measure(self, result: Result, value: str, contrast: Contrast | None = None) -> float:
        """NaN if the result lacks the value."""
        if value in result.images:
            image = result.images[value]
            indices, weights = self._pixels(image.shape)
            values = image.take(indices)
            seen = weights * np.isfinite(values)
            # A region that is mostly masked gives NaN.
            return (
                float(seen @ np.where(seen > 0, values, 0) / seen.sum())
                if seen.sum() >= _MIN_VALID_FRACTION
                else math.nan
            )
        for name, table in result.tables.items():
            names = table.dtype.names or ()
            if name == value_table.NAME and value in names:  # the same in every region
                return finite_mean(table[value])
            if "position_um" in names and (value == "density" or value in names):
                inside = self._region.contains(table["position_um"]) & of_contrast(table, contrast)
                return float(inside.sum()) / self.area_um2 if value == "density" else finite_mean(table[value][inside])
        return math.nan

    def _pixels(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Flat indices into an image of the whole field, and the fraction of the patch in each pixel."""
        if shape not in self._covered:
            places = (self.samples_um + self._sensor.pixel_size_um / 2) / self._sensor.field_um * shape[1::-1]
            flat = np.ravel_multi_index(tuple(places.astype(int).T[::-1]), shape, mode="clip")
            indices, counts = np.unique(flat, return_counts=True)
            self._covered[shape] = indices, counts / len(flat)
        return self._covered[shape]

    def _grid(self, counts: Array) -> Array:
        steps = np.indices(tuple(counts[::-1])).reshape(2, -1)[::-1].T  # rows of column and row numbers
        points = self._low + (self._high - self._low) * (steps + 0.5) / counts
        return np.asarray(points[self._region.contains(points)])


def measures_of(columns: np.dtype[Any], but: Sequence[str] = ()) -> tuple[str, ...]:
    """The measurable values of a table with positions: row density and every other numeric column."""
    names = (name for name in columns.names or () if name not in ("position_um", *but))
    return "density", *(name for name in names if columns[name].base.kind in "iuf")


def patches(request: MeasureRequest, sensor: Sensor) -> list[Patch]:
    found = [Patch(region, sensor) for region in request.regions or [Region(corners_um=[(0.0, 0.0), sensor.field_um])]]
    for number, patch in enumerate(found):
        if patch.area_um2 < sensor.pixel_size_um**2:
            raise InputError(f"regions[{number}] does not cover a pixel of the field")
    return found


def finite_mean(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if finite.size else math.nan
