"""The simulated single-molecule microscope: nuclear pores, a choice of PSF, and an sCMOS or an EMCCD."""

from typing import Any, ClassVar

import numpy as np
from msgspec.structs import replace

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.physics.psf.kinds import NAMED
from rtcontrol.physics.psf.spline import draw
from rtcontrol.physics.sensors import CameraNoise
from rtcontrol_drivers.simulated.camera import SimulatedCamera
from rtcontrol_drivers.simulated.pores import Pores
from rtcontrol_drivers.simulated.settings import PoreSettings
from rtcontrol_drivers.simulated.world import BaseWorld

_ORDINARY_WIDTH_UM = 0.13


class PoreWorld(BaseWorld):
    sample: Pores

    def __init__(self, settings: PoreSettings, time_s: float = 0.0) -> None:
        blinking, self._rng = np.random.default_rng(settings.seed).spawn(2)
        super().__init__(settings, Pores(settings, blinking), time_s)
        self.sensor = replace(self.sensor, corner_px=settings.corner_px)
        self._settings, self._shape, self._psf = settings, (settings.height_px, settings.width_px), NAMED[settings.psf]
        self._spline = self._psf.spline(settings.corner_px, self._shape, self._psf.window_px + 8)
        self._chip = CameraNoise(em_gain=settings.em_gain).with_pattern(self._shape, self._rng)
        self.emitting = np.zeros((0, 4))  # active in the last frame: x, y and z in µm, and photons

    def expose(self, until_s: float) -> Array:
        self.advance(until_s)
        self.emitting, pixel_um = self.sample.emitting(self.exposure_s), self.sensor.pixel_size_um
        emitters = self.emitting * (1 / pixel_um, 1 / pixel_um, 1000, 1)
        if not self._psf.has_depth:
            emitters[:, 2] = np.log(_ORDINARY_WIDTH_UM / pixel_um)
        light = np.full(self._shape, 1000 * self._settings.background_per_ms * self.exposure_s, np.float32)
        draw(light, self._spline, emitters)
        return self._chip.read(light, self._rng)

    def particles(self) -> list[dict[str, Any]]:
        return [
            {"id": n, "class": "molecule", "x_um": x, "y_um": y, "z_um": z}
            for n, (x, y, z, _) in enumerate(self.emitting.tolist())
        ]


class PoreCamera(SimulatedCamera):
    Settings: ClassVar[type[Strict]] = PoreSettings
    World = PoreWorld
