"""Write one recording. A bounded queue keeps a slow disk from delaying anything else."""

import math
import queue
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.interfaces.status import RecordingState, RecordingStatus
from rtcontrol.recording.journal import Analysed, Entry, Event, Exposed, State, Step
from rtcontrol.recording.provenance import Provenance
from rtcontrol.recording.session import RecordingJob
from rtcontrol.storage.outputs import cause_of
from rtcontrol.storage.recording.writer import RecordingWriter

MAX_QUEUED_BYTES = 512 << 20
_ENTRY_BYTES = 500  # approximate memory per entry, without its arrays
_LAST_RESULTS_S = 0.5
_IN_END_FILE = ("frames", "stored", "missing", "trouble", "ended_because")

_Batch = list[tuple[Entry, Array | None]]


class Recorder:
    """`pixels_of` returns a frame, or None once overwritten. Call from one thread; another thread writes to disk."""

    def __init__(
        self, job: RecordingJob, sensor: Sensor, provenance: Provenance, pixels_of: Callable[[int], Array | None]
    ) -> None:
        self.job, self._sensor, self._pixels_of = job, sensor, pixels_of
        self._state: RecordingState = "starting"
        self._folder = Path(job.folder)
        self._problem: str | None = None
        self._ended_because: str | None = None
        self._first = self._last = self._stepped = -1
        self._first_s = self._last_s = 0.0
        self._last_allowed_frame: float = math.inf  # the last frame within the limits
        self._limit: str | None = None
        self._stored = self._unqueued = self._unwritten = 0  # frames stored, lost before the queue, and lost after it
        self._deleted = 0  # stored frames whose files were lost
        self._accepted_bytes = self._released_bytes = self._written_bytes = 0
        self._usable_bytes = math.inf
        self._count_lock = threading.Lock()  # keeps the final counts after a failure from including half a batch
        self._queue: queue.SimpleQueue[tuple[_Batch, int] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write, args=(provenance,), daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._thread.is_alive()

    def accept(self, entries: Iterable[Entry]) -> None:
        with self._count_lock:
            if self._state == "recording":
                self._enqueue(entries)

    def _enqueue(self, entries: Iterable[Entry]) -> None:
        batch: _Batch = []
        before, over = self._accepted_bytes, False
        for entry in entries:
            frame = entry.stamps.frame if isinstance(entry, Exposed | Analysed) else getattr(entry, "frame", -1)
            if isinstance(entry, Exposed) and self._limit is None:
                self._check_limits(entry.stamps.exposed_ns / 1e9)
            if isinstance(entry, Step):  # ticks after an omitted step are omitted too
                frame = self._stepped = max(frame, self._stepped)
            if frame > self._last_allowed_frame:
                over |= isinstance(entry, Exposed) and entry.stamps.exposed_ns / 1e9 > self._last_s + _LAST_RESULTS_S
                continue
            pixels = self._take_pixels(entry) if isinstance(entry, Exposed) else None
            self._accepted_bytes += _size(entry, pixels)
            batch.append((entry, pixels))
        self._queue.put((batch, self._accepted_bytes - before))
        if self._queued_bytes > 1.25 * MAX_QUEUED_BYTES:
            self._problem = "the disk is too slow even for the results"
            self.finish(self._problem)
        elif over and self._limit:
            self.finish(self._limit)

    def finish(self, because: str) -> None:
        """Returns at once. The recorder stays open until the queue is written."""
        if self._state in ("starting", "recording"):
            self._state, self._ended_because = "finishing", self._limit or because
            self._queue.put(None)

    def status(self) -> RecordingStatus:
        return {
            "id": self.job.id,
            "state": self._state,
            "folder": str(self._folder),
            "seconds": round(self._last_s - self._first_s, 3),
            "frames": self._last + 1 - self._first if self._first >= 0 else 0,
            "stored": self._stored - self._deleted,
            "missing": self._unwritten + self._unqueued + self._deleted,
            "gigabytes": round(self._written_bytes / 1e9, 6),
            "seconds_left": self._seconds_left(),
            "trouble": self._problem,
            "ended_because": self._ended_because,
        }

    @property
    def _queued_bytes(self) -> int:
        return self._accepted_bytes - self._released_bytes

    def _check_limits(self, exposed_s: float) -> None:
        job = self.job
        if self._first >= 0 and job.seconds and exposed_s - self._first_s >= job.seconds:
            self._limit = "its time was up"
        elif job.gigabytes and self._written_bytes + self._queued_bytes >= 1e9 * job.gigabytes:
            self._limit = "it reached its size"
        if self._limit:
            self._last_allowed_frame = self._last

    def _take_pixels(self, entry: Exposed) -> Array | None:
        frame, every = entry.stamps.frame, self.job.every
        if self._first < 0:
            self._first, self._last, self._first_s = frame, frame - 1, entry.stamps.exposed_ns / 1e9
        due = (frame - self._first) // every - (self._last - self._first) // every if every else 0
        self._last, self._last_s = frame, entry.stamps.exposed_ns / 1e9
        pixels, cause = None, "the camera or the recorder lost frames"
        if every and (frame - self._first) % every == 0:
            if self._queued_bytes < MAX_QUEUED_BYTES:
                pixels = self._pixels_of(frame)
            else:
                cause = "the disk is too slow, so frames are missing"
        if lost := due - (pixels is not None):
            self._unqueued, self._problem = self._unqueued + lost, cause
        return pixels

    def _seconds_left(self) -> float | None:
        job, elapsed_s = self.job, self._last_s - self._first_s
        if self._state != "recording" or not self._written_bytes or elapsed_s <= 0:
            return None
        room = min(self._usable_bytes, 1e9 * (job.gigabytes or math.inf) - self._written_bytes)
        return round(max(0.0, min((job.seconds or math.inf) - elapsed_s, room * elapsed_s / self._written_bytes)), 1)

    def _write(self, provenance: Provenance) -> None:
        job, files = self.job, provenance.files
        facts = provenance.facts | {"note": job.note, "every": job.every, "scanning": job.scanning}
        try:
            writer = RecordingWriter(self._folder, job.numbered, self._sensor, facts, files, 1e9 * job.reserve_gb)
        except InputError as error:
            self._problem, self._state = str(error), "failed"
            return
        self._folder, failed = writer.folder, False
        if self._state == "starting":
            self._state = "recording"
        try:
            while (item := self._queue.get()) is not None:
                for entry, pixels in item[0]:
                    self._store(writer, entry, pixels)
                writer.flush()
                self._released_bytes += item[1]
                self._written_bytes, self._usable_bytes = writer.bytes, writer.usable_bytes
                self._note_problem(writer)
        except Exception as error:
            with self._count_lock:
                failed, self._state = True, "finishing"
            self._ended_because = self._problem = f"it cannot be written: {cause_of(error)}"
            wanted = len(range(self._first, self._last + 1, job.every)) if job.every and self._first >= 0 else 0
            self._stored = writer.stored
            self._unwritten = wanted - self._stored - self._unqueued
        writer.check_files()
        self._note_problem(writer, keep_problem=failed)
        writer.close({name: value for name, value in self.status().items() if name in _IN_END_FILE})
        self._state = "failed" if failed or writer.damage else "finished"

    def _note_problem(self, writer: RecordingWriter, keep_problem: bool = False) -> None:
        self._deleted = min(writer.lost, self._stored)
        self._problem = writer.damage or (None if keep_problem else writer.problem) or self._problem

    def _store(self, writer: RecordingWriter, entry: Entry, pixels: Array | None) -> None:
        match entry:
            case Exposed(stamps):
                stored = writer.add_frame(stamps, pixels)
                self._stored += stored
                self._unwritten += pixels is not None and not stored
            case Analysed(stamps, revision, result, pushes):
                writer.add_result(stamps, revision, result, pushes)
            case Step():
                writer.add_step({name: getattr(entry, name) for name in entry.__struct_fields__[:-1]}, entry.command)
            case State(stage, frame, kept):
                writer.add_state(stage, frame, kept)
            case Event(fields):
                writer.add_event(fields)


def _size(entry: Entry, pixels: Array | None) -> int:
    arrays = [] if pixels is None else [pixels]
    if isinstance(entry, Analysed) and entry.result:
        arrays = [*entry.result.tables.values(), *entry.result.images.values()]
    if isinstance(entry, Step) and entry.command:
        arrays = [entry.command.spots.positions_um] * 3
    return _ENTRY_BYTES + sum(each.nbytes for each in arrays)
