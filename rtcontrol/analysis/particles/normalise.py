"""Turn a frame of any bit depth into a network's input: contrast in units of the frame's own noise."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32 as f32

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_BACKGROUND_BLOCK_PX = 64  # wider than the largest particle that the shipped models know
_BLOCK_SAMPLES = 16  # along each side of a block
_NOISE_SAMPLES = 4000
_DEFECT_SIGMAS, _SLACK_PX = 4.5, 2
_TRIMMED_MEAN = 0.5149  # mean of the smallest three quarters of |z|, for a unit normal z


class Normalised(NamedTuple):
    image: Array  # float32, the frame's size and units, with defective pixels repaired
    tensor: Array  # float32 (rows, columns), binned and padded with zeros
    noise: float  # standard deviation of one pixel of `image`
    background: Array  # float32, binned
    binning: int


def normalise(frame: Array, binning: int, multiple: int, invert: bool = False) -> Normalised:
    """Bin, remove the background, divide by the noise and compress, then pad to `multiple` bins."""
    image = frame.astype(np.float32, order="C")
    if frame.dtype.kind == "f":
        finite = np.isfinite(image)
        if not finite.all():
            image[~finite] = np.median(image[finite]) if finite.any() else 0
    if invert:
        np.negative(image, out=image)
    rows, columns = image.shape[0] // binning, image.shape[1] // binning
    binned = cv2.resize(image[: rows * binning, : columns * binning], (columns, rows), interpolation=cv2.INTER_AREA)
    background = _background(binned, _BACKGROUND_BLOCK_PX // binning)
    noise = noise_of(binned)
    tensor = np.zeros((-(-rows // multiple) * multiple, -(-columns // multiple) * multiple), np.float32)
    if noise > 0:
        _repair(image, binned, background, f32(noise), binning)
        _compress(binned, background, f32(1 / noise), tensor)
    return Normalised(image, tensor, noise * binning, background, binning)


def _background(binned: Array, block: int) -> Array:
    """The median of each block, interpolated."""
    down, across = (max(1, round(side / block)) for side in binned.shape)
    n = _BLOCK_SAMPLES
    samples = cv2.resize(binned, (across * n, down * n), interpolation=cv2.INTER_NEAREST)
    blocks = np.sort(samples.reshape(down, n, across, n).swapaxes(1, 2).reshape(down, across, n * n))
    medians = (blocks[..., n * n // 2] + blocks[..., n * n // 2 - 1]) / 2
    return cv2.resize(medians, binned.shape[::-1], interpolation=cv2.INTER_LINEAR)


def noise_of(binned: Array, fewest: int = 1) -> float:
    """The noise of one bin, from differences that cancel any slope. NaN bins are left out.

    Zero if there are not `fewest` differences, as in a flat image.
    """
    differences = np.sort(_differences(binned, max(1, int((binned.size / _NOISE_SAMPLES) ** 0.5))))
    if len(differences) < fewest:
        return 0.0
    kept = differences[: (3 * len(differences) + 3) // 4]
    # The floor gives a noise-free drawing a finite contrast.
    return max(float(kept.sum()) / len(kept) / (2 * _TRIMMED_MEAN), float(differences[-1]) / 2000)


@compiled
def _differences(binned: Array, step: int) -> Array:
    """Across two bins, because compression and demosaicing make neighbours alike."""
    rows, columns = binned.shape
    out = np.empty((rows // step + 1) * (columns // step + 1), np.float32)
    count = 0
    for row in range(0, rows - 2, step):
        for column in range(0, columns - 2, step):
            a, b = binned[row, column], binned[row, column + 2]
            c, d = binned[row + 2, column], binned[row + 2, column + 2]
            # Saturated and clipped areas are flat, and say nothing about the noise elsewhere.
            if (a != b or a != c or a != d) and not np.isnan(a + b + c + d):
                out[count] = abs((a - b) - (c - d))
                count += 1
    return out[:count]


@compiled
def _suspects(binned: Array, levels: Array, row: int, noise: f32, suspect: Array) -> int:
    """Mark and count the row's bins that stand out alone, rather than as part of a particle."""
    here, above, below = binned[row], binned[abs(row - 1)], binned[row + 1 if row + 1 < len(binned) else row - 1]
    left, middle, right, count = here[:-2], here[1:], here[2:], 0
    up, down, level, marks = above[1:], below[1:], levels[1:], suspect[1:]
    for i in range(len(left)):
        excess, around = abs(middle[i] - level[i]), left[i] + right[i] + up[i] + down[i] - f32(4) * level[i]
        marks[i] = (excess >= f32(3) * noise) & (abs(around) <= f32(2) * excess)
    for edge in (0, len(here) - 1):
        suspect[edge] = abs(here[edge] - levels[edge]) >= f32(3) * noise
    for i in range(len(suspect)):
        count += suspect[i]
    return count


