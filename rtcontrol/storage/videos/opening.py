"""Find the reader for a file or a folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict
from xml.etree.ElementTree import ParseError

from numpy.typing import ArrayLike

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.images import IMAGE_SUFFIXES, TIFF_SUFFIXES, read_image
from rtcontrol.storage.recording.folder import RecordingFolder
from rtcontrol.storage.recording.layout import MANIFEST
from rtcontrol.storage.unreadable import read_errors
from rtcontrol.storage.videos.arrays import HDF5_SUFFIXES, open_array, open_hdf5, open_numpy, open_zarr
from rtcontrol.storage.videos.axes import Choice, select
from rtcontrol.storage.videos.excerpt import cropped, frame_range
from rtcontrol.storage.videos.film import FILM_SUFFIXES, open_film
from rtcontrol.storage.videos.folder import open_folder
from rtcontrol.storage.videos.nd2 import open_nd2
from rtcontrol.storage.videos.picasso import open_raw
from rtcontrol.storage.videos.tdms import open_tdms
from rtcontrol.storage.videos.tiff import open_tiff
from rtcontrol.storage.videos.video import Video

_WITH_AXES = {
    **dict.fromkeys(TIFF_SUFFIXES, open_tiff),
    **dict.fromkeys(HDF5_SUFFIXES, open_hdf5),
    ".npy": open_numpy,
    ".nd2": open_nd2,
    ".raw": open_raw,
    ".tdms": open_tdms,
}
VIDEO_SUFFIXES = tuple(dict.fromkeys([*IMAGE_SUFFIXES, *FILM_SUFFIXES, *_WITH_AXES, ".zarr"]))
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
VideoSource = str | os.PathLike[str] | Video | ArrayLike


class VideoOptions(TypedDict, total=False):
    """The keywords of `open_video`."""

    channel: int | str | None
    position: int | str | None
    plane: int | str | None
    dataset: int | str | None
    frames: str | tuple[int | None, int | None] | None
    crop: str | Sequence[int] | None


def open_video(
    path: VideoSource,
    *,
    channel: int | str | None = None,
    position: int | str | None = None,
    plane: int | str | None = None,
    dataset: int | str | None = None,
    frames: str | tuple[int | None, int | None] | None = None,
    crop: str | Sequence[int] | None = None,
) -> Video:
    """Open a file, a folder of images, a recording, an array or a list of frames.

    The first four keywords select one of several videos, by number or name. `frames="START:STOP"` and
    `crop="X,Y,WIDTH,HEIGHT"` select a part of it. These two may also be tuples.
    """
    choice = Choice(channel, position, plane, dataset)
    if isinstance(path, Video):
        select((video := path).path, [], choice)
    else:
        video = _open(Path(path), choice) if isinstance(path, str | os.PathLike) else open_array(path, choice)
    video = video if frames is None else frame_range(video, _as_text(frames, ":"))
    return video if crop is None else cropped(video, _as_text(crop, ","))


def _as_text(value: object, separator: str) -> str:
    parts = value if isinstance(value, tuple | list) else [value]
    return separator.join("" if each is None else str(each) for each in parts)


def is_image_folder(path: Path) -> bool:
    return path.is_dir() and not any((path / mark).exists() for mark in (MANIFEST, *_ZARR_MARKS))


def _open(path: Path, choice: Choice) -> Video:
    suffix = path.suffix.lower()
    with read_errors(path, KeyError, EOFError, ParseError):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if is_image_folder(path):
            return open_folder(path, choice, _open)
        if path.is_dir() and not (path / MANIFEST).exists():
            return open_zarr(path, choice)
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{path} is empty.")
        if suffix in _WITH_AXES and path.is_file():
            return _WITH_AXES[suffix](path, choice)
        select(path, [], choice)
        if path.is_dir():
            return recorded_video(RecordingFolder(path))
        if suffix in IMAGE_SUFFIXES:
            codec = "jpeg" if suffix in (".jpg", ".jpeg") else None
            return Video(path, 1, lambda start: (read_image(each) for each in [path][start:]), lossy_codec=codec)
        if suffix in FILM_SUFFIXES:
            return open_film(path)
    raise InputError(f"{path} is not a kind of video that rtcontrol reads: {' '.join(VIDEO_SUFFIXES)}")


def recorded_video(recording: RecordingFolder) -> Video:
    if recording.lost_files:
        raise InputError(f"{recording.path} lacks {recording.lost_files[0]}, which held some of its frames.")
    rows = recording.stored
    if not len(rows):
        raise InputError(f"{recording.path} holds results but no frames.")
    times_s = rows["exposed_ns"] / 1e9 - recording.origin_s
    sensor = recording.sensor  # values that a replay only assumed stay unknown
    fps = None if "fps" in sensor.assumed else (sensor.filmed_fps or recording.fps) / recording.every
    pixel_size_um = None if "pixel_size_um" in sensor.assumed else sensor.pixel_size_um
    numbers = rows["frame"] - recording.first
    known = fps, pixel_size_um, times_s, numbers, sensor.known_corner_px
    return Video(recording.path, len(rows), recording.pixels, *known, exposure_ms=1000 * sensor.exposure_s or None)
