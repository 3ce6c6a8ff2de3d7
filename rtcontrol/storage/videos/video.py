"""A video as its readers return it: frames that are read one at a time, with errors that name the file."""

import contextlib
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.unreadable import named_errors

Frames = Generator[Array, None, None]


@dataclass(frozen=True)
class Video:
    """Iterating reads the frames from the start, as grey arrays. Metadata that the file lacks is None."""

    path: Path
    count: int | None
    _read: Callable[[int], Frames]
    fps: float | None = None
    pixel_size_um: float | None = None
    times_s: Array | None = None  # per frame
    numbers: Array | None = None  # frame numbers, where a recording has gaps
    corner_px: tuple[int, int] | None = None  # the frames' offset on the sensor

    def __iter__(self) -> Frames:
        return self.frames()

    def frames(self, start: int = 0) -> Frames:
        shape = None
        with named_errors(self.path), contextlib.closing(self._read(start)) as frames:
            for number, frame in enumerate(frames, start):
                if shape not in (None, frame.shape):
                    size = f"{frame.shape[1]}×{frame.shape[0]} px"
                    raise InputError(f"{self.path}: frame {number} is {size}, unlike those before it.")
                shape = frame.shape
                yield frame
        if shape is None and start == 0:
            raise InputError(f"{self.path} holds no frames.")

    def first(self) -> Array:
        with contextlib.closing(iter(self)) as frames:
            return next(frames)


def per_second(interval_s: float | None) -> float | None:
    """The rate, or None for an unknown interval, which files store as 0."""
    return 1 / interval_s if interval_s and 0 < interval_s < math.inf else None
