"""Unpack a GenTL buffer into a greyscale frame."""

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.extras import import_extra

# Bits per pixel of each format, in order of preference. Unpacking costs several ms per megapixel. Mono14p is left out
# because harvesters decodes it wrongly.
FORMATS = {
    **dict.fromkeys(("Mono16", "Mono14", "Mono12", "Mono10"), 16),
    "Mono8": 8,
    **dict.fromkeys(("Mono12p", "Mono12Packed", "Mono10Packed"), 12),
    "Mono10p": 10,
    **dict.fromkeys(("RGB8", "BGR8"), 24),
    **dict.fromkeys(("RGBa8", "BGRa8"), 32),
}


def unpack(data: Array, pixel_format: str, width: int, height: int, padding: int) -> Array:
    """Return a copy that outlives the buffer. `padding` is the bytes after each row; colours are summed."""
    bits = FORMATS[pixel_format]
    if padding:  # harvesters leaves it in
        row = -(-width * bits // 8)
        data = data[: height * (row + padding)].reshape(height, -1)[:, :row].ravel()
    data = data[: -(-width * height * bits // 8)]
    if bits >= 24:
        colours = data.reshape(height, width, -1)
        return np.asarray(colours[..., 0].astype(np.uint16) + colours[..., 1] + colours[..., 2])
    if bits % 8:
        packing = import_extra("harvesters.util.pfnc", "genicam").Dictionary.get_proxy(symbolic=pixel_format)
        return np.asarray(packing.expand(data), np.uint16).reshape(height, width)
    return data.view("<u2" if bits == 16 else np.uint8).reshape(height, width).copy()
