"""Radial profiles and PSFs of round objects under a microscope, from scalar diffraction.

Lengths are in λ/NA, so the pupil ends at a frequency of 1 and an Airy spot has σ = 0.21.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import j0

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled
from rtcontrol_models.particles.shapes import log_uniform

STEP = 1 / 16  # between a profile's samples
DEPTHS = 8  # at which each object is imaged
_OBJECTS = 500  # for each kind of microscopy
_RHO = (np.arange(384) + 0.5) * STEP
_K = (np.arange(192) + 0.5) / 96
_WINDOW = np.clip((_RHO[-1] - _RHO) / 8, 0, 1)
_SPOT_EDGE = np.exp(-2)  # where a Gaussian is 2σ from its centre


class Library(NamedTuple):
    """Row `n * DEPTHS + depth` is object n at one depth."""

    profiles: Array  # float32 (rows, samples), with a largest value of +1 where the particle is bright
    strengths: Array  # the profile's true height, with its sign
    kinds: Array  # SPOT, RING or BEAD
    radii: Array
    blurs: Array
    bodies: Array  # the physical radius, which neighbours cannot enter
    fringes: Array  # the highest fringe beyond 1.5 radii
    filled: Array  # whether it is a disc without a rim or a halo


@cache
def library() -> Library:
    rng, bessel = np.random.default_rng(0), j0(2 * np.pi * np.outer(_RHO, _K))
    hankel = _Hankel(bessel * (2 * np.pi * STEP * _RHO[:, None]), bessel.T * (2 * np.pi / 96 * _K[:, None]))
    kinds = (_fluorescence, _brightfield, _hologram, _darkfield, _phase_contrast, _macroscopic)
    spectra, bodies = zip(*(each(rng, hankel) for each in kinds), strict=True)
    profiles = hankel.inverse(np.concatenate(spectra).reshape(-1, len(_K)))
    profiles = (profiles - profiles[:, -32:].mean(axis=1, keepdims=True)) * _WINDOW
    kind, radii, blurs, strengths = np.array([_describe(each) for each in profiles]).T
    profiles = (profiles / strengths[:, None]).astype(np.float32)
    fringes = np.abs(profiles).max(axis=1, where=1.5 * radii[:, None] < _RHO, initial=0)
    body = np.concatenate(bodies).repeat(DEPTHS)
    filled = (kind == p.SPOT) & (profiles.min(axis=1) > -0.04) & (profiles[:, 0] > 0.85) & (body > 0.8 * radii)
    return Library(profiles, strengths, kind.astype(int), radii, blurs, body, fringes, filled)


class _Hankel(NamedTuple):
    to_spectrum: Array
    to_image: Array

    def forward(self, profiles: Array) -> Array:
        return _product(profiles, self.to_spectrum)

    def inverse(self, spectra: Array) -> Array:
        return _product(spectra, self.to_image)


def _product(rows: Array, matrix: Array) -> Array:
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(*rows.shape[:-1], -1)


def _each(rng: np.random.Generator, low: float, high: float, share: float = 1.0) -> Array:
    """A random value per object, non-zero for a fraction `share` of them."""
    return (rng.uniform(low, high, _OBJECTS) * (rng.random(_OBJECTS) < share))[:, None, None]


def _thickness(radius: Array) -> Array:
    """A sphere's thickness divided by its diameter."""
    return np.asarray(np.sqrt(np.maximum(1 - (_RHO / radius) ** 2, 0)))


def _pupil(rng: np.random.Generator, defocus: Array) -> Array:
    """`defocus` is the phase at the pupil's edge, in radians. Spherical aberration makes the two sides differ."""
    phase = defocus * _K**2 + _each(rng, -6, 6, 0.6) * (_K**4 - _K**2)
    return np.asarray((_K < 1) * np.exp(1j * phase - _each(rng, 0, 2.5, 0.6) * _K**2))


def _depths(rng: np.random.Generator, furthest: Array) -> Array:
    steps = np.linspace(-1, 1, DEPTHS)[:, None] + _each(rng, -0.15, 0.15)
    return np.asarray(furthest * steps * (0.3 + 0.7 * np.abs(steps)))


