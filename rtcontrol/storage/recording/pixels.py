"""A recording's frames as plain TIFF stacks, each of which opens at any moment."""

import contextlib
from pathlib import Path

import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.recording import layout

# Small enough for classic TIFF, which ImageJ opens without a plug-in, and for a quick search to any page.
_MOST_BYTES, _MOST_PAGES = 1 << 30, 2000


class PixelWriter:
    def __init__(self, folder: Path, pixel_size_um: float) -> None:
        self._folder, self._per_cm = folder, 1e4 / pixel_size_um
        self._open, self._file, self._page = contextlib.ExitStack(), -1, _MOST_PAGES

    def write(self, pixels: Array) -> tuple[int, int]:
        """Returns the file and the page, which are with the operating system by then."""
        if self._page >= min(_MOST_PAGES, _MOST_BYTES // pixels.nbytes):
            self.close()
            self._file, self._page = self._file + 1, 0
            self._tiff = self._open.enter_context(tifffile.TiffWriter(self._folder / layout.pixel_file(self._file)))
        # A contiguous series is quicker, but its pages are listed only when the file is closed.
        self._tiff.write(
            pixels,
            contiguous=False,
            metadata=None,
            photometric="minisblack",
            resolution=(self._per_cm, self._per_cm),
            resolutionunit="CENTIMETER",
        )
        self._tiff.filehandle.flush()
        self._page += 1
        return self._file, self._page - 1

    def close(self) -> None:
        with contextlib.suppress(OSError):  # what is left to write then is the page that has just failed
            self._open.close()
