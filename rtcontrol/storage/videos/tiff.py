"""TIFF stacks as videos: plain, BigTIFF, ImageJ, OME, Micro-Manager and NDTiff."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.images import check_size, grey
from rtcontrol.storage.videos import tiff_metadata
from rtcontrol.storage.videos.axes import CHANNEL, PLANE, POSITION, TIME, Axis, Choice, kind_of, select
from rtcontrol.storage.videos.video import Frames, Video

_MAX_CHANNELS = 4
_INDEXED = ("ome", "mmstack", "ndtiff")  # their metadata says which page holds which plane


class _RaiseOnError(logging.Handler):
    """Raises on tifffile's logged errors. tifffile would read a truncated stack and lose frames silently."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            raise ValueError(f"it is damaged or truncated ({record.getMessage()})")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    damage = _RaiseOnError()
    tifffile.logger().addHandler(damage)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        tifffile.logger().removeHandler(damage)


def spans_files(path: Path) -> bool:
    """Whether tifffile opens the stack's other files automatically."""
    with _opened(path) as file:
        return (file.is_ome or file.is_micromanager) and any(
            each.is_multifile or each.kind == "ndtiff" for each in file.series
        )


def tiff_parts(path: Path) -> set[Path]:
    """All the files that hold its frames."""
    if not spans_files(path):
        return {path}
    with _opened(path) as file:
        return {Path(page.parent.filehandle.path) for stack in file.series for page in stack if page is not None}


def is_z_stack(path: Path) -> bool:
    with _opened(path) as file:
        return any(axis.kind == PLANE for axis in _outer_axes(file, file.series[0], Choice(plane="all")))


def open_tiff(path: Path, choice: Choice) -> Video:
    with _opened(path) as file:
        if not file.series:
            raise InputError(f"{path} holds no frames.")
        stacks, first = file.series, file.series[0].keyframe
        check_size(path, first.imagewidth, first.imagelength)
        axes = _outer_axes(file, stacks[0], choice)
        if stacks[0].kind not in _INDEXED and all(
            len(_varying(_outer_axes(file, each, choice))) <= 1 for each in stacks
        ):
            index, time = select(path, axes, choice)
            if time is not None or not _varying(axes):
                return _page_by_page(path, file)
        # Several series are the positions of one acquisition.
        positions = [Axis(POSITION, len(stacks), [each.name for each in stacks])] if len(stacks) > 1 else []
        series = select(path, positions + axes, choice)[0][0] if positions else 0
        stack = stacks[series]
        check_size(path, stack.keyframe.imagewidth, stack.keyframe.imagelength)
        axes = _outer_axes(file, stack, choice)
        index, time = select(path, axes, choice._replace(position=None) if positions else choice)
        numbers = np.arange(math.prod(axis.size for axis in axes)).reshape([axis.size for axis in axes])
        pages = np.ravel(numbers[tuple(slice(None) if n == time else at for n, at in enumerate(index))]).tolist()
        if _planes_are_frames(stack.keyframe, file):
            return Video(path, len(pages), _series_reader(path, series, pages, stack.keyframe.samplesperpixel))
        if stack.is_truncated:
            read = _block_reader(path, file, pages)
        else:
            while pages and stack.kind == "mmstack" and stack[pages[-1]] is None:
                pages.pop()  # the acquisition was stopped early
            if missing := sum(stack[page] is None for page in pages):
                raise ValueError(f"{missing} of its {len(pages)} frames are missing, or are in missing files")
            read = _series_reader(path, series, pages)
        ends = [stack[page] for page in pages[:1] + pages[-1:]] if not stack.is_truncated else []
        fps = tiff_metadata.fps(file, series, ends, len(pages))
        channel = next((at for axis, at in zip(axes, index, strict=True) if axis.kind == CHANNEL), 0)
        return Video(path, len(pages), read, fps, **tiff_metadata.stated(file, series, ends, channel))


