"""`GET /status`, put together from what the supervisor owns and what the stages last reported."""

import os
from typing import Any

import msgspec

from rtcontrol.control.console import Console
from rtcontrol.pipeline.live.crew import Crew
from rtcontrol.pipeline.rig import Rig


def rig_status(rig: Rig, console: Console, crew: Crew, goal_revision: int, now_s: float) -> dict[str, Any]:
    control, replay = crew.detail("controller"), crew.detail("camera").get("replay")
    # Until the controller has the new pattern, what it said of the old one must not pass for it.
    progress = crew.detail("controller", goal_revision).get("pattern")
    if progress is None and console.has_targets:
        progress = {"settled": False, "rms_error_um": None, "targets": []}
    return {
        "time_s": now_s,
        "laser": console.laser.state,
        "fault": console.laser.fault,
        "alignment_left_s": console.alignment and console.alignment.until_s - now_s,
        "lease_left_s": console.lease and console.lease.until_s - now_s,
        "provider": crew.detail("inference").get("provider"),
        "field_um": console.sensor and console.sensor.field_um,
        "pixel_size_um": console.sensor and console.sensor.pixel_size_um,
        "processes": {"supervisor": os.getpid()} | {name: child.pid for name, child in crew.items()},
        "stages": crew.status(),
        "beam": control.get("beam"),
        "pattern": progress,
        "rule": console.goal.rule and console.goal.rule["name"],
        "policy": control.get("policy"),
        "replay": replay and replay | {"paused": console.playback.paused},
        "deflector": rig.deflector.type,
        "limits": {
            "power_mw": (0, rig.laser.max_power_mw),
            "particle_power_mw": (0, rig.laser.max_particle_power_mw),
            **{name: msgspec.structs.astuple(control)[1:] for name, control in console.controls.items()},
        },
        "keep_out": [region.model_dump(exclude_none=True) for region in rig.laser.keep_out],
    }
