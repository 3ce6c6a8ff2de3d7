"""A recording's frames as plain TIFF stacks, which are readable at any moment."""

import contextlib
import statistics
from collections.abc import Iterable
from pathlib import Path

import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.storage.recording import layout
from rtcontrol.storage.recording.inventory import Inventory
from rtcontrol.storage.units import resolution_tags
from rtcontrol.storage.unreadable import read_errors

# Small enough for classic TIFF, which ImageJ opens without a plug-in, and for a quick search to any page.
_MAX_BYTES, _MAX_PAGES = 1 << 30, 2000
_DESCRIPTION_BYTES = 80


class PixelWriter:
    """`every` is the step in frame numbers from one page to the next."""

    def __init__(self, folder: Path, sensor: Sensor, every: int, inventory: Inventory) -> None:
        self._folder, self._sensor, self._every, self._inventory = folder, sensor, every, inventory
        self._tags = resolution_tags(sensor.pixel_size_um)
        self._pages: dict[str, tuple[int, int]] = {}  # each file's number and count of pages
        self._open, self._file, self._page = contextlib.ExitStack(), -1, _MAX_PAGES
        self._periods_s: list[float] = []  # as measured for the pages of the open file

    def write(self, pixels: Array, period_s: float | None) -> tuple[int, int]:
        """Returns the file and page numbers, after flushing to the operating system."""
        if self._page >= min(_MAX_PAGES, _MAX_BYTES // pixels.nbytes):
            self.close()
            self._file, self._page, self._periods_s = self._file + 1, 0, []
            (self._folder / layout.PIXELS).mkdir(exist_ok=True)
            self._tiff = self._open.enter_context(tifffile.TiffWriter(self._folder / layout.pixel_file(self._file)))
        self._periods_s += [period_s] if period_s else []
        tags = self._tags if self._page else self._tags | {"description": self._description()}
        # A contiguous series is quicker, but its pages are listed only when the file is closed.
        self._tiff.write(pixels, contiguous=False, metadata=None, photometric="minisblack", **tags)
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
        if (name := layout.pixel_file(self._file)) in self._pages:
            with contextlib.suppress(InputError), read_errors(self._folder / name):  # it may have been deleted or cut
                tifffile.tiffcomment(self._folder / name, self._description(self._page))

    def _description(self, pages: int | None = None) -> str:
        """ImageJ's metadata, padded so that it can be rewritten in place once the count of pages is known.

        It has no `images`, with which ImageJ would read the pixels as one block.
        """
        sensor, lines = self._sensor, ["ImageJ=1.11a", "unit=cm", *([f"frames={pages}"] if pages else [])]
        nominal_s = None if sensor.triggered else 1 / sensor.fps
        period_s = sensor.filmed_period_s or (statistics.median(self._periods_s) if self._periods_s else nominal_s)
        if period_s and "fps" not in sensor.assumed:
            lines.append(f"finterval={self._every * period_s:.9g}")
        return "".join(f"{line}\n" for line in lines).ljust(_DESCRIPTION_BYTES, "\n")
