"""What users may ask of the controller: the bodies of the HTTP requests, and of their Python twins."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StrictBool, StrictFloat, StrictInt, model_validator

from rtcontrol.geometry.shapes import FONT
from rtcontrol.interfaces.particle_table import Contrast
from rtcontrol.interfaces.protocols import Strict

MOST_TARGETS = 1000

Coordinate = Annotated[StrictFloat, Field(ge=-1e6, le=1e6)]
Point = tuple[Coordinate, Coordinate]
Length = Annotated[StrictFloat, Field(gt=0, le=1e6)]
TrackId = Annotated[int, Field(ge=0, lt=2**62)]
Word = Annotated[str, Field(max_length=1000)]
Parameter = StrictBool | Annotated[StrictInt, Field(ge=-(2**62), le=2**62)] | StrictFloat | Word | None


class Choice(Strict):
    """Which particles a request is about. By default, the swimmers: bright rings and Janus particles."""

    kind: str | None = Field(None, alias="class", max_length=100, description="Only particles of this class")
    ids: list[TrackId] | None = Field(None, max_length=MOST_TARGETS, description="Only these tracks")
    contrast: Contrast | None = Field(None, description="By default bright, or dark with `invert`; for `ids`, both")


class PatternRequest(Choice):
    """Targets as points, as a shape or as waypoints alone; or fixed laser spots."""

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


class RuleRequest(Choice):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "vicsek", "parameters": {"noise": 0.1, "radius_um": 8}}]}
    )

    name: str = Field(max_length=100, description="One of those that `GET /rules` lists")
    parameters: dict[Word, Parameter | Annotated[list[Parameter], Field(max_length=1000)]] = Field({}, max_length=100)
    boundary: Literal["reflect", "none"] = Field(
        "reflect", description="Whether particles turn back at the field's edge"
    )
    constant_speed_um_s: Length | None = Field(None, description="Keep only the direction of what the rule asks")


class VelocityRequest(Strict):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"velocities_um_s": {"3": [2.0, 0.0]}, "expires_s": 0.5}]}
    )

    velocities_um_s: dict[TrackId, Point] = Field(max_length=MOST_TARGETS, description="By track id")
    expires_s: StrictFloat = Field(0.5, gt=0, le=60)


class LightRequest(Strict):
    unless_disarmed_since_s: StrictFloat | None = Field(
        None, description="A `time_s` from `GET /status`. Refuse this request if there has been a disarm or fault since"
    )


class AlignmentRequest(LightRequest):
    """Park the beam, or raster it over a square, in the deflector's own volts."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"volts": [0, 0], "seconds": 30}, {"raster_v": 0.5, "power_mw": 0.05}]}
    )

    volts: Point = Field((0, 0), description="The parked beam, or the raster's centre")
    raster_v: StrictFloat = Field(0, ge=0, le=10, description="Half the raster's side; 0 parks the beam")
    raster_points: StrictInt = Field(5, ge=2, le=21, description="Along each side")
    power_mw: StrictFloat | None = Field(None, ge=0, description="In all; by default the rig's alignment power")
    seconds: StrictFloat = Field(30, gt=0, le=300, description="The laser then disarms by itself")


class ArmRequest(LightRequest):
    lease_s: StrictFloat | None = Field(None, ge=0.1, le=600, description="Disarm unless it is renewed this often")


class RenewRequest(Strict):
    lease: str = Field(max_length=100, description="As `POST /laser/arm` gave it")


class ReplayRequest(Strict):
    paused: StrictBool | None = None
    frame: StrictInt | None = Field(None, ge=0, lt=2**62, description="Go there, counting the file's frames from 0")


def as_given(request: Strict) -> dict[str, Any]:
    """The fields that the user gave, as plain values."""
    return request.model_dump(mode="json", by_alias=True, exclude_unset=True)
