"""The stages' processes: which are ready, which have failed, and their last reports."""

import time
from typing import Any

from rtcontrol.interfaces.errors import StateError
from rtcontrol.interfaces.status import ControllerStatus
from rtcontrol.runtime.live.child import Child

LOOP = ("camera", "inference", "controller")  # the stages of the control loop
_STOP_WITHIN_S = 2.5
RECORDER_STOPS_WITHIN_S = 60.0  # a slow disk may still have frames to write


class ProcessGroup(dict[str, Child]):
    @property
    def is_ready(self) -> bool:
        return all(child.is_ready for child in self.values())

    @property
    def alive_s(self) -> float:
        """The last time that the camera and inference stages were both alive."""
        return float(min(self["camera"].alive_s.value, self["inference"].alive_s.value))

    def require_ready(self) -> None:
        for name in LOOP:
            report = self[name].report
            if report is None or not self[name].is_ready:
                raise StateError(f"The {name} stage is being started again. It failed with: {self[name].last_failure}.")
            if cause := report.blocked_by or report.fault:
                raise StateError(f"The laser must stay off, because {cause}.")

    def detail(self, stage: str) -> dict[str, Any]:
        return report.detail if (report := self[stage].report) else {}

    def control(self, revision: int = 0) -> ControllerStatus | None:
        """The controller's last status, or None if it had not yet applied `revision`."""
        return report.control if (report := self["controller"].report) and report.revision >= revision else None

    def status(self) -> dict[str, dict[str, Any]]:
        return {
            name: {"ready": each.is_ready, "restarts": each.restarts, "trouble": each.last_failure} | self.detail(name)
            for name, each in self.items()
        }

    def stop(self) -> None:
        """Stop the recorder last, so that it gets all the other stages' entries."""
        others = [child for name, child in self.items() if name != "recorder"]
        recorder = [child for name, child in self.items() if name == "recorder"]
        for children, timeout_s in ((others, _STOP_WITHIN_S), (recorder, RECORDER_STOPS_WITHIN_S)):
            until_s = time.perf_counter() + timeout_s
            for child in children:
                child.ask_to_stop()
            for child in children:
                child.finish(until_s)