def _blur(sigma: Array) -> Array:
    return np.asarray(np.exp(-2 * (np.pi * sigma * _K) ** 2))


def _scattered(rng: np.random.Generator, hankel: _Hankel, radius: Array, defocus: Array) -> Array:
    """The spectrum of the field that a sphere scatters, after the pupil."""
    delay = radius * _each(rng, 0.3, 3.5) * np.where(_each(rng, 1, 1, 0.15) > 0, -1, 1) + _each(rng, 0, 1)
    transmission = np.exp((1j * delay - _each(rng, 0, 3, 0.45)) * _thickness(radius))
    return np.asarray(hankel.forward(transmission - 1) * _pupil(rng, defocus))


def _radius(rng: np.random.Generator, low: float, high: float) -> Array:
    return log_uniform(rng, low, high, _OBJECTS)[:, None, None]


def _fluorescence(rng: np.random.Generator, hankel: _Hankel) -> tuple[Array, Array]:
    """Solid spheres, shells, and the flat discs of a confocal section."""
    radius = _radius(rng, 0.06, 4)
    hollow = _each(rng, 0.6, 0.95, 0.2) + 1e-3
    dye = _thickness(radius) ** np.where(_each(rng, 1, 1, 0.4) > 0, 0.1, 1) - hollow * _thickness(hollow * radius)
    psf = np.abs(hankel.inverse(_pupil(rng, _depths(rng, _each(rng, 1, 9) + radius)))) ** 2
    return hankel.forward(psf) * hankel.forward(dye), radius.ravel()


def _brightfield(rng: np.random.Generator, hankel: _Hankel) -> tuple[Array, Array]:
    """An open condenser washes out the fringes, the more so the further from focus."""
    radius = _radius(rng, 0.15, 5)
    defocus = _depths(rng, _each(rng, 2, 10) + _each(rng, 1, 6) * radius)
    image = np.abs(1 + hankel.inverse(_scattered(rng, hankel, radius, defocus))) ** 2 - 1
    return hankel.forward(image) * _blur(_each(rng, 0.02, 0.1) * np.abs(defocus) + _each(rng, 0, 0.2)), radius.ravel()


def _hologram(rng: np.random.Generator, hankel: _Hankel) -> tuple[Array, Array]:
    radius = _radius(rng, 0.2, 2)
    defocus = _each(rng, 8, 50) * np.linspace(0.5, 1.2, DEPTHS)[:, None]
    image = np.abs(1 + hankel.inverse(_scattered(rng, hankel, radius, -defocus))) ** 2 - 1
    return hankel.forward(image) * _blur(_each(rng, 0, 0.4, 0.6)), radius.ravel()


def _darkfield(rng: np.random.Generator, hankel: _Hankel) -> tuple[Array, Array]:
    radius = _radius(rng, 0.15, 6)
    field = _scattered(rng, hankel, radius, _depths(rng, _each(rng, 1, 6))) * (1 - _blur(_each(rng, 0.2, 0.8)))
    return hankel.forward(np.abs(hankel.inverse(field)) ** 2) * _blur(_each(rng, 0.1, 0.35)), radius.ravel()


def _phase_contrast(rng: np.random.Generator, hankel: _Hankel) -> tuple[Array, Array]:
    """The phase ring also affects the lowest frequencies, which causes the halo."""
    radius = _radius(rng, 0.2, 4)
    field = _scattered(rng, hankel, radius, _depths(rng, _each(rng, 1, 6))) * (1 - _blur(_each(rng, 0.5, 3)))
    reference = _each(rng, 0.3, 1)
    image = np.abs(hankel.inverse(field) - 1j * reference) ** 2 - reference**2
    return hankel.forward(image) * _blur(_each(rng, 0.1, 0.3)), radius.ravel()


