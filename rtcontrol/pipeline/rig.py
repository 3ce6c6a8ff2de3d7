"""A rig file, checked once: which camera, analyzer, policy and deflector, and the laser's limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from rtcontrol.control.settings import LaserSettings, Settings
from rtcontrol.interfaces import plugins
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import LiveSettings
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.interfaces.rig_paths import code_name, relative_to
from rtcontrol.interfaces.validation import validated
from rtcontrol.storage.toml import read_toml

Table = dict[str, Any]

_HARMLESS_DEFLECTORS = ("simulated", "none")


class ApiSettings(Strict):
    port: int = Field(8000, ge=0, le=65535, description="0 takes any free one")


class _RigFile(Strict):
    version: Literal[1] = 1
    camera: Table
    analyzer: Table = {}
    policy: Table = {}
    deflector: Table = {}
    laser: LaserSettings = LaserSettings()
    settings: Settings = Settings()
    api: ApiSettings = ApiSettings()


@dataclass(frozen=True)
class Part:
    """A plug-in and its settings as plain values, so that only the process that runs it need import it."""

    role: str
    type: str
    values: Table
    folder: Path

    def load(self) -> tuple[Any, Any]:
        """The class, and its settings."""
        with relative_to(self.folder):
            try:
                kind = plugins.load(code_name(self.type), "policies" if self.role == "policy" else f"{self.role}s")
            except InputError as error:
                raise InputError(f"{self.role}.type: {error}") from None
            if not hasattr(kind, "Settings"):
                raise InputError(
                    f"{self.role}.type: {self.type} is not a {self.role}, because it has no Settings model"
                )
            return kind, validated(kind.Settings, self.values, self.role)

    @property
    def settings(self) -> Any:
        return self.load()[1]

    def build(self, *context: object) -> Any:
        kind, settings = self.load()
        return kind(settings, *context)


@dataclass(frozen=True)
class Rig:
    camera: Part
    analyzer: Part
    policy: Part
    deflector: Part
    laser: LaserSettings
    live: LiveSettings
    port: int

    @property
    def is_simulated(self) -> bool:
        return self.camera.type == "simulated"

    @property
    def has_real_deflector(self) -> bool:
        return self.deflector.type not in _HARMLESS_DEFLECTORS


def read_rig(path: Path, changes: Mapping[str, Table] | None = None) -> Rig:
    """`changes` go over the file's own values, table by table."""
    table = read_toml(path)
    for name, values in (changes or {}).items():
        if isinstance(table.get(name, {}), dict):
            table[name] = table.get(name, {}) | values
    try:
        return make_rig(table, path.parent)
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
        made = Part(role, name, values, folder.absolute())
        made.load()
        return made

    camera = part("camera", None)
    simulated = camera.type == "simulated"
    deflector = part("deflector", "simulated" if simulated else "none")
    if deflector.type == "simulated" and not simulated:
        raise InputError("deflector.type: the simulated deflector needs the simulated camera")
    laser = file.laser
    if deflector.type not in _HARMLESS_DEFLECTORS:
        if camera.type in ("simulated", "replay"):
            raise InputError(
                f"deflector.type: a {camera.type} camera does not see the sample, so it cannot drive a real deflector"
            )
        if laser.power_table is None:
            raise InputError("laser.power_table: a real deflector needs the power meter's readings")
    elif laser.power_table is None:
        from rtcontrol_drivers.simulated.optics import power_meter_table

        laser = laser.model_copy(update={"power_table": power_meter_table()})
    try:
        live = file.settings.applied(laser)
    except InputError as error:
        raise InputError(f"settings.{error}") from None
    return Rig(camera, part("analyzer", "particles"), part("policy", "steer"), deflector, laser, live, file.api.port)
