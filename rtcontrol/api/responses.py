"""The shapes of the API's answers, for its OpenAPI description."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rtcontrol.laser.state import LaserState


class Problem(BaseModel):
    detail: str = Field(
        examples=["targets_um[0] at (99, 1) µm is outside the field, which spans 0 to 27.29 by 0 to 27.29 µm"]
    )


class Laser(BaseModel):
    laser: LaserState = Field(examples=["armed"])
    fault: str | None = Field(description="What latched the fault", examples=[None])


class Armed(Laser):
    lease: str | None = Field(None, description="For `POST /laser/renew`, if `lease_s` was given")


class Frames(BaseModel):
    acquired: int = Field(examples=[2004])
    processed: int = Field(description="Whose result reached the controller", examples=[2000])
    skipped: int = Field(description="Passed over for a newer one", examples=[1])
    lost: int = Field(description="Taken by the camera, but never delivered whole", examples=[0])


class Latency(BaseModel):
    """Over the last 10 s."""

    p50: float | None = Field(examples=[4.1])
    p99: float | None = Field(examples=[6.3])


class Beam(BaseModel):
    spots: int = Field(examples=[9])
    power_mw: float = Field(description="At the sample, in all", examples=[0.82])
    dose_mj: float = Field(description="On the whole field, since the sample was new", examples=[12.4])
    dark_because: str | None = Field(examples=[None])


class Sample(BaseModel):
    sample: int = Field(description="How often the sample has been declared new", examples=[0])


class Target(BaseModel):
    x_um: float = Field(examples=[13.6])
    y_um: float = Field(examples=[8.6])
    particle: int | None = Field(description="The track assigned to it", examples=[4])
    error_um: float | None = Field(examples=[0.052])


class Progress(BaseModel):
    settled: bool = Field(description="Every target has been held within the tolerance for half a second")
    rms_error_um: float | None = Field(description="In the newest frame, over the targets that have a particle")
    targets: list[Target]


class Recording(BaseModel):
    state: Literal["idle", "starting", "recording", "finishing", "finished", "failed"]
    id: int = Field(0, description="Counts this service's recordings")
    folder: str | None = None
    seconds: float = 0
    frames: int = Field(0, description="That the camera took meanwhile")
    stored: int = Field(0, description="Whose pixels are on the disk")
    missing: int = Field(0, description="Whose pixels should be, and are not")
    gigabytes: float = 0
    seconds_left: float | None = Field(None, description="Until a limit, or the disk's reserve")
    trouble: str | None = None
    ended_because: str | None = None


class Replay(BaseModel):
    paused: bool
    frame: int = Field(description="The file's frame that was shown last")
    frames: int | None


class Status(Sample, Laser):
    trouble: str | None = Field(description="That a dose limit is spent, and where", examples=[None])
    time_s: float = Field(description="Now, on the host's clock; only differences mean anything")
    lease_left_s: float | None = Field(
        description="Until a client's lease disarms, unless it is renewed", examples=[None]
    )
    alignment_left_s: float | None = Field(examples=[None])
    fps: float = Field(description="The camera's measured rate", examples=[200.0])
    frames: Frames
    latency_ms: Latency = Field(description="From the end of the exposure to the deflector's output")
    latency_by_stage_ms: dict[str, Latency]
    provider: str | None = Field(description="Where the network really runs", examples=["CPUExecutionProvider"])
    field_um: tuple[float, float] = Field(examples=[(27.29, 27.29)])
    pixel_size_um: float = Field(examples=[0.0533])
    processes: dict[str, int | None] = Field(
        examples=[{"supervisor": 410, "camera": 412, "inference": 413, "controller": 414, "api": 415}]
    )
    stages: dict[str, dict[str, Any]]
    beam: Beam | None
    pattern: Progress | None
    rule: str | None = Field(examples=[None])
    policy: dict[str, Any] | None
    recording: Recording
    replay: Replay | None
    deflector: str = Field(examples=["simulated"])
    limits: dict[str, tuple[float, float]] = Field(description="The range of each setting that the rig limits")
    keep_out: list[dict[str, Any]]


class Particle(BaseModel):
    id: int = Field(examples=[4])
    kind: str = Field(alias="class", examples=["ring"])
    x_um: float = Field(examples=[13.62])
    y_um: float = Field(examples=[8.57])
    radius_um: float = Field(examples=[1.09])
    angle_rad: float | None = Field(description="From +x towards +y; null for round classes", examples=[None])
    confidence: float = Field(examples=[0.999])
    error_um: float = Field(description="The standard error of x and of y", examples=[0.003])
    age: int = Field(description="Frames in which the track has been seen", examples=[1200])
    contrast: str = Field("bright", description="bright or dark")
    intensity: float = Field(0.0, description="Height above the background, or depth below it, in counts")
    eligible: bool = Field(True, description="Its contrast is the one that is steered unless a request names another")


class _Timed(BaseModel):
    frame: int = Field(examples=[2003])
    time_s: float = Field(description="The end of the exposure on the host's clock; only differences mean anything")
    age_s: float = Field(description="How long ago that was", examples=[0.006])


class Particles(_Timed):
    particles: list[Particle]


class Measured(_Timed):
    values: list[float | None]


class TrueParticle(BaseModel):
    """A simulator may add fields of its own."""

    model_config = ConfigDict(extra="allow")

    id: int = Field(description="The simulator's own; not a track id")
    kind: str = Field(alias="class", examples=["ring"])
    x_um: float
    y_um: float
    z_um: float | None = Field(None, description="Of a molecule that was on in the last frame")
    in_view: bool | None = Field(None, description="Whether a particle is wholly in the lit field, and near the focus")
    visit: int | None = Field(None, description="How many times a particle has come into view")


class Truth(BaseModel):
    """A simulator may add fields of its own."""

    model_config = ConfigDict(extra="allow")

    time_s: float = Field(examples=[10.02])
    beam_on: bool = Field(description="Whether any light reached the sample in the last frame interval")
    particles: list[TrueParticle]
