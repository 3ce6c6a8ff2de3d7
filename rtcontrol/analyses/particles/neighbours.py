"""Find the points near a place in constant time, with a cell list."""

import math

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

# The point indices sorted by cell; each cell's first index; and the grid's left, top, cell side and columns.
Cells = tuple[Array, Array, float, float, float, int]


@compiled
def cell_list(points: Array) -> Cells:
    """Build a cell list, with about one cell per point. `points` has x and y in its first two columns."""
    count = len(points)
    left = top = right = bottom = 0.0
    for n in range(count):
        x, y = float(points[n, 0]), float(points[n, 1])
        left, right = (min(left, x), max(right, x)) if n else (x, x)
        top, bottom = (min(top, y), max(bottom, y)) if n else (y, y)
    width, height = right - left, bottom - top
    side = max(math.sqrt(width * height / (count + 1)), (width + height) / (count + 1), 1.0)
    columns, rows = int(width / side) + 2, int(height / side) + 2
    starts, cells = np.zeros(rows * columns + 1, np.int64), np.empty(count, np.int64)
    for n in range(count):
        cells[n] = int((points[n, 1] - top) / side) * columns + int((points[n, 0] - left) / side)
        starts[cells[n]] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    order = np.empty(count, np.int64)
    for n in range(count - 1, -1, -1):
        starts[cells[n]] -= 1
        order[starts[cells[n]]] = n
    return order, starts, left, top, side, columns


@compiled
def within(points: Array, cells: Cells, x: float, y: float, reach: float, out: Array) -> int:
    """Put the indices of the points within `reach` of (x, y) in `out`, as many as fit. Returns how many."""
    order, starts, left, top, side, columns = cells
    rows, count = (len(starts) - 1) // columns, 0
    first = int(min(max((x - reach - left) / side, 0.0), columns - 1.0))
    last = int(min(max((x + reach - left) / side, 0.0), columns - 1.0))
    lowest = int(min(max((y + reach - top) / side, 0.0), rows - 1.0))
    for row in range(int(min(max((y - reach - top) / side, 0.0), rows - 1.0)), lowest + 1):
        for at in range(starts[row * columns + first], starts[row * columns + last + 1]):
            n = order[at]
            if (points[n, 0] - x) ** 2 + (points[n, 1] - y) ** 2 <= reach * reach and count < len(out):
                out[count] = n
                count += 1
    return count


@compiled
def count_within(places: Array, points: Array, reach: float) -> Array:
    """How many of the points lie within `reach` of each place."""
    counts, cells, near = np.empty(len(places), np.int64), cell_list(points), np.empty(len(points), np.int64)
    for n in range(len(places)):
        counts[n] = within(points, cells, float(places[n, 0]), float(places[n, 1]), reach, near)
    return counts


@compiled
def nearest(points: Array, cells: Cells, x: float, y: float, wanted: int, out: Array) -> int:
    """As `within`, for the `wanted` nearest points, the nearest first. `out` has room for every point."""
    wanted = min(wanted, len(points))
    reach = cells[4] * math.sqrt(wanted / 2 + 1)
    count = within(points, cells, x, y, reach, out)
    while count < wanted and reach < 1e9:
        reach *= 2
        count = within(points, cells, x, y, reach, out)
    for n in range(min(wanted, count)):
        best, least = n, np.inf
        for m in range(n, count):
            squared = (points[out[m], 0] - x) ** 2 + (points[out[m], 1] - y) ** 2
            if squared < least:
                best, least = m, squared
        out[n], out[best] = out[best], out[n]
    return min(wanted, count)
