"""Response models for the OpenAPI schema."""

from pydantic import BaseModel, Field

from rtcontrol.interfaces.status import LaserState


class Problem(BaseModel):
    detail: str = Field(
        examples=["targets_um[0] at (99, 1) µm is outside the field, which spans 0 to 27.29 by 0 to 27.29 µm"]
    )


class Laser(BaseModel):
    laser: LaserState = Field(examples=["armed"])
    fault: str | None = Field(description="The cause of the fault", examples=[None])


class Armed(Laser):
    lease: str | None = Field(None, description="The name for `POST /laser/renew`, if `lease_s` was given")


class Sample(BaseModel):
    sample: int = Field(description="The number of `POST /sample` requests", examples=[0])


class Particle(BaseModel):
    id: int = Field(examples=[4])
    kind: str = Field(alias="class", examples=["ring"])
    x_um: float = Field(examples=[13.62])
    y_um: float = Field(examples=[8.57])
    radius_um: float = Field(examples=[1.09])
    angle_rad: float | None = Field(description="Orientation from +x towards +y; null if round", examples=[None])
    confidence: float = Field(examples=[0.999])
    error_um: float = Field(description="The standard error of x and of y", examples=[0.003])
    age: int = Field(description="Frames in which the track has been seen", examples=[1200])
    contrast: str = Field("bright", description="bright or dark")
    intensity: float = Field(0.0, description="Height above the background, or depth below it, in counts")
    eligible: bool = Field(True, description="Whether the particle has the contrast that is steered by default")
    swimmer: bool = Field(True, description="Whether the particle has a class that is steered by default")


class _Timed(BaseModel):
    frame: int = Field(examples=[2003])
    time_s: float = Field(description="The end of the exposure on the host's clock; only differences mean anything")
    age_s: float = Field(description="The time since the end of the exposure", examples=[0.006])


class Particles(_Timed):
    particles: list[Particle]


class Measured(_Timed):
    values: list[float | None]


class TrueParticle(BaseModel, extra="allow"):
    """A simulator may add fields of its own."""

    id: int = Field(description="The simulator's particle number, not a track id")
    kind: str = Field(alias="class", examples=["ring"])
    x_um: float
    y_um: float
    z_um: float | None = Field(None, description="Depth of a molecule that was on in the last frame")
    in_view: bool | None = Field(None, description="Whether a particle is wholly in the lit field, and near the focus")
    visit: int | None = Field(None, description="How many times a particle has come into view")


class Truth(BaseModel, extra="allow"):
    """A simulator may add fields of its own."""

    time_s: float = Field(examples=[10.02])
    beam_on: bool = Field(description="Whether any light reached the sample in the last frame interval")
    particles: list[TrueParticle]
