"""The bodies of `PUT /rule` and `PUT /velocities`, and the rules that a request can choose. It can never add one."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, StrictFloat

from rtcontrol.geometry.pattern import MAX_TARGETS, ParticleSelection, TrackId
from rtcontrol.geometry.regions import Length, Point
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.discovery import load
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.goals import GoalContext, GoalRequest
from rtcontrol.interfaces.validation import Parameter, Word, parameters_of, validated, with_examples
from rtcontrol.policies.steer import rules
from rtcontrol.policies.steer.swarm import Swarm

_BUILT_IN = (rules.vicsek, rules.visual_perception, rules.quorum_sensing, rules.delayed_attraction)


class RuleRequest(ParticleSelection):
    """Run a rule in place of the current pattern or rule. The same name with new parameters keeps its state."""

    slot, replaces = "rule", ("pattern",)
    model_config = with_examples({"name": "vicsek", "parameters": {"noise": 0.1, "radius_um": 8}})

    name: str = Field(max_length=100, description="A rule from `GET /rules`")
    parameters: dict[Word, Parameter | Annotated[list[Parameter], Field(max_length=1000)]] = Field({}, max_length=100)
    boundary: Literal["reflect", "none"] = Field("reflect", description="Behaviour at the field's edge")
    constant_speed_um_s: Length | None = Field(None, description="Use this speed in the direction that the rule gives")

    def check(self, rig: GoalContext) -> None:
        if self.name not in (known := rig.policy_settings.loaded_rules):
            raise InputError(f"name: there is no rule {self.name!r}. The rules are {', '.join(known)}")
        super().check(rig)
        known[self.name].bind(self)


class VelocityRequest(GoalRequest):
    """Drive the given tracks at these velocities until expired or replaced. This overrides any pattern or rule."""

    slot = "velocities"
    model_config = with_examples({"velocities_um_s": {"3": [2.0, 0.0]}, "expires_s": 0.5})

    velocities_um_s: dict[TrackId, Point] = Field(max_length=MAX_TARGETS, description="Velocities by track id")
    expires_s: StrictFloat = Field(0.5, gt=0, le=60)


class Rule:
    """A function of a swarm. Its other arguments, with their types and defaults, are its parameters."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        try:
            self._parameters = parameters_of(function)
            schema = self._parameters.model_json_schema()["properties"]
        except Exception as error:
            raise InputError(f"rule {name} must be a function of a swarm and of named parameters: {error}") from None
        self.description = {"summary": inspect.getdoc(function) or "", "parameters": schema}

    def bind(self, request: RuleRequest) -> Callable[[Swarm], Array]:
        """The rule with these parameters, boundary and speed."""
        parameters = dict(validated(self._parameters, request.parameters, "parameters"))

        def velocities(swarm: Swarm) -> Array:
            try:
                wanted = np.array(self._function(swarm, **parameters), float)
            except Exception as error:
                raise InputError(f"rule {self._name} raised {type(error).__name__}: {error}") from error
            if wanted.shape != (len(swarm), 2) or not np.isfinite(wanted).all():
                found = f"shape {wanted.shape}" if np.isfinite(wanted).all() else "None, NaN or infinity"
                expected = f"finite velocities of shape ({len(swarm)}, 2)"
                raise InputError(f"rule {self._name} must return {expected}, not {found}")
            if request.boundary == "reflect":
                swarm.reflect(wanted)
            if request.constant_speed_um_s:
                wanted *= request.constant_speed_um_s / np.maximum(np.hypot(*wanted.T), 1e-12)[:, None]
            return wanted

        return velocities


def load_rules(own: Mapping[str, str | Callable[..., Any]]) -> dict[str, Rule]:
    """The built-in rules, and a lab's own: functions, or their names as `discovery.load` takes them."""
    functions: dict[str, Callable[..., Any]] = {function.__name__: function for function in _BUILT_IN}
    functions |= {name: load(each) for name, each in own.items()}
    return {name: Rule(name, function) for name, function in functions.items()}
