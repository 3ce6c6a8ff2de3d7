"""A ring buffer of frames in shared memory. The writer never waits, and a reader can detect an overwritten frame."""

import math
import shutil
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Sensor

_MAX_BYTES = 512 << 20
_MIN_SLOTS = 4
_DEFAULT_SLOTS = 128  # a slow camera may be sped up, and a replay runs at full speed
_BEING_WRITTEN = -1


def slots_for(sensor: Sensor) -> int:
    """At least a second of frames, if the byte limit and the free shared memory allow."""
    frame_bytes = sensor.width_px * sensor.height_px * np.dtype(sensor.dtype).itemsize
    slots = max(_MIN_SLOTS, min(max(math.ceil(sensor.fps), _DEFAULT_SLOTS), _MAX_BYTES // frame_bytes))
    # Linux overcommits shared memory, and then kills the writer. Containers get only 64 MB by default.
    if Path("/dev/shm").is_dir():
        slots = min(slots, shutil.disk_usage("/dev/shm").free // 2 // frame_bytes)
        if slots < _MIN_SLOTS:
            raise InputError("/dev/shm has no room for the frames. Enlarge it; in Docker, use --shm-size 1g.")
    return slots


class Ring:
    """Frame n is in slot n modulo `slots`. Each slot stores its frame's number."""

    def __init__(self, name: str, sensor: Sensor, slots: int, *, create: bool = False) -> None:
        shape, dtype = (slots, sensor.height_px, sensor.width_px), np.dtype(sensor.dtype)
        header_bytes = 64 * (slots // 8 + 1)
        self._memory = SharedMemory(name, create, header_bytes + math.prod(shape) * dtype.itemsize)
        self._sequence: Array = np.ndarray(slots, np.int64, self._memory.buf)
        self._frames: Array = np.ndarray(shape, dtype, self._memory.buf, header_bytes)
        self._analysed: Array = np.ndarray(1, np.int64, self._memory.buf, header_bytes - 8)
        if create:
            self._sequence[:] = self._analysed[:] = _BEING_WRITTEN

    @property
    def analysed(self) -> int:
        """The last frame that the analyzer is done with. Only a replay may wait for it."""
        return int(self._analysed[0])

    @analysed.setter
    def analysed(self, frame: int) -> None:
        self._analysed[0] = frame

    @property
    def newest(self) -> int:
        """The number of the last frame written, or -1."""
        return int(self._sequence.max())

    def write(self, frame: int, pixels: Array) -> None:
        slot = frame % len(self._sequence)
        self._sequence[slot] = _BEING_WRITTEN
        self._frames[slot] = pixels
        self._sequence[slot] = frame

    def read(self, frame: int) -> Array | None:
        """A copy of the frame, or None if it has been overwritten."""
        shared = self.view(frame)
        pixels = None if shared is None else shared.copy()
        return pixels if self.holds(frame) else None

    def view(self, frame: int) -> Array | None:
        """The frame, without a copy. A result is valid only if the ring still `holds` the frame afterwards."""
        return self._frames[frame % len(self._sequence)] if self.holds(frame) else None

    def holds(self, frame: int) -> bool:
        return bool(self._sequence[frame % len(self._sequence)] == frame)

    def close(self) -> None:
        del self._sequence, self._analysed, self._frames
        self._memory.close()
