"""The darkfield image of a sphere at any defocus, by scalar diffraction.

A darkfield condenser lights the sample from all round, so the parts of a sphere add as intensities. The sphere is
a stack of circles, and its image is the sum of their spectra, each times the transfer function at its own depth.
"""

from functools import lru_cache

import numpy as np
from scipy.special import j0

from rtcontrol.interfaces.arrays import Array

WAVELENGTHS_UM = (0.56, 0.6, 0.64)  # a lamp's light, behind the filter that blocks the laser
WATER_INDEX = 1.33
RADIAL_STEP_UM, DEFOCUS_STEP_UM = 0.008, 0.1
DISTANCES_UM = np.arange(0, 4, RADIAL_STEP_UM)
# Without aberrations, the image is the same on both sides of the focus.
DEFOCI_UM = np.arange(0, 3.01, DEFOCUS_STEP_UM)
_CIRCLES = 24


def sphere_images(radius_um: float, coated: bool, aperture: float) -> Array:
    """Radial intensity (DEFOCI_UM, DISTANCES_UM), as a fraction of the sphere's light per µm².

    A `coated` sphere scatters from its surface, most at grazing incidence. Others scatter from their volume.
    """
    frequencies, transfer, inverse = _transfer(aperture)
    polar = (np.arange(_CIRCLES) + 0.5) * np.pi / _CIRCLES
    sine, cosine = np.sin(polar), np.cos(polar)
    weights = sine * (0.04 + sine**24) if coated else sine * cosine**2
    depths_um = np.abs(DEFOCI_UM[:, None] + coated * radius_um * cosine)
    planes = np.minimum(np.rint(2 * depths_um / DEFOCUS_STEP_UM).astype(int), len(transfer) - 1)
    circles = j0(np.outer(radius_um * sine, frequencies)) * (weights / weights.sum())[:, None]
    return np.asarray(np.maximum((transfer[planes] * circles).sum(axis=1) @ inverse, 0))


@lru_cache(maxsize=4)
def _transfer(aperture: float) -> tuple[Array, Array, Array]:
    """Frequencies in rad/µm, the transfer function at each half step of defocus, and the inverse Hankel transform."""
    wavenumbers = 2 * np.pi / np.array(WAVELENGTHS_UM)
    frequencies, step = np.linspace(0, 2 * aperture * wavenumbers.max(), 160, retstep=True)
    depths_um, distances_um = np.arange(0, 5, DEFOCUS_STEP_UM / 2), np.arange(0.01, 12, 0.02)
    rays = aperture * (np.arange(200) + 0.5) / 200  # n sin θ
    spread = np.zeros((len(depths_um), len(distances_um)))
    for k in wavenumbers:
        pupil = rays * np.exp(1j * k * np.outer(depths_um, np.sqrt(WATER_INDEX**2 - rays**2)))
        spread += k**2 * np.abs(pupil @ j0(k * np.outer(rays, distances_um))) ** 2
    transfer = (spread * distances_um) @ j0(np.outer(distances_um, frequencies))
    areas = np.maximum(frequencies, step / 12) * step / (2 * np.pi)  # with the trapezoid rule's end correction
    return frequencies, transfer / transfer[:, :1], areas[:, None] * j0(np.outer(frequencies, DISTANCES_UM))
