"""A vessel tree in perfused tissue. Light on a vessel grows a clot, as in rose bengal photothrombosis."""

import numpy as np
from pydantic import Field

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.speckle import vessels
from rtcontrol_drivers.simulated.settings import RigSettings

_TRUNK_RADIUS = 0.06  # as a fraction of the field size


class SpeckleRigSettings(RigSettings):
    width_px: int = Field(256, ge=64, le=2048)
    height_px: int = Field(192, ge=64, le=2048)
    pixel_size_um: float = Field(vessels.PIXEL_UM, ge=0.5, le=20)
    fps: float = Field(1000.0, ge=1, le=5000)
    speckle_px: float = Field(2.5, ge=1, le=10, description="The size of a speckle, λ/2NA")
    beta: float = Field(0.6, gt=0, le=1, description="K² of static speckle")
    electrons_per_ms: float = Field(1000.0, gt=0, le=1e6, description="The signal in one pixel")
    read_noise_e: float = Field(2.0, ge=0, le=100)
    trunk_mm_s: float = Field(4.0, ge=0, le=50, description="The mean speed in the largest vessel")
    tissue_mm_s: float = Field(0.05, ge=0, le=50, description="The speed between the vessels")
    vessel_dynamic: float = Field(0.95, ge=0, le=1, description="The fraction of light scattered by blood")
    tissue_dynamic: float = Field(0.8, ge=0, le=1, description="The same fraction between the vessels")
    clot_mj_per_um: float = Field(0.3, gt=0, description="The dose per µm of radius that lowers flow to 1/e")
    anatomy: int = Field(1, ge=0, description="The random seed of the vessel tree")


class Cortex:
    """A clot reduces the flow in its vessel and downstream. Upstream vessels lose the same flow."""

    def __init__(self, settings: SpeckleRigSettings) -> None:
        self._settings, shape = settings, (settings.height_px, settings.width_px)
        rng, radius_px = np.random.default_rng(settings.anatomy), _TRUNK_RADIUS * max(shape)
        self.vessels = vessels.tree((-radius_px, shape[0] / 2), 0.0, radius_px, rng)
        profile, self._labels = vessels.paint(shape, self.vessels)
        self.inside = np.flatnonzero(self._labels >= 0)
        self._profile = profile.flat[self.inside]
        self.dose_mj = np.zeros(len(self.vessels))
        self.positions_um, self.kinds = np.zeros((0, 2)), np.zeros(0, int)  # no particles

    def advance(self, seconds: float, foci: Array) -> None:
        if len(foci):
            columns, rows = np.rint(foci[:, :2] / self._settings.pixel_size_um).astype(int).T
            height, width = self._labels.shape
            seen = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
            hit = self._labels[rows[seen], columns[seen]] + 1
            self.dose_mj += seconds * np.bincount(hit, foci[seen, 2], len(self.vessels) + 1)[1:]

    def flows(self) -> Array:
        """The flow in each vessel, as a fraction of its initial flow."""
        radii_um = self._settings.pixel_size_um * np.array([vessel.radius_px for vessel in self.vessels])
        passed = np.exp(-self.dose_mj / (self._settings.clot_mj_per_um * radii_um))
        for number, vessel in enumerate(self.vessels[1:], 1):
            passed[number] *= passed[vessel.parent]
        fractions = passed.copy()
        for number, vessel in reversed(list(enumerate(self.vessels))[1:]):
            lost = vessel.share * (passed[vessel.parent] - fractions[number])
            fractions[vessel.parent] -= lost / self.vessels[vessel.parent].share
        return np.asarray(fractions.clip(0))

    def speeds_mm_s(self) -> Array:
        """The speed at the pixels `inside`: the vessel's plus the tissue's."""
        own = self._settings.trunk_mm_s * self._profile * self.flows()[self._labels.flat[self.inside]]
        return np.asarray(self._settings.tissue_mm_s + own)
