"""The simulated speckle imager: a fast camera on a piece of cortex."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Frame
from rtcontrol.physics.compiled import compiled
from rtcontrol.physics.sensors import CameraNoise
from rtcontrol.physics.speckle.field import Speckle, SpeckleNoise
from rtcontrol.physics.speckle.model import RATE_PER_MM_S
from rtcontrol_drivers.simulated.camera import SimulatedCamera
from rtcontrol_drivers.simulated.cortex import Cortex, SpeckleRigSettings
from rtcontrol_drivers.simulated.world import BaseWorld

_CLOT_EVERY_S = 0.05
_NOISE_POOL = 1 << 20  # random values in addition to one frame's


class SpeckleWorld(BaseWorld):
    """The speckle advances one frame period per frame, even when the host is late."""

    sample: Cortex

    def __init__(self, settings: SpeckleRigSettings, time_s: float = 0.0) -> None:
        super().__init__(settings, Cortex(settings), time_s)
        self._settings, self._rng = settings, np.random.default_rng(settings.seed)
        shape = settings.height_px, settings.width_px
        rates, dynamic = np.full(shape, RATE_PER_MM_S * settings.tissue_mm_s), np.full(shape, settings.tissue_dynamic)
        rates.flat[self.sample.inside] = RATE_PER_MM_S * self.sample.speeds_mm_s()
        dynamic.flat[self.sample.inside] = settings.vessel_dynamic
        self._speckle = Speckle(
            SpeckleNoise(shape, settings.speckle_px, self._rng), rates, dynamic, settings.beta, self._rng
        )
        self._normal = self._rng.standard_normal(rates.size + _NOISE_POOL, np.float32)
        self._frame, self._clotted_s, self._clotted_mj = np.empty(shape, np.uint16), time_s, 0.0

    def expose(self, until_s: float) -> Array:
        self.advance(until_s)
        if until_s > self._clotted_s + _CLOT_EVERY_S and (dose_mj := self.sample.dose_mj.sum()) > self._clotted_mj:
            self._speckle.set_rates(self.sample.inside, RATE_PER_MM_S * self.sample.speeds_mm_s())
            self._clotted_s, self._clotted_mj = until_s, dose_mj
        exposure_ms, settings = 1000 * self.exposure_s, self._settings
        self._speckle.pause(round(1000 / self.sensor.fps - exposure_ms, 9))
        electrons = settings.electrons_per_ms * exposure_ms
        camera = electrons, settings.read_noise_e**2, CameraNoise.electrons_per_adu, CameraNoise.offset_adu
        normal = self._normal[self._rng.integers(_NOISE_POOL) :]
        _read(self._frame.ravel(), self._speckle.expose(exposure_ms).ravel(), normal, np.array(camera, np.float32))
        return self._frame

    def particles(self) -> list[dict[str, Any]]:
        """The midpoint of each vessel."""
        rows = enumerate(zip(self.sample.vessels, self.sample.flows().tolist(), strict=True))
        pixel_um = self.sensor.pixel_size_um
        return [
            {"id": n, "class": "vessel", "x_um": x, "y_um": y, "radius_um": pixel_um * vessel.radius_px, "flow": flow}
            for n, (vessel, flow) in rows
            for x, y in [(pixel_um * vessel.path_px[3]).tolist()]
        ]


class SpeckleCamera(SimulatedCamera):
    Settings = SpeckleRigSettings
    World = SpeckleWorld

    def read(self, timeout_s: float) -> Frame | None:
        """Add a camera timestamp that advances one period per frame, as the speckle does."""
        if (frame := super().read(timeout_s)) is None:
            return None
        camera_ns = round(1e9 * (frame.stamps.frame + 1) / self.sensor.fps)
        return Frame(frame.pixels, replace(frame.stamps, camera_ns=camera_ns))


@compiled
def _read(counts: Array, light: Array, normal: Array, camera: Array) -> None:
    """Shot noise is Gaussian here, which holds at hundreds of electrons. Poisson sampling takes milliseconds."""
    electrons, read_variance, per_adu, offset = camera
    for n in range(len(counts)):
        mean = electrons * light[n]
        value = (mean + np.sqrt(mean + read_variance) * normal[n]) / per_adu + offset + np.float32(0.5)
        counts[n] = np.int32(min(max(value, np.float32(0)), np.float32(65535)))
