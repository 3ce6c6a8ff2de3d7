"""The analyzer that calls a lab's function on each frame. The function's other arguments are its settings."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from pydantic import Field

from rtcontrol.interfaces import value_table
from rtcontrol.interfaces.declarations import Output
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.frame_rate import next_frame_within_s
from rtcontrol.interfaces.messages import Frame, LiveSettings, Result, Sensor
from rtcontrol.interfaces.protocols import SLOW_ANALYSIS_S
from rtcontrol.interfaces.validation import Strict, parameters_of

_OVERDUE_MS = 200.0


class FunctionSettings(Strict):
    stale_after_ms: float | None = Field(
        None, gt=0, le=5000, description="The beam turns off if the result is older. Default: frame time + 200 ms"
    )


class FunctionAnalyzer:
    function: Callable[..., Any]
    max_analysis_s = SLOW_ANALYSIS_S
    takes_every_frame, provider, classes, outputs = False, "CPU", (), (Output(value_table.NAME, "table"),)

    def __init__(self, settings: FunctionSettings, sensor: Sensor) -> None:
        self._sensor, self._stale_after_ms = sensor, settings.stale_after_ms
        self._arguments = {name: value for name, value in settings if name not in FunctionSettings.model_fields}
        self.measures: tuple[str, ...] = ()  # the keys of the function's first result

    def analyse(self, frame: Frame, live: LiveSettings) -> Result | None:
        where = f"{type(self).__name__}, on frame {frame.stamps.frame},"
        try:
            values = self.function(frame.pixels, **self._arguments)
        except Exception as error:
            raise InputError(f"{where} raised {type(error).__name__}: {error}") from error
        if values is None:
            return None
        if not isinstance(values, Mapping) or not values:
            raise InputError(f"{where} returned {values!r:.60}, and must return a dict of numbers")
        self.measures = self.measures or tuple(values)
        for key, value in values.items():
            if not isinstance(key, str) or key in ("", "frame") or key not in self.measures:
                rule = "Keys must be names other than 'frame', and all must be in the first result"
                raise InputError(f"{where} returned the key {key!r}. {rule}")
            if not isinstance(value[()] if isinstance(value, np.ndarray) else value, Real | np.bool_ | None):
                raise InputError(f"{where} returned {value!r:.60} for {key!r}, which is not a number")
        stale_ms = self._stale_after_ms or 1000 * next_frame_within_s(self._sensor, frame.stamps, live) + _OVERDUE_MS
        table = value_table.of({key: values.get(key) for key in self.measures})
        return Result(frame.stamps, stale_ms / 1000, {value_table.NAME: table})


def analyzer_for(function: Callable[..., Any]) -> type:
    """`function` may be any callable object."""
    name = getattr(function, "__name__", type(function).__name__)
    try:
        settings = parameters_of(function, FunctionSettings)
    except Exception as error:
        raise InputError(f"{name} must take a frame, and then plain named parameters: {error}") from None
    return type(name, (FunctionAnalyzer,), {"Settings": settings, "function": staticmethod(function)})
