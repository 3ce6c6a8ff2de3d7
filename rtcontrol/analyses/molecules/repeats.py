"""Recognise frames that came before, as in a looped replay. They hold no new localisations."""

import zlib

import numpy as np

from rtcontrol.interfaces.arrays import Array

_MAX_FRAMES = 100_000  # a loop is recognised if it is no longer than this


def checksum_of(frame: Array) -> int:
    """Equal for equal frames. With 63 bits, two different frames of a long movie do not collide."""
    pixels = np.ascontiguousarray(frame)
    return zlib.crc32(pixels[: len(pixels) // 2].data) << 31 ^ zlib.crc32(pixels[len(pixels) // 2 :].data)


class RepeatFilter:
    def __init__(self) -> None:
        self._checksums, self._last = set[int](), -1

    def has_seen(self, frame: Array) -> bool:
        checksum = checksum_of(frame)
        seen, self._last = checksum == self._last or checksum in self._checksums, checksum
        if len(self._checksums) < _MAX_FRAMES:
            self._checksums.add(checksum)
        return seen