@compiled
def _repair(image: Array, binned: Array, background: Array, noise: f32, binning: int) -> None:
    """Replace hot and dead pixels: those far sharper than anything that came through the optics."""
    floor = f32(_DEFECT_SIGMAS * binning) * noise
    rows, columns = binned.shape
    suspect = np.empty(columns, np.bool_)
    for row in range(rows):
        if not _suspects(binned, background[row], row, noise, suspect):
            continue
        for column in range(columns):
            if not suspect[column]:
                continue
            level = background[row, column]
            for y in range(row * binning, (row + 1) * binning):
                for x in range(column * binning, (column + 1) * binning):
                    if abs(image[y, x] - level) >= floor and _is_defect(image, y, x, level, floor):
                        binned[row, column] -= (image[y, x] - level) / (binning * binning)
                        image[y, x] = level


@compiled
def _is_defect(image: Array, y: int, x: int, level: f32, floor: f32) -> bool:
    height, width = image.shape
    a, b = abs(image[y, abs(x - 1)] - level), abs(image[abs(y - 1), x] - level)
    c = abs(image[y, x + 1 if x + 1 < width else x - 1] - level)
    d = abs(image[y + 1 if y + 1 < height else y - 1, x] - level)
    # The largest neighbour is left out, because it may be defective too.
    return bool(a + b + c + d - max(a, b, c, d) < f32(0.5) * abs(image[y, x] - level) + f32(0.3) * floor)


def copy_around(frame: Array, discs: Array, invert: bool, into: Normalised) -> None:
    """Bring only the pixels of the discs (x, y, radius) up to date in `into.image`, as `normalise` would leave them."""
    sign, floor = f32(-1 if invert else 1), f32(_DEFECT_SIGMAS * into.noise)
    _copy_around(frame, discs, sign, into.image, into.background, into.binning, floor)


@compiled
def _copy_around(frame: Array, discs: Array, sign: f32, image: Array, levels: Array, binning: int, floor: f32) -> None:
    for n in range(len(discs)):
        x0, y0, reach = int(discs[n, 0]), int(discs[n, 1]), int(discs[n, 2]) + _SLACK_PX
        left, right = max(0, x0 - reach), min(image.shape[1], x0 + reach + 1)
        top, bottom = max(0, y0 - reach), min(image.shape[0], y0 + reach + 1)
        if discs[n, 2] == 0 or left >= right or top >= bottom:
            continue
        level = levels[min(max(y0, 0) // binning, len(levels) - 1), min(max(x0, 0) // binning, levels.shape[1] - 1)]
        for y in range(top, bottom):
            source, target = frame[y, left:right], image[y, left:right]
            for x in range(len(source)):
                value = sign * f32(source[x])
                target[x] = value if abs(value) < f32(np.inf) else level
        for y in range(top + 1, bottom - 1):
            before, here, after = image[y, left:], image[y, left + 1 :], image[y, left + 2 :]
            sharp = 0  # counting vectorises, and nearly every row has nothing to repair
            for x in range(right - left - 2):
                excess = abs(here[x] - level)
                sharp += (excess >= floor) & (abs(before[x] - level) + abs(after[x] - level) < excess)
            for x in range(left + 1, right - 1 if sharp else 0):
                if abs(image[y, x] - level) >= floor and _is_defect(image, y, x, level, floor):
                    image[y, x] = level


@compiled
def _compress(binned: Array, background: Array, gain: f32, out: Array) -> None:
    """Linear within the noise and a fourth root beyond: like arcsinh, but it vectorises."""
    for row in range(binned.shape[0]):
        values, levels, target = binned[row], background[row], out[row]
        for column in range(binned.shape[1]):
            z = (values[column] - levels[column]) * gain * f32(0.25)
            root = np.sqrt(f32(1) + z * z)
            target[column] = z * np.sqrt(np.sqrt(root)) / root
