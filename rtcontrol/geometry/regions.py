"""Regions of the field of view."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, StrictFloat, model_validator

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.protocols import Strict

Coordinate = Annotated[StrictFloat, Field(ge=-1e6, le=1e6)]
Point = tuple[Coordinate, Coordinate]
Length = Annotated[StrictFloat, Field(gt=0, le=1e6)]


class Region(Strict):
    """A disc or a polygon. Two corners define a rectangle."""

    center_um: Point | None = None
    radius_um: Length | None = None
    corners_um: list[Point] | None = Field(None, min_length=2, max_length=100)

    @model_validator(mode="after")
    def _is_one_shape(self) -> Self:
        if not (self.center_um is None) == (self.radius_um is None) == (self.corners_um is not None):
            raise ValueError("give either center_um and radius_um, or corners_um")
        return self

    def contains(self, points_um: Array) -> Array:
        """A mask of the points (n, 2) inside the region."""
        if self.corners_um is None:
            return np.asarray(np.hypot(*(points_um - self.center_um).T) <= self.radius_um)
        corners = np.array(self.corners_um)
        if len(corners) == 2:
            return np.asarray(((points_um >= corners.min(axis=0)) & (points_um <= corners.max(axis=0))).all(axis=1))
        # Winding number: for a point inside, the angles between corners add up to a full turn.
        to_corners = (corners[:, 0] - points_um[:, :1]) + 1j * (corners[:, 1] - points_um[:, 1:])
        turns = np.roll(to_corners, -1, axis=1) * to_corners.conj()
        on_edge = ((turns.imag == 0) & (turns.real <= 0)).any(axis=1)
        return np.asarray(on_edge | (np.abs(np.angle(turns).sum(axis=1)) > np.pi))
