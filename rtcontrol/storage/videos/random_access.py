"""Read any frame of a video by its index, and index a video as NumPy indexes an array."""

import contextlib
import sys
import threading
import zlib
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

Frames = Generator[Array, None, None]
_MAX_SKIPPED = 16  # frames; for a longer jump, seeking is faster than reading on


class RandomAccess:
    """Keeps the file open, so that the next frame needs no seek. `read` gives the frames from an index on.

    `count` is None for a film, whose header may give a wrong count and whose seeks may miss. A film is read once from
    the start, as far as needed, to count the frames and take their checksums. After a seek, these identify the frame.
    """

    def __init__(self, read: Callable[[int], Frames], count: int | None) -> None:
        self._read, self._count, self._is_exact = read, count, count is not None
        self._checksums, self._first_pass = list[int](), read(0)
        self._frames, self._next = read(0), 0
        self._latest: tuple[int, Array] | None = None
        self._lock = threading.RLock()  # viewers read from several threads

    def __len__(self) -> int:
        with self._lock:
            while self._count is None:
                self._continue_first_pass()
            return self._count

    def __getitem__(self, key: Any) -> Any:
        first, *rest = (key or (...,)) if isinstance(key, tuple) else (key,)
        if first is Ellipsis:
            indexed = sum(each is not None for each in rest)
            return self[tuple(rest) if indexed >= 3 else (slice(None), ..., *rest)]
        if first is None or np.ndim(first) > 1:
            return self[:][key]
        if not all(each is None or each is Ellipsis or isinstance(each, int | np.integer | slice) for each in rest):
            indices = np.arange(len(self))[first]
            places = slice(None) if isinstance(first, slice) else np.arange(indices.size).reshape(indices.shape)
            return self._stack(np.ravel(indices), ())[places, *rest]
        if isinstance(first, int | np.integer):
            return self._frame(int(first))[tuple(rest)].copy()
        if isinstance(first, slice) and all((each or 0) >= 0 for each in (first.start, first.step)) and first.stop:
            return self._stack(np.arange(self._count_up_to(first.stop))[first], tuple(rest))
        return self._stack(np.arange(len(self))[first], tuple(rest))

    def _stack(self, indices: Array, within: tuple[Any, ...]) -> Array:
        """Only the part `within` of each frame is kept in memory."""
        sample = self._frame(int(indices.min()) if indices.size else 0)[within]
        stack = np.empty((indices.size, *sample.shape), sample.dtype)
        for place in np.argsort(indices):
            part = self._frame(int(indices[place]))[within]
            stack = stack.astype(np.promote_types(stack.dtype, part.dtype), copy=False)  # a folder may mix bit depths
            stack[place] = part
        return stack

    def _count_up_to(self, stop: int) -> int:
        """The count, or any number from `stop` up to it. A negative `stop` gives the count."""
        with self._lock:
            while self._count is None and not 0 <= stop <= len(self._checksums):
                self._continue_first_pass()
            return len(self._checksums) if self._count is None else self._count

    def _continue_first_pass(self) -> None:
        try:
            frame = next(self._first_pass, None)
        except BaseException:  # the generator has ended, and must not look like the end of the video
            self._checksums, self._first_pass = [], self._read(0)
            raise
        if frame is None:
            self._count = len(self._checksums)
        else:
            self._latest = len(self._checksums), frame
            self._checksums.append(_checksum(frame))

    def _frame(self, index: int) -> Array:
        with self._lock:
            count = self._count_up_to(index + 1 if index >= 0 else -1)
            if not -count <= index < count:
                raise IndexError(f"There is no frame {index}: the video has {count} frames.")
            index %= count
            if self._latest is None or self._latest[0] != index:
                skipped, self._next = index - self._next, sys.maxsize  # unknown, should the reading be interrupted
                frame = self._read_on(skipped, index) if 0 <= skipped <= _MAX_SKIPPED else None
                self._latest, self._next = (index, self._seek(index) if frame is None else frame), index + 1
                if self._next == self._count:
                    self._frames.close()
            return self._latest[1]

    def _read_on(self, skipped: int, index: int) -> Array | None:
        """None if the frame after those skipped is not frame `index`."""
        frame = next((each for number, each in enumerate(self._frames) if number == skipped), None)
        return frame if frame is not None and self._is_frame(frame, index) else None

    def _seek(self, index: int) -> Array:
        """If a film lacks frames, a seek by time lands early. If it lands late or fails, read from the start."""
        if self._is_exact:
            return self._search(index, index)
        with contextlib.suppress(InputError):
            return self._search(index, index)
        return self._search(0, index)

    def _search(self, start: int, index: int) -> Array:
        self._frames.close()
        self._frames = self._read(start)
        for frame in self._frames:
            if self._is_frame(frame, index):
                return frame
        raise InputError(f"Frame {index} cannot be read. The file may have changed since it was opened.")

    def _is_frame(self, frame: Array, index: int) -> bool:
        return self._is_exact or _checksum(frame) == self._checksums[index]


def _checksum(frame: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(frame).data)
