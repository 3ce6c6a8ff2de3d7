"""How much of the beads' pattern changes in one frame and in two, at each wave number."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from scipy import fft
from scipy.special import j0

from rtcontrol.analyses.diffusion.flow_warp import CELL_PX, Flow, Group, cell_sums, groups
from rtcontrol.analyses.diffusion.pyramid import Pyramid, noise_spectrum
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_MIN_Q, _RING_WIDTH, RINGS = 0.1, 0.1, 19  # rad/px at the level; above 2, binning and the warp cause aliasing
_MAX_Q = _MIN_Q + RINGS * _RING_WIDTH
_MAX_CAMERA_Q = 1.2  # rad per camera pixel; finer detail is an artefact of codecs and colour filters
_MIN_POWER = 3e-3
_SHIFTS, _PATHS = 256, 10
_COSINES = np.cos((np.arange(8) + 0.5) * np.pi / 16)

# Quadratic forms of three consecutive frames: their power, and half the squared differences at lags 1 and 2.
FORMS = np.array([np.diag([1, 2, 1]), [[1, -1, 0], [-1, 2, -1], [0, -1, 1]], [[2, 0, -2], [0, 0, 0], [-2, 0, 2]]]) / 4


@dataclass(frozen=True)
class Rings:
    """Sums over rings of wave vectors. Lengths are the level's pixels."""

    sums: Array  # (rings, 3): the three `FORMS`, over all triples of frames
    q2: Array  # the mean squared wave number
    modes: Array  # how many independent values each sum has
    white: Array  # the power of the noise, if it is white
    mixing: Array  # (rings, 3, lags): what the pattern's correlation at each lag adds to each form
    drifts: Array  # a sample of the flow's velocity components, over all directions
    steady_loss: float
    unsteady_loss: float


