"""A PSF as a cubic B-spline over x, y and z, blended between places in the field. Rendering and fitting both use it.

A window of n pixels needs (n + 3)² coefficients in each plane, and all its pixels share their weights. So each pass is
one long loop over a flat array whose rows are n + 3 apart, and whose last three columns are of no use.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

VALUE, BY_X, BY_Y, BY_Z, SCRATCH_ROWS = 0, 1, 2, 3, 9


class Spline(NamedTuple):
    planes: Array  # float32 (nodes down, nodes across, z, (window + 3)²)
    window: int
    first_z: float  # of plane 0
    step_z: float
    first_x: float  # where node (0, 0) lies in the frame, in pixels
    first_y: float
    node_step: float


def scratch_for(spline: Spline) -> Array:
    return np.zeros((SCRATCH_ROWS, spline.planes.shape[3]), f32)


@compiled
def _weights(t: float) -> tuple[tuple[f32, f32, f32, f32], tuple[f32, f32, f32, f32]]:
    """The B-spline weights of four neighbouring coefficients, and their derivatives."""
    s = 1 - t
    values = f32(s * s * s / 6), f32(2 / 3 - t * t * (1 - t / 2)), f32(2 / 3 - s * s * (1 - s / 2)), f32(t * t * t / 6)
    return values, (f32(-s * s / 2), f32(t * (1.5 * t - 2)), f32(s * (2 - 1.5 * s)), f32(t * t / 2))


@compiled
def _filter(source: Array, stride: int, weights: tuple[f32, f32, f32, f32], out: Array) -> None:
    a, b, c, d = source, source[stride:], source[2 * stride :], source[3 * stride :]
    for i in range(len(d)):
        out[i] = weights[0] * a[i] + weights[1] * b[i] + weights[2] * c[i] + weights[3] * d[i]


@compiled
def evaluate(spline: Spline, x: float, y: float, z: float, slopes: bool, out: Array) -> tuple[int, int]:
    """Fills `out[VALUE]`, and with `slopes` the derivatives. Returns the window's first column and row in the frame."""
    planes, side = spline.planes, spline.window + 3
    depth = min(max((z - spline.first_z) / spline.step_z, 1.0), planes.shape[2] - 2.001)
    plane, (wz, dz) = int(depth), _weights(depth - int(depth))
    across = min(max((x - spline.first_x) / spline.node_step, 0.0), planes.shape[1] - 1.0)
    down = min(max((y - spline.first_y) / spline.node_step, 0.0), planes.shape[0] - 1.0)
    flat, flat_z = out[4], out[5]
    flat[:], flat_z[:] = 0, 0
    for row in range(int(down), min(int(down) + 2, planes.shape[0])):
        for column in range(int(across), min(int(across) + 2, planes.shape[1])):
            share, node = f32((1 - abs(down - row)) * (1 - abs(across - column))), planes[row, column]
            a, b, c, d = node[plane - 1], node[plane], node[plane + 1], node[plane + 2]
            per_z = f32(share / spline.step_z)
            for i in range(len(flat)):
                flat[i] += share * (wz[0] * a[i] + wz[1] * b[i] + wz[2] * c[i] + wz[3] * d[i])
                flat_z[i] += per_z * (dz[0] * a[i] + dz[1] * b[i] + dz[2] * c[i] + dz[3] * d[i])
    left, top = int(np.floor(x)), int(np.floor(y))
    (wx, dx), (wy, dy) = _weights(1 - (x - left)), _weights(1 - (y - top))
    _filter(flat, 1, wx, out[6])
    _filter(out[6], side, wy, out[VALUE])
    if slopes:  # the image moves with the molecule, so its slope has the other sign
        _filter(out[6], side, (-dy[0], -dy[1], -dy[2], -dy[3]), out[BY_Y])
        _filter(flat, 1, (-dx[0], -dx[1], -dx[2], -dx[3]), out[7])
        _filter(out[7], side, wy, out[BY_X])
        _filter(flat_z, 1, wx, out[8])
        _filter(out[8], side, wy, out[BY_Z])
    return left + 1 - spline.window // 2, top + 1 - spline.window // 2


@compiled
def stamp(image: Array, values: Array, window: int, left: int, top: int, photons: float) -> None:
    """Add the PSF `values` from `evaluate` to the image, scaled by `photons`."""
    first, last = max(0, -left), min(window, image.shape[1] - left)
    for row in range(max(0, -top), min(window, image.shape[0] - top)):
        target, source = image[top + row, left + first :], values[row * (window + 3) + first :]
        for i in range(last - first):
            target[i] += f32(photons) * source[i]


@compiled
def draw(image: Array, spline: Spline, emitters: Array) -> None:
    """Add emitters to the image. Each row has x and y in pixels, z, and photons."""
    out = np.zeros((SCRATCH_ROWS, spline.planes.shape[3]), f32)
    for emitter in emitters:
        left, top = evaluate(spline, emitter[0], emitter[1], emitter[2], False, out)
        stamp(image, out[VALUE], spline.window, left, top, emitter[3])
