"""From a search network's grid of predictions to a list of candidates, each found once."""

import math

import numpy as np

from rtcontrol.analyses.particles import spec
from rtcontrol.analyses.particles.neighbours import cell_list, within
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_SCORE, _OFFSET, _LOG_SIZES = spec.SCORE, spec.OFFSET.start, spec.LOG_SIZES.start
_CLOSEST_PX = 2.5


def decode(predictions: Array, layout: spec.DetectorSpec, min_logit: float) -> tuple[Array, Array]:
    """Shapes (n, SHAPE_COLUMNS), the most confident first, and their cells' channels (n, channels).

    `predictions` is (anchors, channels, cell rows, cell columns).
    """
    shapes, outputs = _read(predictions, min_logit, float(layout.cell_px))
    keep = non_max_suppression(shapes, outputs[:, spec.SCORE], layout.overlap)
    return shapes[keep], outputs[keep]


def non_max_suppression(shapes: Array, logits: Array, overlap: float) -> Array:
    """Non-maximum suppression: the indices of the rows to keep, the most confident first."""
    order = np.argsort(-logits, kind="stable")
    keep: Array = order[_unsuppressed(shapes[order], overlap)]
    return keep


@compiled
def _read(predictions: Array, min_logit: float, cell_px: float) -> tuple[Array, Array]:
    anchors, channels, rows, columns = predictions.shape
    cells = []
    for anchor in range(anchors):
        for row in range(rows):
            scores = predictions[anchor, _SCORE, row]
            for column in range(columns):
                if scores[column] > min_logit:
                    cells.append((anchor, row, column))
    shapes, outputs = np.zeros((len(cells), p.SHAPE_COLUMNS), np.float32), np.empty((len(cells), channels), np.float32)
    for n, (anchor, row, column) in enumerate(cells):
        cell, shape = outputs[n], shapes[n]
        for channel in range(channels):
            cell[channel] = predictions[anchor, channel, row, column]
        shape[p.X] = (column + 0.5 + min(max(cell[_OFFSET], -4), 4)) * cell_px - 0.5
        shape[p.Y] = (row + 0.5 + min(max(cell[_OFFSET + 1], -4), 4)) * cell_px - 0.5
        for size in range(3):
            shape[p.RADIUS + size] = math.exp(min(max(cell[min(_LOG_SIZES + size, channels - 1)], -0.5), 4.5))
        if channels > spec.FIRST_CLASS:
            shape[p.ANGLE] = math.atan2(cell[spec.FIRST_CLASS - 1], cell[spec.FIRST_CLASS - 2]) / 2
    return shapes, outputs


@compiled
def _unsuppressed(shapes: Array, overlap: float) -> Array:
    count, cells = len(shapes), cell_list(shapes)
    keep, half, near = np.ones(count, np.bool_), np.empty((count, 2), np.float64), np.empty(count, np.int64)
    for n in range(count):
        long, short = shapes[n, p.RADIUS], shapes[n, p.MINOR]
        cos, sin = math.cos(shapes[n, p.ANGLE]), math.sin(shapes[n, p.ANGLE])
        half[n, 0], half[n, 1] = math.hypot(long * cos, short * sin), math.hypot(long * sin, short * cos)
    for n in range(count):
        x, y = float(shapes[n, p.X]), float(shapes[n, p.Y])
        for m in near[: within(shapes, cells, x, y, shapes[n, p.RADIUS] + _CLOSEST_PX, near) if keep[n] else 0]:
            dx, dy = abs(x - shapes[m, p.X]), abs(y - shapes[m, p.Y])
            wide = min(half[n, 0] + half[m, 0] - dx, 2 * half[n, 0], 2 * half[m, 0])
            high = min(half[n, 1] + half[m, 1] - dy, 2 * half[n, 1], 2 * half[m, 1])
            shared = max(wide, 0.0) * max(high, 0.0)
            union = 4 * (half[n, 0] * half[n, 1] + half[m, 0] * half[m, 1]) - shared
            # Two boxes on one centre are one particle, even where they disagree on its size.
            small, large = min(shapes[n, p.MINOR], shapes[m, p.MINOR]), max(shapes[n, p.MINOR], shapes[m, p.MINOR])
            closest = max(_CLOSEST_PX, min(0.45 * large, small))
            if m > n and (shared > overlap * union or math.hypot(dx, dy) < closest):
                keep[m] = False
    return keep
