"""A range of a video's frames, and a rectangle of each, for trial runs."""

import contextlib
import itertools
import re
from dataclasses import replace

import numpy as np

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.videos.video import Frames, Video


def frame_range(video: Video, text: str) -> Video:
    """`text` is START:STOP in the video's frame numbers. STOP is excluded, and either may be left out."""
    if not (found := re.fullmatch(r"(\d{0,15}):(\d{0,15})", text.replace(" ", ""))):
        raise InputError(f"--frames {text} must be START:STOP, such as 100:200, :50 or 100:.")
    start, stop = int(found[1] or 0), int(found[2]) if found[2] else None
    numbers = video.numbers
    if numbers is None:
        with contextlib.closing(iter(video)) as frames:
            numbers = np.arange(video.count or sum(1 for _ in itertools.islice(frames, stop)))
    first, end = (int(each) for each in np.searchsorted(numbers, [start, np.inf if stop is None else stop]))
    if first >= end:
        known = f" Its frames are {numbers[0]} to {numbers[-1]}." if len(numbers) and start > numbers[-1] else ""
        raise InputError(f"{video.path} has no frames in --frames {text}.{known}")

    def read(skipped: int) -> Frames:
        begin = first + skipped if video.seeks_exactly else 0
        with contextlib.closing(video.frames(begin)) as frames:
            yield from itertools.islice(frames, first + skipped - begin, max(0, end - begin))

    times_s = None if video.times_s is None else video.times_s[first:end]
    return replace(video, count=end - first, _read=read, numbers=numbers[first:end], times_s=times_s)


def cropped(video: Video, text: str) -> Video:
    """`text` is X,Y,WIDTH,HEIGHT in pixels."""
    if not re.fullmatch(r"\d+(,\d+){3}", text.replace(" ", "")):
        raise InputError(f"--crop {text} must be X,Y,WIDTH,HEIGHT in whole pixels, such as 0,0,256,256.")
    (x, y, width, height), (rows, columns) = map(int, text.split(",")), video.first().shape
    if not (0 < width <= columns - x and 0 < height <= rows - y):
        raise InputError(f"--crop {text} is empty or reaches outside the {columns}×{rows} px frames of {video.path}.")

    def read(start: int) -> Frames:
        with contextlib.closing(video.frames(start)) as frames:
            yield from (frame[y : y + height, x : x + width].copy() for frame in frames)

    corner_px = video.corner_px and (video.corner_px[0] + x, video.corner_px[1] + y)
    mosaic = video.mosaic and "".join(video.mosaic[n ^ (x % 2) ^ (2 * (y % 2))] for n in range(4))
    origin_px, whole_shape = (video.origin_px[0] + x, video.origin_px[1] + y), video.whole_shape or (rows, columns)
    return replace(video, _read=read, corner_px=corner_px, mosaic=mosaic, origin_px=origin_px, whole_shape=whole_shape)
