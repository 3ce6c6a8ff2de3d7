"""A validated rig file: camera, analyzer, policy, deflector and laser limits."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, IPvAnyAddress

from rtcontrol.interfaces.discovery import default_analysis, demo_cameras
from rtcontrol.interfaces.errors import InputError, naming
from rtcontrol.interfaces.messages import CAMERA_CONTROLS, LiveSettings, Sensor
from rtcontrol.interfaces.plugins import Part
from rtcontrol.interfaces.protocols import (
    DriverMembers,
    DriverSettingsMembers,
    Playable,
    RangeLimited,
    Strict,
    optional,
)
from rtcontrol.interfaces.rig_paths import RigPath, relative_to
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.settings import LaserSettings, Settings
from rtcontrol.recording.requests import RecordingSettings
from rtcontrol.runtime.pairing import check_needs, default_policy, demo_defaults, settings_model
from rtcontrol.storage.toml import read_toml

Table = dict[str, Any]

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
    settings: Table = {}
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
    takes_every_frame: bool  # the analyzer takes every frame, and the controller every result
    view: Path | None  # the analysis's dashboard view
    text: str = ""  # the rig file's text, if any

    def settings_model(self) -> type[Settings]:
        """The model of `PATCH /settings`. Imports the analyzer only if a plug-in adds settings."""
        return settings_model(self.analyzer, self.policy) if self.live.own else Settings

    @property
    def is_simulated(self) -> bool:
        return _simulates(self.camera.kind)

    @property
    def has_deflector(self) -> bool:
        return self.deflector.type != "none"

    @property
    def has_real_deflector(self) -> bool:
        return self.deflector.type not in _HARMLESS_DEFLECTORS

    @property
    def wiring(self) -> str | None:
        """The deflector settings that a calibration depends on."""
        return optional(DriverSettingsMembers, self.deflector.settings).wiring

    @property
    def is_replay(self) -> bool:
        return issubclass(self.camera.kind, Playable)

    @property
    def drops_no_frame(self) -> bool:
        """Whether the camera is a replay that waits for the analyzer."""
        return _waits_for_analyzer(self.camera)

    @property
    def needs_token(self) -> bool:
        return self.has_real_deflector or not self.api.host.is_loopback

    def check_sensor(self, sensor: Sensor) -> None:
        """Check again once the camera is open, since a driver may wrap the simulator or a replay."""
        if not sensor.sees_the_sample:
            _require_no_laser(sensor.name, self.deflector)


def _waits_for_analyzer(camera: Part) -> bool:
    return issubclass(camera.kind, Playable) and optional(DriverSettingsMembers, camera.settings).every_frame


def check_pairing(camera: Part, deflector: Part) -> bool:
    """Returns whether the deflector is real. Checks go by class, since one class may have many names."""
    if deflector.type == "simulated" and not _simulates(camera.kind):
        raise InputError("deflector.type: the simulated deflector needs the simulated camera")
    if _simulates(camera.kind) or issubclass(camera.kind, Playable):
        _require_no_laser(camera.type, deflector)
    return deflector.type not in _HARMLESS_DEFLECTORS


def _require_no_laser(camera: str, deflector: Part) -> None:
    if deflector.type != "none" and not _simulates(deflector.kind):
        raise InputError(
            f"deflector.type: a {camera} camera does not see the sample, so it cannot drive a real deflector"
        )


def _simulates(driver: type) -> bool:
    return optional(DriverMembers, driver).simulated


def read_rig(path: Path, changes: Mapping[str, Table] | None = None) -> Rig:
    """`changes` override the file's values, table by table."""
    table = read_toml(path)
    for name, values in (changes or {}).items():
        if isinstance(table.get(name, {}), dict):
            table[name] = table.get(name, {}) | values
    with naming(path):
        return replace(make_rig(table, path.parent), text=path.read_text("utf-8-sig"))


def make_rig(table: Table, folder: Path = Path()) -> Rig:
    """Build a rig from a rig file's contents. Paths are relative to `folder`."""
    with relative_to(folder):
        file = validated(_RigFile, table)

    def part(role: str, usual: str | None) -> Part:
        values = dict(getattr(file, role))
        if not isinstance(name := values.pop("type", usual), str):
            raise InputError(f'{role}.type: a name is required, such as "{usual or "simulated"}"')
        if role == "camera" and name in demo_cameras():
            values.setdefault("seed", secrets.randbits(32))  # drawn here, so that a recording can state it
        if role == "analyzer":
            values = demo_defaults(name, file.camera["type"]) | values
        made = Part(role, name, values, folder.absolute())
        made.settings  # noqa: B018 (this checks them)
        return made

    camera = part("camera", None)
    deflector, laser = part("deflector", "simulated" if camera.type in demo_cameras() else "none"), file.laser
    if check_pairing(camera, deflector):
        if laser.power_table is None:
            raise InputError("laser.power_table: a real deflector needs the power meter's readings")
        if isinstance(deflector.settings, RangeLimited):
            deflector.settings.check_volts(laser.max_deflection_v, laser.power_table[-1][0])
    elif laser.power_table is None:
        from rtcontrol_drivers.simulated.optics import power_meter_table

        laser = laser.model_copy(update={"power_table": power_meter_table()})
    analyzer = part("analyzer", demo_cameras().get(camera.type) or default_analysis())
    policy = part("policy", default_policy(analyzer))
    check_needs(analyzer, policy)
    settings = validated(settings_model(analyzer, policy), file.settings, "settings")
    for name in CAMERA_CONTROLS:
        if getattr(settings, name) is not None:
            raise InputError(f"settings.{name}: in a rig file this belongs under [camera]")
    try:
        live = settings.applied(laser)
    except InputError as error:
        raise InputError(f"settings.{error}") from None
    every_frame = getattr(analyzer.kind, "takes_every_frame", False) or _waits_for_analyzer(camera)
    view = analyzer.analysis.view
    return Rig(camera, analyzer, policy, deflector, laser, live, file.api, file.recording, every_frame, view)
