"""Arming, leases and alignment mode. A refused request changes nothing."""

import math
import secrets
from typing import Any

import numpy as np

from rtcontrol.geometry import shapes
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.desired_state import Alignment
from rtcontrol.laser.requests import AlignmentRequest, ArmRequest, LightRequest, RenewRequest
from rtcontrol.laser.settings import LaserSettings
from rtcontrol.laser.state import Laser, Lease

Body = dict[str, Any]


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
                raise InputError("unless_disarmed_since_s: that lies in the future. Give a time_s from GET /status")
            sent_after_s = min(sent_after_s, since_s)
        if sent_after_s < self.disarmed_s and self.laser.state != "fault":  # a fault gives its own error
            raise StateError("The laser was disarmed while this request was on its way. For light, ask again.")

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
                "An uncalibrated beam cannot avoid laser.keep_out. To align or calibrate, take out what those regions "
                "protect, and remove them from the rig file meanwhile."
            )
        cap_mw = limits.alignment_cap_mw
        power_mw = cap_mw if request.power_mw is None else request.power_mw
        if power_mw > cap_mw:
            raise InputError(f"power_mw: {power_mw:g} is above the rig file's laser.alignment_power_mw of {cap_mw:g}")
        if max(map(abs, request.volts)) + request.raster_v > limits.max_deflection_v:
            raise InputError(
                f"volts: the beam would pass the rig file's laser.max_deflection_v of {limits.max_deflection_v:g}"
            )
        if self.laser.state == "armed" and self.alignment is None:
            raise StateError("The laser is armed for control. Disarm first.")
        side = request.raster_points if request.raster_v else 1
        volts = np.array(request.volts) + shapes.grid(side**2) * 2 * request.raster_v / max(side - 1, 1)
        self.laser.arm()
        self.alignment = Alignment(volts, power_mw, now_s + request.seconds)
