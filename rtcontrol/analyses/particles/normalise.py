"""Turn a frame of any bit depth into a network's input: contrast in units of the local noise.

Every step is local, so a field stop, a wall or a crowd changes nothing more than 80 px away.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32 as f32
from scipy.ndimage import distance_transform_edt

from rtcontrol.analyses.particles.spec import DetectorSpec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

CELL_PX = 16  # of the maps of noise and background
NOISE, LEVEL, SLOPE_X, SLOPE_Y = range(4)  # columns of `local_levels`
_DEFECT_SIGMAS = 4.5
_MEAN_ROOT = 0.8222  # mean of √|z|, for a unit normal z
_WINDOW = np.ones((5, 5), np.uint8)


class Levels(NamedTuple):
    image: Array  # float32, the frame's size and units, with defective pixels repaired
    noise: Array  # for each cell, the standard deviation of one pixel; zero where the frame is flat
    background: Array  # for each cell, the median of the 80 px around it
    pedestal: Array  # for each quarter of a cell, the median of the 40 px around it
    quartered: Array  # the means of bins of 4 px


def finite(frame: Array) -> Array:
    """A float32 copy in which each non-finite pixel takes the value of the nearest finite one."""
    image = frame.astype(np.float32, order="C")
    if frame.dtype.kind == "f" and (missing := ~np.isfinite(image)).any():
        nearest = tuple(distance_transform_edt(missing, return_distances=False, return_indices=True))
        image = np.zeros_like(image) if missing.all() else image[nearest]
    return image


def measure_levels(frame: Array, lag: int = 1) -> Levels:
    """Measure background and noise. The noise comes from differences between 2 × 2 bins, `lag` bins apart."""
    image = finite(frame)
    below, right = (-side % CELL_PX for side in image.shape)
    binned = halved(cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REFLECT) if below or right else image)
    quartered = halved(binned)
    pedestal = cv2.medianBlur(halved(quartered), 5)
    noise = _cell_noise(binned, lag)
    max_noise = cv2.dilate(noise, _WINDOW)
    # Ignore flat cells, such as behind a mask. The noise floor keeps the contrast of a noise-free image finite.
    noise = np.maximum(cv2.blur(cv2.medianBlur(np.where(noise > 0, noise, max_noise), 5), (3, 3)), max_noise / 100)
    repair(image, np.repeat(noise, CELL_PX, axis=1))
    return Levels(image, noise, cv2.medianBlur(halved(pedestal), 5), pedestal, quartered)


def normalise(frame: Array, layout: DetectorSpec) -> tuple[Levels, Array]:
    """The frame's levels, and the model's input: float32 (rows, columns), binned and padded with zeros."""
    binning = layout.binning
    levels = measure_levels(frame, binning)
    image = halved(levels.image) if binning == 2 else levels.image
    tensor = np.empty([-(-side // layout.multiple) * layout.multiple for side in image.shape], np.float32)
    tensor[len(image) :], tensor[:, image.shape[1] :] = 0, 0
    gain = np.divide(binning, levels.noise, out=np.zeros_like(levels.noise), where=levels.noise > 1e-30)
    gain, background = (cv2.resize(each, levels.pedestal.shape[::-1]) for each in (gain, levels.background))
    # Detail and pedestal are compressed separately, so that a particle on a bright slope keeps its contrast.
    pedestal = levels.pedestal if layout.verified else background
    step = CELL_PX // 2 // binning
    maps = (pedestal, gain, _compressed((pedestal - background) * gain))
    pedestal, gain, base = (cv2.resize(each, None, fx=step, fy=1) for each in maps)
    _compress(image, pedestal, gain, base, step, tensor)
    return levels, tensor


@compiled
def local_levels(noise: Array, background: Array, shapes: Array) -> Array:
    """(n, 4): the noise, the background and its slope in counts a pixel, at each shape's x and y."""
    out = np.empty((len(shapes), 4), np.float64)
    for n in range(len(shapes)):
        x, y = (shapes[n, 0] + 0.5) / CELL_PX - 0.5, (shapes[n, 1] + 0.5) / CELL_PX - 0.5
        out[n, NOISE], out[n, LEVEL] = interpolate(noise, x, y), interpolate(background, x, y)
        out[n, SLOPE_X], out[n, SLOPE_Y] = _slope(background, x, y, 1.0, 0.0), _slope(background, x, y, 0.0, 1.0)
    return out


