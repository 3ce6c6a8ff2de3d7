"""Scenes with their truth, rendered by DeepTrack 2. It runs in DeepTrack's own environment, and is given a folder."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import deeptrack as dt
import numpy as np

SIDE_PX, FRAMES, PIXEL_M = 256, 3, 1e-7
PAD_PX = 32  # DeepTrack's images wrap around, so the sample goes on beyond the frame


class Scene(NamedTuple):
    optics: Callable
    particle: tuple  # a scatterer's class, and a function from a generator and a radius in metres to its parts
    radius_px: float
    spacing_px: float  # of a monolayer's lattice, or the least in a sparse scene
    count: int = 0  # 0 for a full monolayer
    negative: bool = False  # unstained particles in a stained liquid


class Together(dt.StructuralFeature):
    """Resolves one scatterer with each set of properties. Joining hundreds with `&` would take hours."""

    __distributed__ = False

    def __init__(self, kind, parts):
        super().__init__()
        self.scatterer, self.parts = self.add_feature(kind(**parts[0])), parts

    def get(self, _, **properties):
        return [self.scatterer(**each) for each in self.parts]


def optics(kind, aperture, pupil=None):
    frame = {"output_region": (0, 0, SIDE_PX, SIDE_PX), "padding": (PAD_PX,) * 4}
    return lambda: kind(NA=aperture, wavelength=6e-7, resolution=PIXEL_M, magnification=1, pupil=pupil, **frame)


def fluorescent(kind, **properties):
    return kind, lambda rng, radius: [{"radius": radius, "intensity": rng.uniform(0.7, 1.3)} | properties]


def shell(rng, radius):
    outer = {"radius": radius, "intensity": rng.uniform(0.7, 1.3), "upsample": 2}
    return [outer, outer | {"radius": radius - 1.5 * PIXEL_M, "intensity": -outer["intensity"]}]


def ellipsoid(rng, radius):
    shape = {"radius": (radius, 0.45 * radius, 0.45 * radius), "rotation": rng.uniform(0, np.pi), "upsample": 2}
    return [shape | {"intensity": rng.uniform(0.7, 1.3)}]


def bead(depth_px):
    return dt.Sphere, lambda rng, radius: [{"radius": radius, "z": depth_px, "refractive_index": 1.45}]


def mie(*depths_px):
    return dt.MieSphere, lambda rng, radius: [
        {"radius": radius, "z": rng.uniform(*depths_px), "refractive_index": 1.58}
    ]


POINT, DISC = fluorescent(dt.PointParticle), fluorescent(dt.Ellipse, upsample=4)
FLUORESCENCE, BRIGHTFIELD = optics(dt.Fluorescence, 0.8), optics(dt.Brightfield, 0.8)
SCENES = {
    "monolayer of spots": Scene(FLUORESCENCE, POINT, 3, 9),
    "monolayer of discs": Scene(FLUORESCENCE, DISC, 8, 18),
    "monolayer of dark discs": Scene(FLUORESCENCE, DISC, 8, 18, negative=True),
    "monolayer of spheres": Scene(FLUORESCENCE, fluorescent(dt.Sphere), 7, 15.5),
    "monolayer of shells": Scene(optics(dt.Fluorescence, 1.1), (dt.Sphere, shell), 11, 24),
    "brightfield, z = −2 µm": Scene(BRIGHTFIELD, bead(-20), 7, 36, 14),
    "brightfield, in focus": Scene(BRIGHTFIELD, bead(0), 7, 36, 14),
    "brightfield, z = 2 µm": Scene(BRIGHTFIELD, bead(20), 7, 36, 14),
    "brightfield, z = 4 µm": Scene(BRIGHTFIELD, bead(40), 7, 36, 14),
    "Mie holograms, z = 4 to 8 µm": Scene(BRIGHTFIELD, mie(40, 80), 5, 60, 5),
    "Mie holograms, z = −8 to −4 µm": Scene(BRIGHTFIELD, mie(-80, -40), 5, 60, 5),
    "astigmatic points": Scene(
        optics(dt.Fluorescence, 0.8, dt.Astigmatism(coefficient=0.6)), fluorescent(dt.PointParticle, z=5), 4, 24, 25
    ),
    "points with spherical aberration": Scene(
        optics(dt.Fluorescence, 0.8, dt.SphericalAberration(coefficient=0.7)), POINT, 4, 24, 25
    ),
    "ellipsoids": Scene(FLUORESCENCE, (dt.Ellipsoid, ellipsoid), 10, 24, 25),
    "dark ellipsoids": Scene(FLUORESCENCE, (dt.Ellipsoid, ellipsoid), 10, 24, 25, negative=True),
}


def monolayer(rng, scene):
    """A hexagonal lattice at any angle, in which each particle rattles within its gap."""
    steps = np.arange(-SIDE_PX // scene.spacing_px - 2, SIDE_PX // scene.spacing_px + 3)
    sites = (steps[:, None] + steps * np.exp(1j * np.pi / 3)).ravel() + rng.random() + 1j * rng.random()
    sites *= scene.spacing_px * np.exp(1j * rng.uniform(0, np.pi))
    sites += (
        (scene.spacing_px / 2 - scene.radius_px) * np.sqrt(rng.random(len(sites))) * 1j ** rng.uniform(0, 4, len(sites))
    )
    centres = np.column_stack([sites.real, sites.imag])
    return centres[(np.abs(centres) < SIDE_PX / 2 + scene.spacing_px).all(axis=1)] + SIDE_PX / 2


def sparse(rng, scene):
    centres = []
    while len(centres) < scene.count:
        new = rng.uniform(0, SIDE_PX - 1, 2)
        if all(np.hypot(*(new - each)) > scene.spacing_px for each in centres):
            centres.append(new)
    return np.array(centres)


def image_of(rng, scene, centres):
    """DeepTrack takes a position as (row, column)."""
    kind, parts_of = scene.particle
    parts = [part | {"position": (y, x)} for x, y in centres for part in parts_of(rng, scene.radius_px * PIXEL_M)]
    return np.asarray(scene.optics()(Together(kind, parts))())[..., 0].real


def offset_px(scene):
    """From the stated place to the centre of symmetry of one particle without noise."""
    centre = np.array([120.3, 131.6])
    image = image_of(np.random.default_rng(0), scene, [centre])
    spectrum, frequencies = np.fft.fft2(image - np.median(image)), np.fft.fftfreq(SIDE_PX)
    # The image's convolution with itself peaks at twice that centre.
    shifts = np.arange(-1.5, 1.5, 0.005)
    across, down = (np.exp(4j * np.pi * np.outer(each + shifts, frequencies)) for each in centre)
    overlap = (down @ spectrum**2 @ across.T).real
    return shifts[list(np.unravel_index(overlap.argmax(), overlap.shape))[::-1]]


def with_noise(rng, scene, image):
    """Brightfield has 1,000 photons a pixel. Fluorescence has up to 300, over a background of 20."""
    if isinstance(scene.optics(), dt.Brightfield):
        return rng.poisson(1000 * image)
    image = np.maximum(image / image.max(), 0)
    return rng.poisson(20 + 300 * (1 - image if scene.negative else image))


def main():
    warnings.simplefilter("ignore")  # of every brightfield sphere, that slices only approximate it
    for number, (name, scene) in enumerate(SCENES.items()):
        path, rng = Path(sys.argv[1]) / f"{number:02}.npz", np.random.default_rng(number)
        if path.exists():
            continue
        if np.abs(offset := offset_px(scene)).max() > 0.02:
            sys.exit(f"{name}: this DeepTrack draws a particle {offset} px from its stated place.")
        centres = [(sparse if scene.count else monolayer)(rng, scene) for _ in range(FRAMES)]
        frames = np.array([with_noise(rng, scene, image_of(rng, scene, each)) for each in centres], np.uint16)
        truth = np.vstack([np.column_stack([np.full(len(each), n), each]) for n, each in enumerate(centres)])
        np.savez_compressed(path, name=name, frames=frames, truth=truth, radius_px=scene.radius_px)


if __name__ == "__main__":
    main()