def _varying(axes: list[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis.size > 1]


def _outer_axes(file: tifffile.TiffFile, stack: tifffile.TiffPageSeries, choice: Choice) -> list[Axis]:
    """The axes that run over pages, and over the planes of a page."""
    labelled = [(letter, size) for letter, size in zip(stack.axes, stack.shape, strict=True) if size > 1]
    within = stack.keyframe.shape[1:] if _planes_are_frames(stack.keyframe, file) else stack.keyframe.shape
    outer = labelled[: len(labelled) - sum(size > 1 for size in within)]
    axes = [Axis(kind_of(letter), size, tiff_metadata.names(file, letter, size)) for letter, size in outer]
    # Some programs label the time axis of a TIFF stack as slices, or even channels.
    match axes:
        case [Axis(kind, size)] if kind == PLANE or (kind == CHANNEL and size > _MAX_CHANNELS):
            return axes if getattr(choice, kind) is not None else [Axis(TIME, size)]
    return axes


def _page_by_page(path: Path, file: tifffile.TiffFile) -> Video:
    """A plain stack, perhaps written in chunks that each count as a series."""
    stack, pages = file.series[0], len(file.pages)
    count = stack.size // stack.keyframe.size
    planes = np.ones(pages, int)
    for each in file.series:
        if _planes_are_frames(first := each.keyframe, file):
            planes[first.index : first.index + len(each)] = first.samplesperpixel
        for level in (level for level in each.levels if level.keyframe.is_reduced and not level.keyframe.is_subifd):
            planes[[page.index for page in level if page is not None]] = 0  # thumbnails
    ends = np.cumsum(planes)

    def read(start: int) -> Frames:
        with tifffile.TiffFile(path) as file:
            # Index the pages one by one, because a slice would hold every page's tags.
            for number in range(np.searchsorted(ends, start, "right"), pages):
                page = file.pages[number].aspage()
                check_size(path, page.imagewidth, page.imagelength)
                if _planes_are_frames(page, file):
                    yield from map(grey, page.asarray()[max(0, start - ends[number] + planes[number]) :])
                elif not page.is_reduced:  # skip thumbnails
                    yield _pixels(page)

    known = {"fps": tiff_metadata.fps(file, 0, [], count), **tiff_metadata.stated(file, 0, [], 0)}
    if pages == 1 and count > 1 and stack.dataoffset is not None:
        return Video(path, count, _block_reader(path, file, list(range(count))), **known)
    if count > pages:
        raise ValueError(f"it is truncated, with {pages} of its {count} frames")
    last = file.pages[-1]
    if max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=False))) > file.filehandle.size:
        raise ValueError("it is truncated in its last frame")
    return Video(path, int(ends[-1]), read, **known)


def _block_reader(path: Path, file: tifffile.TiffFile, pages: list[int]) -> Callable[[int], Frames]:
    """ImageJ's large stacks have one page, and all their frames in a block behind it."""
    stack = file.series[0]
    dtype, shape, size, block = (
        stack.dtype.newbyteorder(file.byteorder),
        stack.keyframe.shape,
        stack.keyframe.size,
        stack.dataoffset or 0,
    )
    if block + stack.nbytes > file.filehandle.size:
        raise ValueError("it is truncated")

    def read(start: int) -> Frames:
        for page in pages[start:]:
            yield grey(np.fromfile(path, dtype, size, offset=block + page * size * dtype.itemsize).reshape(shape))

    return read


def _series_reader(path: Path, series: int, pages: list[int], planes: int = 1) -> Callable[[int], Frames]:
    def read(start: int) -> Frames:
        with _opened(path) as file:
            stack = file.series[series]
            for number in pages[start:]:
                page = stack[number // planes]
                assert page is not None
                if planes > 1:
                    pixels = grey(page.asarray()[number % planes])
                elif page.parent.filehandle.closed:  # tifffile keeps only the first of several files open
                    with contextlib.closing(page.parent.filehandle):
                        page.parent.filehandle.open()
                        pixels = _pixels(page)
                else:
                    pixels = _pixels(page)
                yield pixels

    return read


def _pixels(page: tifffile.TiffPage | tifffile.TiffFrame) -> Array:
    pixels = page.asarray()
    return grey(np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels)


def _planes_are_frames(page: tifffile.TiffPage, file: tifffile.TiffFile) -> bool:
    """An unlabelled array of three or four frames is stored as one page of colour planes."""
    return page.axes.startswith("S") and file.is_shaped
