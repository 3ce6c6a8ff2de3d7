"""Write a recording that stays readable if the process is killed or the disk fills."""

import contextlib
import errno
import itertools
import math
import shutil
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Command, Pushes, Result, Sensor, Stamps
from rtcontrol.storage.outputs import cause_of, free_bytes, write_errors
from rtcontrol.storage.recording import layout
from rtcontrol.storage.recording.growing import GrowingArray
from rtcontrol.storage.recording.inventory import Inventory
from rtcontrol.storage.recording.pixels import PixelWriter

_SPARE_FILE, _SPARE_BYTES = ".room-to-finish", 1 << 20


def require_unused(folder: Path) -> None:
    with write_errors(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists, and a recording is never overwritten. Choose another name.")


class RecordingWriter:
    """Stops storing pixels at the disk's reserve, and everything else at half of it. `problem` then says why.

    `problem` also reports deleted or truncated pixel files, and `lost` counts their frames. `damage` names any other
    such file. In both cases the recording continues, to save later frames.
    """

    def __init__(
        self,
        folder: Path,
        numbered: bool,
        sensor: Sensor,
        facts: Mapping[str, Any],
        files: Mapping[str, bytes],
        reserve_bytes: float,
    ) -> None:
        self._reserve_bytes, self._wants_pixels = reserve_bytes, bool(facts["every"])
        self.bytes = self.stored = self.lost = self._pending_frames = self._events_size = 0
        self.problem: str | None = None
        self.damage: str | None = None
        self._events: list[bytes] = []
        with write_errors(folder):
            names = (folder.with_name(f"{folder.name}_{n}") if n > 1 else folder for n in itertools.count(1))
            self.folder = next(each for each in names if not each.exists()) if numbered else folder
            require_unused(self.folder)
            if (free := free_bytes(folder)) <= reserve_bytes:
                raise InputError(
                    f"The disk of {folder} has {free / 1e9:.1f} GB free, and recording.reserve_gb keeps "
                    f"{reserve_bytes / 1e9:g}. Free some space, or record elsewhere."
                )
            self.usable_bytes = free - reserve_bytes
            self._create(sensor, facts, files)

    def _create(self, sensor: Sensor, facts: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
        for name in (layout.PIXELS, layout.RESULTS, layout.STATES):
            (self.folder / name).mkdir(parents=True)  # fails if another service chose the same folder
        self._inventory = Inventory(self.folder)
        for name, content in {**files, _SPARE_FILE: bytes(_SPARE_BYTES), layout.EVENTS: b""}.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)
        self._tables = {name: GrowingArray(self.folder / f"{name}.npy", dtype) for name, dtype in layout.TABLES.items()}
        self._results: dict[str, GrowingArray] = {}
        self._pixels = PixelWriter(self.folder, sensor, facts["every"], self._inventory)
        started = datetime.now().astimezone().isoformat(timespec="seconds")
        manifest = {"format_version": layout.FORMAT_VERSION, "started": started, "sensor": sensor, **facts}
        self._write_json(layout.MANIFEST, manifest)
        for name in (layout.MANIFEST, *files):
            self._inventory.expect(name, 0)  # a user may edit these

    def add_frame(self, stamps: Stamps, pixels: Array | None) -> bool:
        """Returns whether pixels were stored."""
        place = -1, -1
        if pixels is not None and self._wants_pixels:
            if self.usable_bytes < pixels.nbytes:
                self.problem = "the disk is down to its reserve, so frames are missing"
            else:
                try:
                    place = self._pixels.write(pixels, stamps.period_s)
                    self.bytes, self.usable_bytes = self.bytes + pixels.nbytes, self.usable_bytes - pixels.nbytes
                except OSError as error:
                    self._wants_pixels = False
                    self.problem = f"frames cannot be written ({cause_of(error)}), so the rest are missing"
        camera_ns = -1 if stamps.camera_ns is None else stamps.camera_ns % 2**63
        period_s = stamps.period_s or math.nan
        self._tables["frames"].append(1, stamps.frame, stamps.exposed_ns, camera_ns, *place, period_s)
        self._pending_frames += place[0] >= 0
        return place[0] >= 0

    def add_result(self, stamps: Stamps, revision: int, result: Result | None, pushes: Pushes | None = None) -> None:
        if pushes is not None:
            self._tables["pushes"].append(len(pushes.ids), stamps.frame, pushes.ids, pushes.aimed_mw)
        stale_s = result.stale_after_s if result else math.nan
        self._tables["analyses"].append(1, stamps.frame, revision, stamps.taken_ns, stamps.analysed_ns, stale_s)
        if result is None:
            return
        images = {
            name: np.array([(image,)], [("image", image.dtype, image.shape)]) for name, image in result.images.items()
        }
        for name, table in (result.tables | images).items():
            if name not in self._results:
                columns = [(column, table.dtype[column]) for column in table.dtype.names or () if column != "frame"]
                path = self.folder / layout.RESULTS / f"{name}.npy"
                self._results[name] = GrowingArray(path, np.dtype([("frame", "<i8"), *columns]))
            stored = self._results[name]
            stored.append(len(table), stamps.frame, *(table[column] for column in (stored.dtype.names or ())[1:]))

    def add_step(self, fields: Mapping[str, Any], command: Command | None) -> None:
        steps, values = self._tables["steps"], {**fields, "shines_s": command.time_s if command else math.nan}
        if spots := command and command.spots:
            self._tables["spots"].append(len(spots.power_mw), steps.count, *msgspec.structs.astuple(spots))
        steps.append(1, *(values[name] for name in steps.dtype.names or ()))

    def add_state(self, stage: str, frame: int, kept: list[Any]) -> None:
        name = f"{layout.STATES}/{stage}-{frame}.msgpack"
        self._inventory.expect(name, (self.folder / name).write_bytes(msgspec.msgpack.encode(kept)))

    def add_event(self, fields: Mapping[str, Any]) -> None:
        self._events.append(msgspec.json.encode(fields) + b"\n")

    def flush(self) -> None:
        """Raises `OSError` if the recording cannot go on."""
        self._flush()
        if not self._inventory.spot_check():
            self.check_files()
        self.usable_bytes = shutil.disk_usage(self.folder).free - self._reserve_bytes
        if self.usable_bytes < -self._reserve_bytes / 2:
            raise OSError(errno.ENOSPC, "the disk is down to half of its reserve")

    def check_files(self) -> None:
        lost = self._inventory.remove_lost()
        if pages := self._pixels.drop_files(lost):
            self.lost += sum(pages.values())
            self.problem = f"files in {layout.PIXELS}/ were deleted, moved or cut, so their frames are missing"
            with contextlib.suppress(OSError, ValueError, EOFError):  # the table may be lost too
                layout.mark_as_missing(np.load(self.folder / "frames.npy", mmap_mode="r+"), list(pages))
        if others := sorted(set(lost) - set(map(layout.pixel_file, pages))):
            more = f" and {len(others) - 1} more of its files were" if others[1:] else " was"
            self.damage = f"{others[0]}{more} deleted, moved or cut"

    def close(self, end: Mapping[str, Any]) -> None:
        self._pixels.close()
        with contextlib.suppress(OSError):
            (self.folder / _SPARE_FILE).unlink()
        with contextlib.suppress(OSError):
            self._write_json(layout.END, end)
            self._flush()
        for table in (*self._tables.values(), *self._results.values()):
            with contextlib.suppress(OSError):
                table.close()

    def _flush(self) -> None:
        """Write each row before any row that refers to it."""
        if events := b"".join(self._events):
            self._events = []
            with (self.folder / layout.EVENTS).open("ab") as file:
                file.write(events)
            self.bytes, self._events_size = self.bytes + len(events), self._events_size + len(events)
        self.bytes += self._tables["frames"].flush()
        self.stored, self._pending_frames = self.stored + self._pending_frames, 0
        later = [self._tables[name] for name in ("pushes", "analyses", "spots", "steps")]
        for table in (*self._results.values(), *later):
            self.bytes += table.flush()
        self._inventory.expect(layout.EVENTS, self._events_size)
        for folder, tables in (("", self._tables), (f"{layout.RESULTS}/", self._results)):
            for name, table in tables.items():
                self._inventory.expect(f"{folder}{name}.npy", table.size)

    def _write_json(self, name: str, value: object) -> None:
        (self.folder / name).write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
