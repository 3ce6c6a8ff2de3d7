"""Warp frames into the frame of reference that moves with the flow, so that only diffusion remains."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from rtcontrol.analyses.diffusion.pyramid import FilteredFrames
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

NODES = 65  # of a flow field, along each side of the frame from its first pixel to its last
CELL_PX = 16  # in pixels of the pyramid level

_TRIPLES = 6  # of consecutive frames in a group; more would let shear stretch the steps
_TAPER_PX = 4.0
_GAIN_PX = (24.0, 12.0, 6.0)  # at levels 0, 1 and beyond: brightness is equalised over this width
_MIN_POWER = 0.15  # fraction of the mean power; fainter regions are not amplified further
_EMPTY = 0.02  # the weight of a place with only noise


@dataclass(frozen=True)
class Flow:
    """In the camera's pixels and frames, x first. Step t moves a bead by `gains[t]` × the field + `shifts[t]`."""

    field: Array  # (NODES, NODES, 2)
    gains: Array  # (steps,)
    shifts: Array  # (steps, 2)
    # The flow fit absorbs some diffusion: this variance per axis, times τ² (steady) or τ (unsteady) over τ frames.
    steady_loss: float = 0.0
    unsteady_loss: float = 0.0

    @classmethod
    def steady(cls, field: Array, steps: int) -> "Flow":
        return cls(field, np.ones(steps), np.zeros((steps, 2)))

    def at_half_rate(self) -> "Flow":
        """The flow between every second frame."""
        steps = len(self.gains) // 2 * 2
        gains, shifts = (
            self.gains[:steps].reshape(-1, 2).mean(axis=1),
            self.shifts[:steps].reshape(-1, 2, 2).sum(axis=1),
        )
        return Flow(2 * self.field, gains, shifts, 4 * self.steady_loss, 2 * self.unsteady_loss)

    def travel(self) -> tuple[Array, Array]:
        """The cumulative gains and shifts at each frame."""
        return np.cumsum([0, *self.gains]), np.cumsum([np.zeros(2), *self.shifts], axis=0)


@dataclass(frozen=True)
class Group:
    """A run of warped frames. Groups overlap by two frames, so each three consecutive frames lie in exactly one."""

    first: int
    frames: Array  # (frames, rows, columns), each warped to the group's middle and multiplied by `weight`
    weight: Array  # falls to zero where any frame leaves the field, and lets dim beads count like bright ones


def groups(detail: FilteredFrames, flow: Flow) -> Iterator[Group]:
    moving, fixed, level, shape, gain_maps = detail
    spacing = (np.array(shape) - 1) / (NODES - 1)
    down, across = np.gradient(flow.field, *spacing, axis=(0, 1))
    bending = flow.field[..., :1] * across + flow.field[..., 1:] * down
    (times, shifts), triples = flow.travel(), len(moving) - 2
    for starts in np.array_split(np.arange(triples), math.ceil(triples / _TRIPLES)):
        numbers = np.arange(starts[0], starts[-1] + 3)
        frames = np.empty((len(numbers), *moving.shape[1:]), np.float32)
        inside = np.full(moving.shape[1:], _TAPER_PX, np.float32)
        for out, number in zip(frames, numbers, strict=True):
            time, shift = times[number] - times[numbers].mean(), shifts[number] - shifts[numbers].mean(axis=0)
            moved = (time * flow.field + time**2 / 2 * bending + shift) / 2**level
            _warp(moving[number], moved.astype(np.float32), 2**level / spacing[0], 2**level / spacing[1], out, inside)
        edge = np.maximum(inside, 0) * np.float32(1 / _TAPER_PX)
        weight = edge * edge * (3 - 2 * edge)
        first = int(numbers[0])
        if (level, first) not in gain_maps:  # a group's middle hardly moves with the flow, so once is enough
            if level < 2 and (level + 1, first) in gain_maps:
                gain_maps[level, first] = cv2.pyrUp(gain_maps[level + 1, first], dstsize=weight.shape[::-1])
            else:
                gain_maps[level, first] = _equalise(frames, cv2.Laplacian(fixed, -1), weight, _GAIN_PX[min(level, 2)])
        weight *= gain_maps[level, first]
        frames *= weight
        yield Group(first, frames, weight)


