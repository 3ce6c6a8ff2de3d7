"""The live settings, kept within the limits of the rig file, the camera and the deflector."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import CAMERA_CONTROLS, Control, LiveSettings, Scanning
from rtcontrol.interfaces.validation import validated
from rtcontrol.runtime.rig import Rig


class SettingsState:
    def __init__(self, rig: Rig) -> None:
        self._model, self._limits, self.live, self.scanning = rig.settings_model(), rig.laser, rig.live, Scanning()
        self.controls: Mapping[str, Control] = {}

    def set_controls(self, controls: Mapping[str, Control]) -> None:
        """Store the camera's exposure and gain, so that a restarted camera gets them again."""
        self.controls = controls
        self.live = self._for_camera(self.live, {name: control.value for name, control in controls.items()})

    def change(self, body: dict[str, Any]) -> None:
        live = validated(self._model, self.live.own | body).applied(self._limits, self.live)
        self.scanning.check(live.dwell_us / 1e6)
        self.live = self._for_camera(live, {name: getattr(self.live, name) for name in self.controls})

    def _for_camera(self, live: LiveSettings, present: Mapping[str, float]) -> LiveSettings:
        """Check the camera's controls, and replace None with their current values."""
        for name in CAMERA_CONTROLS:
            value, control = getattr(live, name), self.controls.get(name)
            if value is None:
                live = replace(live, **{name: present.get(name)})
            elif control is None:
                offered = ", ".join(self.controls) or "none"
                raise InputError(f"{name}: this camera has no such control. It has: {offered}")
            elif not control.low <= value <= control.high and value != present[name]:
                limits = f"{control.low:g} to {control.high:g}"
                raise InputError(f"{name}: {value:g} is outside the camera's range of {limits}")
        return live
