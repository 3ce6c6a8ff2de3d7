"""Find plug-ins by name. `rtcontrol --help` loads this module, so it has no slow imports."""

import contextlib
import importlib.util
import pkgutil
import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.declarations import Analysis, Demo
from rtcontrol.interfaces.errors import InputError

_all_entry_points = cache(entry_points)


def installed(*groups: str) -> dict[str, EntryPoint]:
    """The entry points of each `rtcontrol.<group>`."""
    return {each.name: each for group in groups for each in _all_entry_points().select(group=f"rtcontrol.{group}")}


def load(name: Any, *groups: str) -> Any:
    """Load an entry point of `groups`, `module:name` or `file.py:name`. A non-string is returned unchanged."""
    if not isinstance(name, str):
        return name
    if ":" not in name and name not in installed(*groups):
        choices = ", ".join([*map(repr, sorted(installed(*groups))), "`module:name`"])
        raise InputError(f"{name!r} is unknown. Give {choices} or `file.py:name`.")
    source, _, attribute = name.rpartition(":")
    try:
        if not source.endswith(".py"):
            return pkgutil.resolve_name(name) if source else installed(*groups)[name].load()
        # The file's folder goes last in `sys.path`, so that its modules cannot shadow a library.
        if (folder := str(Path(source).absolute().parent)) not in sys.path:
            sys.path.append(folder)
        spec = importlib.util.spec_from_file_location(f"rtcontrol_plugin_{Path(source).stem}", source)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, attribute)
    except Exception as error:
        raise InputError(f"cannot load {name}: {type(error).__name__}: {error}") from error


@cache
def installed_analyses() -> dict[str, Analysis]:
    """The default comes first. An analysis that fails to load is left out, and raises only when requested."""
    found = {}
    for name in installed("analyses"):
        with contextlib.suppress(InputError):
            if isinstance(analysis := load(name, "analyses"), Analysis):
                found[name] = analysis
    return dict(sorted(found.items(), key=lambda item: not item[1].is_default))


def default_analysis() -> str:
    return next(iter(installed_analyses()))


def demo_cameras() -> dict[str, str]:
    """Maps each demo camera to the name of its analysis."""
    return {each.demo.camera: name for name, each in installed_analyses().items() if each.demo}


def demo_of(name: str) -> Demo:
    if not (name in installed_analyses() and (demo := installed_analyses()[name].demo)):
        raise InputError(f"There is no demo {name!r}. The demos are {', '.join(demo_cameras().values())}.")
    return demo


def built_in_policies() -> dict[str, Any]:
    return {name: each.load() for name, each in installed("policies").items() if each.module.startswith("rtcontrol.")}
