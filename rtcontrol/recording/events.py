"""Convert changes of the desired state to a recording's events, and back."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from rtcontrol.interfaces.goals import GoalRequest, public_name
from rtcontrol.interfaces.messages import Goal, LiveSettings
from rtcontrol.laser.desired_state import Alignment, DesiredState


def changes(before: DesiredState | None, now: DesiredState, fault: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each change as (kind, fields). If `before` is None, yield the whole state."""
    old, goal = before.goal if before else Goal(), now.goal
    for slot, body in goal.requests.items():
        since_s = goal.times_s.get(slot, 0.0)
        if before is None or body != old.requests.get(slot) or (body is not None and since_s != old.times_s.get(slot)):
            yield public_name(slot), {"value": body, "since_s": since_s}
    if goal.sample != old.sample:
        yield "sample", {"value": goal.sample}
    if before is None or now.live != before.live:
        yield "settings", {"value": now.live.to_dict()}
    if before is None or now.laser != before.laser or now.alignment is not before.alignment:
        alignment = now.alignment and asdict(now.alignment) | {"volts": now.alignment.volts.tolist()}
        yield "laser", {"value": now.laser, "fault": fault, "alignment": alignment}


def desired_states(events: Iterable[dict[str, Any]]) -> dict[int, DesiredState]:
    """The desired states, by rising revision."""
    found, desired = {}, DesiredState("disarmed", Goal(), LiveSettings(0.0, 0.0, None, 10.0, None))
    for event in (each for each in events if "revision" in each):
        match event["kind"]:
            case "sample":
                desired = replace(desired, goal=replace(desired.goal, sample=event["value"]))
            case "settings":
                desired = replace(desired, live=LiveSettings.from_dict(event["value"]))
            case "laser":
                given = event["alignment"]
                alignment = given and Alignment(np.array(given["volts"]), given["power_mw"], given["until_s"])
                desired = replace(desired, laser=event["value"], alignment=alignment)
            case kind:
                slot = GoalRequest.slot if kind == public_name(GoalRequest.slot) else kind
                desired = replace(desired, goal=desired.goal.changed(slot, event["value"], event.get("since_s")))
        found[event["revision"]] = desired
    return found