class Spectra:
    def __init__(self, pyramid: Pyramid, level: int, flow: Flow) -> None:
        detail, scale = pyramid.detail(level), 2**level
        rows, columns = detail.fixed.shape
        self._shape = (fft.next_fast_len(rows, True), fft.next_fast_len(columns, True))
        self._ring, self._waves, modes, white = _grid(self._shape, level, *pyramid.sides.tolist())
        self._sides = pyramid.sides
        self._spectra, noises = list[Array](), []
        sums, slopes = np.zeros((RINGS, 3)), np.zeros((RINGS, 2))
        for group in groups(detail, flow):
            self._spectra.append(spectra := self._transform(group.frames))
            _add_forms(spectra, self._ring, sums)
            self._add_slopes(group, spectra, slopes)
            variance = pyramid.noise(level, group.first + len(spectra) // 2 - 1)
            noises.append((len(spectra) - 2) * cell_sums(variance * group.weight**2))
        self.noises = np.array(noises)  # (groups, rows, columns) of cells
        # A ring that is far fainter than a lower one contains mostly spectral leakage from it.
        signal = (sums[:, 0] - sums[:, 1]) / np.maximum(modes, 1)
        self._used = used = (slopes[:, 0] > 0) & (np.abs(signal) > _MIN_POWER * np.maximum.accumulate(signal))
        q2 = slopes[used, 1] / slopes[used, 0]
        flow = replace(flow, field=flow.field * pyramid.sides, shifts=flow.shifts * pyramid.sides)
        self.rings = Rings(
            sums[used],
            q2,
            modes[used] * (pyramid.count - 2),
            white[used] * self.noises.sum(),
            _mixing(np.sqrt(q2) / scale, flow),
            np.outer(np.linalg.norm(_sample_velocities(flow), axis=1) / scale, _COSINES).ravel(),
            flow.steady_loss / scale**2,
            flow.unsteady_loss / scale**2,
        )

    def shares(self, factors: Array) -> Array:
        """Split the sums `factors` (sums, rings, 3) × `rings.sums` by group and cell, in the layout of `noises`."""
        forms = np.zeros((len(factors), RINGS, 3, 3), np.float32)
        forms[:, self._used] = np.tensordot(factors, FORMS, 1)
        # The rings end at two thirds of the highest wave number, so a coarser grid holds them.
        rows, columns = (fft.next_fast_len(math.ceil(side * _MAX_Q / np.pi) + 2, True) for side in self._shape)
        kept, parts = np.r_[: rows // 2, rows // 2 - rows : 0], np.zeros((len(factors), *self.noises.shape))
        down, across = (
            np.minimum(np.arange(count) * side // count // CELL_PX, cells - 1)[:, None] == np.arange(cells)
            for count, side, cells in zip((rows, columns), self._shape, self.noises.shape[1:], strict=True)
        )
        for number, whole in enumerate(self._spectra):
            spectra = whole.take(kept, axis=1)
            frames = fft.irfft2(spectra, (rows, columns))
            for part, form in zip(parts, forms, strict=True):
                filtered = np.zeros(spectra.shape, np.complex64)
                _filter(spectra, self._ring[kept], form, filtered)
                product = np.einsum("tij,tij->ij", frames, fft.irfft2(filtered, (rows, columns), overwrite_x=True))
                part[number] = down.T @ product @ across
        return np.asarray(parts * rows * columns / 2)

    def _transform(self, images: Array) -> Array:
        rows = fft.rfft(images, self._shape[1])[..., : self._ring.shape[1]]
        return np.asarray(fft.fft(rows, self._shape[0], axis=-2))

    def _add_slopes(self, group: Group, spectra: Array, slopes: Array) -> None:
        """Accumulate each ring's effective q²: the power of w∇y, not ∇(wy), since a step moves y but not w."""
        some = slice(len(spectra) // 4, len(spectra) // 4 + 1)  # as far from the middle as frames are on average
        gradients = (cv2.Sobel(group.weight, -1, x, 1 - x, ksize=1, scale=0.5 / self._sides[1 - x]) for x in (0, 1))
        plain = group.frames[some] / np.maximum(group.weight, np.float32(1e-6))
        down, across = (self._transform(plain * slope) for slope in gradients)
        _add_slopes(spectra[some], down, across, *self._waves, self._ring, slopes)


@lru_cache(8)
def _grid(
    shape: tuple[int, int], level: int, width: float, height: float
) -> tuple[Array, tuple[Array, Array], Array, Array]:
    """Each wave vector's ring (`RINGS` for none), the wave numbers, and each ring's mode count and noise power."""
    down, across = 2 * np.pi * fft.fftfreq(shape[0]), 2 * np.pi * fft.rfftfreq(shape[1])
    across = across[across < _MAX_Q]
    q2 = (down[:, None] / height) ** 2 + (across / width) ** 2
    ring = np.floor((np.sqrt(q2) - _MIN_Q) / _RING_WIDTH).astype(int)
    ring[(ring < 0) | (ring > RINGS) | (q2 > (_MAX_CAMERA_Q * 2**level) ** 2)] = RINGS
    once = np.broadcast_to(np.where(across == 0, 0.5, 1), q2.shape)  # the first column holds each wave vector twice
    modes, white = (
        np.bincount(ring.ravel(), each.ravel(), RINGS + 1)[:RINGS]
        for each in (once, once * noise_spectrum(level, down, across))
    )
    return ring.astype(np.uint8), (down / height, across / width), modes, white


def _sample_velocities(flow: Flow) -> Array:
    """Velocities of the flow field at evenly spaced quantiles of the speed."""
    field = flow.field[1::2, 1::2].reshape(-1, 2)
    return np.asarray(field[np.hypot(*field.T).argsort()[(2 * np.arange(_PATHS) + 1) * len(field) // (2 * _PATHS)]])


def _mixing(q: Array, flow: Flow) -> Array:
    """Compute `Rings.mixing`. Subtracting the mean frame removes some bead signal, and more in a slower flow.

    The mean stands still while the beads move. So the product of two frames also contains the correlation of every
    other pair, shifted by the difference of their displacements. Over a ring, the phase of a shift r averages to
    J₀(qr).
    """
    times, shifts = flow.travel()
    forms = np.zeros((len(times), len(times), 3))
    for first in range(len(times) - 2):
        forms[first : first + 3, first : first + 3] += FORMS.transpose(1, 2, 0) / (len(times) - 2)
    paths = _sample_velocities(flow)[:, None] * times[:, None] + shifts
    farthest = 2 * float(np.linalg.norm(np.ptp(paths, axis=1), axis=1).max()) + 1e-6
    histogram = np.zeros((_SHIFTS + 2, len(times), 3))
    _count_pairs(forms, paths, farthest, histogram)
    phases = j0(np.outer(q, farthest * (np.arange(_SHIFTS + 2) / _SHIFTS) ** 2))
    return np.tensordot(phases, histogram, 1).transpose(0, 2, 1)


@compiled
def _count_pairs(forms: Array, paths: Array, farthest: float, histogram: Array) -> None:
    """Histogram the pairs of pairs by the square root of their shift, and by their lag."""
    count = len(forms)
    for t in range(count):
        for s in range(max(0, t - 2), t + 1):
            form = forms[t, s] * (1 if s == t else 2) / len(paths)
            for path in paths:
                for u in range(count):
                    for w in range(count):
                        x = path[t, 0] - path[s, 0] - path[u, 0] + path[w, 0]
                        y = path[t, 1] - path[s, 1] - path[u, 1] + path[w, 1]
                        at = _SHIFTS * math.sqrt(math.sqrt(x * x + y * y) / farthest)
                        share, below = ((u == t) - 1 / count) * ((w == s) - 1 / count), int(at)
                        for n in range(3):
                            histogram[below, abs(u - w), n] += form[n] * share * (below + 1 - at)
                            histogram[below + 1, abs(u - w), n] += form[n] * share * (at - below)


@compiled
def _add_forms(spectra: Array, ring: Array, sums: Array) -> None:
    for row in range(ring.shape[0]):
        for column in range(ring.shape[1]):
            k = ring[row, column]
            if k == RINGS:
                continue
            power = near = far = 0.0
            for t in range(len(spectra) - 2):
                a, b, c = spectra[t, row, column], spectra[t + 1, row, column], spectra[t + 2, row, column]
                power += _square(a) + 2 * _square(b) + _square(c)
                near += _square(a - b) + _square(b - c)
                far += 2 * _square(a - c)
            share = 0.25 if column else 0.125
            sums[k, 0] += share * power
            sums[k, 1] += share * near
            sums[k, 2] += share * far


@compiled
def _add_slopes(spectra: Array, down: Array, across: Array, qy: Array, qx: Array, ring: Array, sums: Array) -> None:
    for t in range(len(spectra)):
        for row in range(ring.shape[0]):
            for column in range(ring.shape[1]):
                k, value = ring[row, column], spectra[t, row, column]
                if k < RINGS:
                    sums[k, 0] += _square(value)
                    sums[k, 1] += _square(1j * qy[row] * value - down[t, row, column])
                    sums[k, 1] += _square(1j * qx[column] * value - across[t, row, column])


@compiled
def _square(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@compiled
def _filter(spectra: Array, ring: Array, forms: Array, out: Array) -> None:
    for row in range(ring.shape[0]):
        for column in range(ring.shape[1]):
            k = ring[row, column]
            if k == RINGS:
                continue
            for t in range(len(spectra) - 2):
                a, b, c = spectra[t, row, column], spectra[t + 1, row, column], spectra[t + 2, row, column]
                for n in range(3):
                    out[t + n, row, column] += forms[k, n, 0] * a + forms[k, n, 1] * b + forms[k, n, 2] * c
