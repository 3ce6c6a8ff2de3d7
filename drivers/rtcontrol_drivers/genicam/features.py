"""Set a GenICam camera's features in the order that their limits demand, and verify them."""

import time
from typing import Any

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.interfaces.messages import Control
from rtcontrol_drivers.device_settings import Value, verify
from rtcontrol_drivers.genicam.pixels import FORMATS
from rtcontrol_drivers.genicam.settings import GenICamSettings

# The standard feature name, then older names; and the factor from our unit to the camera's.
_CONTROLS = {"exposure_ms": (("ExposureTime", "ExposureTimeAbs"), 1000.0), "gain": (("Gain", "GainRaw"), 1.0)}
_AUTOMATICS = {"exposure_ms": "ExposureAuto", "gain": "GainAuto"}
_ROUNDING = {"exposure_ms": 30.0, "gain": 0.2}  # one line time in µs, and one gain step in dB
_RATES = ("AcquisitionFrameRate", "AcquisitionFrameRateAbs")
_RESULTING_RATES = ("ResultingFrameRate", "AcquisitionResultingFrameRate", "ResultingFrameRateAbs")
_DAHENG_RESULTING_RATE = "CurrentAcquisitionFrameRate"
# Features that turn the frame rate limit off and on: standard, older FLIR, and Daheng.
_RATE_SWITCHES: dict[str, tuple[Value, Value]] = {
    "AcquisitionFrameRateEnable": (False, True),
    "AcquisitionFrameRateEnabled": (False, True),
    "AcquisitionFrameRateMode": ("Off", "On"),
}
_BINNINGS = ("BinningHorizontal", "BinningVertical")  # one may be read-only, and follow the other
_MIRRORS = ("ReverseX", "ReverseY")
_COMMAND_WITHIN_S = 10.0
# Settings that another program may have left. A mirrored image would send the beam to the wrong side.
_NEUTRAL_FEATURES: dict[str, Value] = {
    "AcquisitionMode": "Continuous",
    "ReverseX": False,
    "ReverseY": False,
    "ChunkModeActive": False,
    # Every analysis assumes that counts are proportional to light, with a constant factor.
    "ExposureAuto": "Off",
    "GainAuto": "Off",
    "BlackLevelAuto": "Off",
    "BalanceWhiteAuto": "Off",
    "LUTEnable": False,
    "SharpeningEnable": False,
    "SharpnessEnabled": False,
}
_NO_GAMMA: dict[str, Value] = {"Gamma": 1.0, "GammaEnable": False, "GammaEnabled": False}


