"""The laser's state machine: disarmed, armed and fault."""

from typing import NamedTuple

from rtcontrol.interfaces.errors import StateError
from rtcontrol.interfaces.status import LaserState


class Lease(NamedTuple):
    """A client's lease. The laser disarms unless the client keeps renewing it."""

    name: str
    seconds: float
    until_s: float


class Laser:
    def __init__(self) -> None:
        self.state: LaserState = "disarmed"
        self.fault: str | None = None  # the first cause, since later ones tend to follow from it

    def arm(self) -> None:
        if self.state == "fault":
            raise StateError(f"The laser is in fault: {self.fault}. Reset it first.")
        self.state = "armed"

    def disarm(self) -> None:
        """Never refused. In a fault the beam is already off, and the fault stays latched."""
        if self.state == "armed":
            self.state = "disarmed"

    def trip(self, cause: str) -> None:
        self.state, self.fault = "fault", self.fault or cause

    def reset(self) -> None:
        if self.state == "fault":
            self.state, self.fault = "disarmed", None
