"""Where a user's requests are checked and kept. A refused request changes nothing."""

import math
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from rtcontrol.geometry import shapes
from rtcontrol.geometry.measurement import RegulationRequest, patches
from rtcontrol.geometry.pattern import Pattern
from rtcontrol.geometry.pattern_request import (
    AlignmentRequest,
    ArmRequest,
    Choice,
    LightRequest,
    PatternRequest,
    RenewRequest,
    ReplayRequest,
    RuleRequest,
    VelocityRequest,
    as_given,
)
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import CAMERA_CONTROLS, Control, Goal, LiveSettings, Playback, Scanning, Sensor
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.calibration import BeamMap, Calibration
from rtcontrol.laser.desired_state import Alignment, DesiredState
from rtcontrol.laser.settings import LaserSettings, Settings
from rtcontrol.laser.state import Laser, Lease
from rtcontrol.policies.steer.rule_loader import Rule

Body = dict[str, Any]


class ControlState:
    """`rules` is None if the policy takes no rules or velocities. A `dry` rig has no laser to calibrate."""

    def __init__(
        self,
        limits: LaserSettings,
        live: LiveSettings,
        rules: Mapping[str, Rule] | None,
        calibration: Calibration | None,
        dry: bool,
        regulates: bool = False,
    ) -> None:
        self.laser, self.goal, self.live, self.rules = Laser(), Goal(), live, rules
        self.alignment: Alignment | None = None
        self.lease: Lease | None = None
        self.disarmed_s = -math.inf  # when somebody last disarmed, or a fault did
        self.playback, self._regulates, self.clearings = Playback(), regulates, 0
        self._limits, self._calibration, self._dry = limits, calibration, dry
        # Known once the stages have started.
        self.sensor: Sensor | None = None
        self.classes: Sequence[str] = ()
        self.measures: Sequence[str] = ()
        self.controls: Mapping[str, Control] = {}
        self.scanning = Scanning()

    def meet_camera(self, sensor: Sensor, controls: Mapping[str, Control]) -> None:
        """From here on its exposure and gain are kept, so that a camera that comes back gets them again."""
        self.sensor, self.controls = sensor, controls
        self.live = self._for_camera(self.live, {name: each.value for name, each in controls.items()})

    def desired(self, now_s: float) -> DesiredState:
        self._expire(now_s)
        return DesiredState(self.laser.state, self.goal, self.live, self.alignment)

    @property
    def has_targets(self) -> bool:
        return any((self.goal.pattern or {}).get(key) for key in ("targets_um", "shape", "waypoints_um"))

    def arm(self, body: Body | None = None, now_s: float = 0.0, sent_after_s: float = math.inf) -> str | None:
        """Returns the lease's name, if one was asked for. Arming again without one leaves a lease in force."""
        request = validated(ArmRequest, body or {})
        seconds = request.lease_s
        self._require_later_than_disarm(request, now_s, sent_after_s)
        self._expire(now_s)
        if seconds and self.lease:
            raise StateError("Another client holds the laser under a lease. Disarm first.")
        if self.alignment is not None:
            raise StateError("The beam is in alignment mode. Disarm first.")
        if self._calibration is None and not self._dry and self.scanning.deflects:
            raise StateError("The deflector has no calibration. Run `rtcontrol calibrate`.")
        self.laser.arm()
        if seconds:
            self.lease = Lease(secrets.token_hex(8), seconds, now_s + seconds)
        return self.lease.name if seconds and self.lease else None

    def renew(self, body: Body, now_s: float) -> None:
        """Never arms, so a client cannot undo somebody's disarm."""
        name = validated(RenewRequest, body).lease
        self._expire(now_s)
        if self.lease is None or self.lease.name != name:
            cause = f"is in fault: {self.laser.fault}" if self.laser.fault else "was disarmed, or the lease ran out"
            raise StateError(f"The lease has ended. The laser {cause}.")
        self.lease = self.lease._replace(until_s=now_s + self.lease.seconds)

    def disarm(self, now_s: float) -> None:
        """Also voids every request for light that was sent before now, however late it arrives."""
        self.disarmed_s = now_s
        self._end_light()

    def trip(self, cause: str, now_s: float) -> None:
        self.laser.trip(cause)
        self.disarm(now_s)

    def reset(self, now_s: float) -> None:
        """An arm that was sent during the fault must not find it cleared."""
        if self.laser.state == "fault":
            self.laser.reset()
            self.disarm(now_s)

    def _require_later_than_disarm(self, request: LightRequest, now_s: float, sent_after_s: float) -> None:
        if (since_s := request.unless_disarmed_since_s) is not None:
            if since_s > now_s:
                raise InputError("unless_disarmed_since_s: that lies in the future. Give a time_s from GET /status")
            sent_after_s = min(sent_after_s, since_s)
        if sent_after_s < self.disarmed_s and self.laser.state != "fault":  # a fault has a refusal of its own
            raise StateError("The laser was disarmed while this request was on its way. For light, ask again.")

    def _end_light(self) -> None:
        self.laser.disarm()
        self.alignment = self.lease = None

    def _expire(self, now_s: float) -> None:
        timed = self.alignment or self.lease
        if timed is not None and (now_s >= timed.until_s or self.laser.state != "armed"):
            self._end_light()

    def play(self, body: Body, progress: Body | None) -> None:
        """`progress` is what the camera says of its replay."""
        request, playback = validated(ReplayRequest, body), self.playback
        if progress is None:
            raise StateError("This rig's camera is not a replay.")
        if request.frame is not None:
            if progress["frames"] is None:
                raise StateError("This file does not say how long it is, so it cannot be sought in.")
            if request.frame >= progress["frames"]:
                raise InputError(f"frame: the last one is {progress['frames'] - 1}")
            playback = replace(playback, frame=request.frame, seeks=playback.seeks + 1)
        self.playback = playback if request.paused is None else replace(playback, paused=request.paused)

    def align(self, body: Body, now_s: float, sent_after_s: float = math.inf) -> None:
        request, limits = validated(AlignmentRequest, body), self._limits
        self._require_later_than_disarm(request, now_s, sent_after_s)
        self._expire(now_s)
        if self._dry:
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

    def set_pattern(self, body: Body | None, now_s: float) -> None:
        """A pattern takes the place of any rule. None clears the pattern."""
        if body is None:
            self.goal = replace(self.goal, pattern=None)
            return
        if self.sensor is None:
            raise StateError("The camera has not started yet, so the field is unknown.")
        if self._regulates:
            raise StateError("This rig's policy regulates a value, and takes no pattern. Use PUT /regulation.")
        request = validated(PatternRequest, body)
        self._check_class(request)
        beam = self._calibration and BeamMap(self._calibration, self.sensor)
        reaches = partial(beam.reaches, limit_v=self._limits.max_deflection_v) if beam else None
        power_mw = Pattern(request, self.sensor, reaches, self._limits.keep_out).spots.power_mw
        if power_mw.max(initial=0) > self.live.particle_power_mw or power_mw.sum() > self.live.power_mw * (1 + 1e-9):
            raise InputError(
                f"spot_power_mw: the settings allow {self.live.particle_power_mw:g} mW for a spot "
                f"and {self.live.power_mw:g} mW in all"
            )
        self.goal = replace(self.goal, pattern=as_given(request), rule=None, since_s=now_s)

    def set_rule(self, body: Body | None, now_s: float) -> None:
        """A rule takes the place of any pattern. None clears the rule."""
        if body is None:
            self.goal = replace(self.goal, rule=None)
            return
        request, rules = validated(RuleRequest, body), self._require_rules()
        if request.name not in rules:
            raise InputError(f"name: there is no rule {request.name!r}. The rules are {', '.join(rules)}")
        self._check_class(request)
        rules[request.name].bind(request)
        self.goal = replace(self.goal, pattern=None, rule=as_given(request), since_s=now_s)

    def set_velocities(self, body: Body, now_s: float) -> None:
        self._require_rules()
        self.goal = replace(self.goal, velocities=as_given(validated(VelocityRequest, body)), velocities_since_s=now_s)

    def set_regulation(self, body: Body | None) -> None:
        """None ends it."""
        request = None if body is None else validated(RegulationRequest, body)
        if request is not None:
            if not self._regulates or self.sensor is None:
                raise StateError("This rig's policy regulates nothing. Use the policy `regulate`.")
            request.check_value(self.measures)
            patches(request, self.sensor)
        self.goal = replace(self.goal, regulation=request and as_given(request))

    def new_sample(self) -> None:
        """The controller then forgets the dose, the baselines and what has been reached."""
        self.goal = replace(self.goal, sample=self.goal.sample + 1)

    def change_settings(self, body: Body) -> None:
        live = validated(Settings, body).applied(self._limits, self.live)
        self.scanning.check(live.dwell_us / 1e6)
        self.live = self._for_camera(live, {name: getattr(self.live, name) for name in self.controls})

    def _for_camera(self, live: LiveSettings, present: Mapping[str, float]) -> LiveSettings:
        """With the camera's controls checked, and their present values in place of None."""
        for name in CAMERA_CONTROLS:
            value, control = getattr(live, name), self.controls.get(name)
            if value is None:
                live = replace(live, **{name: present.get(name)})
            elif control is None:
                raise InputError(
                    f"{name}: this camera has no such control. It has: {', '.join(self.controls) or 'none'}"
                )
            elif not control.low <= value <= control.high and value != present[name]:
                raise InputError(
                    f"{name}: {value:g} is outside the camera's range of {control.low:g} to {control.high:g}"
                )
        return live

    def _require_rules(self) -> Mapping[str, Rule]:
        if self.rules is None:
            raise StateError("This rig's policy takes no rules or velocities. Use the policy `steer`.")
        return self.rules

    def _check_class(self, choice: Choice) -> None:
        if choice.kind is not None and self.classes and choice.kind not in self.classes:
            raise InputError(
                f"class: the model has no class {choice.kind!r}. Its classes are {', '.join(self.classes)}"
            )
