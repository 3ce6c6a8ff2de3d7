"""Single image files, as grey arrays at their own bit depth."""

import warnings
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.unreadable import read_errors

SOFTWARE = "rtcontrol"  # tags the pictures and videos that we write, to tell them from raw data
MAX_SIDE_PX = 8192
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".jpg", ".jpeg", ".bmp", ".pgm")


def check_size(path: Path, width: int, height: int) -> None:
    """Check the size from a file's header, before any pixel is decoded."""
    if max(width, height) > MAX_SIDE_PX:
        raise InputError(f"{path} has frames of {width}×{height} px, and the limit is {MAX_SIDE_PX} px a side.")


def grey(image: Array) -> Array:
    """(rows, columns) in native byte order. Colours are averaged and alpha is ignored."""
    if image.ndim == 3:
        return np.asarray(image[..., : 3 if image.shape[2] >= 3 else 1].mean(axis=2, dtype=np.float32))
    return image.astype(image.dtype.newbyteorder("="), copy=False)


def read_image(path: Path) -> Array:
    with read_errors(path, cv2.error, Image.DecompressionBombError):
        if path.suffix.lower() in TIFF_SUFFIXES:
            return grey(tifffile.imread(path, key=0))
        # Pillow reads only the header. Ignore its size warning, since `check_size` refuses such images.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as header:
            check_size(path, *header.size)
        # Decoded from bytes, because `cv2.imread` cannot open accented paths on Windows.
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise InputError(f"{path} is not a readable image. It may be truncated.")
    return grey(image)


def write_png(path: Path, image: Array) -> None:
    """Save a grey or BGR uint8 image."""
    tags = PngInfo()
    tags.add_text("Software", SOFTWARE)
    Image.fromarray(image[..., ::-1] if image.ndim == 3 else image).save(path, "PNG", pnginfo=tags, compress_level=1)
