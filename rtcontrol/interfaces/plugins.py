"""A plug-in named in a rig file."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.declarations import Analysis
from rtcontrol.interfaces.discovery import load
from rtcontrol.interfaces.errors import InputError, error_prefix
from rtcontrol.interfaces.rig_paths import code_name, relative_to
from rtcontrol.interfaces.validation import validated

_GROUPS = {"analyzer": ("analyzers", "analyses"), "policy": ("policies",)}


@dataclass(frozen=True)
class Plugin:
    """A plug-in and its settings as plain values, so that only the process that runs it need import it."""

    role: str
    type: str
    values: dict[str, Any]
    folder: Path

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    @cached_property
    def _target(self) -> Any:
        with relative_to(self.folder), error_prefix(f"{self.role}.type"):
            return load(code_name(self.type), *_GROUPS.get(self.role, (f"{self.role}s",)))

    @property
    def analysis(self) -> Analysis:
        """An analyzer's declaration. A rig file may name the declaration, a class or a function."""
        return self._target if isinstance(self._target, Analysis) else Analysis(self._target)

    @cached_property
    def kind(self) -> Any:
        """The plug-in's class."""
        kind = load(self.analysis.analyzer) if self.role == "analyzer" else self._target
        if self.role == "analyzer" and callable(kind) and not inspect.isclass(kind):
            kind = load("function", "adapters")(kind)
        if not hasattr(kind, "Settings"):
            raise InputError(f"{self.role}.type: {self.type} is not a valid {self.role}: it has no Settings model")
        return kind

    @cached_property
    def settings(self) -> Any:
        with relative_to(self.folder):
            return validated(self.kind.Settings, self.values, self.role)

    def build(self, *context: object) -> Any:
        return self.kind(self.settings, *context)
