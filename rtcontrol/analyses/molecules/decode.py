"""Decode the network's output grid into a list of molecules."""

import math

import numpy as np

from rtcontrol.analyses.molecules.spec import BRIGHTNESS, CHANNELS, ERRORS, LOGIT, MEANS, LocaliserSpec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

# Columns of a molecule's row. x and y are in pixels. The standard error of column k < 4 is in column ERROR + k.
X, Y, Z, PHOTONS, ERROR = range(5)
BACKGROUND, CONFIDENCE, CROWDING, MISFIT, FIRST_BACKGROUND, COLUMNS = range(8, 14)
_MIN_LOGIT = -4.5
_ONE_MOLECULE = 1.65  # cells whose probabilities add up to more hold two


def decode(
    output: Array, spec: LocaliserSpec, background: Array, shape: tuple[int, ...], threshold: float | None
) -> Array:
    """One row per molecule. `threshold` is a probability; None uses FD-DeepLoc's published rule."""
    side = spec.cell_px
    logits = output[LOGIT::CHANNELS][: side * side]
    likely = np.flatnonzero(logits > (math.log(0.3 / 0.7) if threshold is None else _MIN_LOGIT))
    phases, rows, columns = np.unravel_index(likely[np.argsort(-logits.flat[likely])], logits.shape)
    rows, columns = side * rows + phases // side, side * columns + phases % side
    found = (
        _as_published(output, rows, columns)
        if threshold is None
        else _merge_cells(output, side, rows, columns, threshold)
    )
    _to_units(found, background, *spec.psf.z_range)
    inside = (np.abs(found[:, :2] + 0.5 - np.array(shape[::-1]) / 2) < np.array(shape[::-1]) / 2).all(axis=1)
    return np.asarray(found[inside])


@compiled
def _read(output: Array, cell_px: int, row: int, column: int, out: Array) -> None:
    cell = output[((row % cell_px) * cell_px + column % cell_px) * CHANNELS :, row // cell_px, column // cell_px]
    for k in range(4):
        out[k], out[ERROR + k] = cell[MEANS + k], math.exp(min(max(cell[ERRORS + k], -5.0), 3.0))
    out[X] += cell_px * column + (cell_px - 1) / 2
    out[Y] += cell_px * row + (cell_px - 1) / 2
    out[CONFIDENCE] = 1 / (1 + math.exp(-cell[LOGIT]))


@compiled
def _merge_cells(output: Array, side: int, rows: Array, columns: Array, threshold: float) -> Array:
    """Merge neighbouring cells that point to the same position. The cells must be sorted, most probable first."""
    cells = np.zeros((len(rows), COLUMNS))
    numbers = np.zeros((side * output.shape[1] + 4, side * output.shape[2] + 4), np.int32)  # 0: empty or used
    for n in range(len(rows)):
        _read(output, side, rows[n], columns[n], cells[n])
        numbers[rows[n] + 2, columns[n] + 2] = n + 1
    found = np.zeros((len(rows), COLUMNS))
    count = 0
    for n in range(len(rows)):
        if not numbers[rows[n] + 2, columns[n] + 2]:
            continue
        numbers[rows[n] + 2, columns[n] + 2] = 0
        total = cells[n, CONFIDENCE]
        for k in range(COLUMNS):
            found[count, k] = cells[n, k]
        for near in range(25):
            row, column = rows[n] + near // 5, columns[n] + near % 5
            m = numbers[row, column] - 1
            if m < 0 or total + cells[m, CONFIDENCE] > _ONE_MOLECULE:
                continue
            distance2 = 0.0
            for k in range(2):
                distance2 += (cells[m, k] - cells[n, k]) ** 2 / (
                    cells[m, ERROR + k] ** 2 + cells[n, ERROR + k] ** 2 + 0.05
                )
            if distance2 < 9:
                numbers[row, column] = 0
                total += cells[m, CONFIDENCE]
                for k in range(COLUMNS):
                    found[count, k] += (cells[m, k] - found[count, k]) * cells[m, CONFIDENCE] / total
        if total > threshold:
            found[count, CONFIDENCE] = min(total, 1.0)
            count += 1
    return found[:count]


@compiled
def _as_published(output: Array, rows: Array, columns: Array) -> Array:
    """FD-DeepLoc's rule: maxima above 0.3 and pixels above 0.6 add their four neighbours; keep sums above 0.7."""
    found = np.zeros((len(rows), COLUMNS))
    count = 0
    for n in range(len(rows)):
        _read(output, 1, rows[n], columns[n], found[count])
        total = highest = 0.0
        for row in range(max(rows[n] - 1, 0), min(rows[n] + 2, output.shape[1])):
            for column in range(max(columns[n] - 1, 0), min(columns[n] + 2, output.shape[2])):
                p = 1 / (1 + math.exp(-output[LOGIT, row, column]))
                highest = max(highest, p)
                total += p * (row == rows[n] or column == columns[n])
        if total > 0.7 and found[count, CONFIDENCE] >= min(highest - 1e-6, 0.6):
            found[count, CONFIDENCE] = min(total, 1.0)
            count += 1
    return found[:count]


@compiled
def _to_units(found: Array, background: Array, low: float, high: float) -> None:
    for each in found:
        row = min(max(int((each[Y] + 0.5) / 2), 0), background.shape[0] - 1)
        each[BACKGROUND] = background[row, min(max(int((each[X] + 0.5) / 2), 0), background.shape[1] - 1)]
        each[FIRST_BACKGROUND] = each[BACKGROUND]
        each[Z], each[ERROR + Z] = (low + high + each[Z] * (high - low)) / 2, each[ERROR + Z] * (high - low) / 2
        each[PHOTONS] = BRIGHTNESS * math.sqrt(each[BACKGROUND]) * math.exp(each[PHOTONS])
        each[ERROR + PHOTONS] *= each[PHOTONS]
