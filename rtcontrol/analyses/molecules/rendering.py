"""A reconstruction as a picture: each molecule is a Gaussian as wide as its uncertainty, coloured by its depth."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import tifffile

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.compiled import compiled
from rtcontrol.storage.images import write_png
from rtcontrol.storage.outputs import atomic_write

_HUES = (
    cv2.applyColorMap(np.linspace(22, 235, 256).astype(np.uint8), cv2.COLORMAP_TURBO).reshape(-1, 3).astype(np.float32)
    / 255
)
_HUES /= _HUES.max(axis=1, keepdims=True)
_MIN_WIDTH_PX, _MAX_WIDTH_PX = 0.6, 12.0
_GAMMA = 0.75
_FINEST_UM, _USUAL_SIDE_PX, _MAX_SIDE_PX = 0.005, 4096, 8192


def save(path: Path, table: Array, region_um: Array, pixel_um: float | None) -> None:
    """Save a region as a PNG with a scale bar, or as a TIFF with the number of localisations in each pixel."""
    corner_um, size_um = region_um
    pixel_um = pixel_um or max(_FINEST_UM, float(size_um.max()) / _USUAL_SIDE_PX)
    columns, rows = np.rint(size_um / pixel_um).clip(1).astype(int).tolist()
    if max(columns, rows) > _MAX_SIDE_PX:
        raise InputError(f"{path} would have {columns}×{rows} px. The limit is {_MAX_SIDE_PX}. Raise --image-pixel-nm.")
    x, y = corner_um.tolist()
    with atomic_write(path) as file:
        if path.suffix.lower() == ".png":
            depths = depth_range_um(table)
            write_png(file, with_scales(render([table], (x, y), pixel_um, (rows, columns), depths), pixel_um, depths))
            return
        at, counts = (
            np.floor((table["position_um"] - corner_um) / pixel_um).astype(int),
            np.zeros((rows, columns), "f4"),
        )
        np.add.at(counts, tuple(at[((at >= 0) & (at < (columns, rows))).all(axis=1)].T[::-1]), np.float32(1))
        about = {"unit": "um", "content": "localisations per pixel", "format_version": 1}
        tifffile.imwrite(file, counts, imagej=True, resolution=(1 / pixel_um,) * 2, metadata=about, compression="zlib")


def depth_range_um(table: Array) -> tuple[float, float] | None:
    """The depth range of nearly all molecules, to 50 nm. None without depths."""
    depths = table["z_um"][:: 1 + len(table) // 20_000]
    if not len(depths) or np.isnan(depths[0]):
        return None
    low, high = np.percentile(depths, (2, 98))
    return math.floor(low * 20) / 20, math.floor(high * 20 + 1) / 20


def render(
    tables: Sequence[Array],
    corner_um: tuple[float, float],
    pixel_um: float,
    shape: tuple[int, int],
    depths_um: tuple[float, float] | None,
) -> Array:
    """Render the molecules as a BGR uint8 image. `corner_um` is the outer corner of its first pixel."""
    image = np.zeros((*shape, 4), np.float32)
    for table in tables:
        columns = table["position_um"], table["error_um"], table["z_um"]
        _add_gaussians(image, *columns, corner_um, pixel_um, depths_um or (0.0, 1.0), _HUES)
    density = np.ascontiguousarray(image[..., 3])
    lit = (sample := density.ravel()[:: 1 + density.size // 200_000 | 1])[sample > 0]
    brightest = float(np.percentile(lit, 99.5)) if len(lit) else 1.0
    brightness = cv2.pow(np.minimum(density / brightest, 1), _GAMMA)
    if depths_um is None:
        return np.asarray(cv2.applyColorMap((255 * brightness).astype(np.uint8), cv2.COLORMAP_INFERNO))
    return np.asarray(image[..., :3] * (255 * brightness / (density + 1e-20))[..., None], np.uint8)


@compiled
def _add_gaussians(
    image: Array,
    positions: Array,
    errors: Array,
    depths: Array,
    corner: tuple[float, float],
    pixel: float,
    span: tuple[float, float],
    hues: Array,
) -> None:
    across = np.empty(int(6 * _MAX_WIDTH_PX) + 2, np.float32)
    for n in range(len(positions)):
        x, y = (positions[n, 0] - corner[0]) / pixel - 0.5, (positions[n, 1] - corner[1]) / pixel - 0.5
        width = min(max(0.5 * (errors[n, 0] + errors[n, 1]) / pixel, _MIN_WIDTH_PX), _MAX_WIDTH_PX)
        left, right = max(math.ceil(x - 2.7 * width), 0), min(math.floor(x + 2.7 * width) + 1, image.shape[1])
        top, bottom = max(math.ceil(y - 2.7 * width), 0), min(math.floor(y + 2.7 * width) + 1, image.shape[0])
        if left >= right or top >= bottom:
            continue
        hue = hues[
            0 if math.isnan(depths[n]) else int(255 * min(max((depths[n] - span[0]) / (span[1] - span[0]), 0), 1))
        ]
        for column in range(left, right):
            across[column - left] = math.exp(-0.5 * ((column - x) / width) ** 2) / width**2
        for row in range(top, bottom):
            down = np.float32(math.exp(-0.5 * ((row - y) / width) ** 2))
            for column in range(left, right):
                weight = down * across[column - left]
                for channel in range(3):
                    image[row, column, channel] += weight * hue[channel]
                image[row, column, 3] += weight


def with_scales(picture: Array, pixel_um: float, depths_um: tuple[float, float] | None) -> Array:
    """Add a strip with a scale bar and the colours of the depths."""
    width = picture.shape[1]
    unit, size = max(8, width // 70), max(0.35, width / 1900)
    strip = np.zeros((5 * unit, width, 3), np.uint8)

    def write(text: str, x: int) -> None:
        cv2.putText(
            strip, text, (x, 4 * unit), cv2.FONT_HERSHEY_SIMPLEX, size, (255, 255, 255), 1 + width // 2500, cv2.LINE_AA
        )

    decade = 10 ** math.floor(math.log10(width * pixel_um / 4))
    length_um = max(factor * decade for factor in (1, 2, 5) if factor * decade <= width * pixel_um / 4)
    strip[unit : 3 * unit // 2, unit : unit + round(length_um / pixel_um)] = 255
    write(f"{1000 * length_um:g} nm", unit)
    if depths_um:
        left = 3 * width // 5
        strip[unit : 2 * unit, left:-unit] = 255 * _HUES[np.linspace(0, 255, width - unit - left).astype(int)]
        write("z from {:.0f} to {:.0f} nm".format(*(1000 * each for each in depths_um)), left)
    return np.vstack([picture, strip])
