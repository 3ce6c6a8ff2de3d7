"""The stages' processes: which are ready, which have failed, and their last reports."""

import time
from collections.abc import Iterator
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
        return min(self["camera"].pulse_s, self["inference"].pulse_s)

    def failures(self, now_s: float) -> Iterator[tuple[str, str]]:
        """The stages that have just failed, and why. Each is started again after a pause."""
        for name, child in self.items():
            if cause := child.check(now_s):
                yield name, cause

    def require_ready(self) -> None:
        for name in LOOP:
            report = self[name].report
            if report is None or not self[name].is_ready:
                raise StateError(f"The {name} stage is being started again, after this: {self[name].trouble}.")
            if cause := report.blocked_by or report.fault:
                raise StateError(f"The laser must stay off, because {cause}.")

    def detail(self, stage: str) -> dict[str, Any]:
        return report.detail if (report := self[stage].report) else {}

    def control(self, revision: int = 0) -> ControllerStatus | None:
        """The controller's last status, or None if it had not yet applied `revision`."""
        return report.control if (report := self["controller"].report) and report.revision >= revision else None

    def status(self) -> dict[str, dict[str, Any]]:
        return {
            name: {"ready": child.is_ready, "restarts": child.restarts, "trouble": child.trouble} | self.detail(name)
            for name, child in self.items()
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
