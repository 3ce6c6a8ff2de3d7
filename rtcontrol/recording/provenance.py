"""The rig files that a recording stores. They are read at start-up, since they may be edited later."""

import hashlib
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomlkit
from pydantic import BaseModel

from rtcontrol.inference.shipped import model_path
from rtcontrol.laser.calibration import Calibration
from rtcontrol.runtime.rig import Rig
from rtcontrol.storage.recording.layout import CALIBRATION, CODE, ORIGINAL_RIG, RIG


class Provenance(NamedTuple):
    facts: dict[str, Any]  # for the manifest
    files: dict[str, bytes]  # by their path in the recording


def provenance_of(rig: Rig, calibration: Calibration | None) -> Provenance:
    """`rig.toml` has every default filled in, and names the recording's own copies of the calibration and the code."""
    files = {ORIGINAL_RIG: rig.text.encode()} if rig.text else {}
    copies: dict[Path, str] = {}

    def keep(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: keep(each) for key, each in value.items()}
        source, _, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
        if not source.endswith(".py") or not (path := rig.camera.folder / Path(source).expanduser()).is_file():
            return value
        if path not in copies:
            is_taken = f"{CODE}/{path.name}" in files
            copies[path] = f"{CODE}/{len(copies)}/{path.name}" if is_taken else f"{CODE}/{path.name}"
            files[copies[path]] = path.read_bytes()
            for each in _imported_from(path.parent):
                files.setdefault((Path(copies[path]).parent / each).as_posix(), (path.parent / each).read_bytes())
        return f"{copies[path]}:{name}"

    parts = (rig.camera, rig.analyzer, rig.policy, rig.deflector)
    tables = {part.role: keep({"type": part.type} | _plain(part.settings)) for part in parts}
    tables["laser"] = _plain(rig.laser)
    tables["laser"].pop("calibration", None)
    if "alignment_power_mw" not in rig.laser.model_fields_set:
        tables["laser"]["alignment_power_mw"] = rig.laser.alignment_cap_mw
    if calibration:
        files[CALIBRATION] = msgspec.json.format(msgspec.json.encode(calibration))
        tables["laser"]["calibration"] = CALIBRATION
    files[RIG] = tomlkit.dumps({"version": 1} | tables).encode()
    model = tables["analyzer"].get("model")
    facts = {
        "software": f"rtcontrol {version('rtcontrol')}",
        "model": model,
        "model_sha256": model_hash(model) if isinstance(model, str) else None,
        "seeds": {role: table["seed"] for role, table in tables.items() if "seed" in table},
    }
    return Provenance(facts, files)


def _imported_from(folder: Path) -> Iterator[Path]:
    """The modules imported from a plug-in's folder, as relative paths."""
    tops = {path.stem for path in folder.glob("*")}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in tops and not name.startswith("rtcontrol"):
            for each in Path(*name.split(".")).with_suffix(".py"), Path(*name.split("."), "__init__.py"):
                if getattr(module, "__file__", None) == str(folder / each):
                    yield each


def model_hash(name: str) -> str | None:
    """None if the name is not a model file, as a custom analyzer may allow."""
    try:
        return hashlib.sha256(model_path(name).read_bytes()).hexdigest()
    except ValueError:
        return None


def _plain(settings: BaseModel) -> dict[str, Any]:
    return settings.model_dump(mode="json", by_alias=True, exclude_none=True)
