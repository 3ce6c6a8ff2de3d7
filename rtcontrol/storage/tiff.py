"""TIFF stacks as videos."""

import logging
from pathlib import Path

import numpy as np
import tifffile

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.frames import Frames, Video
from rtcontrol.storage.images import grey

_MOST_CHANNELS = 4


class _Damage(logging.Handler):
    """tifffile logs a truncated stack and goes on with what it has, which would lose frames silently."""

    def emit(self, record: logging.LogRecord) -> None:
        raise ValueError(f"it is damaged or truncated ({record.getMessage()})")


def open_tiff(path: Path, in_folder: bool = False) -> Video:
    """`in_folder` says that the other files of a stack that spans several are read as well."""
    damage = _Damage(logging.ERROR)
    tifffile.logger().addHandler(damage)
    try:
        with tifffile.TiffFile(path) as file:
            stacks, pages = file.series, len(file.pages)
            if not stacks:
                raise InputError(f"{path} holds no frames.")
            _require_one_video(path, file)
            if stacks[0].is_multifile and not in_folder:
                raise InputError(f"{path} is one of several files that hold a stack together. Give their folder.")
            first = stacks[0].keyframe
            planes = first.samplesperpixel if _planes_are_frames(first, file) else 1
            # ImageJ's large stacks have one page, and all their frames in a block behind it.
            count = stacks[0].size // first.size
            block = stacks[0].dataoffset if pages == 1 and count > 1 and not stacks[0].is_multifile else None
            dtype, shape, size = stacks[0].dtype.newbyteorder(file.byteorder), first.shape, first.size
            if not stacks[0].is_multifile and block is None and count > pages:
                raise ValueError(f"it is truncated, with {pages} of its {count} frames")
    finally:
        tifffile.logger().removeHandler(damage)

    def read_block(start: int) -> Frames:
        for number in range(count):
            yield grey(np.fromfile(path, dtype, size, offset=start + number * size * dtype.itemsize).reshape(shape))

    def read_pages() -> Frames:
        with tifffile.TiffFile(path) as file:
            for number in range(pages):  # by number, because a slice would hold every page's tags
                page = file.pages[number].aspage()
                pixels = page.asarray()
                if _planes_are_frames(page, file):
                    yield from map(grey, pixels)
                elif not page.is_reduced:  # a thumbnail is no frame
                    yield grey(np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels)

    return (
        Video(path, pages * planes, None, read_pages)
        if block is None
        else Video(path, count, None, lambda: read_block(block))
    )


def _planes_are_frames(page: tifffile.TiffPage, file: tifffile.TiffFile) -> bool:
    """An array of three or four frames that is saved without labels is stored as one page of colour planes."""
    return page.axes.startswith("S") and file.is_shaped


def _require_one_video(path: Path, file: tifffile.TiffFile) -> None:
    """Several series are one video only if they are the chunks in which a plain stack was written."""
    for stack in file.series:
        axes = [(axis, size) for axis, size in zip(stack.axes, stack.shape, strict=True) if size > 1]
        outer = axes[: len(axes) - sum(size > 1 for size in stack.keyframe.shape)]
        # Programs that write ImageJ's format without naming the axis have it called channels.
        channels = any(axis == "C" and size <= _MOST_CHANNELS for axis, size in outer)
        if len(outer) > 1 or channels or (len(file.series) > 1 and stack.kind in ("ome", "mmstack")):
            raise InputError(
                f"{path} holds more than one video ({len(file.series)} series, with axes "
                f"{', '.join(f'{axis} {size}' for axis, size in axes)}). "
                "Save the channel, plane or position that you want as a stack of its own."
            )
