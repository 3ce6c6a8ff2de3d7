"""Compressed films as videos."""

import logging
from collections.abc import Iterator
from pathlib import Path

import av

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.images import check_size
from rtcontrol.storage.unreadable import named_errors
from rtcontrol.storage.videos.video import Frames, Video

FILM_SUFFIXES = (".avi", ".mp4", ".mov", ".mkv", ".m4v", ".webm", ".mpg", ".mpeg", ".wmv")


def open_film(path: Path) -> Video:
    with named_errors(path, av.FFmpegError), av.open(path) as container:
        if not container.streams.video:
            raise InputError(f"{path} holds no video stream.")
        stream = container.streams.video[0]
        check_size(path, stream.codec_context.width, stream.codec_context.height)
        count, fps = stream.frames or None, float(stream.average_rate) if stream.average_rate else None
        # How long the header says that it is. A container's own duration may be that of its sound.
        if count and fps and container.format.name == "avi":
            stated_s = count / fps
        elif stream.duration and stream.time_base:
            stated_s = float(stream.duration * stream.time_base)
        else:
            stated_s = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0

    def read(start: int) -> Frames:
        seen, first_s, end_s = 0, None, 0.0
        with named_errors(path, av.FFmpegError), av.open(path) as container:
            for frame in _from(container, start / fps - 0.5 / fps) if start and fps else container.decode(video=0):
                if frame.time is not None and fps:
                    first_s = frame.time if first_s is None else first_s
                    end_s = max(end_s, frame.time + max(1 / fps, float(frame.duration * (frame.time_base or 0))))
                seen += 1
                yield frame.to_ndarray(format="gray16le" if frame.format.components[0].bits > 8 else "gray")
        if fps and not start and first_s is not None and seen != count:
            if end_s < stated_s - 2.5 / fps:
                raise InputError(f"{path} is truncated: it ends after {end_s:.2f} of its {stated_s:.2f} s.")
            if (missing := round((end_s - first_s) * fps) - seen) > 1:
                logging.getLogger(__name__).warning(
                    "Warning: %s lacks %d frames, so frame numbers are not evenly spaced in time.", path, missing
                )

    return Video(path, count, read, fps)


def _from(container: av.container.InputContainer, start_s: float) -> Iterator[av.VideoFrame]:
    """A seek lands on the key frame before."""
    stream = container.streams.video[0]
    first = next(container.decode(stream)).pts or 0
    wanted = first + start_s / float(stream.time_base or 1)
    container.seek(int(wanted), stream=stream)
    return (frame for frame in container.decode(stream) if (frame.pts or 0) >= wanted)
