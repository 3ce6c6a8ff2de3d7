"""The Micro-Manager camera driver. It never opens a shutter."""

import contextlib
import re
import time
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.interfaces.messages import Control, Frame, Sensor
from rtcontrol.interfaces.protocols import Addresses
from rtcontrol.interfaces.rig_paths import RigPath
from rtcontrol.transport.claims import claim
from rtcontrol_drivers.device_settings import DeviceCameraSettings, Value, verify
from rtcontrol_drivers.micromanager_acquisition import Acquisition

_BINNING_AXES = ("BinningVertical", "BinningHorizontal")
_AUTOMATICS = ("ExposureAuto", "Exposure Auto", "GainAuto", "Gain Auto")
_ANY_EXPOSURE_MS = (0.001, 60_000.0)
_SETTLED_C, _TIMING_POLL_S = 3.0, 5e-5
_TIMED_FRAMES, _TIMED_FOR_S, _FIRST_FRAME_WITHIN_S = 12, 0.5, 10.0


class MicroManagerSettings(DeviceCameraSettings):
    adapter: str | None = Field(None, description="Device adapter to load the camera from", examples=["DemoCamera"])
    device: str | None = Field(None, description="The camera's name in that adapter", examples=["DCam"])
    config: RigPath | None = Field(None, description="Configuration to load, with all devices", examples=["scope.cfg"])
    folder: RigPath | None = Field(
        None, description="Micro-Manager's folder, if it is not found", examples=["C:/Program Files/Micro-Manager-2.0"]
    )
    properties: dict[str, Value] = Field(
        {}, description="Camera properties, set in this order", examples=[{"CCDTemperature": -60}]
    )
    gain_property: str = Field("Gain", description="The property that `gain` sets")
    trigger_fps: float | None = Field(
        None, gt=0, description="The expected rate, if the properties select an external trigger", examples=[100.0]
    )

    @model_validator(mode="after")
    def _names_one_camera(self) -> Self:
        if (self.config is None) == (self.adapter is None) or (self.device and not self.adapter):
            raise ValueError("give either adapter and device, or config")
        return self


