"""Make the network's input from a frame in photons: contrast in units of the noise, and position on the sensor."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32 as f32

from rtcontrol.analyses.molecules.spec import LocaliserSpec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

MULTIPLE_PX = 4
_BLOCK_PX, _BLOCK_SAMPLES = 32, 12
_QUARTILE_Z = 0.6745
_HOT_SIGMAS, _HOT_NEIGHBOURS = 7.0, 0.12  # the narrowest PSF gives its four neighbours 0.3 of its peak


class Prepared(NamedTuple):
    photons: Array  # float32, with the read noise's variance added, so that the variance equals the mean
    background: Array  # the same, at half the resolution
    tensor: Array  # (channels, rows, columns)
    structure: Array | None  # the background at full resolution; None if it is smooth
    saturation: float  # the level of clipped pixels; infinite if there are none


def prepare(
    photons: Array,
    spec: LocaliserSpec,
    corner_px: tuple[int, int] = (0, 0),
    place: tuple[float, float] | None = None,
    structure: Array | None = None,
) -> Prepared:
    """Prepare a frame, repairing hot pixels in place. `place` overrides the corner with one (u, v) for all pixels.

    `structure` is the frame's background, if it is known in detail.
    """
    (height, width), cell = photons.shape, spec.cell_px
    rows, columns = (-(-side // MULTIPLE_PX) * MULTIPLE_PX for side in photons.shape)
    highest = float(photons.max())
    saturation = 0.9999 * highest if np.count_nonzero(photons == highest) > 2 else np.inf
    tensor = np.zeros((cell * cell + 3, rows // cell, columns // cell), f32)
    if structure is None:
        background, detail = smooth_background(photons, (columns // 2, rows // 2)), None
    else:
        padded = cv2.copyMakeBorder(structure, 0, rows - height, 0, columns - width, cv2.BORDER_REPLICATE)
        background = cv2.resize(padded, (columns // 2, rows // 2), interpolation=cv2.INTER_AREA)
        detail = structure - cv2.resize(background, (columns, rows), interpolation=cv2.INTER_NEAREST)[:height, :width]
        photons -= detail
    _repair(photons, background)
    _contrast(photons, background, cell, tensor)
    u, v = place or spec.psf.place(
        corner_px[0] + cell * np.arange(columns // cell), corner_px[1] + cell * np.arange(rows // cell)[:, None]
    )
    tensor[-2], tensor[-1] = u, v
    return Prepared(photons if detail is None else photons + detail, background, tensor, structure, saturation)


def _blocks(image: Array) -> Array:
    """(down, across, samples): a regular sample of the pixels of each block."""
    down, across = (max(1, round(side / _BLOCK_PX)) for side in image.shape)
    n = _BLOCK_SAMPLES
    samples = cv2.resize(image, (across * n, down * n), interpolation=cv2.INTER_NEAREST)
    return samples.reshape(down, n, across, n).swapaxes(1, 2).reshape(down, across, n * n)


def _quartile(samples: Array) -> Array:
    return np.sort(samples)[..., samples.shape[-1] // 4]


def smooth_background(photons: Array, size: tuple[int, int]) -> Array:
    """The background, interpolated from the lower quartile of each block, which molecules hardly raise."""
    levels = (_QUARTILE_Z / 2 + np.sqrt(np.maximum(_quartile(_blocks(photons)), 0) + _QUARTILE_Z**2 / 4)) ** 2
    return cv2.resize(np.maximum(levels, 1).astype(f32), size, interpolation=cv2.INTER_LINEAR)


def brightness(photons: Array, reference: Array) -> float:
    """A frame's background relative to `reference`, which must be positive. Bleaching and flicker change it."""
    seen, known = _blocks(photons).ravel(), _blocks(reference).ravel()
    bright = known >= 0.99 * known.mean()
    seen, known = seen[bright], known[bright]
    return max(float(_quartile((seen + _QUARTILE_Z * np.sqrt(seen.clip(0))) / known)), 0.01)


def adjusted(structure: Array, photons: Array) -> Array:
    """Scale a background from other frames to this one, and correct the level of each block."""
    scaled = np.maximum(structure * f32(brightness(photons, structure)), 1)
    known = _blocks(scaled)
    shifts = _quartile((_blocks(photons) - known) / np.sqrt(known)) + f32(_QUARTILE_Z)
    return np.asarray(np.maximum(scaled + cv2.resize(shifts, photons.shape[::-1]) * np.sqrt(scaled), 1))


@compiled
def _repair(photons: Array, background: Array) -> None:
    """Replace pixels that are far sharper than anything that came through the optics."""
    for y in range(1, photons.shape[0] - 1):
        row, levels = photons[y], background[y // 2]
        for x in range(1, len(row) - 1):
            level = levels[x // 2]
            excess = row[x] - level
            if excess * excess > f32(_HOT_SIGMAS**2) * level and excess > 20:
                around = (row[x - 1] + row[x + 1] + photons[y - 1, x] + photons[y + 1, x]) / 4
                if around - level < _HOT_NEIGHBOURS * excess:
                    row[x] = around


@compiled
def _contrast(photons: Array, background: Array, cell: int, tensor: Array) -> None:
    """Fill `tensor`: one channel per pixel of a cell, then the background. High values are square-root compressed."""
    line, scales = np.empty(photons.shape[1], f32), np.empty(2 * background.shape[1], f32)
    levels = np.empty_like(scales)
    for y in range(photons.shape[0]):
        if y % 2 == 0:
            for x in range(background.shape[1]):
                levels[2 * x] = levels[2 * x + 1] = background[y // 2, x]
            for x in range(len(scales)):
                scales[x] = f32(0.25) / np.sqrt(levels[x])
        source = photons[y]
        for x in range(len(line)):
            z = (source[x] - levels[x]) * scales[x]
            line[x] = z / np.sqrt(np.sqrt(f32(1) + z * z))
        for phase in range(cell):
            target, strided = tensor[(y % cell) * cell + phase, y // cell], line[phase::cell]
            for x in range(len(strided)):
                target[x] = strided[x]
        if y % cell == 0:
            target, strided = tensor[cell * cell, y // cell], scales[::cell]
            for x in range(len(strided)):
                target[x] = f32(8) * strided[x]
