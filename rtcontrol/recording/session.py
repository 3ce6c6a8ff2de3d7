"""The supervisor's part of recording: the requested recording, and the events that only the supervisor knows."""

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Scanning
from rtcontrol.interfaces.status import RecordingStatus
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.desired_state import DesiredState
from rtcontrol.recording.events import changes
from rtcontrol.recording.journal import SECTION, Event, Journal
from rtcontrol.recording.requests import Limits, MarkRequest, RecordingRequest, RecordingSettings
from rtcontrol.runtime.control_state import ControlState

BUSY = ("starting", "recording", "finishing")


class RecordingJob(msgspec.Struct, frozen=True):
    """A request to the recorder for one recording."""

    id: int
    folder: str
    numbered: bool  # the name is automatic, so a number may be added if it is taken
    note: str
    reserve_gb: float
    scanning: Scanning
    every: int
    seconds: float | None
    gigabytes: float | None


class RecordingSession:
    """Never accesses the disk, since that could delay renewing the laser's lease."""

    def __init__(
        self,
        settings: RecordingSettings,
        journal: Journal,
        control: ControlState,
        newest_frame: Callable[[], int],
        on_problem: Callable[[str], None],
    ) -> None:
        self._settings, self._journal, self._control = settings, journal, control
        self._newest_frame, self._on_problem = newest_frame, on_problem
        self.job: RecordingJob | None = None
        self.recording = self._id = 0
        self.status: RecordingStatus = {"state": "idle"}
        self._noted: DesiredState | None = None
        self._noted_revision = -1
        self._noted_scales: tuple[int, list[float]] | None = None

    def start(self, body: dict[str, Any], recorder_is_ready: bool, folder: Path | None = None) -> RecordingStatus:
        request, settings = validated(RecordingRequest, body), self._settings
        if self.status["state"] in BUSY:
            raise StateError(f"{self.status['folder']} is still being recorded. Stop that first.")
        if not recorder_is_ready:
            raise StateError("The recorder is being started again. Try again in a moment.")
        numbered = folder is None and request.name is None
        path = str(folder or settings.folder / (request.name or f"{datetime.now():%Y-%m-%d_%H-%M-%S}"))
        self._id += 1
        given = request.model_dump(include={*Limits.model_fields}, exclude_unset=True)
        limits, scanning = settings.model_dump(include={*Limits.model_fields}) | given, self._control.settings.scanning
        self.job = RecordingJob(self._id, path, numbered, request.note, settings.reserve_gb, scanning, **limits)
        self.status = {"id": self._id, "state": "starting", "folder": path}
        return self.status

    def is_recording_in(self, folder: Path) -> bool:
        """Whether the start-up recording is running. The first call starts it."""
        if not self._id:
            self.start({}, True, folder.absolute())
        if self.status["state"] == "failed":
            raise InputError(self.status["trouble"])
        return bool(self.recording)

    def stop(self) -> RecordingStatus:
        if self.job and not self.recording:
            raise StateError("The recording is still starting. Try again in a moment.")
        if self.job:
            self.job, self.recording, self.status = None, 0, self.status | {"state": "finishing"}
        return self.status

    def update(self, status: RecordingStatus) -> None:
        if status.get("id") != self._id or self.status["state"] not in BUSY:
            return
        if status["trouble"] not in (None, self.status.get("trouble")) and self.status["state"] != "starting":
            self._on_problem(f"the recording: {status['trouble']}")
        if status["state"] == "recording" and self.job and not self.recording:
            self.recording, self._noted = self._id, None
        elif status["state"] not in ("starting", "recording"):
            self.job, self.recording = None, 0
        self.status = status if self.job or status["state"] not in BUSY else status | {"state": "finishing"}

    def mark_failed(self, cause: str) -> None:
        """Mark the recording as failed because the recorder has ended. Its files stay readable."""
        if self.status["state"] in BUSY:
            self.job, self.recording = None, 0
            self.status = self.status | {"state": "failed", "trouble": cause, "seconds_left": None}

    def mark(self, body: dict[str, Any]) -> dict[str, Any]:
        request = validated(MarkRequest, body)
        if not self.recording:
            raise StateError("Nothing is being recorded, so the mark would be lost.")
        self.note("mark", request.model_dump())
        return request.model_dump()

    @property
    def _open_id(self) -> int:
        """The id stays valid until the recording is closed, since the last frames are analysed after the stop."""
        return self._id if self.status["state"] == "finishing" else self.recording

    def log_changes(self, revision: int, desired: DesiredState) -> None:
        """Log changes of the desired state, or all of it at the start of a recording."""
        if self._open_id and (self._noted is None or revision != self._noted_revision):
            for kind, fields in changes(self._noted, desired, self._control.arming.laser.fault):
                self.note(kind, {"revision": revision} | fields)
            self._noted, self._noted_revision = desired, revision

    def log_scales(self, scales: list[float] | None) -> None:
        """Log the detector's scales, once per recording and when they change."""
        if scales and self.recording and self._noted_scales != (self._id, scales):
            self.note("scale", {"scales": scales})
            self._noted_scales = self._id, scales

    def note(self, kind: str, fields: dict[str, Any]) -> None:
        when = {"date": datetime.now().astimezone().isoformat(), "host_s": time.perf_counter()}
        self._journal.add(self._open_id, Event({"kind": kind, **when, "frame": self._newest_frame(), **fields}))
        self._journal.flush()
        if kind == "trouble" and self.recording and self._control.arming.laser.fault:  # beam off: time to save state
            self.recording += SECTION