class MicroManagerCamera:
    Settings = MicroManagerSettings

    def __init__(self, settings: MicroManagerSettings, addresses: Addresses) -> None:
        self._settings, self._is_started = settings, False
        if settings.folder is not None and not settings.folder.is_dir():
            raise InputError(f"camera.folder: {settings.folder} is not a folder.")
        self._core: Any = import_extra("pymmcore_plus", "micromanager").CMMCorePlus(
            settings.folder and str(settings.folder)
        )
        # Turn off events: they are unused, and one that arrives while Python exits aborts the process.
        import_extra("pymmcore", "micromanager").CMMCore.registerCallback(self._core, None)
        with contextlib.ExitStack() as opening:
            opening.callback(self.close)
            with _input_errors("The Micro-Manager camera cannot be opened"):
                self._load()
                self._configure()
                self.sensor = self._describe()
                self._acquisition = Acquisition(self._core, self.sensor.triggered)
                self.remarks = self._remarks()
            opening.pop_all()

    def _load(self) -> None:
        core, settings = self._core, self._settings
        claim(f"The Micro-Manager camera of {settings.config or f'{settings.adapter} {settings.device}'}")
        if settings.config is not None:
            core.loadSystemConfiguration(str(settings.config))
        else:
            _require("adapter", settings.adapter, sorted(core.getDeviceAdapterNames()), ". Check camera.folder")
            _require("device", settings.device, core.getAvailableDevices(settings.adapter))
            core.loadDevice("Camera", settings.adapter, settings.device)
            for name, value in settings.properties.items():  # such as the one that chooses among several cameras
                if core.hasProperty("Camera", name) and core.isPropertyPreInit("Camera", name):
                    core.setProperty("Camera", name, value)
            core.initializeDevice("Camera")
            core.setCameraDevice("Camera")
        # Auto-shutter would open the configured shutter when acquisition starts, and that may be a laser's.
        core.setAutoShutter(False)
        self._label = core.getCameraDevice()
        if not self._label:
            raise InputError(f"camera.config: {settings.config} chooses no camera.")

    def _configure(self) -> None:
        core, settings = self._core, self._settings
        wanted = {name: (f"properties.{name}", value) for name, value in settings.properties.items()}
        wanted = {name: ("binning", value) for name, value in self._binning().items()} | wanted
        for name in _AUTOMATICS:  # automatic brightness would look like a change in the sample
            if self._is_writable(name) and "Off" in self._choices(name):
                core.setProperty(self._label, name, "Off")
        for name, (key, value) in wanted.items():
            self._set(key, name, value)
        core.clearROI()
        if settings.roi_px is not None:
            left, top, width, height = settings.roi_px
            if left + width > core.getImageWidth() or top + height > core.getImageHeight():
                raise InputError(f"camera.roi_px: the chip has only {core.getImageWidth()}×{core.getImageHeight()} px.")
            core.setROI(*settings.roi_px)
            verify("camera.roi_px", str(list(settings.roi_px)), str(list(core.getROI())))
        for name in ("exposure_ms", "gain"):
            if (number := getattr(settings, name)) is not None:
                self.adjust(name, number)
        for name, (key, value) in wanted.items():  # a later property may change an earlier one
            self._verify(key, name, value)
        self._verify_binning()

    def _binning(self) -> dict[str, Value]:
        """The binning properties to set. If `Binning` is read-only, an adapter may offer one for each axis."""
        binning = self._settings.binning
        names = ("Binning",) if self._is_writable("Binning") else filter(self._is_writable, _BINNING_AXES)
        return {
            name: next((each for each in self._choices(name) if _factor(each) == binning), binning) for name in names
        }

    def _verify_binning(self) -> None:
        """Check that read-only binning matches the settings."""
        if self._is_writable("Binning"):
            return
        for name in [name for name in _BINNING_AXES if self._text(name)] or ["Binning"]:
            if _factor(text := self._text(name)) != self._settings.binning:
                cause = f"this camera's {name} is read-only, at {text!r}" if text else "this camera has no Binning"
                raise InputError(f"camera.binning: {cause}. Set binning to match, or set a mode in camera.properties.")

    def _remarks(self) -> list[str]:
        remarks = []
        if self._acquisition.is_andor and self._text("CoolerMode"):  # in either cooler mode
            remarks.append(
                "The Andor adapter stops the cooler whenever the camera is released: at the end of each command, "
                "and after a fault of the camera."
            )
        with contextlib.suppress(ValueError):  # few cameras state both
            now_c, wanted_c = (float(self._text(name)) for name in ("CCDTemperature", "CCDTemperatureSetPoint"))
            if now_c > wanted_c + _SETTLED_C:
                remarks.append(
                    f"The sensor was at {now_c:g} °C when it was opened. "
                    f"Its dark counts and gain will drift until it has cooled to {wanted_c:g} °C."
                )
        return remarks

    def _describe(self) -> Sensor:
        core, settings = self._core, self._settings
        if core.getNumberOfComponents() > 1 or core.getNumberOfCameraChannels() > 1:
            choices = ", ".join(self._choices("PixelType"))
            raise InputError(f"camera.properties.PixelType: choose a grey one of {choices}.")
        left, top, width, height = core.getROI()
        names = (self._text(name) for name in ("CameraName", "CameraID"))
        return Sensor(
            " ".join(filter(None, names)) or core.getDeviceName(self._label),
            width,
            height,
            {1: "uint8", 2: "uint16", 4: "float32"}[core.getBytesPerPixel()],
            settings.pixel_size_um,
            settings.trigger_fps or self._measure_fps(),
            core.getExposure() / 1000,
            (left * settings.binning, top * settings.binning),
            settings.binning,
            triggered=settings.trigger_fps is not None,
        )

    def _measure_fps(self) -> float:
        """Micro-Manager has no standard frame rate property."""
        core, times_s = self._core, list[float]()
        acquisition = Acquisition(core, triggered=False)
        acquisition.start(max(core.getExposure() / 1000, 1e-5))
        give_up_s = time.perf_counter() + _FIRST_FRAME_WITHIN_S + 2 * core.getExposure() / 1000
        while len(times_s) < 2 or (len(times_s) < _TIMED_FRAMES and times_s[-1] - times_s[0] < _TIMED_FOR_S):
            if core.getRemainingImageCount():
                core.popNextImage()
                times_s.append(time.perf_counter())
            elif time.perf_counter() > give_up_s:
                raise InputError("The camera sends no frames. If it waits for a trigger, set camera.trigger_fps.")
            time.sleep(_TIMING_POLL_S)
        acquisition.stop()
        return round(min((len(times_s) - 1) / (times_s[-1] - times_s[0]), 1000 / max(core.getExposure(), 0.01)), 2)

    @property
    def controls(self) -> dict[str, Control]:
        found = {"exposure_ms": Control(self._core.getExposure(), *(self._limits("Exposure") or _ANY_EXPOSURE_MS))}
        if limits := self._limits(gain := self._settings.gain_property):
            found["gain"] = Control(float(self._text(gain)), *limits)
        return found

    def adjust(self, name: str, value: float) -> None:
        core = self._core
        with _input_errors(f"camera.{name}"), contextlib.ExitStack() as afterwards:
            if self._is_started:  # many adapters reject changes while acquiring
                self._acquisition.stop()
                afterwards.callback(self.start)
            if name == "gain":
                gain = self._settings.gain_property
                whole = self._text(gain) and core.getPropertyType(self._label, gain).name == "Integer"
                self._set(name, gain, round(value) if whole else value)
            else:
                core.setExposure(value)
                verify(f"camera.{name}", value, core.getExposure(), 0.03)

    def start(self) -> None:
        # With a shorter exposure the frame rate is unknown, so assume that queued frames are as old as possible.
        exposure_s = self._core.getExposure() / 1000
        is_shorter = exposure_s < self.sensor.exposure_s
        self._acquisition.start(exposure_s if is_shorter else max(exposure_s, 1 / self.sensor.fps))
        self._is_started = True

    def read(self, timeout_s: float) -> Frame | None:
        with _input_errors("The Micro-Manager camera has failed"):
            found = self._acquisition.read(timeout_s)
        # The core returns 32-bit floats typed as integers.
        return found and Frame(np.asarray(found[0]).view(self.sensor.dtype), found[1])

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # a camera that is gone cannot be stopped
            if self._core.isSequenceRunning():
                self._core.stopSequenceAcquisition()
        self._core.unloadAllDevices()

    def _text(self, name: str) -> str:
        return str(self._core.getProperty(self._label, name)) if self._core.hasProperty(self._label, name) else ""

    def _is_writable(self, name: str) -> bool:
        return bool(self._core.hasProperty(self._label, name) and not self._core.isPropertyReadOnly(self._label, name))

    def _choices(self, name: str) -> tuple[str, ...]:
        return tuple(self._core.getAllowedPropertyValues(self._label, name)) if self._text(name) else ()

    def _limits(self, name: str) -> tuple[float, float] | None:
        core, label = self._core, self._label
        if not core.hasProperty(label, name) or not core.hasPropertyLimits(label, name):
            return None
        return core.getPropertyLowerLimit(label, name), core.getPropertyUpperLimit(label, name)

    def _set(self, key: str, name: str, value: Value) -> None:
        core, label = self._core, self._label
        if core.hasProperty(label, name) and not self._is_writable(name):
            raise InputError(f"camera.{key}: {name} is read-only, at {self._text(name)!r}. Remove the key.")
        _require(key, name, list(filter(self._is_writable, core.getDevicePropertyNames(label))))
        try:
            if not core.isPropertyPreInit(label, name):
                core.setProperty(label, name, value)
        except (RuntimeError, ValueError) as error:
            limits = self._limits(name)
            allowed = "{:g} to {:g}".format(*limits) if limits else ", ".join(self._choices(name))
            advice = f"It takes {allowed}." if allowed else error
            raise InputError(f"camera.{key}: {name} cannot be {value!r}. {advice}") from None
        self._verify(key, name, value)

    def _verify(self, key: str, name: str, value: Value) -> None:
        text, kind = self._text(name), self._core.getPropertyType(self._label, name).name
        if kind == "String":
            verify(f"camera.{key}", str(int(value) if isinstance(value, bool) else value), text)
        else:
            verify(f"camera.{key}", float(value), float(text) if kind == "Float" else int(text), 1e-3)


def _factor(binning: str) -> int:
    """Parse "2" or "2x2". Adapters write "N/A" or "No Binning" for 1."""
    if square := re.fullmatch(r"(\d+)(?: ?x ?\1)?", binning):
        return int(square[1])
    return 0 if re.search(r"\d", binning) else 1


def _require(key: str, name: str | None, available: list[str], advice: str = "") -> None:
    if name not in available:
        cause = f"there is no {name!r}" if name else "this is required"
        raise InputError(f"camera.{key}: {cause}. The choices are: {', '.join(available) or 'none'}{advice}.")


@contextlib.contextmanager
def _input_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, OSError, ValueError) as error:
        raise InputError(f"{subject}: {error}") from None
