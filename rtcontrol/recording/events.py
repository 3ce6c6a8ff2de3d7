"""Convert changes of the desired state to a recording's events, and back."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from rtcontrol.interfaces.messages import Goal, LiveSettings
from rtcontrol.laser.desired_state import Alignment, DesiredState


def changes(before: DesiredState | None, now: DesiredState, fault: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each change as (kind, fields). If `before` is None, yield the whole state."""
    old, goal = before and before.goal, now.goal
    for kind, since in (("pattern", "since_s"), ("rule", "since_s"), ("velocities", "velocities_since_s")):
        value, since_s = getattr(goal, kind), getattr(goal, since)
        if old is None or value != getattr(old, kind) or (value is not None and since_s != getattr(old, since)):
            yield kind, {"value": value, "since_s": since_s}
    for kind, value, earlier in (
        ("regulation", goal.regulation, old and old.regulation),
        ("goal", goal.own, old and old.own),
    ):
        if value != earlier or (value is not None and old and goal.since_s != old.since_s):
            yield kind, {"value": value, "since_s": goal.since_s}
    if goal.sample != (old.sample if old else 0):
        yield "sample", {"value": goal.sample}
    if before is None or now.live != before.live:
        yield "settings", {"value": now.live.to_dict()}
    if before is None or now.laser != before.laser or now.alignment is not before.alignment:
        alignment = now.alignment and asdict(now.alignment) | {"volts": now.alignment.volts.tolist()}
        yield "laser", {"value": now.laser, "fault": fault, "alignment": alignment}


def desired_states(events: Iterable[dict[str, Any]]) -> dict[int, DesiredState]:
    """The desired states, by rising revision."""
    found, desired = {}, DesiredState("disarmed", Goal(), LiveSettings(0.0, 0.0, None, 10.0, None))
    for event in events:
        match event["kind"]:
            case "pattern" | "rule" | "velocities" | "regulation" | "goal" as kind:
                goal = desired.goal.changed("own" if kind == "goal" else kind, event["value"], event.get("since_s"))
                desired = replace(desired, goal=goal)
            case "sample":
                desired = replace(desired, goal=replace(desired.goal, sample=event["value"]))
            case "settings":
                desired = replace(desired, live=LiveSettings.from_dict(event["value"]))
            case "laser":
                given = event["alignment"]
                alignment = given and Alignment(np.array(given["volts"]), given["power_mw"], given["until_s"])
                desired = replace(desired, laser=event["value"], alignment=alignment)
            case _:
                continue
        found[event["revision"]] = desired
    return found
