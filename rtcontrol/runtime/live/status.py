"""`GET /status`, put together from what the supervisor owns and what the stages last reported."""

import os
from typing import Any

import msgspec

from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.live.messages import REPORT_EVERY_S
from rtcontrol.runtime.live.process_group import ProcessGroup
from rtcontrol.runtime.rig import Rig

_SILENT_AFTER_S = 3 * REPORT_EVERY_S
_SILENT = "the controller does not answer"


def rig_status(
    rig: Rig, control: ControlState, processes: ProcessGroup, goal_revision: int, now_s: float
) -> dict[str, Any]:
    reported, replay = _control(processes, now_s), processes.detail("camera").get("replay")
    # Until the controller has the new pattern, what it said of the old one must not pass for it.
    progress = processes.detail("controller", goal_revision).get("pattern")
    if progress is None and control.has_targets:
        progress = {"settled": False, "rms_error_um": None, "targets": []}
    return {
        "time_s": now_s,
        "laser": control.laser.state,
        "fault": control.laser.fault,
        "trouble": reported.get("trouble"),
        "sample": control.goal.sample,
        "alignment_left_s": control.alignment and control.alignment.until_s - now_s,
        "lease_left_s": control.lease and control.lease.until_s - now_s,
        "provider": processes.detail("inference").get("provider"),
        "field_um": control.sensor and control.sensor.field_um,
        "pixel_size_um": control.sensor and control.sensor.pixel_size_um,
        "processes": {"supervisor": os.getpid()} | {name: child.pid for name, child in processes.items()},
        "stages": processes.status(),
        "beam": reported.get("beam"),
        "pattern": progress,
        "rule": control.goal.rule and control.goal.rule["name"],
        "policy": reported.get("policy"),
        "replay": replay and replay | {"paused": control.playback.paused},
        "deflector": rig.deflector.type,
        "limits": {
            "power_mw": (0, rig.laser.max_power_mw),
            "particle_power_mw": (0, rig.laser.max_particle_power_mw),
            **{name: msgspec.structs.astuple(each)[1:] for name, each in control.controls.items()},
        },
        "keep_out": [region.model_dump(exclude_none=True) for region in rig.laser.keep_out],
    }


def _control(processes: ProcessGroup, now_s: float) -> dict[str, Any]:
    """The controller's last report. If it has fallen silent since, the dead-man timer has ended the light in it."""
    control = processes.detail("controller")
    if not control or not control["beam"]["spots"] or now_s - processes["controller"].heard_s < _SILENT_AFTER_S:
        return control
    policy, dark = dict(control["policy"]), {"power_mw": 0.0, "time_left_s": None, "state": _SILENT}
    if "regions" in policy:
        policy["regions"] = [region | dark if region.get("power_mw") else region for region in policy["regions"]]
    return control | {
        "beam": control["beam"] | {"spots": 0, "power_mw": 0.0, "dark_because": _SILENT},
        "policy": policy,
    }
