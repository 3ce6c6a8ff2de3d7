"""Single image files, as grey arrays at their own bit depth."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.frames import named_errors

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".jpg", ".jpeg", ".bmp", ".pgm")


def grey(image: Array) -> Array:
    """(rows, columns) in native byte order. Colours are averaged and alpha is ignored."""
    if image.ndim == 3:
        return np.asarray(image[..., : 3 if image.shape[2] >= 3 else 1].mean(axis=2, dtype=np.float32))
    return image.astype(image.dtype.newbyteorder("="), copy=False)


def read_image(path: Path) -> Array:
    with named_errors(path, cv2.error):
        if path.suffix.lower() in TIFF_SUFFIXES:
            return grey(tifffile.imread(path, key=0))
        # Decoded from bytes, because `cv2.imread` cannot open accented paths on Windows.
        data = np.fromfile(path, np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if len(data) else None
    if image is None:
        raise InputError(f"{path} is not a readable image. It may be empty or truncated.")
    return grey(image)


def write_png(path: Path, image: Array) -> None:
    """Save a grey or BGR uint8 image."""
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
