"""A video as its readers return it: frames that are read one at a time, with errors that name the file."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.units import in_s
from rtcontrol.storage.unreadable import read_errors
from rtcontrol.storage.videos.camera_metadata import CameraMetadata
from rtcontrol.storage.videos.random_access import Frames as Frames
from rtcontrol.storage.videos.random_access import RandomAccess


@dataclass(frozen=True)
class Video:
    """Iterating reads the frames from the start, as grey arrays. Metadata that the file lacks is None.

    It is also a lazy array of (frames, rows, columns): indexing reads only the frames that are asked for. `count` is
    what the header states. `len` is exact, so for a film it decodes every frame once.
    """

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
        with read_errors(self.path), contextlib.closing(self._read(start)) as frames:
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

    def __len__(self) -> int:
        return len(self._access)

    def __bool__(self) -> bool:
        """A video is never empty, so there is no need to count its frames."""
        return True

    def __getitem__(self, key: Any) -> Array:
        return self._access[key]  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A video must be read to become an array, which makes a copy.")
        return np.asarray(self[:], dtype)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.first().shape

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.first().dtype

    @property
    def ndim(self) -> int:
        return 3

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def _access(self) -> RandomAccess:
        # With a copy there is no reference cycle, so the file closes as soon as this video is dropped.
        return RandomAccess(replace(self).frames, self.count if self.seeks_exactly else None)


def aspect_of(width: float | None, height: float | None) -> float:
    """A pixel's width divided by its height, or 1 if either is unknown."""
    return width / height if width and height else 1.0


def in_ms(value: float | str | None, unit: str | None) -> float | None:
    return 1000 * (in_s(value, unit) or 0) or None


def per_second(interval_s: float | None) -> float | None:
    """The rate, or None for an unknown interval, which files store as 0."""
    return 1 / interval_s if interval_s and 0 < interval_s < math.inf else None
