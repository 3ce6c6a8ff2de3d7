"""The body of `PUT /pattern`, and the positions of its targets over time."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, StrictInt, model_validator

from rtcontrol.geometry import shapes
from rtcontrol.geometry.regions import Coordinate, Length, Point, Region
from rtcontrol.geometry.shapes import FONT
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.goals import GoalContext, GoalRequest
from rtcontrol.interfaces.messages import Goal, Sensor, Spots
from rtcontrol.interfaces.particle_table import Contrast, of_contrast, swimmers
from rtcontrol.interfaces.validation import with_examples

MAX_TARGETS = 1000

TrackId = Annotated[int, Field(ge=0, lt=2**62)]

_COUNTED_SHAPES = {"grid": shapes.grid, "hexagon": shapes.hexagon, "circle": shapes.circle, "line": shapes.line}


class ParticleSelection(GoalRequest):
    """Selects the particles for a request. By default, the classes in the analyzer's setting `swimmers`."""

    kind: str | None = Field(None, alias="class", max_length=100, description="Only particles of this class")
    ids: list[TrackId] | None = Field(None, max_length=MAX_TARGETS, description="Only these tracks")
    contrast: Contrast | None = Field(None, description="Default: bright; dark with `invert`; both with `ids`")

    def check(self, rig: GoalContext) -> None:
        if self.kind is not None and rig.classes and self.kind not in rig.classes:
            raise InputError(f"class: the model has no class {self.kind!r}. Its classes are {', '.join(rig.classes)}")

    def selects(self, particles: Array) -> Array:
        """A mask of the selected rows of the particle table."""
        classes, named = particles["class"], self.ids is not None
        wanted = of_contrast(particles, self.contrast or ("both" if named else None))
        if self.kind is not None:
            wanted = wanted & (classes == self.kind)
        elif not named:
            wanted = wanted & swimmers(particles)
        return wanted if self.ids is None else wanted & np.isin(particles["id"], self.ids)


class PatternRequest(ParticleSelection):
    """Targets as points, as a shape or as waypoints alone; or fixed laser spots. Replaces any pattern or rule."""

    slot, replaces, unset = "pattern", ("rule",), {"targets_um": []}

    model_config = with_examples(
        {"shape": "grid", "count": 9, "spacing_um": 5},
        {"targets_um": [[8, 8], [13, 13], [18, 18]]},
        {"shape": "circle", "count": 6, "radius_um": 6, "rotation_deg_s": 15},
        {"waypoints_um": [[5, 5], [20, 5], [20, 20]], "speed_um_s": 4, "loop": True},
        {"spots_um": [[10, 10]], "spot_power_mw": 0.1},
    )

    targets_um: list[Point] | None = Field(None, max_length=MAX_TARGETS)
    shape: Literal["grid", "hexagon", "circle", "line", "text"] | None = None
    count: StrictInt | None = Field(
        None, ge=1, le=MAX_TARGETS, description="Number of targets. For a hexagon, 6 by default"
    )
    spacing_um: Length | None = Field(None, description="Distance between neighbouring targets")
    radius_um: Length | None = Field(None, description="A circle's radius, instead of the spacing")
    text: str | None = Field(None, max_length=60)
    center_um: Point | None = Field(None, description="Centre of a shape or rotation. Shapes: mid-field by default")
    angle_deg: Coordinate = Field(0, description="Turns the pattern from +x towards +y")
    rotation_deg_s: Coordinate = 0
    velocity_um_s: Point | None = Field(None, description="The pattern stops before a target would leave the field")
    waypoints_um: list[Point] | None = Field(None, min_length=1, max_length=MAX_TARGETS, description="Centre's path")
    speed_um_s: Length = Field(2.0, description="Speed along the waypoints")
    loop: bool = Field(False, description="After the last waypoint, return to the start and go again")
    tolerance_um: Length = Field(0.3, description="Settled means that every target's RMS error is below this")
    spots_um: list[Point] | None = Field(None, max_length=MAX_TARGETS, description="Fixed laser spot positions")
    spot_power_mw: Length | None = Field(None, description="The power of each fixed spot")

    @model_validator(mode="after")
    def _is_one_kind_of_pattern(self) -> Self:
        given = self.model_dump(by_alias=True, exclude_unset=True, exclude_none=True).keys()
        allowed = {"class", "ids", "center_um", "angle_deg", "rotation_deg_s", "tolerance_um"}
        allowed |= {"waypoints_um", "speed_um_s", "loop"} if self.waypoints_um else {"velocity_um_s"}
        if self.spots_um is not None:
            name, needed, allowed = "spots_um", {"spots_um", "spot_power_mw"}, set()
        elif self.shape is not None:
            size = "radius_um" if self.shape == "circle" and "spacing_um" not in given else "spacing_um"
            name, needed = (f"shape {self.shape!r}", {"shape", size, "text" if self.shape == "text" else "count"})
            if self.shape == "hexagon":
                needed, allowed = needed - {"count"}, allowed | {"count"}
        elif self.targets_um is not None or self.waypoints_um:
            name = "targets_um" if self.targets_um is not None else "waypoints_um"
            needed = {name}
            if name == "waypoints_um":  # a single target has nothing to centre or turn
                allowed -= {"center_um", "angle_deg", "rotation_deg_s"}
        else:
            raise ValueError("a pattern needs one of targets_um, shape, waypoints_um or spots_um")
        if needed - given:
            raise ValueError(f"{name} needs {' and '.join(sorted(needed - given))}")
        if given - needed - allowed:
            raise ValueError(f"{' and '.join(sorted(given - needed - allowed))} cannot be used with {name} as given")
        if self.text is not None and (not self.text.strip() or set(self.text.upper()) - FONT.keys()):
            raise ValueError("text must be made of the letters A to Z, digits, spaces, and + - .")
        return self

    def check(self, rig: GoalContext) -> None:
        super().check(rig)
        power_mw, live = Pattern(self, rig.sensor, rig.reaches, rig.keep_out).spots.power_mw, rig.live
        if power_mw.max(initial=0) > live.particle_power_mw or power_mw.sum() > live.power_mw * (1 + 1e-9):
            raise InputError(
                f"spot_power_mw: the settings allow {live.particle_power_mw:g} mW for a spot "
                f"and {live.power_mw:g} mW in all"
            )


