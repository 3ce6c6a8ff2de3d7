"""Flow maps as a float TIFF that grows a page at a time, and the time courses of regions as CSV."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.outputs import atomic_write

FORMAT_VERSION = 1
_BIGTIFF_ABOVE_BYTES = 4e9


@contextmanager
def map_writer(
    path: Path, about: dict[str, Any], expected_bytes: int | None, pixel_size: tuple[float, float, bool]
) -> Iterator[Callable[[Array], None]]:
    """`about` becomes the file's description, as JSON. A page may be a stack of images.

    `pixel_size` is a pixel's width and height, and whether they are in µm.
    """
    metadata = json.loads(json.dumps({"format_version": FORMAT_VERSION} | about))
    width, height, is_um = pixel_size
    per_unit, unit = (1e4, "CENTIMETER") if is_um else (1, "NONE")
    scale: dict[str, Any] = {"resolution": (per_unit / width, per_unit / height), "resolutionunit": unit}
    big = expected_bytes is None or expected_bytes > _BIGTIFF_ABOVE_BYTES
    with atomic_write(path) as partial, tifffile.TiffWriter(partial, bigtiff=big) as writer:

        def write(page: Array) -> None:
            writer.write(
                np.asarray(page, np.float32), contiguous=True, photometric="minisblack", metadata=metadata, **scale
            )

        yield write


def write_courses(path: Path, times_s: Array, flows: Array, changes: Array, names: Sequence[str], unit: str) -> None:
    """`flows` and `changes` are (times, regions). Missing values are left empty."""
    suffix = {"1/s": "per_s", "mm/s": "mm_s"}[unit]
    header = [column for name in names for column in (f"{name}_flow_{suffix}", f"{name}_change_percent")]
    pairs = np.stack([flows, 100 * changes], axis=2).reshape(len(flows), -1)
    with atomic_write(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["map", "time_s", *header])
        for number, (time_s, row) in enumerate(zip(times_s, pairs, strict=True)):
            writer.writerow([number, f"{time_s:.6f}", *(f"{value:.6g}" if np.isfinite(value) else "" for value in row)])
