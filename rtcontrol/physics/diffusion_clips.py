"""Clips of beads that diffuse in three dimensions while a flow carries them into and out of the field."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.diffusion_optics import DEPTH_UM, PIXEL_UM, bead_image

FLOWS = ("none", "uniform", "couette", "poiseuille")
FPS = 15.0
PX2_PER_UM2_S = 1 / (PIXEL_UM**2 * FPS)  # from D in µm²/s to px² a frame
FIELD_PX = 1024  # concentrations are in beads per square field of this side

Velocity = Callable[[Array, float], Array]  # from places (n, 2) in px and the time in frames, to px a frame

_SUBSTEPS = 12  # time samples per exposure, for motion blur


def channel_flow(kind: str, speed_px: float, angle: float, centre_px: tuple[float, float], side_px: float) -> Velocity:
    """A flow along `angle` whose walls touch the corners of a square field. `speed_px` is its fastest."""
    along, across = np.array([math.cos(angle), math.sin(angle)]), np.array([-math.sin(angle), math.cos(angle)])
    half_width = side_px / 2 * np.abs(across).sum()

    def velocity(places: Array, time: float) -> Array:
        u = (places - centre_px) @ across / half_width
        profile = {"none": 0 * u, "uniform": 1 + 0 * u, "couette": (1 + u) / 2, "poiseuille": 1 - u * u}[kind]
        return np.outer(speed_px * np.clip(profile, 0, 1), along)

    return velocity


def brownian_step(
    places: Array, depths_um: Array, diffusion: Array | float, um_per_unit: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """One Brownian step, with reflecting walls. `diffusion` is D times the time step, in units of `places` squared."""
    steps = rng.standard_normal((3, len(places))) * np.sqrt(2 * diffusion)
    folded = (depths_um + um_per_unit * steps[2] + DEPTH_UM / 2) % (2 * DEPTH_UM)
    return places + steps[:2].T, DEPTH_UM / 2 - np.abs(folded - DEPTH_UM)


@dataclass(frozen=True)
class Clip:
    """A simulated clip, in pixels and frames. The defaults are those of Sardana and Wereley's data sets."""

    diffusion_px2: float
    shape: str = "gaussian"
    flow: str = "none"
    speed_px: float = 0.0
    angle: float = 0.0
    particles: float = 600  # in 1024² px, on average
    size_px: tuple[int, int] = (FIELD_PX, FIELD_PX)  # rows and columns
    frames: int = 20
    noise: tuple[float, float] = (0.0, 0.0)  # mean and standard deviation, in 8-bit counts
    peak: float = 255.0
    diameter_px: float = 6.0
    exposure: float = 0.0  # as a fraction of the frame time

    def light(self, rng: np.random.Generator, velocity: Velocity | None = None) -> Iterator[Array]:
        """Noise-free float32 frames. `velocity` replaces the clip's own flow, and must not exceed `speed_px`."""
        image, (rows, columns) = bead_image(self.shape, self.diameter_px), self.size_px
        velocity = velocity or channel_flow(
            self.flow, self.speed_px, self.angle, (columns / 2, rows / 2), max(rows, columns)
        )
        margin = image.reach_px + self.speed_px * self.frames + 4 * math.sqrt(2 * self.diffusion_px2 * self.frames)
        count = round(self.particles * (rows + 2 * margin) * (columns + 2 * margin) / FIELD_PX**2)
        places = rng.uniform(-margin, (columns + margin, rows + margin), (count, 2))
        depths_um = rng.uniform(-DEPTH_UM / 2, DEPTH_UM / 2, count)
        substeps, time = _SUBSTEPS if self.exposure else 1, 0.0
        for frame in range(self.frames):
            light = np.zeros(self.size_px, np.float32)
            for substep in range(substeps):
                step = frame + self.exposure * substep / substeps - time
                halfway = places + step / 2 * velocity(places, time)
                advected = places + step * velocity(halfway, time + step / 2)
                places, depths_um = brownian_step(advected, depths_um, self.diffusion_px2 * step, PIXEL_UM, rng)
                time += step
                image.draw(light, places, depths_um, self.peak / substeps)
            yield light

    def record(self, light: Array, rng: np.random.Generator) -> Array:
        """Add the clip's noise, and convert to 8 bits."""
        mean, deviation = self.noise
        if deviation:
            light = light + deviation * rng.standard_normal(light.shape, np.float32)
        return np.asarray(np.clip(light + (mean + 0.5), 0, 255), np.uint8)

    def film(self, rng: np.random.Generator, velocity: Velocity | None = None) -> Array:
        """(frames, rows, columns) uint8."""
        return np.stack([self.record(light, rng) for light in self.light(rng, velocity)])
