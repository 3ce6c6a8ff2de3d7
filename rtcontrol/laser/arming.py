"""The laser's state machine, with leases and alignment mode. A refused request changes nothing."""

import math
import secrets
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, StrictFloat, StrictInt

from rtcontrol.geometry import shapes
from rtcontrol.geometry.regions import Point
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.status import LaserState
from rtcontrol.interfaces.validation import Strict, validated, with_examples
from rtcontrol.laser.desired_state import Alignment
from rtcontrol.laser.settings import LaserSettings

Body = dict[str, Any]


class LightRequest(Strict):
    unless_disarmed_since_s: StrictFloat | None = Field(
        None, description="A `time_s` from `GET /status`. Refuse this request if there has been a disarm or fault since"
    )


class AlignmentRequest(LightRequest):
    """Park the beam, or raster it over a square, in the deflector's own volts."""

    model_config = with_examples({"volts": [0, 0], "seconds": 30}, {"raster_v": 0.5, "power_mw": 0.05})

    volts: Point = Field((0, 0), description="The parked beam, or the raster's centre")
    raster_v: StrictFloat = Field(0, ge=0, le=10, description="Half the raster's side; 0 parks the beam")
    raster_points: StrictInt = Field(5, ge=2, le=21, description="Raster points along each side")
    power_mw: StrictFloat | None = Field(None, ge=0, description="Total power. Default: the rig's alignment power")
    seconds: StrictFloat = Field(30, gt=0, le=300, description="The laser disarms after this time")


class ArmRequest(LightRequest):
    lease_s: StrictFloat | None = Field(None, ge=0.1, le=600, description="Disarm unless renewed within this time")


class RenewRequest(Strict):
    lease: str = Field(max_length=100, description="The lease's name from `POST /laser/arm`")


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


class Arming:
    def __init__(self, limits: LaserSettings, is_calibrated: bool, has_deflector: bool) -> None:
        self._limits, self._is_calibrated, self._has_deflector = limits, is_calibrated, has_deflector
        self.laser, self.deflects = Laser(), True  # a laser that is not deflected needs no calibration
        self.alignment: Alignment | None = None
        self.lease: Lease | None = None
        self.disarmed_s = -math.inf  # the time of the last disarm or fault

    def arm(self, body: Body | None = None, now_s: float = 0.0, sent_after_s: float = math.inf) -> str | None:
        """Returns the lease's name, if one was asked for. Arming again without one leaves a lease in force."""
        request = validated(ArmRequest, body or {})
        seconds = request.lease_s
        self._require_later_than_disarm(request, now_s, sent_after_s)
        self.expire(now_s)
        if seconds and self.lease:
            raise StateError("Another client holds the laser under a lease. Disarm first.")
        if self.alignment is not None:
            raise StateError("The beam is in alignment mode. Disarm first.")
        if self._has_deflector and self.deflects and not self._is_calibrated:
            raise StateError("The deflector has no calibration. Run `rtcontrol calibrate`.")
        self.laser.arm()
        if seconds:
            self.lease = Lease(secrets.token_hex(8), seconds, now_s + seconds)
        return self.lease.name if seconds and self.lease else None

    def renew(self, body: Body, now_s: float) -> None:
        """Renewing never arms, so a client cannot undo a disarm."""
        name = validated(RenewRequest, body).lease
        self.expire(now_s)
        if self.lease is None or self.lease.name != name:
            cause = f"is in fault: {self.laser.fault}" if self.laser.fault else "was disarmed, or the lease ran out"
            raise StateError(f"The lease has ended. The laser {cause}.")
        self.lease = self.lease._replace(until_s=now_s + self.lease.seconds)

    def disarm(self, now_s: float) -> None:
        """Also cancels every request for light that was sent before now, however late it arrives."""
        self.disarmed_s = now_s
        self._end_light()

    def trip(self, cause: str, now_s: float) -> None:
        self.laser.trip(cause)
        self.disarm(now_s)

    def reset(self, now_s: float) -> None:
        """Clear a fault, and cancel any arm request sent during it."""
        if self.laser.state == "fault":
            self.laser.reset()
            self.disarm(now_s)

    def _require_later_than_disarm(self, request: LightRequest, now_s: float, sent_after_s: float) -> None:
        if (since_s := request.unless_disarmed_since_s) is not None:
            if since_s > now_s:
                raise InputError("unless_disarmed_since_s: this time is in the future. Give a time_s from GET /status")
            sent_after_s = min(sent_after_s, since_s)
        if sent_after_s < self.disarmed_s and self.laser.state != "fault":  # a fault gives its own error
            raise StateError("The laser was disarmed while this request was on its way. Send it again.")

    def _end_light(self) -> None:
        self.laser.disarm()
        self.alignment = self.lease = None

    def expire(self, now_s: float) -> None:
        timed = self.alignment or self.lease
        if timed is not None and (now_s >= timed.until_s or self.laser.state != "armed"):
            self._end_light()

    def align(self, body: Body, now_s: float, sent_after_s: float = math.inf) -> None:
        request, limits = validated(AlignmentRequest, body), self._limits
        self._require_later_than_disarm(request, now_s, sent_after_s)
        self.expire(now_s)
        if not self._has_deflector:
            raise StateError("This rig has no deflector, so there is no beam to align.")
        if limits.keep_out:
            raise StateError(
                "An uncalibrated beam cannot avoid laser.keep_out. To align or calibrate, remove what those regions "
                "protect from the sample, and take them out of the rig file for that time."
            )
        cap_mw = limits.alignment_cap_mw
        power_mw = cap_mw if request.power_mw is None else request.power_mw
        if power_mw > cap_mw:
            raise InputError(f"power_mw: {power_mw:g} is above the rig file's laser.alignment_power_mw of {cap_mw:g}")
        if max(map(abs, request.volts)) + request.raster_v > limits.max_deflection_v:
            raise InputError(f"volts: the beam would exceed laser.max_deflection_v of {limits.max_deflection_v:g}")
        if self.laser.state == "armed" and self.alignment is None:
            raise StateError("The laser is armed for control. Disarm first.")
        side = request.raster_points if request.raster_v else 1
        volts = np.array(request.volts) + shapes.grid(side**2) * 2 * request.raster_v / max(side - 1, 1)
        self.laser.arm()
        self.alignment = Alignment(volts, power_mw, now_s + request.seconds)
