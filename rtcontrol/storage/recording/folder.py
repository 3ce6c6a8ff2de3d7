"""Open a recording, which may be finished, interrupted or still running."""

import contextlib
import itertools
from collections.abc import Generator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, check_format
from rtcontrol.interfaces.messages import Sensor, Stamps
from rtcontrol.storage.recording import layout
from rtcontrol.storage.unreadable import read_errors


class RecordingFolder:
    """The tables as stored: with the service's frame numbers, and times on the host's clock."""

    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path)
        if not (path / layout.MANIFEST).is_file():
            cause = f"it has no {layout.MANIFEST}" if path.exists() else "it does not exist"
            raise InputError(f"{path} is not a recording: {cause}.")
        with read_errors(path / layout.MANIFEST, KeyError):
            self.manifest: dict[str, Any] = msgspec.json.decode((path / layout.MANIFEST).read_bytes(), type=dict)
            check_format(path, "recording", self.manifest["format_version"], layout.FORMAT_VERSION)
            self.sensor = msgspec.convert(self.manifest["sensor"], Sensor)
            self.every: int = self.manifest["every"]
        self.end: dict[str, Any] | None = None  # None if it was interrupted
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self.end = msgspec.json.decode((path / layout.END).read_bytes(), type=dict)
        # Read in reverse order of writing, so that everything a row refers to exists.
        self.steps, self.spots, self.analyses = (self._load(f"{name}.npy") for name in ("steps", "spots", "analyses"))
        lacks_pushes = not (path / "pushes.npy").exists()  # release 0.2 wrote none
        self.pushes = np.zeros(0, layout.TABLES["pushes"]) if lacks_pushes else self._load("pushes.npy")
        files = sorted((path / layout.RESULTS).glob("[!.]*.npy"))
        self.results = {file.stem: self._load(f"{layout.RESULTS}/{file.name}") for file in files if file.stat().st_size}
        self.frames = self._load("frames.npy")
        # Pixel files may be missing after an incomplete copy, or deleted to free space.
        numbers = np.unique(self.frames["file"][self.frames["file"] >= 0])
        lost = [number for number in numbers if not (path / layout.pixel_file(number)).exists()]
        self.lost_files = list(map(layout.pixel_file, lost))
        if lost:
            layout.mark_as_missing(frames := self.frames.copy(), lost)
            self.frames = frames
        self.first = int(self.frames["frame"][0]) if len(self.frames) else 0
        self.origin_s = float(self.frames["exposed_ns"][0] / 1e9) if len(self.frames) else 0.0

    def _load(self, name: str) -> Array:
        with read_errors(self.path / name, EOFError):
            return np.asarray(np.load(self.path / name, mmap_mode="r"))

    @cached_property
    def events(self) -> list[dict[str, Any]]:
        with read_errors(self.path / layout.EVENTS):
            whole_lines = (self.path / layout.EVENTS).read_bytes().rpartition(b"\n")[0]
            return msgspec.json.Decoder(dict).decode_lines(whole_lines)

    @cached_property
    def stored(self) -> Array:
        """The rows of `frames` that have pixels."""
        return np.asarray(self.frames[self.frames["file"] >= 0])

    @property
    def is_whole(self) -> bool:
        """Whether every listed frame has its pixels."""
        return len(self.stored) == len(self.frames)

    @property
    def count(self) -> int:
        """The number of frames that the camera took, stored or not."""
        listed = int(self.frames["frame"][-1]) + 1 - self.first if len(self.frames) else 0
        return max(listed, self.end["frames"] if self.end else 0)

    @cached_property
    def fps(self) -> float:
        """The measured frame rate, without pauses or camera restarts. A replay gives its nominal rate."""
        frames, times_s = np.diff(self.frames["frame"]), np.diff(self.frames["exposed_ns"]) / 1e9
        if not len(frames) or self.sensor.is_replay:
            return self.sensor.fps
        steady = times_s / frames < 3 * np.median(times_s / frames)
        return float(frames[steady].sum() / times_s[steady].sum())

    def stamps(self, row: int) -> Stamps:
        """The stamps that the analyzer got for that row of `frames`."""
        found = self.frames[row]
        period_s = float(found["period_s"]) if "period_s" in (found.dtype.names or ()) else self._period_s(row)
        camera_ns = int(found["camera_ns"]) if found["camera_ns"] >= 0 else None
        frame, exposed_ns = int(found["frame"]), int(found["exposed_ns"])
        return Stamps(frame, exposed_ns, camera_ns, period_s=period_s if period_s > 0 else None)

    def _period_s(self, row: int) -> float:
        """Release 0.2 stored no period. It measured one over the consecutive frames of the last half second."""
        rows = self.frames[max(0, row - max(15, round(self.sensor.fps / 2))) : row + 1]
        rows = rows[rows["frame"][-1] - rows["frame"] == np.arange(len(rows))[::-1]]
        times_ns = rows["camera_ns" if rows["camera_ns"][0] > 0 else "exposed_ns"]
        if self.sensor.is_replay or times_ns[-1] <= times_ns[0]:
            return self.sensor.filmed_period_s or 1 / self.sensor.fps
        return float(times_ns[-1] - times_ns[0]) / 1e9 / (len(rows) - 1)

    def pixels(self, start: int = 0, stop: int | None = None) -> Generator[Array, None, None]:
        """The pixels of `stored[start:stop]`."""
        rows = self.stored[start:stop]
        for number, pages in itertools.groupby(zip(rows["file"], rows["page"], strict=True), lambda place: place[0]):
            path = self.path / layout.pixel_file(number)
            with read_errors(path), tifffile.TiffFile(path) as file:
                for _, page in pages:
                    yield file.pages.get(int(page), cache=False).asarray()

    def state(self, stage: str, frame: int) -> list[Any] | None:
        """The stage's saved state before that frame, if it started or restarted there."""
        if (name := f"{stage}-{frame}.msgpack") not in self._states:
            return None
        with read_errors(self.path / layout.STATES / name):
            return msgspec.msgpack.decode((self.path / layout.STATES / name).read_bytes(), type=list)

    @cached_property
    def _states(self) -> set[str]:
        return {path.name for path in (self.path / layout.STATES).glob("*.msgpack")}
