"""Read compressed videos."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import av

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.images import check_size
from rtcontrol.storage.unreadable import read_errors
from rtcontrol.storage.videos.camera_metadata import mosaic_in
from rtcontrol.storage.videos.codecs import lossy_codec
from rtcontrol.storage.videos.containers import is_cut_short
from rtcontrol.storage.videos.video import Frames, Video

FILM_SUFFIXES = (".avi", ".mp4", ".mov", ".mkv", ".m4v", ".webm", ".mpg", ".mpeg", ".wmv")


def open_film(path: Path) -> Video:
    with read_errors(path, av.FFmpegError), av.open(path) as container:
        if not container.streams.video:
            raise InputError(f"{path} holds no video stream.")
        if is_cut_short(path, container.format.name):
            raise InputError(f"{path} is truncated: it is shorter than its own headers state.")
        stream = container.streams.video[0]
        check_size(path, stream.codec_context.width, stream.codec_context.height)
        count, fps = stream.frames or None, float(stream.average_rate) if stream.average_rate else None
        # The duration in the header. The container's duration may be that of the audio, which ASF gives for every
        # stream.
        if count and fps and container.format.name == "avi":
            stated_s = count / fps
        elif stream.duration and stream.time_base and container.format.name != "asf":
            stated_s = float(stream.duration * stream.time_base)
        else:
            stated_s = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
        aspect, mosaic = float(stream.sample_aspect_ratio or 1), mosaic_in(stream.codec_context.pix_fmt or "")
        codec = lossy_codec(path)

    def read(start: int) -> Frames:
        seen, first_s, end_s = 0, None, 0.0
        with read_errors(path, av.FFmpegError), av.open(path) as container:
            for frame in _from(container, start / fps - 0.5 / fps) if start and fps else _intact(container, path):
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

    return Video(path, count, read, fps, pixel_aspect=aspect, lossy_codec=codec, mosaic=mosaic, seeks_exactly=False)


def _intact(container: av.container.InputContainer, path: Path) -> Iterator[av.VideoFrame]:
    """Refuse damaged frames. A decoder would fill them in from their neighbours, and that would look like real data."""
    number = 0
    with contextlib.suppress(av.InvalidDataError):
        for packet in container.demux(container.streams.video[0]):
            frames = packet.decode()
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                break
            number += len(frames)
            yield from frames
        else:
            return
    raise InputError(f"{path} is truncated or damaged after {number} frames.")


def _from(container: av.container.InputContainer, start_s: float) -> Iterator[av.VideoFrame]:
    """Decode from `start_s`. A seek lands on the preceding key frame."""
    stream = container.streams.video[0]
    first = next(container.decode(stream)).pts or 0
    wanted = first + start_s / float(stream.time_base or 1)
    container.seek(int(wanted), stream=stream)
    return (frame for frame in container.decode(stream) if (frame.pts or 0) >= wanted)
