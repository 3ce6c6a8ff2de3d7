"""A PSF as a cubic B-spline over x, y and z, blended between places in the field. Rendering and fitting both use it.

A window of n pixels needs (n + 3)² coefficients in each plane, and all its pixels share their weights. So each pass is
one long loop over a flat array whose rows are n + 3 apart, and whose last three columns are of no use.
"""

import math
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
    # The share of a Gaussian of σ = exp(z) that is added to the planes. It is computed exactly, since a spline cannot
    # interpolate a narrow one. At 1, the planes are not used.
    gaussian: float = 0.0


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
    left, top = int(np.floor(x)) + 1 - spline.window // 2, int(np.floor(y)) + 1 - spline.window // 2
    if spline.gaussian == 1:
        out[:4] = 0
    else:
        _interpolate(spline, x, y, z, slopes, out)
    if spline.gaussian:
        _add_gaussian(spline, x - left, y - top, math.exp(z), out)
    return left, top


@compiled
def _add_gaussian(spline: Spline, x: float, y: float, sigma: float, out: Array) -> None:
    """Add a Gaussian's integral over each pixel, and its derivatives. x and y are from the window's first pixel."""
    side = spline.window + 3
    for profile, centre in ((out[4], x), (out[5], y)):  # each holds the values, and their slopes by position and by z
        below = density = moment = 0.0
        for i in range(-1, side):
            t = (i + 0.5 - centre) / sigma
            bell = math.exp(-t * t / 2) / math.sqrt(2 * math.pi) if abs(t) < 5 else 0.0
            total = math.erf(t / math.sqrt(2)) / 2 if abs(t) < 5 else math.copysign(0.5, t)
            if i >= 0:
                profile[i], profile[side + i] = total - below, (density - bell) / sigma
                profile[2 * side + i] = moment - t * bell
            below, density, moment = total, bell, t * bell
    across, across_x, across_z, share = out[4], out[4, side:], out[4, 2 * side :], f32(spline.gaussian)
    for row in range(spline.window):
        down, down_y, down_z = share * out[5, row], share * out[5, side + row], share * out[5, 2 * side + row]
        at = row * side
        values, by_x, by_y, by_z = out[VALUE, at:], out[BY_X, at:], out[BY_Y, at:], out[BY_Z, at:]
        for i in range(spline.window if down else 0):
            values[i] += down * across[i]
            by_x[i] += down * across_x[i]
            by_y[i] += down_y * across[i]
            by_z[i] += down * across_z[i] + down_z * across[i]


@compiled
def _interpolate(spline: Spline, x: float, y: float, z: float, slopes: bool, out: Array) -> None:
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


@compiled
def peaks(spline: Spline, emitters: Array) -> Array:
    """The brightest pixel of each emitter's image."""
    out, values = np.zeros((SCRATCH_ROWS, spline.planes.shape[3]), f32), np.empty(len(emitters))
    for n, emitter in enumerate(emitters):
        evaluate(spline, emitter[0], emitter[1], emitter[2], False, out)
        values[n] = emitter[3] * out[VALUE].max()
    return values
