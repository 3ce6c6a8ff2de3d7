"""The body of `PUT /pattern`, and the particle selection that other goals share."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, StrictInt, model_validator

from rtcontrol.geometry.pattern import Pattern
from rtcontrol.geometry.regions import Coordinate, Length, Point
from rtcontrol.geometry.shapes import FONT
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.goals import GoalContext, GoalRequest
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.interfaces.particle_table import Contrast, of_contrast

MOST_TARGETS = 1000

TrackId = Annotated[int, Field(ge=0, lt=2**62)]


class Choice(GoalRequest):
    """Selects the particles for a request. By default, the swimmers: bright rings and Janus particles."""

    kind: str | None = Field(None, alias="class", max_length=100, description="Only particles of this class")
    ids: list[TrackId] | None = Field(None, max_length=MOST_TARGETS, description="Only these tracks")
    contrast: Contrast | None = Field(None, description="By default bright, or dark with `invert`; for `ids`, both")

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
            wanted = wanted & ((classes == "ring") | (classes == "janus"))
        return wanted if self.ids is None else wanted & np.isin(particles["id"], self.ids)


class PatternRequest(Choice):
    """Targets as points, as a shape or as waypoints alone; or fixed laser spots. Replaces any pattern or rule."""

    slot, replaces, unset = "pattern", ("rule",), {"targets_um": []}

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"shape": "grid", "count": 9, "spacing_um": 5},
                {"targets_um": [[8, 8], [13, 13], [18, 18]]},
                {"shape": "circle", "count": 6, "radius_um": 6, "rotation_deg_s": 15},
                {"waypoints_um": [[5, 5], [20, 5], [20, 20]], "speed_um_s": 4, "loop": True},
                {"spots_um": [[10, 10]], "spot_power_mw": 0.1},
            ]
        }
    )

    targets_um: list[Point] | None = Field(None, max_length=MOST_TARGETS)
    shape: Literal["grid", "hexagon", "circle", "line", "text"] | None = None
    count: StrictInt | None = Field(None, ge=1, le=MOST_TARGETS, description="A hexagon has 6 unless told otherwise")
    spacing_um: Length | None = Field(None, description="Between neighbours")
    radius_um: Length | None = Field(None, description="Of a circle, in place of the spacing")
    text: str | None = Field(None, max_length=60)
    center_um: Point | None = Field(None, description="Of a shape (by default the field's), or of a rotation")
    angle_deg: Coordinate = Field(0, description="Turns the pattern from +x towards +y")
    rotation_deg_s: Coordinate = 0
    velocity_um_s: Point | None = Field(None, description="The pattern stops before a target would leave the field")
    waypoints_um: list[Point] | None = Field(None, min_length=1, max_length=MOST_TARGETS, description="For the centre")
    speed_um_s: Length = Field(2.0, description="Along the waypoints")
    loop: bool = Field(False, description="After the last waypoint, return to the start and go again")
    tolerance_um: Length = Field(0.3, description="Settled means that every target's RMS error is below this")
    spots_um: list[Point] | None = Field(None, max_length=MOST_TARGETS, description="Light here, whatever is there")
    spot_power_mw: Length | None = Field(None, description="For each spot")

    @model_validator(mode="after")
    def _is_one_kind_of_pattern(self) -> Self:
        given = {
            type(self).model_fields[name].alias or name
            for name in self.model_fields_set
            if getattr(self, name) is not None
        }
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


def pattern_of(body: dict[str, Any] | None, sensor: Sensor) -> Pattern:
    """Build the pattern of an accepted body. None gives no targets."""
    return Pattern(PatternRequest.model_validate(body or PatternRequest.unset), sensor)
