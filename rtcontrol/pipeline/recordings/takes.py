"""The supervisor's side of recording: which take is wanted, and the events that only the supervisor knows."""

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from rtcontrol.control.console import Console
from rtcontrol.control.intent import Intent
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Scanning
from rtcontrol.interfaces.validation import validated
from rtcontrol.pipeline.recordings.events import changes
from rtcontrol.pipeline.recordings.journal import SECTION, Event, Journal
from rtcontrol.pipeline.recordings.requests import MarkRequest, RecordingRequest, RecordingSettings, limits_of

BUSY = ("starting", "recording", "finishing")


class Take(msgspec.Struct, frozen=True):
    """One recording, as the recorder is asked for it."""

    id: int
    folder: str
    numbered: bool  # the name was not the user's, so a number may be added if it is taken
    note: str
    reserve_gb: float
    scanning: Scanning
    every: int
    seconds: float | None
    gigabytes: float | None


class Takes:
    """It never touches the disk, since the light's lease must not wait for one."""

    def __init__(
        self,
        settings: RecordingSettings,
        journal: Journal,
        console: Console,
        newest_frame: Callable[[], int],
        on_trouble: Callable[[str], None],
    ) -> None:
        self._settings, self._journal, self._console = settings, journal, console
        self._newest_frame, self._on_trouble = newest_frame, on_trouble
        self.take: Take | None = None
        self.rolling = self._id = 0
        self.status: dict[str, Any] = {"state": "idle"}
        self._noted: Intent | None = None
        self._noted_revision = -1
        self._noted_scales: tuple[int, list[float]] | None = None

    def start(self, body: dict[str, Any], recorder_is_ready: bool, folder: Path | None = None) -> dict[str, Any]:
        request, settings = validated(RecordingRequest, body), self._settings
        if self.status["state"] in BUSY:
            raise StateError(f"{self.status['folder']} is still being recorded. Stop that first.")
        if not recorder_is_ready:
            raise StateError("The recorder is being started again. Try again in a moment.")
        numbered = folder is None and request.name is None
        path = str(folder or settings.folder / (request.name or f"{datetime.now():%Y-%m-%d_%H-%M-%S}"))
        self._id += 1
        self.take = Take(
            self._id,
            path,
            numbered,
            request.note,
            settings.reserve_gb,
            self._console.scanning,
            **limits_of(settings, request),
        )
        self.status = {"id": self._id, "state": "starting", "folder": path}
        return self.status

    def is_rolling_in(self, folder: Path) -> bool:
        """For a recording that begins with the service. The first call starts it."""
        if not self._id:
            self.start({}, True, folder.absolute())
        if self.status["state"] == "failed":
            raise InputError(self.status["trouble"])
        return bool(self.rolling)

    def stop(self) -> dict[str, Any]:
        if self.take and not self.rolling:
            raise StateError("The recording is only just starting. Try again in a moment.")
        if self.take:
            self.take, self.rolling, self.status = None, 0, self.status | {"state": "finishing"}
        return self.status

    def hear(self, status: dict[str, Any]) -> None:
        if status.get("id") != self._id or self.status["state"] not in BUSY:
            return
        if status["trouble"] not in (None, self.status.get("trouble")) and self.status["state"] != "starting":
            self._on_trouble(f"the recording: {status['trouble']}")
        if status["state"] == "recording" and self.take and not self.rolling:
            self.rolling, self._noted = self._id, None
        elif status["state"] not in ("starting", "recording"):
            self.take, self.rolling = None, 0
        self.status = status if self.take or status["state"] not in BUSY else status | {"state": "finishing"}

    def lose(self, cause: str) -> None:
        """The recorder is gone. What it had written opens."""
        if self.status["state"] in BUSY:
            self.take, self.rolling = None, 0
            self.status = self.status | {"state": "failed", "trouble": cause, "seconds_left": None}

    def mark(self, body: dict[str, Any]) -> dict[str, Any]:
        request = validated(MarkRequest, body)
        if not self.rolling:
            raise StateError("Nothing is being recorded, so the mark would be lost.")
        self.note("mark", request.model_dump())
        return request.model_dump()

    @property
    def _noting(self) -> int:
        """Until the take is closed, since its last frames are analysed after it was stopped."""
        return self._id if self.status["state"] == "finishing" else self.rolling

    def follow(self, revision: int, intent: Intent) -> None:
        """Notes what has changed, and at the start of a take everything."""
        if self._noting and (self._noted is None or revision != self._noted_revision):
            for kind, fields in changes(self._noted, intent, self._console.laser.fault):
                self.note(kind, {"revision": revision} | fields)
            self._noted, self._noted_revision = intent, revision

    def follow_scales(self, scales: list[float] | None) -> None:
        """Notes those that the detector has chosen, once in each take."""
        if scales and self.rolling and self._noted_scales != (self._id, scales):
            self.note("scale", {"scales": scales})
            self._noted_scales = self._id, scales

    def note(self, kind: str, fields: dict[str, Any]) -> None:
        when = {
            "date": datetime.now().astimezone().isoformat(),
            "host_s": time.perf_counter(),
            "frame": self._newest_frame(),
        }
        self._journal.add(self._noting, Event({"kind": kind} | when | fields))
        self._journal.flush()
        if kind == "trouble" and self.rolling and self._console.laser.fault:  # dark, so saving delays no light
            self.rolling += SECTION