class Features:
    def __init__(self, node_map: Any) -> None:
        self._nodes, self._genapi = node_map, import_extra("genicam.genapi", "genicam")
        self._node = node_map.get_node
        self._wanted: dict[str, tuple[str, Value, float]] = {}

    def find(self, *names: str) -> str | None:
        """The first of the names that this camera has."""
        present = (name for name in names if self._nodes.has_node(name))
        return next((name for name in present if self._genapi.is_readable(self._node(name))), None)

    def get(self, name: str, missing: Any = None) -> Any:
        return self._node(name).value if self.find(name) else missing

    @property
    def controls(self) -> dict[str, Control]:
        found = {}
        for key, (names, unit) in _CONTROLS.items():
            if name := self.find(*names):
                node = self._node(name)
                found[key] = Control(node.value / unit, node.min / unit, node.max / unit)
        return found

    @property
    def fps(self) -> float | None:
        name = self.find(*_RESULTING_RATES, _DAHENG_RESULTING_RATE, *_RATES)
        return float(self.get(name)) if name else None

    def check_connection(self) -> None:
        try:
            self._node("Width").get_value(False, True)  # bypass the cache
        except self._genapi.GenericException:
            raise InputError("the camera no longer answers") from None

    def adjust(self, key: str, value: float) -> None:
        names, unit = _CONTROLS[key]
        self._set_if_supported(_AUTOMATICS[key], "Off")
        name = self.find(*names) or names[0]
        self._set(key, name, round(value * unit) if isinstance(self.get(name), int) else value * unit, _ROUNDING[key])

    def apply(self, settings: GenICamSettings) -> None:
        try:
            self._apply(settings)
        except self._genapi.GenericException as error:
            raise InputError(f"The camera cannot be set up: {error}") from None

    def _apply(self, settings: GenICamSettings) -> None:
        names = list(settings.features)
        first = names.index("UserSetLoad") + 1 if "UserSetLoad" in names else 0  # it resets earlier settings
        for name in names[:first]:
            self._set_user_feature(name, settings.features[name])
        self._wanted.clear()
        sets_gamma = any(name.startswith("Gamma") for name in names)
        for name, value in (_NEUTRAL_FEATURES | ({} if sets_gamma else _NO_GAMMA)).items():
            self._set_if_supported(name, value)
        self._set("pixel_format", "PixelFormat", self._format(settings.pixel_format))
        self._set_region(settings)
        triggers = self._node("TriggerSelector").symbolics if self.find("TriggerSelector") else ()
        for trigger in (*triggers, "FrameStart"):
            self._set_if_supported("TriggerSelector", trigger)
            self._set_if_supported("TriggerMode", "Off")
        free_running = settings.fps is not None and settings.trigger is None
        self._limit_rate(False)  # an old rate would limit the exposure
        for key in _CONTROLS:
            if (wanted := getattr(settings, key)) is not None:
                self.adjust(key, wanted)
        if free_running:
            self._limit_rate(True)
            self._set("fps", self.find(*_RATES) or _RATES[0], float(settings.fps or 0))
        if settings.trigger is not None:
            self._set("trigger", "TriggerSource", settings.trigger)
            self._set("trigger", "TriggerMode", "On")
        for name in names[first:]:
            self._set_user_feature(name, settings.features[name])
        if mirrored := next((name for name in _MIRRORS if self.get(name) and self._is_writable(name)), None):
            raise InputError(f"camera.features: they turn {mirrored} on, which would send the beam to the wrong side.")
        for name, (key, value, step) in self._wanted.items():  # a later feature may change an earlier one
            verify(f"camera.{key}", value, self.get(name), step)

    def _limit_rate(self, is_limited: bool) -> None:
        for name, values in _RATE_SWITCHES.items():
            self._set_if_supported(name, values[is_limited])
        self._set_if_supported("AcquisitionFrameRateAuto", "Off")  # until then an older FLIR camera's rate is read-only

    def _set_user_feature(self, name: str, value: Value) -> None:
        key, node = f"features.{name}", self._node(name) if self._nodes.has_node(name) else None
        if isinstance(node, self._genapi.ICommand):
            self._execute(key, node, value)
        elif node is not None and not _has_a_value(node):
            raise InputError(f"camera.{key}: this is not a setting. The camera can set: {self._writable()}.")
        else:
            self._set(key, name, value)

    def _execute(self, key: str, command: Any, value: Value) -> None:
        if value not in (True, False):
            raise InputError(f"camera.{key}: this is a command, which takes no {value!r}. Give true to run it.")
        if not value:
            return
        until_s = time.perf_counter() + _COMMAND_WITHIN_S
        try:
            command.execute()
            while not command.is_done():
                if time.perf_counter() > until_s:
                    raise InputError(f"camera.{key}: the command has not ended after {_COMMAND_WITHIN_S:g} s.")
                time.sleep(0.01)
        except self._genapi.GenericException as error:
            raise InputError(f"camera.{key}: the camera refuses this command. ({error})") from None

    def _set_region(self, settings: GenICamSettings) -> None:
        """Set binning and ROI. Binning limits the size, and size and offsets limit each other."""
        for name in ("OffsetX", "OffsetY"):
            self._set_if_supported(name, 0)
        for name in sorted(_BINNINGS, key=self._is_writable, reverse=True):
            if self.get(name, 1) != settings.binning:
                self._set("binning", name, settings.binning)
        left, top, width, height = settings.roi_px or (0, 0, self._node("Width").max, self._node("Height").max)
        for name, value in (("Width", width), ("Height", height), ("OffsetX", left), ("OffsetY", top)):
            if value:
                self._set("roi_px", name, value)

    def _format(self, wanted: str | None) -> str:
        offered = self._node("PixelFormat").symbolics
        usable = [name for name in FORMATS if name in offered]
        present = self.get("PixelFormat")
        is_suitable = present in usable and present.startswith("Mono")
        if (choice := wanted or (present if is_suitable else next(iter(usable), present))) not in usable:
            advice = f"Of this camera's formats, rtcontrol reads: {', '.join(usable) or 'none'}"
            raise InputError(f"camera.pixel_format: {choice} cannot be used. {advice}.")
        return str(choice)

    def _is_writable(self, name: str) -> bool:
        return bool(self.find(name) and self._genapi.is_writable(self._node(name)))

    def _set_if_supported(self, name: str, value: Value) -> None:
        node = self._node(name) if self._is_writable(name) else None
        if node is not None and value in getattr(node, "symbolics", [value]) and node.value != value:
            node.value = value

    def _set(self, key: str, name: str, value: Value, step: float = 0.0) -> None:
        if not self.find(name):
            cause = f"this camera has no {name}"
            raise InputError(f"camera.{key}: {cause}. Remove the key. It can set: {self._writable()}.")
        node = self._node(name)
        try:
            if node.value != value:
                node.value = value
        except (self._genapi.GenericException, TypeError, ValueError, OverflowError):
            raise InputError(f"camera.{key}: {name} cannot be {value!r}. {self._allowed(node)}.") from None
        verify(f"camera.{key}", value, node.value, step)
        self._wanted[name] = key, value, step

    def _allowed(self, node: Any) -> str:
        if not self._genapi.is_writable(node):
            return f"It is fixed at {node.value!r}"
        if hasattr(node, "symbolics"):
            return f"Its values are {', '.join(node.symbolics)}"
        if hasattr(node, "min"):
            steps = f" in steps of {node.inc}" if isinstance(node.value, int) else ""
            return f"It runs from {node.min:g} to {node.max:g}{steps}"
        return f"It is now {node.value!r}"

    def _writable(self) -> str:
        features = (each for each in self._nodes.nodes if each.node.is_feature() and _has_a_value(each))
        return ", ".join(each.node.name for each in features if self._genapi.is_writable(each))


def _has_a_value(node: Any) -> bool:
    """False for a command, a category or a register."""
    return hasattr(type(node), "value")
