"""Settings common to real cameras, and a check that a camera accepted a setting."""

import math
from typing import Annotated

from pydantic import Field

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.protocols import CameraSettings

Value = bool | int | float | str
_Offset = Annotated[int, Field(ge=0)]
_Side = Annotated[int, Field(ge=16, le=8192)]


class DeviceCameraSettings(CameraSettings):
    exposure_ms: float | None = Field(None, gt=0, description="Exposure time. Default: unchanged", examples=[1.0])
    gain: float | None = Field(None, description="Gain in the camera's unit. Default: unchanged", examples=[0.0])
    binning: int = Field(1, ge=1, le=16, description="Binning factor for both axes")
    roi_px: tuple[_Offset, _Offset, _Side, _Side] | None = Field(
        None, description="Left, top, width and height in binned pixels. Default: all", examples=[[0, 0, 512, 512]]
    )


def verify(name: str, wanted: Value, actual: Value, step: float = 0.0) -> None:
    """Check a value that was read back. Cameras round floats; other types must match exactly."""
    if isinstance(actual, float) and not isinstance(wanted, str):
        taken = math.isclose(actual, wanted, rel_tol=0.05, abs_tol=step)
    else:
        taken = actual == wanted
    if not taken:
        raise InputError(f"{name}: the camera was set to {wanted!r}, but has {actual!r}. Another setting may limit it.")
