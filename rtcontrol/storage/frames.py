"""A video as its readers return it: frames that are read one at a time, with errors that name the file."""

import contextlib
import struct
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

Frames = Generator[Array, None, None]


@dataclass(frozen=True)
class Video:
    """Iterating reads the frames from the start, as grey arrays."""

    path: Path
    count: int | None  # None where the file does not say
    fps: float | None
    _read: Callable[[], Frames]

    def __iter__(self) -> Frames:
        shape = None
        with named_errors(self.path), contextlib.closing(self._read()) as frames:
            for number, frame in enumerate(frames):
                if shape not in (None, frame.shape):
                    size = f"{frame.shape[1]}×{frame.shape[0]} px"
                    raise InputError(f"{self.path}: frame {number} is {size}, unlike those before it.")
                shape = frame.shape
                yield frame
        if shape is None:
            raise InputError(f"{self.path} holds no frames.")

    def first(self) -> Array:
        with contextlib.closing(iter(self)) as frames:
            return next(frames)


@contextlib.contextmanager
def named_errors(path: Path, *others: type[Exception]) -> Iterator[None]:
    """What decoders raise for a damaged file becomes an `InputError`."""
    damage: tuple[type[Exception], ...] = (OSError, ValueError, RuntimeError, IndexError, struct.error, *others)
    try:
        yield
    except InputError:
        raise
    except damage as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