def _equalise(frames: Array, fixed: Array, inside: Array, width_px: float) -> Array:
    """Weights that equalise the beads' brightness, so that a few sharp beads do not dominate and raise the error.

    Brightness is measured with the mean frame added back, because otherwise it depends on a bead's steps.
    """
    sums, before = np.zeros((3, *inside.shape), np.float32), None
    for frame in frames:
        fine = cv2.Laplacian(frame, -1)
        cv2.accumulateSquare(fine + fixed, sums[0])
        if before is not None:
            cv2.accumulateSquare(fine, sums[1])
            cv2.accumulateProduct(fine, before, sums[2])
        before = fine
    halves = [cv2.pyrDown(each) for each in (inside, *sums * inside)]
    area, *rest = (cv2.GaussianBlur(cv2.pyrDown(each), (0, 0), width_px / 4) + np.float32(1e-20) for each in halves)
    whole, power, correlation = (each / area for each in rest)
    # Estimate the noise from the dimmest regions, minus any signal there that is correlated between frames.
    dim = power <= np.percentile(power[area > area.max() / 2], 30)
    noise = np.average(power[dim], weights=area[dim]) - 4 * max(0, np.average(correlation[dim], weights=area[dim]))
    signal = np.maximum(1 - np.float32(max(noise, 0)) / power, 0) ** 2 + np.float32(_EMPTY)
    gain = np.sqrt(signal / (whole / np.float32(whole.mean()) + np.float32(_MIN_POWER)))
    return np.asarray(cv2.pyrUp(cv2.pyrUp(gain, dstsize=halves[0].shape[::-1]), dstsize=inside.shape[::-1]))


def cell_sums(image: Array) -> Array:
    rows, columns = (np.arange(0, side, CELL_PX) for side in image.shape)
    return np.add.reduceat(np.add.reduceat(image, columns, axis=1), rows, axis=0, dtype=float)


@compiled
def _warp(image: Array, moved: Array, per_row: float, per_column: float, out: Array, inside: Array) -> None:
    """Warp with a cubic B-spline, which blurs equally at every subpixel shift, unlike interpolation.

    `inside` is lowered to each sample's distance from the edge.
    """
    rows, columns = image.shape
    one, two, three, sixth = np.float32(1), np.float32(2), np.float32(3), np.float32(1 / 6)
    flat, stride, step = image.ravel(), np.uint64(columns), np.float32(per_column)
    firsts = np.minimum(np.ceil(np.arange(NODES) / per_column), columns).astype(np.uint64)
    firsts[-1] = columns
    xs, ys = np.empty(columns, np.float32), np.empty(columns, np.float32)
    taps, corners = np.empty((8, columns), np.float32), np.empty(columns, np.uint32)
    line = np.empty((NODES, 2), np.float32)
    last_x, last_y = np.float32(columns - 2.01), np.float32(rows - 2.01)
    for row in range(rows):
        place = min(row * per_row, NODES - 1.001)
        above, share = int(place), np.float32(place % 1)
        for node in range(NODES):
            for axis in range(2):
                line[node, axis] = (one - share) * moved[above, node, axis] + share * moved[above + 1, node, axis]
        for node in range(NODES - 1):
            dx, dy = (line[node + 1, 0] - line[node, 0]) * step, (line[node + 1, 1] - line[node, 1]) * step
            x0, y0 = line[node, 0] - dx * np.float32(node) / step, line[node, 1] - dy * np.float32(node) / step
            for c in range(firsts[node], firsts[node + 1]):
                xs[c], ys[c] = x0 + (one + dx) * np.float32(c), np.float32(row) + y0 + dy * np.float32(c)
        for c in range(columns):
            x, y = min(max(xs[c], one), last_x), min(max(ys[c], one), last_y)
            inside[row, c] = min(inside[row, c], min(x - one, last_x - x), min(y - one, last_y - y))
            column, line_number = np.int32(x), np.int32(y)
            corners[c] = (line_number - 1) * np.int32(columns) + column - 1
            xs[c], ys[c] = x - np.float32(column), y - np.float32(line_number)
        for axis in range(2):
            fractions = ys if axis else xs
            for c in range(columns):
                t = fractions[c]
                u = one - t
                taps[4 * axis, c], taps[4 * axis + 3, c] = u * u * u * sixth, t * t * t * sixth
                taps[4 * axis + 1, c] = two / three - t * t * (one - t / two)
                taps[4 * axis + 2, c] = two / three - u * u * (one - u / two)
        start = 0
        while start < columns:  # vectorise over runs of pixels with the same whole-pixel shift
            end = start + 1
            while end < columns and corners[end] == corners[end - 1] + 1:
                end += 1
            first, corner = np.uint64(start), np.uint64(corners[start])
            for n in range(np.uint64(end - start)):
                to, total = first + np.uint64(n), np.float32(0)
                for k in range(4):
                    at_row = corner + np.uint64(n) + np.uint64(k) * stride
                    total += taps[4 + k, to] * (
                        taps[0, to] * flat[at_row]
                        + taps[1, to] * flat[at_row + np.uint64(1)]
                        + taps[2, to] * flat[at_row + np.uint64(2)]
                        + taps[3, to] * flat[at_row + np.uint64(3)]
                    )
                out[row, to] = total
            start = end
