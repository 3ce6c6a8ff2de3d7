"""What `PUT /regulation` asks for, and how a named value is measured in a region."""

import hashlib
import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, StrictFloat, model_validator

from rtcontrol.geometry.regions import Region
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Result, Sensor
from rtcontrol.interfaces.particle_table import Contrast, of_contrast
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.laser.dose import MOST_CELLS

_SAMPLES = MOST_CELLS  # along each side of a region's box, so that they miss no cell of the dose map
_LEAST_SEEN = 0.5


class MeasureRequest(Strict):
    """A named value of the analysis, in each region."""

    value: str = Field(
        "density", max_length=100, description="Rows of the result for each µm², or a column's or an image's name"
    )
    regions: list[Region] = Field([], max_length=16, description="None means the whole field")
    contrast: Contrast | None = Field(None, description="Of the particles; by default bright, or dark with `invert`")

    def check_value(self, measures: Sequence[str]) -> None:
        """Against the analyzer's values, if it lists any."""
        if measures and self.value not in measures:
            raise InputError(f"value: this analysis measures no {self.value!r}. It has: {', '.join(measures)}")


class RegulationRequest(MeasureRequest):
    """Bring a measured value to a set point, in each region by itself."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"set_point": 0.08, "regions": [{"center_um": [12, 12], "radius_um": 6}]}]}
    )

    set_point: StrictFloat = Field(gt=0, le=1e12)
    relative: bool = Field(False, description="The set point is a fraction of each region's baseline")
    baseline_s: StrictFloat = Field(2.0, ge=0.05, le=1e4, description="How long the baseline is measured, in the dark")
    mode: Literal["hold", "reach"] = Field(
        "hold", description="`reach` is for a lasting change: a region stays dark once it has reached the set point"
    )
    light: Literal["raises", "lowers"] = Field("raises", description="What light does to the value")
    response_s: StrictFloat = Field(0.5, ge=0.02, le=1e4, description="About how long a correction takes")
    max_power_mw: StrictFloat | None = Field(None, gt=0, description="For each region; `power_mw` limits all together")
    max_dose_mj: StrictFloat = Field(
        300.0, gt=0, description="A region that has had this much since the sample was new stays dark"
    )

    @model_validator(mode="after")
    def _cannot_burn_everything(self) -> Self:
        if self.mode == "reach" and self.light == "lowers" and not self.regions:
            raise ValueError("regions: name at least one, since light that lowers a value for good must be aimed")
        if self.value == "flow" and self.light == "raises" and "light" not in self.model_fields_set:
            raise ValueError('light: say whether it "lowers" the flow, as in photothrombosis, or "raises" it')
        return self


class Patch:
    """The part of a region that lies in the field."""

    def __init__(self, region: Region, sensor: Sensor) -> None:
        self._region, self._sensor = region, sensor
        self._covered: dict[tuple[int, ...], tuple[Array, Array]] = {}
        centre, radius = np.array(region.center_um or (0, 0)), region.radius_um or 0
        corners = np.array(region.corners_um or [centre - radius, centre + radius], float).clip(0, sensor.field_um)
        self._low, self._high = corners.min(axis=0), corners.max(axis=0)
        self.samples_um = self._grid(np.full(2, _SAMPLES))
        self.area_um2 = float(np.prod(self._high - self._low)) * len(self.samples_um) / _SAMPLES**2

    def key(self, value: str) -> int:
        """The same for the same value at the same place, in whichever order the corners were given."""
        return 1 + int.from_bytes(hashlib.sha256(self.samples_um.tobytes() + value.encode()).digest()[:6])

    def spots_um(self, spacing_um: float) -> Array:
        """An even grid, or for a small region its innermost place."""
        spots = self._grid(np.ceil((self._high - self._low) / spacing_um).astype(int))
        return (
            spots
            if len(spots)
            else self.samples_um[[np.hypot(*(self.samples_um - self.samples_um.mean(axis=0)).T).argmin()]]
        )

    def measure(self, result: Result, value: str, contrast: Contrast | None = None) -> float:
        """NaN if the result does not have it."""
        if value in result.images:
            image = result.images[value]
            indices, weights = self._pixels(image.shape)
            values = image.take(indices)
            seen = weights * np.isfinite(values)
            # A region that is mostly masked is not measured by what is left of it.
            return float(seen @ np.where(seen > 0, values, 0) / seen.sum()) if seen.sum() >= _LEAST_SEEN else math.nan
        for table in result.tables.values():
            names = table.dtype.names or ()
            if "position_um" in names and (value == "density" or value in names):
                inside = self._region.contains(table["position_um"]) & of_contrast(table, contrast)
                return float(inside.sum()) / self.area_um2 if value == "density" else _mean(table[value][inside])
        return math.nan

    def _pixels(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Flat indices into an image of the whole field, and the share of the patch in each."""
        if shape not in self._covered:
            places = (self.samples_um + self._sensor.pixel_size_um / 2) / self._sensor.field_um * shape[1::-1]
            flat = np.ravel_multi_index(tuple(places.astype(int).T[::-1]), shape, mode="clip")
            indices, counts = np.unique(flat, return_counts=True)
            self._covered[shape] = indices, counts / len(flat)
        return self._covered[shape]

    def _grid(self, counts: Array) -> Array:
        axes = (
            low + (high - low) * (np.arange(count) + 0.5) / count
            for low, high, count in zip(self._low, self._high, counts, strict=True)
        )
        points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        return np.asarray(points[self._region.contains(points)])


def patches(request: MeasureRequest, sensor: Sensor) -> list[Patch]:
    found = [Patch(region, sensor) for region in request.regions or [Region(corners_um=[(0.0, 0.0), sensor.field_um])]]
    for number, patch in enumerate(found):
        if patch.area_um2 < sensor.pixel_size_um**2:
            raise InputError(f"regions[{number}] does not cover a pixel of the field")
    return found


def _mean(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if finite.size else math.nan
