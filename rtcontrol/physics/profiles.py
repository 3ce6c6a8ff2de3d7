"""The intensity profile of each kind of particle, shared by simulation, training and fitting.

A particle is a kind and a row of `SHAPE_COLUMNS` float32 numbers, lengths in pixels. Pixel centres
are at integers, and angles run from +x towards +y.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy.typing import ArrayLike, NDArray

from rtcontrol.physics.compiled import compiled

Float32s = NDArray[np.float32]

PROFILES = ("spot", "ring", "janus", "ellipse", "rod", "bead")
SPOT, RING, JANUS, ELLIPSE, ROD, BEAD = range(6)
DISC = 6  # only for fits: a spot with a sharp edge; RIM is how much dimmer the edge is than the centre
# The order of rotational symmetry; 0 for round particles, which have no angle.
SYMMETRY = (0, 0, 1, 2, 2, 0)

X, Y = 0, 1
RADIUS = 2  # spot, ellipse: 2σ; ring, janus, bead: to the middle of the rim; rod: half its length
MINOR = 3  # the same across the long axis; equal to RADIUS for round particles
BLUR = 4  # σ of the rim, or of a rod's edge
ANGLE = 5
RIM = 6  # depth of a bead's dark rim, relative to its core
TILT_X, TILT_Y = 7, 8  # how much brighter a ring is on its +x and its +y side
SHAPE_COLUMNS = 9

_BEAD_CORE = 0.45  # σ of a bead's core over its radius


@compiled
def gauss(z2: f32) -> f32:
    """exp(−z²/2), as a polynomial raised to the 32nd power: unlike `exp`, it vectorises."""
    u = (z2 if z2 < f32(40) else f32(40)) * f32(1 / 64)
    p = f32(1) - u * (f32(1) - u * (f32(1 / 2) - u * (f32(1 / 6) - u * (f32(1 / 24) - u * f32(1 / 120)))))
    for _ in range(5):
        p *= p
    return p


@compiled
def _edge(z: f32) -> f32:
    """The normal distribution function (Abramowitz and Stegun 26.2.16)."""
    t = f32(1) / (f32(1) + f32(0.33267) * abs(z))
    tail = gauss(z * z) * t * (f32(0.174012) + t * (f32(-0.047940) + t * f32(0.373928)))
    return f32(1) - tail if z > 0 else tail


@compiled
def _bar(u: f32, half: f32, sharpness: f32) -> f32:
    return _edge((u + half) * sharpness) - _edge((u - half) * sharpness)


@compiled
def evaluate(kind: int, shape: Float32s, xs: Float32s, ys: Float32s, out: Float32s) -> None:
    """Write the particle's intensity at the points (xs, ys) to `out`. Its peak is about 1."""
    x0, y0, radius = shape[X], shape[Y], shape[RADIUS]
    cos, sin = f32(math.cos(shape[ANGLE])), f32(math.sin(shape[ANGLE]))
    sharpness = f32(1) / shape[BLUR]
    if kind == SPOT or kind == ELLIPSE:  # noqa: SIM109  (numba compiles a tuple test to a loop)
        along, across = f32(2) / radius, f32(2) / shape[RADIUS if kind == SPOT else MINOR]
        for i in range(xs.size):
            dx, dy = xs[i] - x0, ys[i] - y0
            u, v = (dx * cos + dy * sin) * along, (dy * cos - dx * sin) * across
            out[i] = gauss(u * u + v * v)
    elif kind == ROD:
        minor = shape[MINOR]
        gain = f32(1) / (_bar(f32(0), radius, sharpness) * _bar(f32(0), minor, sharpness))
        for i in range(xs.size):
            dx, dy = xs[i] - x0, ys[i] - y0
            out[i] = gain * _bar(dx * cos + dy * sin, radius, sharpness)
        for i in range(xs.size):
            dx, dy = xs[i] - x0, ys[i] - y0
            out[i] *= _bar(dy * cos - dx * sin, minor, sharpness)
    elif kind == DISC:
        dome = shape[RIM] / (radius * radius)
        for i in range(xs.size):
            rho = np.sqrt((xs[i] - x0) ** 2 + (ys[i] - y0) ** 2)
            out[i] = (f32(1) - dome * min(rho, radius) ** 2) * _edge((radius - rho) * sharpness)
    elif kind == BEAD:
        core, rim = f32(1 / _BEAD_CORE**2) / (radius * radius), shape[RIM]
        for i in range(xs.size):
            dx, dy = xs[i] - x0, ys[i] - y0
            rho2 = dx * dx + dy * dy
            z = (np.sqrt(rho2) - radius) * sharpness
            out[i] = gauss(rho2 * core) - rim * gauss(z * z)
    else:
        # A Janus particle is a ring times cos²(Δφ/2) = (1 + cos Δφ)/2: a fully tilted ring.
        even, tilt_x, tilt_y = f32(1), shape[TILT_X], shape[TILT_Y]
        if kind == JANUS:
            even, tilt_x, tilt_y = f32(0.5), f32(0.5) * cos, f32(0.5) * sin
        for i in range(xs.size):
            dx, dy = xs[i] - x0, ys[i] - y0
            rho = np.sqrt(dx * dx + dy * dy + f32(1e-6))
            z = (rho - radius) * sharpness
            out[i] = gauss(z * z) * (even + (tilt_x * dx + tilt_y * dy) / rho)


