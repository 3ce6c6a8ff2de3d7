"""From a network's grid of predictions to a list of particles, each found once."""

import math
from typing import NamedTuple

import numpy as np

from rtcontrol.analysis.particles import spec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_SCORE, _OFFSET, _LOG_SIZES, _HEADING = (spec.SCORE, spec.OFFSET.start, spec.LOG_SIZES.start, spec.HEADING.start)
_FIRST_CLASS = spec.FIRST_CLASS
_CLOSEST_PX = 3.0


class Candidates(NamedTuple):
    shapes: Array  # (n, SHAPE_COLUMNS), most confident first
    logits: Array  # (n,), of the confidence
    class_odds: Array  # (n, classes), each row summing to 1
    headings: Array  # (n, 2): the angle if the particle repeats once, and if it repeats twice, in a turn


def decode(predictions: Array, layout: spec.DetectorSpec, least_logit: float) -> Candidates:
    """`predictions` is (anchors, channels, cell rows, cell columns)."""
    found = _read(predictions, least_logit, float(layout.cell_px))
    order = np.argsort(-found[1], kind="stable")
    keep = order[_distinct(found[0][order], layout.overlap)]
    return Candidates(*(column[keep] for column in found))


@compiled
def _read(predictions: Array, least_logit: float, cell_px: float) -> tuple[Array, Array, Array, Array]:
    anchors, channels, rows, columns = predictions.shape
    count = 0
    cells = np.empty((anchors * rows * columns, 3), np.int32)
    for anchor in range(anchors):
        for row in range(rows):
            for column in range(columns):
                if predictions[anchor, _SCORE, row, column] > least_logit:
                    cells[count, 0], cells[count, 1], cells[count, 2] = anchor, row, column
                    count += 1
    shapes = np.zeros((count, p.SHAPE_COLUMNS), np.float32)
    logits, headings = np.empty(count, np.float64), np.empty((count, 2), np.float64)
    odds = np.empty((count, channels - _FIRST_CLASS), np.float64)
    for n in range(count):
        row, column = cells[n, 1], cells[n, 2]
        cell, shape = predictions[cells[n, 0], :, row, column], shapes[n]
        logits[n] = cell[_SCORE]
        shape[p.X] = (column + 0.5 + cell[_OFFSET]) * cell_px - 0.5
        shape[p.Y] = (row + 0.5 + cell[_OFFSET + 1]) * cell_px - 0.5
        for size in range(3):
            shape[p.RADIUS + size] = math.exp(min(max(cell[_LOG_SIZES + size], -0.5), 4.5))
        shape[p.RIM] = 0.7
        headings[n, 0] = math.atan2(cell[_HEADING + 1], cell[_HEADING])
        headings[n, 1] = math.atan2(cell[_HEADING + 3], cell[_HEADING + 2]) / 2
        shape[p.ANGLE] = headings[n, 1]
        total = 0.0
        for label in range(odds.shape[1]):
            odds[n, label] = math.exp(min(max(np.float64(cell[_FIRST_CLASS + label]), -300), 300))
            total += odds[n, label]
        for label in range(odds.shape[1]):
            odds[n, label] /= total
    return shapes, logits, odds, headings


@compiled
def _distinct(shapes: Array, overlap: float) -> Array:
    """Non-maximum suppression: false for each shape that repeats an earlier one."""
    count = len(shapes)
    keep, half = np.ones(count, np.bool_), np.empty((count, 2), np.float64)
    for n in range(count):
        long, short = shapes[n, p.RADIUS], shapes[n, p.MINOR]
        cos, sin = math.cos(shapes[n, p.ANGLE]), math.sin(shapes[n, p.ANGLE])
        half[n, 0], half[n, 1] = math.hypot(long * cos, short * sin), math.hypot(long * sin, short * cos)
    for n in range(count):
        for m in range(n):
            dx = abs(shapes[n, p.X] - shapes[m, p.X])
            if dx > half[n, 0] + half[m, 0] + _CLOSEST_PX or not keep[m]:
                continue
            dy = abs(shapes[n, p.Y] - shapes[m, p.Y])
            wide = min(half[n, 0] + half[m, 0] - dx, 2 * half[n, 0], 2 * half[m, 0])
            high = min(half[n, 1] + half[m, 1] - dy, 2 * half[n, 1], 2 * half[m, 1])
            shared = max(wide, 0.0) * max(high, 0.0)
            union = 4 * (half[n, 0] * half[n, 1] + half[m, 0] * half[m, 1]) - shared
            # Two boxes on one centre are one particle, even where they disagree on its size.
            closest = max(_CLOSEST_PX, 0.5 * max(shapes[n, p.MINOR], shapes[m, p.MINOR]))
            if shared > overlap * union or math.hypot(dx, dy) < closest:
                keep[n] = False
                break
    return keep
