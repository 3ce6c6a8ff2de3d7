"""The stages' log for the recorder. Entries are sent in pages, after each step, without blocking."""

import time
from typing import Any

import msgspec
import zmq

from rtcontrol.interfaces.messages import Command, Pushes, Result, Stamps
from rtcontrol.interfaces.protocols import Addresses
from rtcontrol.transport.codec import encode
from rtcontrol.transport.links import Sender

_PAGE_EVERY_S = 0.04
# A killed stage loses its last page, so a rerun cannot continue past that moment. The recording number then increases
# by this much, so that the stages see a new recording and save their state again.
SECTION = 1 << 32


class Exposed(msgspec.Struct, frozen=True, tag=True):
    stamps: Stamps


class Analysed(msgspec.Struct, frozen=True, tag=True):
    stamps: Stamps
    revision: int  # of the settings that were used
    result: Result | None
    pushes: Pushes | None = None  # as given to the analyzer


class Step(msgspec.Struct, frozen=True, tag=True):
    """One scan table of the controller, with all its inputs."""

    frame: int  # the frame whose result led to this table, or -1 for a tick
    revision: int
    decided_s: float
    time_s: float
    output_s: float  # when the table reached the deflector's output
    lease_until_s: float
    tripped: bool
    dark_because: str
    command: Command | None  # if the light changed


class State(msgspec.Struct, frozen=True, tag=True):
    """A stage's saved state before this frame."""

    stage: str
    frame: int
    kept: list[Any]


class Event(msgspec.Struct, frozen=True, tag=True):
    fields: dict[str, Any]


Entry = Exposed | Analysed | Step | State | Event


class Page(msgspec.Struct, frozen=True):
    recording: int
    entries: list[Entry]


class Journal:
    """Recording 0 means that nothing is being recorded."""

    def __init__(self, addresses: Addresses) -> None:
        self._link = Sender(zmq.PUSH, addresses["journal"])
        self._recording, self._sent_s = 0, 0.0
        self._entries: list[msgspec.Raw] = []

    def begins(self, recording: int) -> bool:
        """Whether this would be the stage's first entry in that recording."""
        return recording not in (0, self._recording)

    def add(self, recording: int, entry: Entry) -> None:
        if self.begins(recording):
            self.flush()
            self._recording = recording
        if recording:
            self._entries.append(msgspec.Raw(encode(entry)))  # encode now: a plug-in may reuse its arrays

    def tick(self) -> None:
        if self._entries and time.perf_counter() - self._sent_s >= _PAGE_EVERY_S:
            self.flush()

    def flush(self) -> None:
        if self._entries:
            self._link.send({"recording": self._recording % SECTION, "entries": self._entries})
            self._entries, self._sent_s = [], time.perf_counter()

    def close(self) -> None:
        self.flush()
        self._link.close()