def pattern_of(goal: Goal, sensor: Sensor) -> "Pattern":
    """The goal's pattern. It has no targets if none is set."""
    request = PatternRequest.model_validate(goal.pattern or PatternRequest.unset)
    return Pattern(request, sensor, since_s=goal.times_s.get(request.slot, 0.0))


class Pattern:
    """Raises `InputError` if a target or a spot would ever lie outside the field or where `reaches` is false.

    Neither may start in a region of `keep_out`.
    """

    def __init__(
        self,
        request: PatternRequest,
        sensor: Sensor,
        reaches: Callable[[Array], Array] | None = None,
        keep_out: Sequence[Region] = (),
        since_s: float = 0.0,
    ) -> None:
        self.request, self._sensor, self._reaches, self._since_s = request, sensor, reaches, since_s
        self.spots = Spots.at(request.spots_um or [], request.spot_power_mw or 0.0)
        self._require_inside(self.spots.positions_um, "spots_um[{}]")
        centre, offsets = self._layout()
        self._offsets = _rotated(offsets, request.angle_deg)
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

    def targets(self, time_s: float) -> Array:
        """Positions (n, 2) in µm. The pattern starts to move at `since_s`."""
        centre, offsets, elapsed_s = self._path[0], self._offsets, max(0.0, time_s - self._since_s)
        if self._times_s[-1] > 0:
            along = elapsed_s % self._times_s[-1] if self.request.loop else elapsed_s
            centre = np.array([np.interp(along, self._times_s, axis) for axis in self._path.T])
        if self.request.rotation_deg_s:
            offsets = _rotated(offsets, self.request.rotation_deg_s * elapsed_s)
        return np.asarray(centre + offsets)

    def _layout(self) -> tuple[Array, Array]:
        request = self.request
        if request.shape is None:
            given = request.targets_um if request.targets_um is not None else (request.waypoints_um or [])[:1]
            points = np.array(given, float).reshape(-1, 2)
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
        def refuse(bad: Array, cause: str) -> None:
            for n in np.flatnonzero(bad):
                raise InputError(f"{name.format(n)} at ({points[n, 0]:.4g}, {points[n, 1]:.4g}) µm is {cause}")

        span = "0 to {:.4g} by 0 to {:.4g} µm".format(*self._sensor.field_um)
        refuse(~self._sensor.contains(points.round(9)), f"outside the field, which spans {span}")
        if self._reaches:
            refuse(~self._reaches(points), "beyond the deflector's reach, which laser.max_deflection_v limits")


def _rotated(points: Array, degrees: float) -> Array:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.asarray(points @ [[cos, sin], [-sin, cos]])
