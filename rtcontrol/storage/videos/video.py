"""A video as its readers return it: frames that are read one at a time, with errors that name the file."""

import contextlib
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.units import in_s
from rtcontrol.storage.unreadable import named_errors
from rtcontrol.storage.videos.camera_metadata import CameraMetadata

Frames = Generator[Array, None, None]


@dataclass(frozen=True)
class Video:
    """Iterating reads the frames from the start, as grey arrays. Metadata that the file lacks is None."""

    path: Path
    count: int | None
    _read: Callable[[int], Frames]
    fps: float | None = None
    pixel_size_um: float | None = None  # the width of a pixel
    times_s: Array | None = None  # per frame
    numbers: Array | None = None  # frame numbers, for a range of frames or a recording, which may have gaps
    corner_px: tuple[int, int] | None = None  # the frames' offset on the sensor
    pixel_aspect: float = 1.0  # a pixel's width divided by its height
    exposure_ms: float | None = None
    lossy_codec: str | None = None  # its name; None if the pixels are stored exactly
    mosaic: str | None = None  # the colours of the first 2×2 pixels, such as "RGGB"
    camera: CameraMetadata = field(default_factory=CameraMetadata)
    origin_px: tuple[int, int] = (0, 0)  # x and y of a crop's first pixel in the whole frame
    whole_shape: tuple[int, int] | None = None  # rows and columns before a crop
    seeks_exactly: bool = True  # a film seeks by time, which misses the frame number if frames were dropped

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


def aspect_of(width: float | None, height: float | None) -> float:
    """A pixel's width divided by its height, or 1 if either is unknown."""
    return width / height if width and height else 1.0


def in_ms(value: float | str | None, unit: str | None) -> float | None:
    return 1000 * (in_s(value, unit) or 0) or None


def per_second(interval_s: float | None) -> float | None:
    """The rate, or None for an unknown interval, which files store as 0."""
    return 1 / interval_s if interval_s and 0 < interval_s < math.inf else None
