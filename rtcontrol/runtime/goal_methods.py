"""The methods that set goals, which `Client` and `Simulation` share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.pattern_files import read_pattern

Body = Mapping[str, Any]


class GoalMethods(ABC):
    """Each method takes the fields of its HTTP request, as a dict or as keywords. No argument clears that goal."""

    @abstractmethod
    def send_goal(self, slot: str, body: Body | None) -> None:
        """Set any goal. `slot` is its name in `Goal`."""

    def set_pattern(self, pattern: ArrayLike | Body | Path | None = None, /, **fields: Any) -> None:
        """As `PUT /pattern`. Also takes targets (n, 2) in µm, or a CSV or JSON file."""
        if isinstance(pattern, str | Path):
            pattern = read_pattern(Path(pattern))
        if (columns := getattr(pattern, "columns", None)) is not None:  # a table's columns may be in any order
            if not {"x_um", "y_um"} <= set(columns):
                raise InputError("A table of targets needs the columns x_um and y_um.")
            pattern = np.asarray(cast(Any, pattern)[["x_um", "y_um"]])
        self._set("pattern", "targets_um", pattern, fields)

    def set_rule(self, name: str | Body | None = None, /, **fields: Any) -> None:
        """As `PUT /rule`."""
        self._set("rule", "name", name, fields)

    def set_velocities(self, velocities_um_s: Mapping[int, ArrayLike], expires_s: float = 0.5) -> None:
        """As `PUT /velocities`."""
        by_track = {int(track): velocity for track, velocity in velocities_um_s.items()}
        self.send_goal("velocities", {"velocities_um_s": by_track, "expires_s": expires_s})

    def set_regulation(self, set_point: float | Body | None = None, /, **fields: Any) -> None:
        """As `PUT /regulation`."""
        self._set("regulation", "set_point", set_point, fields)

    def set_goal(self, body: Body | None = None, /, **fields: Any) -> None:
        """As `PUT /goal`, for a policy with its own goal type."""
        self.send_goal("own", {**(body or {}), **fields} or None)

    def _set(self, slot: str, key: str, first: Any, fields: Body) -> None:
        """`first` is a whole body, or the value of `key`."""
        body = first if isinstance(first, Mapping) else {} if first is None else {key: first}
        fields = {name: value for name, value in fields.items() if name != key or value is not None}
        self.send_goal(slot, {**body, **fields} or None)