def _macroscopic(rng: np.random.Generator, hankel: _Hankel) -> tuple[Array, Array]:
    """Drops, bubbles, grains and cells, far larger than the PSF: a flat or domed face, a rim, a halo and a glint."""
    radius = _radius(rng, 0.8, 9)
    rho = _RHO / radius
    face = (rho < 1) * _thickness(radius) ** _each(rng, 0, 1.2, 0.6) * np.where(_each(rng, 1, 1, 0.25) > 0, 0.15, 1)
    rim = _each(rng, -1.5, 1.5, 0.55) * ((rho < 1) & (rho > _each(rng, 0.5, 0.92)))
    halo = _each(rng, -0.5, 0.15, 0.35) * (rho >= 1) * np.exp(-np.abs(rho - 1) / _each(rng, 0.1, 0.6))
    glint = _each(rng, -1.6, 0.8, 0.25) * np.exp(-((rho / _each(rng, 0.15, 0.5)) ** 2))
    blur = 0.2 + radius * _each(rng, 0, 0.2) * np.linspace(0, 1, DEPTHS)[:, None]
    return hankel.forward(face + rim + halo + glint) * _blur(blur), radius.ravel()


@compiled
def _describe(profile: Array) -> tuple[float, float, float, float]:
    """Classify a radial profile. Returns its kind, its radius and blur as in `profiles`, and its height."""
    top = int(np.argmax(np.abs(profile)))
    core = (profile[0] + profile[top // 4]) / 2
    hollow = abs(core) < (0.55 if core * profile[top] > 0 else 0.35) * abs(profile[top])
    sign = 1.0 if (profile[top] if hollow else core) > 0 else -1.0
    shape = sign * profile
    if hollow:
        return p.RING, (top + 0.5) * STEP, _half_width(shape, top), profile[top]
    edge, height = 1, shape[0]
    while edge < len(shape) - 1 and shape[edge] > _SPOT_EDGE * height:
        edge, height = edge + 1, max(height, shape[edge])
    rim = edge + int(np.argmin(shape[edge : 3 * edge + 4]))
    if shape[rim] < -0.25 * height:
        return p.BEAD, (rim + 0.5) * STEP, _half_width(-shape, rim), sign * max(height, -shape[rim])
    return p.SPOT, edge * STEP, edge * STEP / 2, sign * height


@compiled
def _half_width(shape: Array, top: int) -> float:
    """σ of the peak at `top`."""
    low = high = top
    while low > 0 and shape[low] > 0.6 * shape[top]:
        low -= 1
    while high < len(shape) - 1 and shape[high] > 0.6 * shape[top]:
        high += 1
    return max(high - low - 1, 1) * STEP / 2


class Psf(NamedTuple):
    stamp: Array  # float32, with a peak of 1 in its middle, and its long axis along x
    radius: float  # 2σ of its main lobe along x, in its pixels
    minor: float


def aberrated_psf(rng: np.random.Generator) -> Psf | None:
    """A PSF with side lobes, from astigmatism or a square or obstructed pupil. None if it has no main lobe."""
    side, samples_a_unit = 96, 8
    kx = np.fft.fftfreq(side, 1 / samples_a_unit).astype(np.float32)[None]
    ky, (wide, obstructed) = kx.T * rng.uniform(1, 1.3), rng.random(2) < 0.25
    k2 = kx**2 + ky**2
    pupil = ((np.abs(kx) < 0.85) & (np.abs(ky) < 0.85)) if wide else k2 < 1
    pupil = pupil & ((k2 if rng.random() < 0.5 else kx**2) >= obstructed * rng.uniform(0, 0.35))
    phase = rng.normal(0, 1.6) * k2 + rng.normal(0, 1.8) * (kx**2 - ky**2) + rng.normal(0, 3) * (k2 * k2 - k2)
    phase += rng.normal(0, 0.7) * (k2 - 0.67) * kx  # coma
    field = (pupil * np.exp(1j * phase)).astype(np.complex64)
    image: Array = np.fft.fftshift(np.abs(np.fft.fft2(field)) ** 2)[1:, 1:].astype(np.float32)
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 1.2))
    middle = side // 2 - 1
    if image[middle, middle] < 0.9 * image.max():
        return None
    fade = np.clip(np.hanning(side - 1) * 4, 0, 1)
    stamp = (image / image.max() * np.outer(fade, fade)).astype(np.float32)
    along, across = (1.7 * (np.argmax(cut < 0.5) - 0.5) for cut in (stamp[middle, middle:], stamp[middle:, middle]))
    return Psf(stamp, along, across) if along >= across else Psf(stamp.T.copy(), across, along)
