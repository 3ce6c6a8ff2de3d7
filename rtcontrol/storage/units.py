"""Convert lengths to µm and times to seconds."""

import math
from typing import Any

_UM = {"nm": 1e-3, "nanometer": 1e-3, "mm": 1e3, "millimeter": 1e3, "cm": 1e4, "m": 1e6, "meter": 1e6}
_UM |= dict.fromkeys(("um", "\u00b5m", "\u03bcm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), 1.0)
_S = {"ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3, "min": 60.0, "minute": 60.0, "h": 3600.0, "hour": 3600.0}
_S |= dict.fromkeys(("s", "sec", "second"), 1.0) | dict.fromkeys(("us", "\u00b5s", "\u03bcs", "microsecond"), 1e-6)


def in_um(value: float | str | None, unit: str | None) -> float | None:
    """None unless the value is positive and the unit is known."""
    return _scaled(value, _UM.get(str(unit).lower()))


def in_s(value: float | str | None, unit: str | None) -> float | None:
    return _scaled(value, _S.get(str(unit).lower()))


def resolution_tags(pixel_size_um: float) -> dict[str, Any]:
    """The keywords with which tifffile stores a pixel size."""
    return {"resolution": (1e4 / pixel_size_um,) * 2, "resolutionunit": "CENTIMETER"}


def _scaled(value: float | str | None, factor: float | None) -> float | None:
    return float(value) * factor if value and factor and 0 < float(value) < math.inf else None
