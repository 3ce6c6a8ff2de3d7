"""The laser's limits, which the rig file fixes, and the settings that may change within them."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from rtcontrol.geometry.regions import Region
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import LiveSettings
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.interfaces.rig_paths import RigPath

NonNegative = Annotated[float, Field(ge=0)]


class LaserSettings(Strict):
    power_table: list[tuple[NonNegative, NonNegative]] | None = Field(
        None,
        min_length=2,
        description="Rows of amplitude volts and mW at the sample, with the beam undeflected",
        examples=[[[0, 0], [0.5, 0.4], [1, 1.2]]],
    )
    max_power_mw: float = Field(1.0, gt=0, description="Upper limit of settings.power_mw")
    max_particle_power_mw: float = Field(0.5, gt=0, description="Upper limit of settings.particle_power_mw")
    alignment_power_mw: float = Field(0.1, gt=0, description="Maximum power of the uncalibrated beam")
    max_deflection_v: float = Field(1.0, gt=0, le=10, description="Maximum x and y volts from the undeflected beam")
    keep_out: list[Region] = Field(
        [], max_length=100, description="Regions without any spot", examples=[[{"center_um": [5, 5], "radius_um": 2}]]
    )
    policy_budget_ms: float = Field(25.0, gt=0, description="The beam turns off if a policy step takes longer")
    calibration: RigPath | None = Field(
        None, description="The file that `rtcontrol calibrate` writes", examples=["calibration.json"]
    )
    objective: str = Field("", description="The objective's name. A calibration is valid for one objective")

    @property
    def alignment_cap_mw(self) -> float:
        """The alignment power, limited to the overall maximum."""
        return min(self.alignment_power_mw, self.max_power_mw)

    @field_validator("power_table")
    @classmethod
    def _rises_from_zero(cls, rows: list[tuple[float, float]] | None) -> list[tuple[float, float]] | None:
        if rows and (rows[0][0] != 0 or any(b[0] <= a[0] or b[1] <= a[1] for a, b in pairwise(rows))):
            raise ValueError("must start at 0 V, and both columns must rise. End it at the highest reading")
        return rows

    @model_validator(mode="after")
    def _alignment_is_within_the_limit(self) -> Self:
        if "alignment_power_mw" in self.model_fields_set and self.alignment_power_mw > self.max_power_mw:
            raise ValueError("alignment_power_mw is above max_power_mw")
        return self


class Settings(Strict):
    """The `[settings]` table of a rig file, and the body of `PATCH /settings`."""

    model_config = ConfigDict(strict=True, json_schema_extra={"examples": [{"power_mw": 0.5, "focus_offset_um": 0.55}]})

    power_mw: float = Field(1.0, ge=0, description="Total power of all spots, at the sample")
    particle_power_mw: float = Field(0.4, ge=0, description="Maximum mean power for one particle or spot")
    focus_offset_um: float | None = Field(
        None, gt=0, le=100, description="Distance from a swimmer's centre to the focus. Default: 0.7 radii"
    )
    dwell_us: float = Field(10.0, ge=1, le=100, description="Dwell time of the beam on each spot")
    threshold: float | None = Field(None, ge=0.05, le=0.99, description="Minimum confidence. Default: the model's")
    exposure_ms: float | None = Field(None, gt=0, description="Exposure time; null if it cannot be set")
    gain: float | None = Field(None, description="Gain in the camera's unit; null if it cannot be set")

    def applied(self, limits: LaserSettings, before: LiveSettings | None = None) -> LiveSettings:
        """Apply the given fields to `before`, or else to the defaults clamped to the limits."""
        given = self.model_dump(mode="json", include=self.model_fields_set)
        values = self.model_dump(mode="json") | (before.to_dict() if before else {}) | given
        for name in ("power_mw", "particle_power_mw"):
            limit = getattr(limits, f"max_{name}")
            if values[name] > limit and name in given:
                raise InputError(f"{name}: {values[name]:g} is above the rig file's laser.max_{name} of {limit:g}")
            values[name] = min(values[name], limit)
        return LiveSettings.from_dict(values)
