"""Load and run the rig's interaction rules. A request can choose a rule but never add one."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.discovery import load
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.validation import parameters_of, validated
from rtcontrol.policies.steer import rules
from rtcontrol.policies.steer.swarm import Swarm

if TYPE_CHECKING:
    from rtcontrol.policies.steer.requests import RuleRequest

_BUILT_IN = (rules.vicsek, rules.visual_perception, rules.quorum_sensing, rules.delayed_attraction)


class Rule:
    """A function of a swarm. Its other arguments, with their types and defaults, are its parameters."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        try:
            self._parameters = parameters_of(function)
            self.description = {
                "summary": inspect.getdoc(function) or "",
                "parameters": self._parameters.model_json_schema()["properties"],
            }
        except Exception as error:
            raise InputError(
                f"rule {name} must be a function of a swarm and of plain named parameters: {error}"
            ) from None

    def bind(self, request: "RuleRequest") -> Callable[[Swarm], Array]:
        """The rule with these parameters, boundary and speed."""
        parameters = dict(validated(self._parameters, request.parameters, "parameters"))

        def velocities(swarm: Swarm) -> Array:
            try:
                wanted = np.array(self._function(swarm, **parameters), float)
            except Exception as error:
                raise InputError(f"rule {self._name} raised {type(error).__name__}: {error}") from error
            if wanted.shape != (len(swarm), 2) or not np.isfinite(wanted).all():
                found = f"shape {wanted.shape}" if np.isfinite(wanted).all() else "None, NaN or infinity"
                raise InputError(
                    f"rule {self._name} must return finite velocities of shape ({len(swarm)}, 2), not {found}"
                )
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
