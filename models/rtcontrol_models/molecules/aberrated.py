"""Ordinary PSFs as real objectives give them: with diffraction rings, slight defocus and aberrations."""

from dataclasses import dataclass, field

import numpy as np
from scipy import fft, ndimage
from scipy.optimize import least_squares

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.psf.kinds import Psf

_SIDE, _PUPIL_RADIUS = 256, 16
_ABERRATION_RAD = 0.25  # the largest RMS phase of each Zernike term


@dataclass(frozen=True)
class AberratedPsf(Psf):
    """As for a Gaussian PSF, z is the logarithm of σ. The position, σ and photons are those of the best Gaussian."""

    image: Array = field(default_factory=lambda: np.zeros(0))  # finely sampled
    gaussian: tuple[float, ...] = ()  # its x, y, σ and integral, in those samples

    @classmethod
    def random(cls, rng: np.random.Generator) -> "AberratedPsf":
        y, x = (np.indices((_SIDE, _SIDE)) - _SIDE // 2) / _PUPIL_RADIUS
        r2 = x * x + y * y
        defocus, spherical, coma = 3**0.5 * (2 * r2 - 1), 5**0.5 * (6 * r2 * r2 - 6 * r2 + 1), 8**0.5 * (3 * r2 - 2)
        terms = np.array([2 * defocus, spherical, coma * x, coma * y, 6**0.5 * (x * x - y * y), 24**0.5 * x * y])
        phase = np.tensordot(rng.uniform(-1, 1, len(terms)) * rng.uniform(0.3, 1) * _ABERRATION_RAD, terms, 1)
        image = ndimage.gaussian_filter(np.abs(fft.fftshift(fft.fft2((r2 < 1) * np.exp(1j * phase)))) ** 2, 1)
        core = (slice(_SIDE // 2 - 24, _SIDE // 2 + 25),) * 2
        rows, columns = np.mgrid[core]
        image /= image.sum()

        def residuals(p: Array) -> Array:
            model = np.exp(-((columns - p[0]) ** 2 + (rows - p[1]) ** 2) / 2 / p[2] ** 2) / 2 / np.pi / p[2] ** 2
            return np.asarray(1000 * (p[3] * model - image[core]).ravel())

        return cls(image=image, gaussian=tuple(least_squares(residuals, (_SIDE // 2, _SIDE // 2, 4, 1)).x))

    def images(self, u: float, v: float, z: Array, x_px: Array, y_px: Array, errors_nm: Array | float = 0.0) -> Array:
        x0, y0, sigma, integral = self.gaussian
        planes = []
        for step in sigma / np.exp(z):  # samples per pixel
            at = np.meshgrid(y0 + step * y_px, x0 + step * x_px, indexing="ij")
            averaged = ndimage.gaussian_filter(self.image, step / 12**0.5)  # over a pixel
            planes.append(ndimage.map_coordinates(averaged, at, order=1) * step**2 / integral)
        return np.array(planes, np.float32)
