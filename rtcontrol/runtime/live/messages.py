"""The messages between the supervisor and the other processes."""

import math
import time
from typing import Any

import msgspec

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Control, LiveSettings, Playback, Result, Scanning, Sensor, Spots
from rtcontrol.interfaces.status import ControllerStatus, RecordingStatus
from rtcontrol.laser.desired_state import DesiredState
from rtcontrol.recording.session import RecordingJob
from rtcontrol.transport.codec import decoder
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import ask
from rtcontrol.transport.ring import Ring

HEARTBEAT_EVERY_S = 0.02
PULSE_EVERY_S = 0.01
LEASE_S = 0.08
REPORT_EVERY_S = 0.1
_ANSWER_WITHIN_S = 3.0

# A result's frame, how many it covers, and the ms spent waiting, in analysis, in control and in the deflector.
Timing = tuple[int, int, float, float, float, float]
decode_desired = decoder(DesiredState)


class RingLayout(msgspec.Struct, frozen=True):
    name: str
    sensor: Sensor
    slots: int

    def open(self, *, create: bool = False) -> Ring:
        return Ring(self.name, self.sensor, self.slots, create=create)


class Heartbeat(msgspec.Struct):
    """Holds the complete state, so that a restarted stage needs only the newest heartbeat."""

    live: LiveSettings  # the part of the desired state that the camera and the analyzer need
    armed: bool = False  # likewise
    desired: bytes = b""  # an encoded `DesiredState`, which a stage decodes only when the revision is new
    revision: int = 0
    lease_until_s: float = -math.inf
    layout: RingLayout | None = None  # known once the camera is open
    acquire: bool = False  # every reader is ready
    serve: bool = False  # the control loop runs, so the API may start serving
    playback: Playback = Playback()
    picture_resets: int = 0  # how often the analyzer's picture has been cleared
    job: RecordingJob | None = None  # the recording that should be open
    recording: int = 0  # the open recording's id, which the camera stamps on frames; otherwise 0
    port_empty_s: float = -math.inf  # as last reported by the API, for a restarted API


class Refusal(msgspec.Struct, frozen=True):
    """The camera refused a value within its range."""

    name: str
    wanted: float
    kept: float
    cause: str


class Report(msgspec.Struct, frozen=True):
    """Each stage sends this ten times a second. The first one means that the stage is ready."""

    stage: str
    pid: int
    detail: dict[str, Any] = {}  # shown in the status, under `stages`
    control: ControllerStatus | None = None
    recording: RecordingStatus | None = None
    newest: tuple[int, float, int] | None = None  # the camera's newest frame, its time, and how many were lost
    names: tuple[list[str], list[str]] | None = None  # the analyzer's classes and measures
    revision: int = 0  # of the last desired state that it applied
    sensor: Sensor | None = None
    controls: dict[str, Control] = {}
    scanning: Scanning | None = None
    timings: list[Timing] = []
    fault: str | None = None  # for the supervisor to latch
    blocked_by: str | None = None  # why the laser may not be armed now
    refusal: Refusal | None = None
    port_empty_s: float = -math.inf  # when the API last saw no pending connection
    busy_s: float = 0.0  # how much longer than usual the next report may take
    error: str | None = None  # why the stage is about to exit


class View(msgspec.Struct, frozen=True):
    """A result and the spots computed from it, for display."""

    result: Result
    spots: Spots


class Request(msgspec.Struct, frozen=True):
    action: str
    body: dict[str, Any] | None
    expires_s: float  # when the sender times out
    sent_after_s: float = -math.inf  # the earliest time at which the user can have sent it


class Answer(msgspec.Struct, frozen=True):
    body: Any = None
    bad_input: str | None = None
    bad_state: str | None = None


def request(
    instance: Instance, action: str, body: dict[str, Any] | None = None, sent_after_s: float = -math.inf
) -> Any:
    """Send a request to the supervisor. Raises the supervisor's error, or `TimeoutError`.

    A request for light is refused after any disarm later than `sent_after_s` (default: any disarm at all).
    """
    question = Request(action, body, time.perf_counter() + _ANSWER_WITHIN_S, sent_after_s)
    answer = ask(instance.addresses["requests"], question, Answer, _ANSWER_WITHIN_S)
    if answer.bad_input:
        raise InputError(answer.bad_input)
    if answer.bad_state:
        raise StateError(answer.bad_state)
    return answer.body
