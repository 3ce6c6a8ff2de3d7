"""Find a lab's code, or ours, by its name in a rig file."""

import importlib.util
import pkgutil
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.errors import InputError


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
