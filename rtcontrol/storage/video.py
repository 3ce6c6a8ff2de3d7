"""One reader for every command: a video file, a TIFF stack, an image, or a folder of images."""

import contextlib
import logging
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import natsort
import numpy as np
import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.images import IMAGE_SUFFIXES, TIFF_SUFFIXES, grey, read_image

_MOVIE_SUFFIXES = (".avi", ".mp4", ".mov", ".mkv", ".m4v", ".webm", ".mpg", ".mpeg", ".wmv")
_MOST_CHANNELS = 4

Frames = Generator[Array, None, None]


@dataclass(frozen=True)
class Video:
    """Iterating reads the frames one at a time, from the start, as grey arrays."""

    path: Path
    count: int | None  # None where the file does not say
    fps: float | None
    _read: Callable[[], Frames]

    def __iter__(self) -> Frames:
        shape = None
        with _named_errors(self.path), contextlib.closing(self._read()) as frames:
            for number, frame in enumerate(frames):
                if shape not in (None, frame.shape):
                    raise InputError(
                        f"{self.path}: frame {number} is {frame.shape[1]}×{frame.shape[0]} px, unlike those before it."
                    )
                shape = frame.shape
                yield frame
        if shape is None:
            raise InputError(f"{self.path} holds no frames.")

    def first(self) -> Array:
        with contextlib.closing(iter(self)) as frames:
            return next(frames)


def open_video(path: Path) -> Video:
    suffix = path.suffix.lower()
    with _named_errors(path):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.is_dir():
            return _folder(path)
        if suffix in TIFF_SUFFIXES:
            return _tiff(path)
        if suffix in IMAGE_SUFFIXES:
            return Video(path, 1, None, lambda: (read_image(each) for each in [path]))
        if suffix in _MOVIE_SUFFIXES:
            return _movie(path)
    raise InputError(
        f"{path} is not a kind of video that rtcontrol reads: {' '.join(IMAGE_SUFFIXES + _MOVIE_SUFFIXES)}"
    )


@contextlib.contextmanager
def _named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, av.FFmpegError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _folder(path: Path) -> Video:
    names = natsort.natsorted(
        each for each in path.iterdir() if each.suffix.lower() in IMAGE_SUFFIXES and not each.name.startswith(".")
    )
    if not names:
        raise InputError(f"{path} holds no images ({' '.join(IMAGE_SUFFIXES)}).")

    def read() -> Frames:
        for name in names:
            # Cameras split a long stack over several TIFF files.
            yield from open_video(name)

    return Video(path, len(names) if open_video(names[0]).count == 1 else None, None, read)


class _Damage(logging.Handler):
    """tifffile logs a truncated stack and goes on with what it has, which would lose frames silently."""

    def emit(self, record: logging.LogRecord) -> None:
        raise ValueError(f"it is damaged or truncated ({record.getMessage()})")


def _tiff(path: Path) -> Video:
    damage = _Damage(logging.ERROR)
    tifffile.logger().addHandler(damage)
    try:
        with tifffile.TiffFile(path) as file:
            stacks, pages = file.series, len(file.pages)
            if not stacks:
                raise InputError(f"{path} holds no frames.")
            stack = stacks[0]
            # Colour samples come last. Samples stored as planes are three or four frames saved without labels.
            colour = stack.axes.endswith("S")
            frame_shape = stack.shape[-3 if colour else -2 :]
            outer = stack.shape[: -len(frame_shape)]
            # Programs that write ImageJ's format without naming the axis have it called channels.
            channels = stack.axes.startswith("C") and stack.shape[0] <= _MOST_CHANNELS
            if len(outer) > 1 or channels or (len(stacks) > 1 and outer):
                axes = ", ".join(f"{axis} {size}" for axis, size in zip(stack.axes, stack.shape, strict=True))
                raise InputError(
                    f"{path} holds more than one video ({len(stacks)} series, the first with axes {axes}). "
                    "Save the channel, plane or position that you want as a stack of its own."
                )
            count = math.prod(outer) if outer else len(stacks)
            # ImageJ's large stacks have one page, and all their frames in a block behind it.
            block = stack.dataoffset if count > pages else None
            dtype = stack.dtype.newbyteorder(file.byteorder)
    finally:
        tifffile.logger().removeHandler(damage)

    def read() -> Frames:
        if block is not None:
            size = math.prod(frame_shape)
            for number in range(count):
                yield grey(
                    np.fromfile(path, dtype, size, offset=block + number * size * dtype.itemsize).reshape(frame_shape)
                )
            return
        with tifffile.TiffFile(path) as file:
            for number in range(min(count, pages)):  # by number, because a slice would hold every page's tags
                pixels = file.pages[number].asarray()
                yield from map(grey, pixels if pixels.ndim == 3 and not colour else [pixels])

    return Video(path, count, None, read)


def _movie(path: Path) -> Video:
    with av.open(path) as container:
        if not container.streams.video:
            raise InputError(f"{path} holds no video stream.")
        stream = container.streams.video[0]
        count, rate = stream.frames or None, stream.average_rate

    def read() -> Frames:
        with av.open(path) as container:
            for frame in container.decode(video=0):
                deep = frame.format.components[0].bits > 8
                yield frame.to_ndarray(format="gray16le" if deep else "gray")

    return Video(path, count, float(rate) if rate else None, read)
