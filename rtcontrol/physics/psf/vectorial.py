"""The vectorial PSF of a freely rotating dipole under a high-NA objective, with field-dependent aberrations."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rtcontrol.interfaces.arrays import Array

# The 21 terms (n, m) of FD-DeepLoc. Positive m goes with the cosine.
ZERNIKES = (
    *((2, -2), (2, 2), (3, -1), (3, 1), (4, 0), (3, -3), (3, 3), (4, -2), (4, 2), (5, -1), (5, 1)),
    *((6, 0), (4, -4), (4, 4), (5, -3), (5, 3), (6, -2), (6, 2), (7, -1), (7, 1), (8, 0)),
)
_PUPIL_SIDE = 40  # the image repeats every 20 λ / NA, far beyond any window
_GAUSS_POINT = 0.5 / math.sqrt(3)  # two-point Gauss quadrature over a pixel, along each axis


@dataclass(frozen=True)
class Microscope:
    """`aberrations_nm` maps "n,m" to the RMS wavefront error: the factors of 1, u, v, u², uv and v², or the first few.

    u and v run from −1 to 1 over the sensor. z is the molecule's height above the focal plane, away from the objective.
    """

    na: float = 1.5
    wavelength_nm: float = 670.0
    indices: tuple[float, float, float] = (1.406, 1.524, 1.518)  # sample, cover glass and immersion
    depth_nm: float = 1000.0  # of the focal plane in the sample
    sensor_px: int = 2048
    aberrations_nm: dict[str, list[float]] = field(default_factory=dict)

    @property
    def varies(self) -> bool:
        return any(any(factors[1:]) for factors in self.aberrations_nm.values())

    def coefficients(self, u: float, v: float) -> Array:
        """The Zernike coefficients at (u, v), in nm, in the order of `ZERNIKES`."""
        powers = (1, u, v, u * u, u * v, v * v)
        given = (self.aberrations_nm.get(f"{n},{m}", ()) for n, m in ZERNIKES)
        return np.array([sum(a * b for a, b in zip(factors, powers, strict=False)) for factors in given])

    def images(self, coefficients: Array, z_nm: Array, x_nm: Array, y_nm: Array, pixel_nm: float) -> Array:
        """(z, y, x): the fraction of a molecule's photons in pixels whose centres are at these offsets from it.

        As for a measured PSF, the total is the light that a perfect focus would put within a square of 2.7 µm.
        """
        return self._shares(coefficients, z_nm, x_nm, y_nm, pixel_nm) / self._counted

    @cached_property
    def _counted(self) -> float:
        places = np.arange(-13, 14) * 100.0
        return float(self._shares(np.zeros(len(ZERNIKES)), np.zeros(1), places, places, 100).sum())

    def _shares(self, coefficients: Array, z_nm: Array, x_nm: Array, y_nm: Array, pixel_nm: float) -> Array:
        """As `images`, but as fractions of all the light that the objective collects."""
        k, fields, kz, defocus, modes = self._pupil
        wave = defocus + 2 * np.pi / self.wavelength_nm * np.tensordot(coefficients, modes, 1)
        pupils = fields * np.exp(1j * (wave + np.reshape(z_nm, (-1, 1, 1, 1)) * kz)).astype(np.complex64)
        within_pixel = pixel_nm * _GAUSS_POINT * np.array([-1, 1])
        phases = (np.outer(np.add.outer(each, within_pixel), k) for each in (x_nm, y_nm))
        across, down = (np.exp(1j * phase).astype(np.complex64) for phase in phases)
        # Two large products. `@` would make hundreds of small ones, and wake a pool of threads for each.
        amplitudes = np.tensordot(np.tensordot(pupils, down, (2, 1)), across, (2, 1))
        light = (amplitudes.real**2 + amplitudes.imag**2).sum(axis=1).reshape(len(pupils), len(y_nm), 2, len(x_nm), 2)
        # By Parseval's theorem, the light of the whole image is that of the pupil.
        collected = (np.abs(pupils) ** 2).sum(axis=(1, 2, 3))[:, None, None] * (2 * np.pi / (k[1] - k[0])) ** 2
        return np.asarray(light.mean(axis=(2, 4)) * pixel_nm**2 / collected, np.float32)

    @cached_property
    def _pupil(self) -> tuple[Array, Array, Array, Array, Array]:
        """Lateral wave numbers; the fields of three dipoles in two polarisations; kz; the focus's phase; the modes."""
        unit = (np.arange(_PUPIL_SIDE) + 0.5) * 2 / _PUPIL_SIDE - 1
        rho, phi = np.hypot(unit, unit[:, None]), np.arctan2(unit[:, None], unit)
        inside, k0 = rho < 1, 2 * np.pi / self.wavelength_nm
        lateral = self.na * np.where(inside, rho, 0)
        # Beyond the critical angle the cosine in the sample is imaginary, and the field fades with the height.
        (n1, n2, n3), (c1, c2, c3) = self.indices, (np.sqrt(1 - (lateral / n) ** 2 + 0j) for n in self.indices)
        # Fresnel's transmission of both interfaces. Its factor cos θ cancels against the dipole's angular spectrum.
        tp = 2 * n1 / (n2 * c1 + n1 * c2) * 2 * n2 * c2 / (n3 * c2 + n2 * c3)
        ts = 2 * n1 / (n1 * c1 + n2 * c2) * 2 * n2 * c2 / (n2 * c2 + n3 * c3)
        cos, sin = np.cos(phi), np.sin(phi)
        p, s = tp * np.array([c1 * cos, c1 * sin, -lateral / n1]), ts * np.array([-sin, cos, 0 * cos])
        fields = np.concatenate([cos * p - sin * s, sin * p + cos * s]) * np.sqrt(c3) * inside
        kz, kz_oil = k0 * n1 * c1, k0 * n3 * c3.real
        # Refocus the objective to cancel as much as possible of the phase that the depth adds.
        propagating = inside & (lateral < n1)
        stage_nm = self.depth_nm * np.polyfit(kz_oil[propagating], kz.real[propagating], 1)[0]
        modes = np.array([_zernike(n, m, rho * inside, phi) for n, m in ZERNIKES])
        return k0 * self.na * unit, fields.astype(np.complex64), kz, self.depth_nm * kz - stage_nm * kz_oil, modes


def _zernike(n: int, m: int, rho: Array, phi: Array) -> Array:
    """A Zernike polynomial, with an RMS of 1 over the pupil."""
    half = (n - abs(m)) // 2
    radial = sum(
        (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, half - k) * rho ** (n - 2 * k) for k in range(half + 1)
    )
    return np.asarray(math.sqrt((n + 1) * (2 if m else 1)) * radial * (np.cos(m * phi) if m >= 0 else np.sin(-m * phi)))
