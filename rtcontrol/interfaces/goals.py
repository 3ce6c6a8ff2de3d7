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
    classes: Sequence[str]  # the analyzer's classes
    measures: Sequence[str]
    keep_out: Sequence[Any]  # the rig file's regions
    reaches: Callable[[Array], Array] | None  # a mask of the points (n, 2) in µm within reach; None if uncalibrated


class GoalRequest(Strict):
    """A custom subclass needs only fields. It is sent with `PUT /goal`, and reaches the policy as `goal.own`."""

    slot: ClassVar[str] = "own"  # its name in `Goal`. Any other slot has the route /SLOT
    replaces: ClassVar[tuple[str, ...]] = ()  # the slots that it clears
    unset: ClassVar[dict[str, Any] | None] = None  # what `GET` returns while no goal is set

    def check(self, rig: GoalContext) -> None:
        """Raises `InputError` if this rig cannot follow it."""


def public_name(slot: str) -> str:
    """The name of a slot's HTTP route, and of its events in a recording."""
    return "goal" if slot == GoalRequest.slot else slot
