"""The bodies of `PUT /rule` and `PUT /velocities`."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StrictFloat

from rtcontrol.geometry.pattern_request import MOST_TARGETS, Choice, TrackId
from rtcontrol.geometry.regions import Length, Point
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.goals import GoalContext, GoalRequest
from rtcontrol.interfaces.validation import Parameter, Word


class RuleRequest(Choice):
    """Run a rule in place of the current pattern or rule. The same name with new parameters keeps its state."""

    slot, replaces = "rule", ("pattern",)
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "vicsek", "parameters": {"noise": 0.1, "radius_um": 8}}]}
    )

    name: str = Field(max_length=100, description="One of those that `GET /rules` lists")
    parameters: dict[Word, Parameter | Annotated[list[Parameter], Field(max_length=1000)]] = Field({}, max_length=100)
    boundary: Literal["reflect", "none"] = Field(
        "reflect", description="Whether particles turn back at the field's edge"
    )
    constant_speed_um_s: Length | None = Field(None, description="Keep only the direction of what the rule asks")

    def check(self, rig: GoalContext) -> None:
        if self.name not in (rules := rig.policy_settings.loaded_rules):
            raise InputError(f"name: there is no rule {self.name!r}. The rules are {', '.join(rules)}")
        super().check(rig)
        rules[self.name].bind(self)


class VelocityRequest(GoalRequest):
    """Drive the given tracks at these velocities until expired or replaced. This overrides any pattern or rule."""

    slot = "velocities"
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"velocities_um_s": {"3": [2.0, 0.0]}, "expires_s": 0.5}]}
    )

    velocities_um_s: dict[TrackId, Point] = Field(max_length=MOST_TARGETS, description="By track id")
    expires_s: StrictFloat = Field(0.5, gt=0, le=60)
