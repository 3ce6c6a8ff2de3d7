"""A validated rig file: camera, analyzer, policy, deflector and laser limits."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, IPvAnyAddress

from rtcontrol.interfaces.discovery import default_analysis, demo_cameras
from rtcontrol.interfaces.errors import InputError, error_prefix
from rtcontrol.interfaces.messages import CAMERA_CONTROLS, LiveSettings, Sensor
from rtcontrol.interfaces.plugins import Plugin
from rtcontrol.interfaces.protocols import DriverMembers, DriverSettingsMembers, Playable, Strict, optional
from rtcontrol.interfaces.rig_paths import RigPath, relative_to
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.settings import LaserSettings, Settings
from rtcontrol.recording.requests import RecordingSettings
from rtcontrol.runtime.pairing import check_needs, default_policy, demo_defaults, settings_model
from rtcontrol.storage.toml import read_toml

Table = dict[str, Any]

_DEFLECTORS_WITHOUT_LASER = ("simulated", "none")


class ApiSettings(Strict):
    port: int = Field(8000, ge=0, le=65535, description="HTTP port; 0 picks a free one")
    host: IPvAnyAddress = Field(ip_address("127.0.0.1"), description="Any address but loopback requires the token")
    names: list[str] = Field([], description="Other host names of this computer", examples=[["scope.lab"]])
    token_file: RigPath | None = Field(None, description="Keeps the token over restarts", examples=["token"])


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
    camera: Plugin
    analyzer: Plugin
    policy: Plugin
    deflector: Plugin
    laser: LaserSettings
    live: LiveSettings
    api: ApiSettings
    recording: RecordingSettings
    # These are stored, so that a process need not import another stage's plug-in to know them.
    is_simulated: bool
    is_replay: bool
    takes_every_frame: bool  # the analyzer takes every frame, and the controller every result
    drops_no_frame: bool  # the camera is a replay that waits for the analyzer
    view: Path | None  # the analysis's dashboard view
    adds_settings: bool  # a plug-in has live settings of its own
    text: str = ""  # the rig file's text, if any

    def settings_model(self) -> type[Settings]:
        """The model of `PATCH /settings`. Imports the analyzer only if a plug-in adds settings."""
        return settings_model(self.analyzer, self.policy) if self.adds_settings else Settings

    @property
    def has_deflector(self) -> bool:
        return self.deflector.type != "none"

    @property
    def has_real_deflector(self) -> bool:
        return self.deflector.type not in _DEFLECTORS_WITHOUT_LASER

    @property
    def wiring(self) -> str | None:
        """The deflector settings that a calibration depends on."""
        return optional(DriverSettingsMembers, self.deflector.settings).wiring

    @property
    def needs_token(self) -> bool:
        return self.has_real_deflector or not self.api.host.is_loopback

    def check_sensor(self, sensor: Sensor) -> None:
        """Check again once the camera is open, since a driver may wrap the simulator or a replay."""
        if not sensor.sees_the_sample:
            _require_no_laser(sensor.name, self.deflector)


def check_pairing(camera: Plugin, deflector: Plugin) -> bool:
    """Returns whether the deflector is real. Checks go by class, since one class may have many names."""
    if deflector.type == "simulated" and not _simulates(camera.kind):
        raise InputError("deflector.type: the simulated deflector needs the simulated camera")
    if _simulates(camera.kind) or issubclass(camera.kind, Playable):
        _require_no_laser(camera.type, deflector)
    return deflector.type not in _DEFLECTORS_WITHOUT_LASER


def _require_no_laser(camera: str, deflector: Plugin) -> None:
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
    with error_prefix(path):
        return replace(make_rig(table, path.parent), text=path.read_text("utf-8-sig"))


def make_rig(table: Table, folder: Path = Path()) -> Rig:
    """Build a rig from a rig file's contents. Paths are relative to `folder`."""
    with relative_to(folder):
        file = validated(_RigFile, table)

    def part(role: str, default: str | None) -> Plugin:
        values = dict(getattr(file, role))
        if not isinstance(name := values.pop("type", default), str):
            raise InputError(f'{role}.type: a name is required, such as "{default or "simulated"}"')
        if role == "camera" and name in demo_cameras():
            values.setdefault("seed", secrets.randbits(32))  # drawn here, so that a recording can state it
        if role == "analyzer":
            values = demo_defaults(name, file.camera["type"]) | values
        plugin = Plugin(role, name, values, folder.absolute())
        plugin.settings  # noqa: B018 (this checks them)
        return plugin

    camera = part("camera", None)
    deflector, laser = part("deflector", "simulated" if camera.type in demo_cameras() else "none"), file.laser
    if check_pairing(camera, deflector):
        if laser.power_table is None:
            raise InputError("laser.power_table: a real deflector needs the power meter's readings")
        if check_volts := optional(DriverSettingsMembers, deflector.settings).check_volts:
            check_volts(laser.max_deflection_v, laser.power_table[-1][0])
    elif laser.power_table is None:
        from rtcontrol_drivers.simulated.optics import power_meter_table

        laser = laser.model_copy(update={"power_table": power_meter_table()})
    analyzer = part("analyzer", demo_cameras().get(camera.type) or default_analysis())
    policy = part("policy", default_policy(analyzer))
    check_needs(analyzer, policy)
    settings = validated(model := settings_model(analyzer, policy), file.settings, "settings")
    for name in CAMERA_CONTROLS:
        if getattr(settings, name) is not None:
            raise InputError(f"settings.{name}: in a rig file this belongs under [camera]")
    try:
        live = settings.applied(laser)
    except InputError as error:
        raise InputError(f"settings.{error}") from None
    is_replay = issubclass(camera.kind, Playable)
    waits = is_replay and optional(DriverSettingsMembers, camera.settings).every_frame
    every_frame = waits or getattr(analyzer.kind, "takes_every_frame", False)
    derived = _simulates(camera.kind), is_replay, every_frame, waits, analyzer.analysis.view
    return Rig(
        camera, analyzer, policy, deflector, laser, live, file.api, file.recording, *derived, model is not Settings
    )