@compiled
def _slope(background: Array, x: float, y: float, dx: float, dy: float) -> float:
    """The smallest slope of three segments, or 0 if their signs differ: a particle is a bump, uneven light a ramp."""
    low, high = np.inf, -np.inf
    for start in (-3.0, -1.0, 1.0):
        x0, y0 = x + start * dx, y + start * dy
        x1, y1 = x0 + 2 * dx, y0 + 2 * dy
        if start == -1 or (min(x0 * dx, y0 * dy) >= 0 and x1 * dx < background.shape[1] and y1 * dy < len(background)):
            rise = float(interpolate(background, x1, y1) - interpolate(background, x0, y0)) / (2 * CELL_PX)
            low, high = min(low, rise), max(high, rise)
    return max(low, 0.0) + min(high, 0.0)


@compiled
def interpolate(image: Array, x: float, y: float) -> f32:
    """Bilinear interpolation, clamped at the edges."""
    last_row, last_column = image.shape[0] - 1, image.shape[1] - 1
    u, v = min(max(f32(x), f32(0)), f32(last_column)), min(max(f32(y), f32(0)), f32(last_row))
    left, top = int(u), int(v)
    # Unsigned, which spares the checks for negative indices.
    a, b = np.uintp(left), np.uintp(min(left + 1, last_column))
    c, d = np.uintp(top), np.uintp(min(top + 1, last_row))
    across = u - f32(left)
    upper = image[c, a] + across * (image[c, b] - image[c, a])
    lower = image[d, a] + across * (image[d, b] - image[d, a])
    return f32(upper + (v - f32(top)) * (lower - upper))


def halved(image: Array) -> Array:
    rows, columns = image.shape[0] // 2, image.shape[1] // 2
    return cv2.resize(image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)