@compiled
def reach(kind: int, shape: Float32s, sigmas: float) -> float:
    """How far from its centre the particle's light extends, out to `sigmas` of its fall-off."""
    if kind == SPOT or kind == ELLIPSE:  # noqa: SIM109
        return float(sigmas * max(shape[RADIUS], shape[MINOR]) / 2)
    corner = math.hypot(shape[RADIUS], shape[MINOR]) if kind == ROD else shape[RADIUS]
    return float(corner + sigmas * shape[BLUR])


@compiled
def box(kind: int, shape: Float32s, width: int, height: int) -> tuple[int, int, int, int]:
    """Left, right, top and bottom of the pixels that `draw` lights."""
    far = reach(kind, shape, 4.5)
    left, right = max(0, int(shape[X] - far)), min(width, int(shape[X] + far) + 2)
    return left, right, max(0, int(shape[Y] - far)), min(height, int(shape[Y] + far) + 2)


@compiled
def draw(image: Float32s, kinds: NDArray[np.int64], shapes: Float32s, peaks: Float32s) -> Float32s:
    """Add the particles to `image`. Returns each one's sum of squares, its energy for a matched filter."""
    height, width = image.shape
    energies = np.zeros(len(kinds), np.float32)
    for n in range(len(kinds)):
        shape = shapes[n]
        left, right, top, bottom = box(kinds[n], shape, width, height)
        if left >= right or top >= bottom:
            continue
        columns, count = right - left, (right - left) * (bottom - top)
        xs, ys, values = np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.float32)
        for row in range(bottom - top):
            x_row, y_row = xs[row * columns :], ys[row * columns :]
            for column in range(columns):
                x_row[column], y_row[column] = left + column, top + row
        evaluate(kinds[n], shape, xs, ys, values)
        peak, energy = peaks[n], f32(0)
        for row in range(bottom - top):
            source, target = values[row * columns :], image[top + row, left:]
            for column in range(columns):
                target[column] += peak * source[column]
        for i in range(count):
            energy += values[i] * values[i]
        energies[n] = energy * peak * peak
    return energies


def round_shapes(centres_px: NDArray[np.floating], radius_px: ArrayLike, blur_px: ArrayLike = 1.0) -> Float32s:
    """Shapes (n, SHAPE_COLUMNS) of round particles. Radius and blur are one number or one each."""
    shapes = np.zeros((len(centres_px), SHAPE_COLUMNS), np.float32)
    shapes[:, :2] = centres_px
    shapes[:, RADIUS] = shapes[:, MINOR] = radius_px
    shapes[:, BLUR] = blur_px
    return shapes
