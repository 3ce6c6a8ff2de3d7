"""The body of `PUT /regulation`."""

from typing import Literal, Self

from pydantic import Field, StrictFloat, model_validator

from rtcontrol.geometry.measurement import MeasureRequest, patches
from rtcontrol.interfaces.goals import GoalContext, GoalRequest
from rtcontrol.interfaces.validation import with_examples


class RegulationRequest(MeasureRequest, GoalRequest):
    """Bring a measured value to a set point, separately in each region. Doses and baselines outlast the request."""

    slot = "regulation"
    model_config = with_examples({"set_point": 0.08, "regions": [{"center_um": [12, 12], "radius_um": 6}]})

    set_point: StrictFloat = Field(gt=0, le=1e12)
    relative: bool = Field(False, description="The set point is a fraction of each region's baseline")
    baseline_s: StrictFloat = Field(2.0, ge=0.05, le=1e4, description="How long the baseline is measured, in the dark")
    mode: Literal["hold", "reach"] = Field(
        "hold", description="`reach` is for a lasting change: a region stays dark once it has reached the set point"
    )
    light: Literal["raises", "lowers"] = Field("raises", description="Whether light raises or lowers the value")
    response_s: StrictFloat = Field(0.5, ge=0.02, le=1e4, description="Approximate response time of the control loop")
    max_power_mw: StrictFloat | None = Field(
        None, gt=0, description="Power limit per region; `power_mw` limits the sum"
    )
    max_dose_mj: StrictFloat = Field(300.0, gt=0, description="Dose limit for each region on this sample")

    @model_validator(mode="after")
    def _require_regions_and_direction(self) -> Self:
        if self.mode == "reach" and self.light == "lowers" and not self.regions:
            raise ValueError("regions: name at least one, because light that lowers a value permanently must be aimed")
        if self.value == "flow" and self.light == "raises" and "light" not in self.model_fields_set:
            raise ValueError('light: say whether it "lowers" the flow, as in photothrombosis, or "raises" it')
        return self

    def check(self, rig: GoalContext) -> None:
        self.check_value(rig.measures)
        patches(self, rig.sensor)
