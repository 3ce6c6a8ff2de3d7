"""`GET /status`, put together from what the supervisor owns and what the stages last reported."""

import os
from typing import Any

import msgspec

from rtcontrol.control.console import Console
from rtcontrol.pipeline.live.crew import Crew
from rtcontrol.pipeline.live.orders import REPORT_EVERY_S
from rtcontrol.pipeline.rig import Rig

_SILENT_AFTER_S = 3 * REPORT_EVERY_S
_SILENT = "the controller does not answer"


def rig_status(rig: Rig, console: Console, crew: Crew, goal_revision: int, now_s: float) -> dict[str, Any]:
    control, replay = _control(crew, now_s), crew.detail("camera").get("replay")
    # Until the controller has the new pattern, what it said of the old one must not pass for it.
    progress = crew.detail("controller", goal_revision).get("pattern")
    if progress is None and console.has_targets:
        progress = {"settled": False, "rms_error_um": None, "targets": []}
    return {
        "time_s": now_s,
        "laser": console.laser.state,
        "fault": console.laser.fault,
        "trouble": control.get("trouble"),
        "sample": console.goal.sample,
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


def _control(crew: Crew, now_s: float) -> dict[str, Any]:
    """The controller's last report. If it has fallen silent since, the dead-man timer has ended the light in it."""
    control = crew.detail("controller")
    if not control or not control["beam"]["spots"] or now_s - crew["controller"].heard_s < _SILENT_AFTER_S:
        return control
    policy, dark = dict(control["policy"]), {"power_mw": 0.0, "time_left_s": None, "state": _SILENT}
    if "regions" in policy:
        policy["regions"] = [region | dark if region.get("power_mw") else region for region in policy["regions"]]
    return control | {
        "beam": control["beam"] | {"spots": 0, "power_mw": 0.0, "dark_because": _SILENT},
        "policy": policy,
    }
