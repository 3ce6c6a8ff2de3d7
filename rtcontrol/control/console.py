"""Where a user's requests are checked and kept. A refused request changes nothing."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from rtcontrol.control import shapes
from rtcontrol.control.calibration import BeamMap, Calibration
from rtcontrol.control.intent import Alignment, Intent
from rtcontrol.control.laser import Laser
from rtcontrol.control.pattern import Pattern
from rtcontrol.control.requests import AlignmentRequest, Choice, PatternRequest, RuleRequest, VelocityRequest, as_given
from rtcontrol.control.rulebook import Rule
from rtcontrol.control.settings import LaserSettings, Settings
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Goal, LiveSettings, Sensor
from rtcontrol.interfaces.validation import validated

Body = dict[str, Any]


class Console:
    """`rules` is None if the policy takes no rules or velocities. A `dry` rig has no laser to calibrate."""

    def __init__(
        self,
        limits: LaserSettings,
        live: LiveSettings,
        rules: Mapping[str, Rule] | None,
        calibration: Calibration | None,
        dry: bool,
    ) -> None:
        self.laser, self.goal, self.live, self.rules = Laser(), Goal(), live, rules
        self.alignment: Alignment | None = None
        self._limits, self._calibration, self._dry = limits, calibration, dry
        # Known once the camera and the analyzer have started.
        self.sensor: Sensor | None = None
        self.classes: Sequence[str] = ()

    def intent(self, now_s: float) -> Intent:
        if self.alignment is not None and (now_s >= self.alignment.until_s or self.laser.state != "armed"):
            self.disarm()
        return Intent(self.laser.state, self.goal, self.live, self.alignment)

    @property
    def has_targets(self) -> bool:
        return any((self.goal.pattern or {}).get(key) for key in ("targets_um", "shape", "waypoints_um"))

    def arm(self) -> None:
        if self.alignment is not None:
            raise StateError("The beam is in alignment mode. Disarm first.")
        if self._calibration is None and not self._dry:
            raise StateError("The deflector has no calibration. Run `rtcontrol calibrate`.")
        self.laser.arm()

    def disarm(self) -> None:
        self.laser.disarm()
        self.alignment = None

    def align(self, body: Body, now_s: float) -> None:
        request, limits = validated(AlignmentRequest, body), self._limits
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
        request = validated(PatternRequest, body)
        self._check_class(request)
        beam = self._calibration and BeamMap(self._calibration, self.sensor)
        reaches = partial(beam.reaches, limit_v=self._limits.max_deflection_v) if beam else None
        power_mw = Pattern(request, self.sensor, reaches).spots.power_mw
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

    def change_settings(self, body: Body) -> None:
        self.live = validated(Settings, body).applied(self._limits, self.live)

    def _require_rules(self) -> Mapping[str, Rule]:
        if self.rules is None:
            raise StateError("This rig's policy takes no rules or velocities. Use the policy `steer`.")
        return self.rules

    def _check_class(self, choice: Choice) -> None:
        if choice.kind is not None and self.classes and choice.kind not in self.classes:
            raise InputError(
                f"class: the model has no class {choice.kind!r}. Its classes are {', '.join(self.classes)}"
            )
