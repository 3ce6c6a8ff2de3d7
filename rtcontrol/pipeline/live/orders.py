"""What the supervisor and the other processes say to each other."""

import time
from typing import Any

import msgspec

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.interfaces.protocols import Addresses
from rtcontrol.transport.links import ask

ORDERS_EVERY_S = 0.02
LEASE_S = 0.08
REPORT_EVERY_S = 0.1
_ANSWER_WITHIN_S = 3.0


class RingLayout(msgspec.Struct, frozen=True):
    sensor: Sensor
    slots: int


class Orders(msgspec.Struct, frozen=True):
    """Complete each time, so that a restarted stage needs nothing but the newest."""

    lease_until_s: float
    layout: RingLayout | None  # known once the camera is open
    acquire: bool  # every reader is ready
    serve: bool  # the loop is closed, so the API may open
    revision: int
    intent: bytes  # an encoded `Intent`, which a stage decodes only when the revision is new


class Report(msgspec.Struct, frozen=True):
    """A stage's heartbeat. Its first says that the stage is ready."""

    stage: str
    pid: int
    detail: dict[str, Any] = {}
    revision: int = 0  # of the intent that it has acted on
    sensor: Sensor | None = None
    # For each result that reached the controller: the frame, and ms spent waiting, in analysis and in control.
    timings: list[tuple[int, float, float, float]] = []
    error: str | None = None  # why the stage is about to exit


class Request(msgspec.Struct, frozen=True):
    action: str
    body: dict[str, Any] | None
    expires_s: float  # its sender has given up by then


class Answer(msgspec.Struct, frozen=True):
    body: Any = None
    bad_input: str | None = None
    bad_state: str | None = None


def request(addresses: Addresses, action: str, body: dict[str, Any] | None = None) -> Any:
    """Ask the supervisor. Raises what it raised, or `TimeoutError`."""
    answer = ask(
        addresses["requests"], Request(action, body, time.perf_counter() + _ANSWER_WITHIN_S), Answer, _ANSWER_WITHIN_S
    )
    if answer.bad_input:
        raise InputError(answer.bad_input)
    if answer.bad_state:
        raise StateError(answer.bad_state)
    return answer.body
