"""Build `GET /status` from the supervisor's state and the stages' last reports."""

import os
import time

from rtcontrol.interfaces.errors import StateError
from rtcontrol.interfaces.status import Beam, ControllerStatus, FrameStatus, RecordingStatus, Replay, Status
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.live.messages import REPORT_EVERY_S
from rtcontrol.runtime.live.process_group import ProcessGroup
from rtcontrol.runtime.rig import Rig

_SILENT_AFTER_S = 3 * REPORT_EVERY_S
_SILENT = "the controller does not answer"


def rig_status(
    rig: Rig,
    control: ControlState,
    processes: ProcessGroup,
    goal_revision: int,
    frames: FrameStatus,
    recording: RecordingStatus,
    replay: Replay | None,
) -> Status:
    now_s, arming, goal, sensor = time.perf_counter(), control.arming, control.goal, control.sensor
    if sensor is None:
        raise StateError("The camera has not started yet.")
    # Until the controller has the new pattern, its progress with the old one must not be shown.
    reported, current = _controller_status(processes, now_s), processes.control(goal_revision)
    progress = current["pattern"] if current else None
    if progress is None and any((goal.pattern or {}).get(key) for key in ("targets_um", "shape", "waypoints_um")):
        progress = {"settled": False, "rms_error_um": None, "targets": []}
    return {
        **frames,
        "time_s": now_s,
        "laser": arming.laser.state,
        "fault": arming.laser.fault,
        "trouble": reported["trouble"] if reported else None,
        "sample": goal.sample,
        "alignment_left_s": arming.alignment.until_s - now_s if arming.alignment else None,
        "lease_left_s": arming.lease.until_s - now_s if arming.lease else None,
        "provider": processes.detail("inference").get("provider"),
        "provider_reason": processes.detail("inference").get("provider_reason"),
        "field_um": sensor.field_um,
        "pixel_size_um": sensor.pixel_size_um,
        "processes": {"supervisor": os.getpid(), **{name: child.pid for name, child in processes.items()}},
        "stages": processes.status(),
        "beam": reported["beam"] if reported else None,
        "pattern": progress,
        "rule": goal.rule["name"] if goal.rule else None,
        "policy": reported["policy"] if reported else None,
        "recording": recording,
        "replay": replay,
        "deflector": rig.deflector.type,
        "limits": {
            "power_mw": (0, rig.laser.max_power_mw),
            "particle_power_mw": (0, rig.laser.max_particle_power_mw),
            **{name: (each.low, each.high) for name, each in control.settings.controls.items()},
        },
        "keep_out": [region.model_dump(exclude_none=True) for region in rig.laser.keep_out],
    }


def _controller_status(processes: ProcessGroup, now_s: float) -> ControllerStatus | None:
    """The controller's last report. If it is overdue, show the beam as off, since the dead-man timer has expired."""
    status = processes.control()
    if not status or not status["beam"]["spots"] or now_s - processes["controller"].reported_s < _SILENT_AFTER_S:
        return status
    policy, dark = dict(status["policy"]), {"power_mw": 0.0, "time_left_s": None, "state": _SILENT}
    if "regions" in policy:
        policy["regions"] = [region | dark if region.get("power_mw") else region for region in policy["regions"]]
    beam: Beam = {**status["beam"], "spots": 0, "power_mw": 0.0, "dark_because": _SILENT}
    return {**status, "beam": beam, "policy": policy}
