"""A pattern's target positions over time."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtcontrol.geometry import shapes
from rtcontrol.geometry.regions import Region
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Sensor, Spots

if TYPE_CHECKING:
    from rtcontrol.geometry.pattern_request import PatternRequest

_COUNTED_SHAPES = {"grid": shapes.grid, "hexagon": shapes.hexagon, "circle": shapes.circle, "line": shapes.line}


class Pattern:
    """Raises `InputError` if a target or a spot would ever lie outside the field or where `reaches` is false.

    Neither may start in a region of `keep_out`.
    """

    def __init__(
        self,
        request: "PatternRequest",
        sensor: Sensor,
        reaches: Callable[[Array], Array] | None = None,
        keep_out: Sequence[Region] = (),
    ) -> None:
        self.request, self._sensor, self._reaches = request, sensor, reaches
        self.spots = Spots.at(request.spots_um or [], request.spot_power_mw or 0.0)
        self._require_inside(self.spots.positions_um, "spots_um[{}]")
        centre, offsets = self._layout()
        self._offsets = _turned(offsets, request.angle_deg)
        self._require_inside(centre + self._offsets, "targets_um[{}]" if request.targets_um else "target {}")
        places = np.concatenate([self.spots.positions_um, centre + self._offsets])
        for number, region in enumerate(keep_out):
            for x, y in places[region.contains(places)]:
                raise InputError(f"({x:.4g}, {y:.4g}) µm lies in the rig file's laser.keep_out[{number}]")
        # The bounding box of the targets around the centre. It must fit along the whole path.
        box = np.array([self._offsets.min(axis=0, initial=np.inf), self._offsets.max(axis=0, initial=-np.inf)])
        if request.rotation_deg_s:
            box = np.hypot(*self._offsets.T).max(initial=0) * np.array([[-1, -1], [1, 1]])
        self._times_s: Array
        self._path, self._times_s = self._route(centre, box) if len(offsets) else (centre[None], np.zeros(1))
        if len(offsets):
            self._require_inside((self._path[:, None] + box).reshape(-1, 2), "as it moves, the pattern's edge")

    def __len__(self) -> int:
        return len(self._offsets)

    def targets(self, elapsed_s: float) -> Array:
        """Positions (n, 2) in µm, `elapsed_s` after the pattern was set."""
        centre, offsets = self._path[0], self._offsets
        if self._times_s[-1] > 0:
            along = elapsed_s % self._times_s[-1] if self.request.loop else elapsed_s
            centre = np.array([np.interp(along, self._times_s, axis) for axis in self._path.T])
        if self.request.rotation_deg_s:
            offsets = _turned(offsets, self.request.rotation_deg_s * elapsed_s)
        return np.asarray(centre + offsets)

    def _layout(self) -> tuple[Array, Array]:
        request = self.request
        if request.shape is None:
            points = np.array(
                request.targets_um if request.targets_um is not None else (request.waypoints_um or [])[:1], float
            ).reshape(-1, 2)
            centre = np.array(request.center_um or (points.mean(axis=0) if len(points) else (0, 0)), float)
            return centre, points - centre
        unit = shapes.text(request.text) if request.text else _COUNTED_SHAPES[request.shape](request.count or 6)
        size = request.radius_um / math.hypot(*unit[0]) if request.radius_um else request.spacing_um
        return np.array(request.center_um or np.array(self._sensor.field_um) / 2, float), unit * size

    def _route(self, centre: Array, box: Array) -> tuple[Array, Array]:
        """The centre's path, and when it reaches each point of it."""
        request, speed = self.request, self.request.speed_um_s
        path = np.array([centre, *(request.waypoints_um or []), *([centre] if request.loop else [])])
        if request.velocity_um_s and math.hypot(*request.velocity_um_s) > 1e-9:
            velocity, speed = np.array(request.velocity_um_s), math.hypot(*request.velocity_um_s)
            room = np.where(velocity > 0, self._sensor.field_um - box[1] - centre, centre + box[0])
            seconds = max(0.0, 0.999999 * (room / np.maximum(np.abs(velocity), 1e-12))[velocity != 0].min())
            path = np.array([centre, centre + seconds * velocity])
        return path, np.append(0, np.cumsum(np.hypot(*np.diff(path, axis=0).T))) / speed

    def _require_inside(self, points: Array, name: str) -> None:
        for n in np.flatnonzero(~self._sensor.contains(points.round(9))):
            width, height = self._sensor.field_um
            raise InputError(
                f"{name.format(n)} at ({points[n, 0]:.4g}, {points[n, 1]:.4g}) µm is outside the field, "
                f"which spans 0 to {width:.4g} by 0 to {height:.4g} µm"
            )
        for n in np.flatnonzero(~self._reaches(points)) if self._reaches else ():
            raise InputError(
                f"{name.format(n)} at ({points[n, 0]:.4g}, {points[n, 1]:.4g}) µm is beyond the deflector's reach, "
                "which laser.max_deflection_v limits"
            )


def _turned(points: Array, degrees: float) -> Array:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.asarray(points @ [[cos, sin], [-sin, cos]])
