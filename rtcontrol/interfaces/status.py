"""The schema of `GET /status`, also used for its OpenAPI description."""

from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

LaserState = Literal["disarmed", "armed", "fault"]
RecordingState = Literal["idle", "starting", "recording", "finishing", "finished", "failed"]


class Frames(TypedDict):
    acquired: Annotated[int, Field(examples=[2004])]
    processed: Annotated[int, Field(description="Frames whose result reached the controller", examples=[2000])]
    skipped: Annotated[int, Field(description="Frames skipped for a newer one", examples=[1])]
    lost: Annotated[int, Field(description="Frames that the camera took but did not deliver", examples=[0])]


class Latency(TypedDict):
    """Percentiles over the last 10 s."""

    p50: Annotated[float | None, Field(examples=[4.1])]
    p99: Annotated[float | None, Field(examples=[6.3])]


class Beam(TypedDict):
    spots: Annotated[int, Field(examples=[9])]
    power_mw: Annotated[float, Field(description="Total power at the sample", examples=[0.82])]
    dose_mj: Annotated[float, Field(description="Total dose on the current sample", examples=[12.4])]
    dark_because: str | None
    changed_s: Annotated[float | None, Field(description="When the light last changed, on the clock of `time_s`")]


class Target(TypedDict):
    x_um: Annotated[float, Field(examples=[13.6])]
    y_um: Annotated[float, Field(examples=[8.6])]
    particle: Annotated[int | None, Field(description="The id of the assigned track", examples=[4])]
    error_um: Annotated[float | None, Field(examples=[0.052])]


class Progress(TypedDict):
    settled: Annotated[bool, Field(description="Every target has been held within the tolerance for half a second")]
    rms_error_um: Annotated[float | None, Field(description="RMS error of the occupied targets in the newest frame")]
    targets: list[Target]


class RecordingStatus(TypedDict, total=False):
    state: RecordingState
    id: Annotated[int, Field(0, description="The number of this recording since the service started")]
    folder: Annotated[str | None, Field(None)]
    seconds: Annotated[float, Field(0)]
    frames: Annotated[int, Field(0, description="Frames that the camera took during the recording")]
    stored: Annotated[int, Field(0, description="Frames whose pixels were stored")]
    missing: Annotated[int, Field(0, description="Frames whose pixels could not be stored")]
    gigabytes: Annotated[float, Field(0)]
    seconds_left: Annotated[float | None, Field(None, description="Time until a limit or the disk's reserve")]
    trouble: Annotated[str | None, Field(None)]
    ended_because: Annotated[str | None, Field(None)]


class Replay(TypedDict):
    paused: bool
    frame: Annotated[int, Field(description="The file's frame that was shown last")]
    frames: int | None


class ControllerStatus(TypedDict):
    beam: Beam
    pattern: Any  # a `Progress`, if the policy follows a pattern
    policy: dict[str, Any]
    trouble: str | None


class FrameStatus(TypedDict):
    fps: Annotated[float, Field(description="The camera's measured rate", examples=[200.0])]
    frames: Frames
    latency_ms: Annotated[Latency, Field(description="From the end of the exposure to the deflector's output")]
    latency_by_stage_ms: dict[str, Latency]


class Status(FrameStatus):
    laser: Annotated[LaserState, Field(examples=["armed"])]
    fault: Annotated[str | None, Field(description="The cause of the fault")]
    sample: Annotated[int, Field(description="The number of `POST /sample` requests", examples=[0])]
    trouble: Annotated[str | None, Field(description="Says which regions have reached their dose limit")]
    time_s: Annotated[float, Field(description="Now, on the host's clock; only differences mean anything")]
    lease_left_s: Annotated[float | None, Field(description="Time until the client's lease ends and disarms")]
    alignment_left_s: float | None
    provider: Annotated[str | None, Field(description="The device in use", examples=["CPUExecutionProvider"])]
    provider_reason: Annotated[
        str | None,
        Field(description="Why that provider is used; null without a network", examples=["It was asked for."]),
    ]
    field_um: Annotated[tuple[float, float], Field(examples=[(27.29, 27.29)])]
    pixel_size_um: Annotated[float, Field(examples=[0.0533])]
    processes: Annotated[dict[str, int | None], Field(examples=[{"supervisor": 410, "camera": 412, "inference": 413}])]
    stages: dict[str, dict[str, Any]]
    beam: Beam | None
    pattern: Progress | None
    rule: str | None
    policy: dict[str, Any] | None
    recording: RecordingStatus
    replay: Replay | None
    deflector: Annotated[str, Field(examples=["simulated"])]
    limits: Annotated[dict[str, tuple[float, float]], Field(description="The allowed range of each limited setting")]
    keep_out: list[dict[str, Any]]