@compiled
def _cell_noise(binned: Array, lag: int) -> Array:
    """Each cell's noise, from differences that cancel any slope. Their square roots give particles little weight."""
    side, (rows, columns) = CELL_PX // 2, binned.shape
    out = np.zeros((rows // side, columns // side), np.float32)
    sums, counts = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for cell_row in range(len(out)):
        for i in range(columns):
            sums[i] = counts[i] = 0
        for row in range(cell_row * side, min((cell_row + 1) * side, rows - lag)):
            a, b, c, d = binned[row], binned[row, lag:], binned[row + lag], binned[row + lag, lag:]
            for i in range(columns - lag):
                sums[i] += np.sqrt(abs((a[i] - b[i]) - (c[i] - d[i])))
                counts[i] += f32((a[i] != b[i]) | (a[i] != c[i]) | (a[i] != d[i]))
        for cell in range(out.shape[1]):
            total = count = f32(0)
            for i in range(cell * side, (cell + 1) * side):
                total, count = total + sums[i], count + counts[i]
            out[cell_row, cell] = (total / max(count, f32(1)) / _MEAN_ROOT) ** 2
    return out


@compiled
def repair(image: Array, noise: Array) -> None:
    """Replace hot and dead pixels: those far sharper than anything that came through the optics.

    `noise` has a value for each column, and a row for each row of cells.
    """
    rows, columns = image.shape
    suspect = np.ones(-(-columns // 8) * 8, np.uint8)
    words = suspect.view(np.uint64)
    for y in range(rows):
        left, here, right = image[y], image[y, 1:], image[y, 2:]
        up, down = image[abs(y - 1), 1:], image[_mirrored(y + 1, rows), 1:]
        floors, marks = noise[y // CELL_PX, 1:], suspect[1:]
        for i in range(columns - 2):
            across, along = f32(2) * here[i] - left[i] - right[i], f32(2) * here[i] - up[i] - down[i]
            marks[i] = min(abs(across), abs(along)) > f32(1.3 * _DEFECT_SIGMAS) * floors[i]
        for word in range(len(words)):  # eight pixels at a time, since few are suspect
            for x in range(8 * word, min(8 * word + 8, columns) if words[word] else 0):
                if suspect[x]:
                    _repair_pixel(image, y, x, f32(_DEFECT_SIGMAS) * noise[y // CELL_PX, x])


@compiled
def repair_around(image: Array, places: Array, reaches: Array, around: Array) -> None:
    """Repair missing, hot and dead pixels within `reaches` of the places. `around` is from `local_levels`."""
    for n in range(len(places)):
        x, y, reach = int(places[n, 0]), int(places[n, 1]), int(reaches[n])
        left, right = max(0, x - reach), min(image.shape[1], x + reach + 1)
        top, bottom = max(0, y - reach), min(image.shape[0], y + reach + 1)
        if right - left < 3 or bottom - top < 3:
            continue
        window, level = np.empty((bottom - top, right - left), np.float32), f32(around[n, LEVEL])
        for row in range(len(window)):
            source, target = image[top + row, left:right], window[row]
            for i in range(len(source)):
                target[i] = source[i] if abs(source[i]) < f32(np.inf) else level
        repair(window, np.full((len(window) // CELL_PX + 1, right - left), around[n, NOISE], np.float32))
        for row in range(len(window)):
            source, target = window[row], image[top + row, left:right]
            for i in range(len(source)):
                target[i] = source[i]


@compiled
def _mirrored(index: int, size: int) -> int:
    return index if index < size else 2 * size - 2 - index


@compiled
def _cross(image: Array, y: int, x: int, reach: int) -> tuple[f32, f32, f32, f32]:
    below, right = _mirrored(y + reach, image.shape[0]), _mirrored(x + reach, image.shape[1])
    return image[y, abs(x - reach)], image[y, right], image[abs(y - reach), x], image[below, x]


@compiled
def _repair_pixel(image: Array, y: int, x: int, floor: f32) -> None:
    a, b, c, d = _cross(image, y, x, 2)
    level = (max(min(a, b), min(c, d)) + min(max(a, b), max(c, d))) * f32(0.5)  # the median
    a, b, c, d = _cross(image, y, x, 1)
    a, b, c, d, excess = abs(a - level), abs(b - level), abs(c - level), abs(d - level), abs(image[y, x] - level)
    # The largest neighbour is left out, because it may be defective too.
    if excess > floor and a + b + c + d - max(a, b, c, d) < f32(0.5) * excess + f32(0.3) * floor:
        image[y, x] = level


@compiled
def _compressed(contrast: Array) -> Array:
    """Linear within the noise and a fourth root beyond: like arcsinh, but it vectorises. Takes an array or a number."""
    z = np.minimum(np.maximum(contrast * f32(0.25), f32(-1e9)), f32(1e9))
    root = np.sqrt(f32(1) + z * z)
    out: Array = z * np.sqrt(np.sqrt(root)) / root
    return out


@compiled
def _compress(image: Array, pedestal: Array, gain: Array, base: Array, step: int, out: Array) -> None:
    """Write the compressed contrast to `out`. The maps have the image's columns, and one row per `step` rows."""
    for row in range(image.shape[0]):
        at = min(max((row + 0.5) / step - 0.5, 0.0), len(gain) - 1.0)
        above, below, share = int(at), min(int(at) + 1, len(gain) - 1), f32(at - int(at))
        values, target = image[row], out[row]
        p0, p1, g0, g1, b0, b1 = pedestal[above], pedestal[below], gain[above], gain[below], base[above], base[below]
        for i in range(len(values)):
            contrast = (values[i] - p0[i] - share * (p1[i] - p0[i])) * (g0[i] + share * (g1[i] - g0[i]))
            target[i] = _compressed(contrast) + b0[i] + share * (b1[i] - b0[i])
