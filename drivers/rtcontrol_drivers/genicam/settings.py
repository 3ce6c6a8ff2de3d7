"""The `[camera]` table for a GenICam camera."""

from typing import Self

from pydantic import Field, model_validator

from rtcontrol.interfaces.rig_paths import RigPath
from rtcontrol_drivers.device_settings import DeviceCameraSettings, Value


class GenICamSettings(DeviceCameraSettings):
    producer: RigPath | None = Field(
        None, description="The vendor's .cti file. Default: search GENICAM_GENTL64_PATH", examples=["vendor.cti"]
    )
    serial: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        description="Serial number, if there are several cameras",
        examples=["40012345"],
    )
    fps: float | None = Field(None, gt=0, description="Frame rate, or the expected trigger rate", examples=[200.0])
    pixel_format: str | None = Field(None, description="Default: a monochrome format", examples=["Mono12"])
    trigger: str | None = Field(None, description="TriggerSource. Default: free-running", examples=["Line1"])
    features: dict[str, Value] = Field(
        {},
        description="Other features, set in order; true runs a command",
        examples=[{"TriggerActivation": "RisingEdge"}],
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.trigger is not None and self.fps is None:
            raise ValueError("a trigger needs fps, the rate at which it will fire")
        if self.features.get("ReverseX") or self.features.get("ReverseY"):
            raise ValueError("a mirrored image would send a calibrated beam to the wrong side")
        return self
