"""Find a lab's code, or ours, by its name in a rig file."""

import importlib.util
import pkgutil
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.rig_paths import code_name, relative_to
from rtcontrol.interfaces.validation import validated


def load(name: str, group: str = "") -> Any:
    """An entry point of `rtcontrol.<group>`, or `module:name`, or `file.py:name`."""
    if ":" not in name:
        known = entry_points(group=f"rtcontrol.{group}")
        if name not in known.names:
            choices = ", ".join([*map(repr, sorted(known.names)), "`module:name`"])
            raise InputError(f"{name!r} is unknown. Give {choices} or `file.py:name`.")
        return known[name].load()
    source, _, attribute = name.rpartition(":")
    try:
        if not source.endswith(".py"):
            return pkgutil.resolve_name(name)
        spec = importlib.util.spec_from_file_location(f"rtcontrol_plugin_{Path(source).stem}", source)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, attribute)
    except Exception as error:
        raise InputError(f"cannot load {name}: {type(error).__name__}: {error}") from error


def load_plugin(role: str, name: str) -> Any:
    try:
        kind = load(code_name(name), "policies" if role == "policy" else f"{role}s")
    except InputError as error:
        raise InputError(f"{role}.type: {error}") from None
    if not hasattr(kind, "Settings"):
        raise InputError(f"{role}.type: {name} is not a {role}, because it has no Settings model")
    return kind


@dataclass(frozen=True)
class Part:
    """A plug-in and its settings as plain values, so that only the process that runs it need import it."""

    role: str
    type: str
    values: dict[str, Any]
    folder: Path

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    def load(self) -> tuple[Any, Any]:
        """The class, and its settings."""
        return self._loaded

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with relative_to(self.folder):
            kind = load_plugin(self.role, self.type)
            return kind, validated(kind.Settings, self.values, self.role)

    @property
    def settings(self) -> Any:
        return self.load()[1]

    def build(self, *context: object) -> Any:
        kind, settings = self.load()
        return kind(settings, *context)
