"""The bodies of requests that turn the laser on."""

from pydantic import ConfigDict, Field, StrictFloat, StrictInt

from rtcontrol.geometry.regions import Point
from rtcontrol.interfaces.protocols import Strict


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
