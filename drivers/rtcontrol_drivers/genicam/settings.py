"""The `[camera]` table for a GenICam camera."""

from typing import Self

from pydantic import Field, model_validator

from rtcontrol.interfaces.rig_paths import RigPath
from rtcontrol_drivers.device_settings import DeviceCameraSettings, Value


class GenICamSettings(DeviceCameraSettings):
    producer: RigPath | None = Field(
        None, description="The vendor's .cti file; unset, those in GENICAM_GENTL64_PATH", examples=["vendor.cti"]
    )
    serial: str | None = Field(
        None, coerce_numbers_to_str=True, description="Needed if there are several cameras", examples=["40012345"]
    )
    fps: float | None = Field(None, gt=0, description="With a trigger, the rate to expect", examples=[200.0])
    pixel_format: str | None = Field(None, description="Unset, a grey one", examples=["Mono12"])
    trigger: str | None = Field(
        None, description="The TriggerSource; unset, the camera runs freely", examples=["Line1"]
    )
    features: dict[str, Value] = Field(
        {},
        description="Any others, set in this order; true runs a command",
        examples=[{"TriggerActivation": "RisingEdge"}],
    )

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.trigger is not None and self.fps is None:
            raise ValueError("a trigger needs fps, the rate at which it will fire")
        if self.features.get("ReverseX") or self.features.get("ReverseY"):
            raise ValueError("a mirrored image would send a calibrated beam to the wrong side")
        return self
