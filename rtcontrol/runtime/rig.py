"""A rig file, checked once: which camera, analyzer, policy and deflector, and the laser's limits."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, IPvAnyAddress

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import CAMERA_CONTROLS, LiveSettings, Sensor
from rtcontrol.interfaces.plugins import Part, load_plugin
from rtcontrol.interfaces.protocols import Playable, RangeLimited, Strict
from rtcontrol.interfaces.rig_paths import RigPath, relative_to
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.settings import LaserSettings, Settings
from rtcontrol.recording.requests import RecordingSettings
from rtcontrol.storage.toml import read_toml

Table = dict[str, Any]

# For each analysis: the camera that simulates its sample, its model there if not the default, and its usual policy.
ANALYSES: dict[str, tuple[str, str | None, str]] = {
    "particles": ("simulated", "particles", "steer"),
    "molecules": ("simulated-molecules", "deeploc-astigmatic", "regulate"),
    "speckle": ("simulated-speckle", None, "regulate"),
    "diffusion": ("simulated-diffusion", None, "regulate"),
}
SIMULATED_CAMERAS = {camera: analysis for analysis, (camera, _, _) in ANALYSES.items()}
_HARMLESS_DEFLECTORS = ("simulated", "none")


class ApiSettings(Strict):
    port: int = Field(8000, ge=0, le=65535, description="0 takes any free one")
    host: IPvAnyAddress = Field(ip_address("127.0.0.1"), description="Any but loopback makes the token necessary")
    names: list[str] = Field(
        [], description="Other names under which this machine is reached", examples=[["scope.lab"]]
    )
    token_file: RigPath | None = Field(
        None, description="Keeps the token from one start to the next", examples=["token"]
    )


class _RigFile(Strict):
    version: Literal[1] = 1
    camera: Table
    analyzer: Table = {}
    policy: Table = {}
    deflector: Table = {}
    laser: LaserSettings = LaserSettings()
    settings: Settings = Settings()
    api: ApiSettings = ApiSettings()
    recording: RecordingSettings = Field(default_factory=RecordingSettings)


@dataclass(frozen=True)
class Rig:
    camera: Part
    analyzer: Part
    policy: Part
    deflector: Part
    laser: LaserSettings
    live: LiveSettings
    api: ApiSettings
    recording: RecordingSettings
    takes_every_frame: bool  # the analyzer does, and the controller then takes every result
    text: str = ""  # of the file, if there is one

    @property
    def is_simulated(self) -> bool:
        return _simulates(self.camera.load()[0])

    @property
    def has_deflector(self) -> bool:
        return self.deflector.type != "none"

    @property
    def has_real_deflector(self) -> bool:
        return self.deflector.type not in _HARMLESS_DEFLECTORS

    @property
    def wiring(self) -> str | None:
        """What a deflector's settings say that a calibration depends on."""
        return getattr(self.deflector.settings, "wiring", None)

    @property
    def is_replay(self) -> bool:
        return issubclass(self.camera.load()[0], Playable)

    @property
    def drops_no_frame(self) -> bool:
        """A replay that waits for the analyzer."""
        return _waits_for_analyzer(self.camera)

    @property
    def needs_token(self) -> bool:
        return self.has_real_deflector or not self.api.host.is_loopback

    def check_sensor(self, sensor: Sensor) -> None:
        """A driver that wraps the simulator or a replay shows that only once it is open."""
        if sensor.name in ("simulated", "replay"):
            _require_no_laser(sensor.name, self.deflector.type, self.deflector.load()[0])


def _waits_for_analyzer(camera: Part) -> bool:
    return issubclass(camera.load()[0], Playable) and bool(getattr(camera.settings, "every_frame", False))


def check_pairing(camera: str, deflector: str) -> bool:
    """For two plug-ins by name. Returns whether the deflector counts as a real one."""
    _check_classes(camera, load_plugin("camera", camera), deflector, load_plugin("deflector", deflector))
    return deflector not in _HARMLESS_DEFLECTORS


def _check_classes(camera: str, camera_class: type, deflector: str, deflector_class: type) -> None:
    """The classes decide, since one class has many names: an entry point, `module:Class`, a subclass."""
    if deflector == "simulated" and not _simulates(camera_class):
        raise InputError("deflector.type: the simulated deflector needs the simulated camera")
    if _simulates(camera_class) or issubclass(camera_class, Playable):
        _require_no_laser(camera, deflector, deflector_class)


def _require_no_laser(camera: str, deflector: str, deflector_class: type) -> None:
    if deflector != "none" and not _simulates(deflector_class):
        raise InputError(
            f"deflector.type: a {camera} camera does not see the sample, so it cannot drive a real deflector"
        )


def _simulates(driver: type) -> bool:
    return bool(getattr(driver, "simulated", False))


def read_rig(path: Path, changes: Mapping[str, Table] | None = None) -> Rig:
    """`changes` go over the file's own values, table by table."""
    table = read_toml(path)
    for name, values in (changes or {}).items():
        if isinstance(table.get(name, {}), dict):
            table[name] = table.get(name, {}) | values
    try:
        return replace(make_rig(table, path.parent), text=path.read_text("utf-8-sig"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def make_rig(table: Table, folder: Path = Path()) -> Rig:
    """From the contents of a rig file, whose paths are relative to `folder`."""
    with relative_to(folder):
        file = validated(_RigFile, table)

    def part(role: str, usual: str | None) -> Part:
        values = dict(getattr(file, role))
        name = values.pop("type", usual)
        if not isinstance(name, str):
            raise InputError(f'{role}.type: a name is required, such as "{usual or "simulated"}"')
        if role == "camera" and name in SIMULATED_CAMERAS:
            values.setdefault("seed", secrets.randbits(32))  # drawn here, so that a recording can state it
        if role == "analyzer" and SIMULATED_CAMERAS.get(file.camera["type"]) == name and ANALYSES[name][1]:
            values.setdefault("model", ANALYSES[name][1])
        made = Part(role, name, values, folder.absolute())
        made.load()
        return made

    camera = part("camera", None)
    simulated = camera.type in SIMULATED_CAMERAS
    deflector = part("deflector", "simulated" if simulated else "none")
    laser = file.laser
    _check_classes(camera.type, camera.load()[0], deflector.type, deflector.load()[0])
    if deflector.type not in _HARMLESS_DEFLECTORS:
        if laser.power_table is None:
            raise InputError("laser.power_table: a real deflector needs the power meter's readings")
        if isinstance(deflector.settings, RangeLimited):
            deflector.settings.check_volts(laser.max_deflection_v, laser.power_table[-1][0])
    elif laser.power_table is None:
        from rtcontrol_drivers.simulated.optics import power_meter_table

        laser = laser.model_copy(update={"power_table": power_meter_table()})
    for name in CAMERA_CONTROLS:
        if getattr(file.settings, name) is not None:
            raise InputError(f"settings.{name}: in a rig file this belongs under [camera]")
    try:
        live = file.settings.applied(laser)
    except InputError as error:
        raise InputError(f"settings.{error}") from None
    analyzer = part("analyzer", SIMULATED_CAMERAS.get(camera.type, "particles"))
    policy = part("policy", ANALYSES.get(analyzer.type, ANALYSES["particles"])[2])
    every_frame = getattr(analyzer.load()[0], "takes_every_frame", False) or _waits_for_analyzer(camera)
    return Rig(camera, analyzer, policy, deflector, laser, live, file.api, file.recording, every_frame)
