"""Simulate dynamic speckle from the statistics of its field, one whole exposure at a time.

The field at each pixel is an Ornstein–Uhlenbeck process. Time stepping needs four steps per correlation time, which is
thousands per exposure in fast flow. Instead we sample, exactly, the field at the end of the exposure and its mean over
it. The intensity is a quadratic form in those, plus a gamma-distributed remainder for the fluctuations in between. The
mean, the variance and the covariance between frames are then right for any τc.
"""

import numpy as np
from scipy import fft

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled
from rtcontrol.physics.speckle.model import blur

_POOL_MARGIN_PX = 384  # a pool is this much larger than a frame, so that two draws hardly ever coincide
_LOG_X = np.linspace(np.log(1e-3), np.log(1e6), 2048)


class SpeckleNoise:
    """Pools of noise with the grain of speckle. `size_px` is λ/2NA, so that 2 just meets Nyquist's criterion."""

    def __init__(self, shape: tuple[int, int], size_px: float, rng: np.random.Generator) -> None:
        self.shape = shape
        rows, columns = (fft.next_fast_len(side + _POOL_MARGIN_PX) for side in shape)
        pupil = np.hypot(fft.fftfreq(rows)[:, None], fft.fftfreq(columns)) <= 0.5 / size_px
        field = fft.ifft2(pupil * rng.standard_normal((rows, columns, 2), np.float32).view(np.complex64)[..., 0])
        # The spectrum of an intensity is the pupil's autocorrelation.
        transfer = np.abs(fft.fft2(np.abs(fft.ifft2(pupil.astype(np.float32))) ** 2))
        ripple = fft.ifft2(np.sqrt(transfer) * fft.fft2(rng.standard_normal((rows, columns), np.float32))).real
        planes = np.stack([field.real, field.imag, ripple])
        planes -= planes.mean(axis=(1, 2), keepdims=True)
        spread = planes.std(axis=(1, 2), keepdims=True) * np.sqrt([2, 2, 1])[:, None, None]
        self.pool = (planes / spread).astype(np.float32)

    def corners(self, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.random((count, 2)) * np.subtract(self.pool.shape[1:], self.shape), np.int64)

    def field(self, rng: np.random.Generator) -> Array:
        """The real and imaginary parts of a field of mean intensity 1."""
        ((top, left),) = self.corners(1, rng)
        return np.array(self.pool[:2, top : top + self.shape[0], left : left + self.shape[1]])


class Speckle:
    """A sample's speckle intensity, with mean 1. β is the K² when static; the rest of the light is incoherent."""

    def __init__(
        self, grains: SpeckleNoise, rates: Array, dynamic: Array, beta: float, rng: np.random.Generator
    ) -> None:
        self._grains, self._rng, self._coherent = grains, rng, np.float32(np.sqrt(beta))
        self._moving, self._static = grains.field(rng), grains.field(rng)
        self._shares = np.sqrt([dynamic, 1 - dynamic]).astype(np.float32)
        self._rates = np.array(rates, np.float32)
        self._exposure_ms = self._pause_ms = 0.0
        self._terms, self._kept = np.zeros((8, *grains.shape), np.float32), np.ones(grains.shape, np.float32)

    def set_rates(self, where: Array, rates: Array) -> None:
        """Change the rates at `where`, which holds indices into the flattened frame."""
        self._rates.flat[where] = rates
        self._terms.reshape(8, -1)[:, where] = _terms(rates * self._exposure_ms)
        self._kept.flat[where] = np.exp(-rates * self._pause_ms)

    def expose(self, exposure_ms: float) -> Array:
        """The mean intensity over the next exposure."""
        if exposure_ms != self._exposure_ms:
            self._exposure_ms, self._terms = exposure_ms, _terms(self._rates * exposure_ms)
        light, corners = np.empty(self._grains.shape, np.float32), self._grains.corners(3, self._rng)
        pool = self._grains.pool
        _expose(light, self._moving, self._static, self._shares, self._terms, pool, corners, self._coherent)
        return light

    def pause(self, pause_ms: float) -> None:
        """Let time pass with the shutter closed."""
        if pause_ms > 0:
            if pause_ms != self._pause_ms:
                self._pause_ms, self._kept = pause_ms, np.exp(-self._rates * np.float32(pause_ms))
            self._moving = self._kept * self._moving + np.sqrt(1 - self._kept**2) * self._grains.field(self._rng)

    def decorrelate(self, share: float) -> None:
        """Decorrelate this fraction of the static field, as a slight movement of the whole sample does."""
        self._static = (1 - share) ** 0.5 * self._static + share**0.5 * self._grains.field(self._rng)


