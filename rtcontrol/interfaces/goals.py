"""The base of every request that gives a policy its goal."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import LiveSettings, Sensor
from rtcontrol.interfaces.validation import Strict


class GoalContext(NamedTuple):
    """What a goal can be checked against."""

    sensor: Sensor
    live: LiveSettings
    policy_settings: Any
    classes: Sequence[str]  # the analyzer's
    measures: Sequence[str]
    keep_out: Sequence[Any]  # the rig file's regions
    reaches: Callable[[Array], Array] | None  # which points (n, 2) in µm the deflector can reach, if it is calibrated


class GoalRequest(Strict):
    """A lab's own subclass needs only fields. It is sent with `PUT /goal`, and reaches the policy as `goal.own`."""

    slot: ClassVar[str] = "own"  # the field of `Goal` that keeps it
    replaces: ClassVar[tuple[str, ...]] = ()  # the slots that it clears
    unset: ClassVar[dict[str, Any] | None] = None  # what `GET` answers while there is none

    def check(self, rig: GoalContext) -> None:
        """Raises `InputError` if this rig cannot follow it."""


def route_of(slot: str) -> str:
    return "/goal" if slot == GoalRequest.slot else f"/{slot}"
