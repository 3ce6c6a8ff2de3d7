"""Generate a commented rig file from the settings models."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel, PydanticUserError, TypeAdapter

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import CAMERA_CONTROLS
from rtcontrol.interfaces.plugins import Plugin
from rtcontrol.laser.settings import LaserSettings, Settings
from rtcontrol.recording.requests import RecordingSettings
from rtcontrol.runtime.pairing import default_policy, demo_defaults, settings_model
from rtcontrol.runtime.rig import ApiSettings, check_pairing

REQUIRED = "REQUIRED"
_COMMENT_COLUMN = 38
_HEAD = """\
# A rig for `rtcontrol run`. To set a key, remove the # before it.
# Each shows its default, or an example where it has none. Paths are relative to this file.
version = 1
"""


def rig_template(analysis: str, camera: str, deflector: str) -> str:
    """Values that must be measured stay unset, so that no rig runs on example numbers."""
    analyzer = Plugin("analyzer", analysis, {}, Path())
    if camera == "simulated" and analyzer.analysis.demo:
        camera = analyzer.analysis.demo.camera
    names = {"camera": camera, "policy": default_policy(analyzer), "deflector": deflector}
    source, policy, output = (Plugin(role, name, {}, Path()) for role, name in names.items())
    real, lines = check_pairing(source, output), [_HEAD]
    for part in (source, analyzer, policy, output):
        set_keys = demo_defaults(analysis, camera) if part is analyzer else {}
        lines += [f"[{part.role}]", f"type = {_toml(part.type)}", *_keys(part.kind.Settings, set_keys), ""]
    laser = {"power_table": None, "calibration": "calibration.json"} if real else {}
    lines += ["[laser]", *_keys(LaserSettings, laser), "", "[settings]", *_keys(settings_model(analyzer, policy)), ""]
    lines += ["[recording]", *_keys(RecordingSettings), "", "[api]", *_keys(ApiSettings), ""]
    return "\n".join(lines)


def _keys(model: type[BaseModel], needed: Mapping[str, Any] = {}, prefix: str = "") -> Iterator[str]:
    """`needed` maps the keys that this rig requires to their values, or to None if unknown."""
    for name, field in model.model_fields.items():
        if issubclass(model, Settings) and name in CAMERA_CONTROLS:
            continue
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        if isinstance(default, BaseModel):
            yield from _keys(type(default), prefix=f"{prefix}{name}.")
            continue
        is_example = default in (None, [], {}) and bool(field.examples)
        value = needed.get(name) or (field.examples[0] if is_example and field.examples else default)
        required = field.is_required() or (name in needed and needed[name] is None)
        mark = REQUIRED if required else "Example" if is_example and name not in needed else None
        line = f"{'' if needed.get(name) else '# '}{prefix}{name} = {'…' if value is None else _toml(value)}"
        comment = ". ".join(filter(None, (mark, field.description)))
        yield f"{line:<{_COMMENT_COLUMN}} # {comment}" if comment else line


def _toml(value: Any) -> str:
    try:
        plain = TypeAdapter(type(value)).dump_python(value, mode="json")
        return str(tomlkit.item([[plain]]).as_string()[2:-2])  # within a list, tables are inline
    except (PydanticUserError, ValueError) as error:
        raise InputError(f"A default cannot be written as TOML: {error}") from None