def _table() -> Array:
    """The terms of `_expose`, for exposures of x correlation times.

    Given the field at both ends, its expected path is their mean times a cosh, plus half their difference times a sinh.
    """
    x = np.exp(_LOG_X)
    kept, tanh, whole = np.exp(-x), np.tanh(x / 2), blur(x)
    of_mean, of_difference, cosh_mean = (1 + kept) / 2, (1 - kept) / 2, 2 * tanh / x
    cosh_variance = (1 - tanh**2) / 2 + tanh / x - cosh_mean**2
    sinh_variance = 1 / (x * tanh) - (1 / tanh**2 - 1) / 2
    even, odd = cosh_variance * of_mean, sinh_variance * of_difference
    mean = 1 - whole - even - odd
    variance = blur(2 * x) - whole**2 - even**2 - 2 * even * cosh_mean**2 * of_mean - odd**2
    wander = np.sqrt(whole - cosh_mean**2 * of_mean)
    columns = (kept, np.sqrt(1 - kept**2), cosh_mean, wander, cosh_variance, sinh_variance, mean)
    table = np.array([*columns, np.sqrt(variance) / (3 * mean)], np.float32)
    table[:, 0] = 1, 0, 1, 0, 0, 0, 0, 0  # at rest
    return table


_TABLE = _table()


def _terms(x: Array) -> Array:
    place = (np.log(np.maximum(x, 1e-9)) - _LOG_X[0]) / (_LOG_X[1] - _LOG_X[0])
    return np.asarray(_TABLE.take(np.rint(place).astype(np.intp), axis=1, mode="clip"))


@compiled
def _expose(
    light: Array,
    moving: Array,
    static: Array,
    shares: Array,
    terms: Array,
    pool: Array,
    corners: Array,
    coherent: np.float32,
) -> None:
    """Compute one exposure, in short loops over a row so that the compiler can vectorise each."""
    rows, columns = light.shape
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    total, end = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for r in range(rows):
        kept, renewed, cosh_mean, wander = terms[0, r], terms[1, r], terms[2, r], terms[3, r]
        cosh_variance, sinh_variance, rest, spread = terms[4, r], terms[5, r], terms[6, r], terms[7, r]
        of_moving, of_static, ripple = shares[0, r], shares[1, r], pool[2, corners[2, 0] + r, corners[2, 1] :]
        for c in range(columns):
            root = max(one - spread[c] * spread[c] + spread[c] * ripple[c], zero)  # Wilson and Hilferty's gamma
            total[c] = of_moving[c] * of_moving[c] * rest[c] * root * root * root
        for part in range(2):
            start, fixed = moving[part, r], static[part, r]
            step = pool[part, corners[0, 0] + r, corners[0, 1] :]
            between = pool[part, corners[1, 0] + r, corners[1, 1] :]
            for c in range(columns):
                end[c] = kept[c] * start[c] + renewed[c] * step[c]
            for c in range(columns):
                even, odd = half * (end[c] + start[c]), half * (end[c] - start[c])
                mean = of_moving[c] * (cosh_mean[c] * even + wander[c] * between[c]) + of_static[c] * fixed[c]
                about = cosh_variance[c] * even * even + sinh_variance[c] * odd * odd
                total[c] += mean * mean + of_moving[c] * of_moving[c] * about
            for c in range(columns):
                start[c] = end[c]
        for c in range(columns):
            light[r, c] = one + coherent * (total[c] - one)
