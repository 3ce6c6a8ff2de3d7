"""A recording's frames as plain TIFF stacks, which are readable at any moment."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.recording import layout
from rtcontrol.storage.recording.inventory import Inventory
from rtcontrol.storage.units import resolution_tags

# Small enough for classic TIFF, which ImageJ opens without a plug-in, and for a quick search to any page.
_MAX_BYTES, _MAX_PAGES = 1 << 30, 2000


class PixelWriter:
    def __init__(self, folder: Path, pixel_size_um: float, inventory: Inventory) -> None:
        self._folder, self._inventory, self._tags = folder, inventory, resolution_tags(pixel_size_um)
        self._pages: dict[str, tuple[int, int]] = {}  # each file's number and count of pages
        self._open, self._file, self._page = contextlib.ExitStack(), -1, _MAX_PAGES

    def write(self, pixels: Array) -> tuple[int, int]:
        """Returns the file and page numbers, after flushing to the operating system."""
        if self._page >= min(_MAX_PAGES, _MAX_BYTES // pixels.nbytes):
            self.close()
            self._file, self._page = self._file + 1, 0
            (self._folder / layout.PIXELS).mkdir(exist_ok=True)
            self._tiff = self._open.enter_context(tifffile.TiffWriter(self._folder / layout.pixel_file(self._file)))
        # A contiguous series is quicker, but its pages are listed only when the file is closed.
        self._tiff.write(pixels, contiguous=False, metadata=None, photometric="minisblack", **self._tags)
        self._tiff.filehandle.flush()
        self._page += 1
        self._pages[name := layout.pixel_file(self._file)] = self._file, self._page
        self._inventory.expect(name, self._page * pixels.nbytes)
        return self._file, self._page - 1

    def drop_files(self, names: Iterable[str]) -> dict[int, int]:
        """Stop writing to these files. Returns the page count by file number, for those that held pixels."""
        pages = dict(self._pages.pop(name) for name in names if name in self._pages)
        if self._file in pages:
            self._page = _MAX_PAGES
        return pages

    def close(self) -> None:
        with contextlib.suppress(OSError):  # only a page that has just failed can still be unwritten
            self._open.close()
