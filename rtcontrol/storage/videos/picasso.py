"""Picasso's movies: raw pixels, with a YAML file of the same name."""

from pathlib import Path

import numpy as np

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.images import check_size, grey
from rtcontrol.storage.units import in_s, in_um
from rtcontrol.storage.unreadable import read_errors
from rtcontrol.storage.videos.axes import Choice, select
from rtcontrol.storage.videos.video import Frames, Video, in_ms, per_second


def yaml_of(path: Path) -> Path:
    return path.with_suffix(".yaml")


def open_raw(path: Path, choice: Choice) -> Video:
    import yaml

    select(path, [], choice)
    if not (beside := yaml_of(path)).is_file():
        raise InputError(f"{path} needs {beside.name} beside it, with its Width, Height, Frames and Data Type.")
    with read_errors(beside, yaml.YAMLError, KeyError, TypeError, StopIteration):
        metadata = next(yaml.safe_load_all(beside.read_bytes()))
        width, height, count = (int(metadata[name]) for name in ("Width", "Height", "Frames"))
        dtype = np.dtype(metadata["Data Type"]).newbyteorder(metadata.get("Byte Order", "<"))
    check_size(path, width, height)
    if path.stat().st_size < count * width * height * dtype.itemsize:
        raise InputError(f"{path} is truncated: it is too small for the {count} frames of {beside.name}.")

    def read(start: int) -> Frames:
        for number in range(start, count):
            yield grey(
                np.fromfile(path, dtype, width * height, offset=number * width * height * dtype.itemsize).reshape(
                    height, width
                )
            )

    exposure_s = in_s(metadata.get("Camera.Integration Time"), "ms")
    pixel_size_um = in_um(metadata.get("Pixelsize", metadata.get("Camera.Pixelsize")), "nm")
    return Video(path, count, read, per_second(exposure_s), pixel_size_um, exposure_ms=in_ms(exposure_s, "s"))
