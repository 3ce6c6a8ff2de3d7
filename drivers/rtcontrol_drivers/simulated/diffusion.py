"""The simulated diffusometer: fluorescent beads in a channel of water, which the laser warms."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import Field

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import stokes_einstein
from rtcontrol.physics.diffusion_clips import brownian_step, channel_flow
from rtcontrol.physics.diffusion_optics import DEPTH_UM, PIXEL_UM, bead_image
from rtcontrol.physics.sensors import CameraNoise
from rtcontrol_drivers.simulated.camera import SimulatedCamera
from rtcontrol_drivers.simulated.settings import RigSettings
from rtcontrol_drivers.simulated.world import BaseWorld

_SUBSTEPS = 16  # time samples, if the exposure fills the frame time


class BeadSettings(RigSettings):
    width_px: int = Field(384, ge=64, le=4096)
    height_px: int = Field(384, ge=64, le=4096)
    pixel_size_um: float = Field(PIXEL_UM, ge=PIXEL_UM, le=PIXEL_UM, description="Fixed by the lens")
    fps: float = Field(20.0, ge=1, le=1000)
    exposure_ms: float = Field(0.5, gt=0, description="At most the frame time")
    shape: Literal["gaussian", "defocused"] = Field("gaussian", description="defocused has 100 µm of depth")
    beads: int = Field(300, ge=0, le=20_000, description="Mean number in the field")
    diameter_um: float = Field(0.4, ge=0.01, le=10)
    flow: Literal["none", "uniform", "couette", "poiseuille"] = Field("poiseuille", description="Profile along x")
    speed_um_s: float = Field(15.0, ge=-1000, le=1000, description="The highest flow speed")
    ambient_c: float = Field(22.0, ge=0, le=100)
    warming_c_per_mw: float = Field(30.0, ge=0, le=1e4, description="Steady-state heating")
    settling_s: float = Field(0.5, gt=0, description="The time constant of the temperature")
    photons_per_ms: float = Field(1000.0, gt=0, le=1e6, description="In the brightest pixel of a bead in focus")
    background_per_ms: float = Field(20.0, ge=0, le=1e5, description="Background photons per pixel")


class Beads:
    """The temperature is uniform: heat crosses the field in milliseconds, and leaves through the glass far slower."""

    def __init__(self, settings: BeadSettings, margin_px: float, rng: np.random.Generator) -> None:
        self._settings, self._rng, self._margin_px = settings, rng, margin_px
        field = np.array([settings.width_px, settings.height_px])
        self._box_px = field + 2 * margin_px
        count = round(settings.beads * self._box_px.prod() / field.prod())
        self.places_px = rng.uniform(0, self._box_px, (count, 2)) - margin_px
        self.depths_um = rng.uniform(-DEPTH_UM / 2, DEPTH_UM / 2, count)
        centre = (settings.width_px / 2, settings.height_px / 2)
        self._velocity = channel_flow(settings.flow, settings.speed_um_s / PIXEL_UM, 0, centre, settings.height_px)
        self.temperature_c = settings.ambient_c
        self._due_s = self._due_um2 = 0.0
        self.positions_um, self.kinds = np.zeros((0, 2)), np.zeros(0, int)  # no swimmers or tracers

    @property
    def diffusion_um2_s(self) -> float:
        return stokes_einstein.diffusion_um2_s(self._settings.diameter_um, self.temperature_c)

    def advance(self, seconds: float, foci: Array) -> None:
        settings = self._settings
        settled_c = min(settings.ambient_c + settings.warming_c_per_mw * float(foci[:, 2].sum()), 100.0)
        self.temperature_c += (self.temperature_c - settled_c) * math.expm1(-seconds / settings.settling_s)
        self._due_s, self._due_um2 = (self._due_s + seconds, self._due_um2 + seconds * self.diffusion_um2_s)

    def move(self) -> None:
        """Brownian steps add up, so one step covers all the time since the last call."""
        moved = self.places_px + self._due_s * self._velocity(self.places_px, 0)
        places, self.depths_um = brownian_step(moved, self.depths_um, self._due_um2 / PIXEL_UM**2, PIXEL_UM, self._rng)
        self.places_px = (places + self._margin_px) % self._box_px - self._margin_px
        self._due_s = self._due_um2 = 0.0


class BeadWorld(BaseWorld):
    sample: Beads

    def __init__(self, settings: BeadSettings, time_s: float = 0.0) -> None:
        motion, self._rng = np.random.default_rng(settings.seed).spawn(2)
        self._settings, self._image = settings, bead_image(settings.shape)
        super().__init__(settings, Beads(settings, self._image.reach_px + 8, motion), time_s)
        self._shape = (settings.height_px, settings.width_px)
        self._chip = CameraNoise().with_pattern(self._shape, self._rng)

    def expose(self, until_s: float) -> Array:
        exposure_s, beads = self.exposure_s, self.sample
        count = math.ceil(_SUBSTEPS * exposure_s * self.sensor.fps)
        light = np.full(self._shape, 1000 * self._settings.background_per_ms * exposure_s, np.float32)
        for number in range(count):
            self.advance(until_s - exposure_s * (1 - (number + 0.5) / count))
            beads.move()
            peak = 1000 * self._settings.photons_per_ms * exposure_s / count
            self._image.draw(light, beads.places_px, beads.depths_um, peak)
        self.advance(until_s)
        return self._chip.read(light, self._rng)

    def particles(self) -> list[dict[str, Any]]:
        places_um = self.sample.places_px * PIXEL_UM
        rows = enumerate(np.column_stack([places_um, self.sample.depths_um]).tolist())
        inside = self.sensor.contains(places_um)
        return [{"id": n, "class": "bead", "x_um": x, "y_um": y, "z_um": z} for n, (x, y, z) in rows if inside[n]]

    def truth(self) -> dict[str, Any]:
        beads = self.sample
        return super().truth() | {"temperature_c": beads.temperature_c, "diffusion_um2_s": beads.diffusion_um2_s}


class BeadCamera(SimulatedCamera):
    Settings = BeadSettings
    World = BeadWorld
