"""The companion files of a video, such as metadata and further parts."""

import contextlib
from pathlib import Path

from rtcontrol.storage.images import TIFF_SUFFIXES
from rtcontrol.storage.videos.arrays import HDF5_SUFFIXES, hdf5_parts
from rtcontrol.storage.videos.picasso import yaml_of
from rtcontrol.storage.videos.tiff import tiff_parts


def companions(path: Path) -> list[Path]:
    """Some of the paths may not exist. For a folder, these are all its contents."""
    suffix = path.suffix.lower()
    with contextlib.suppress(Exception):  # a video that cannot be read fails before anything is written
        if path.is_dir():
            return list(path.rglob("*"))
        if suffix in TIFF_SUFFIXES:
            stem = path.stem.removesuffix(".ome")
            names = (f"{stem}_metadata.txt", "metadata.txt", "comments.txt", "NDTiff.index")  # Micro-Manager
            return [*map(path.with_name, names), *tiff_parts(path)]
        if suffix in HDF5_SUFFIXES:
            return hdf5_parts(path)
        if suffix == ".raw":
            return [yaml_of(path)]
        if suffix == ".tdms":
            return [path.with_suffix(".tdms_index")]
    return []
