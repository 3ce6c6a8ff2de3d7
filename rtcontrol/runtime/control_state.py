"""The state that the user has requested. Every goal is validated here, and a refused one changes nothing."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from rtcontrol.interfaces.errors import StateError
from rtcontrol.interfaces.goals import GoalContext, public_name
from rtcontrol.interfaces.messages import Control, Goal, Sensor
from rtcontrol.interfaces.validation import as_given, validated
from rtcontrol.laser.arming import Arming
from rtcontrol.laser.calibration import BeamMap, Calibration
from rtcontrol.laser.desired_state import DesiredState
from rtcontrol.runtime.live_settings import SettingsState
from rtcontrol.runtime.pairing import goal_models
from rtcontrol.runtime.rig import Rig


class ControlState:
    def __init__(self, rig: Rig, calibration: Calibration | None) -> None:
        self._rig, self._calibration, self.goal_models = rig, calibration, goal_models(rig.policy.kind)
        self.arming = Arming(rig.laser, calibration is not None, rig.has_deflector)
        self.settings, self.goal = SettingsState(rig), Goal(dict.fromkeys(self.goal_models))
        # Known once the stages have started.
        self.sensor: Sensor | None = None
        self.classes, self.measures = list[str](), list[str]()

    def set_camera(self, sensor: Sensor, controls: dict[str, Control]) -> None:
        self.sensor = sensor
        self.settings.set_controls(controls)

    def desired(self, now_s: float) -> DesiredState:
        self.arming.expire(now_s)
        return DesiredState(self.arming.laser.state, self.goal, self.settings.live, self.arming.alignment)

    def set_goal(self, slot: str, body: dict[str, Any] | None, now_s: float) -> None:
        """A `body` of None clears the slot."""
        if body is None:
            self.goal = self.goal.changed(slot, None) if slot in self.goal_models else self.goal
            return
        if slot not in self.goal_models:
            taken = ", ".join(f"PUT /{public_name(each)}" for each in self.goal_models) or "no goal"
            policy = self._rig.policy.type
            raise StateError(f"This rig's policy, {policy}, takes no {public_name(slot)}. It takes {taken}.")
        if self.sensor is None:
            raise StateError("The camera has not started yet, so the field is unknown.")
        request, limits = validated(self.goal_models[slot], body), self._rig.laser
        beam = self._calibration and BeamMap(self._calibration, self.sensor)
        reaches = partial(beam.reaches, limit_v=limits.max_deflection_v) if beam else None
        settings = self.settings.live, self._rig.policy.settings
        request.check(GoalContext(self.sensor, *settings, self.classes, self.measures, limits.keep_out, reaches))
        cleared = replace(self.goal, requests=self.goal.requests | dict.fromkeys(request.replaces))
        self.goal = cleared.changed(slot, as_given(request), now_s)

    def new_sample(self) -> None:
        """The controller then resets the dose, the baselines and `reached`."""
        self.goal = replace(self.goal, sample=self.goal.sample + 1)
