"""The noise model of a scientific camera."""

from dataclasses import dataclass

import numpy as np

from rtcontrol.interfaces.arrays import Array

_READ_NOISE_SPREAD, _OFFSET_SPREAD_ADU = 0.25, 1.0  # between sCMOS pixels; the first is a log-normal σ


@dataclass(frozen=True)
class CameraNoise:
    """An sCMOS sensor or, with `em_gain`, an EMCCD, which doubles the variance and suppresses the read noise."""

    offset_adu: Array | float = 100.0
    electrons_per_adu: float = 0.5  # photoelectrons per count, before any EM gain
    read_noise_e: Array | float = 1.5  # at the amplifier
    em_gain: float | None = None

    def with_pattern(self, shape: tuple[int, int], rng: np.random.Generator) -> "CameraNoise":
        """Each pixel of an sCMOS chip has its own amplifier, and so its own offset and noise."""
        if self.em_gain:
            return self
        offsets = self.offset_adu + rng.normal(0, _OFFSET_SPREAD_ADU, shape)
        noise = self.read_noise_e * rng.lognormal(0, _READ_NOISE_SPREAD, shape)
        return CameraNoise(offsets.astype(np.float32), self.electrons_per_adu, noise.astype(np.float32))

    def read(self, light: Array, rng: np.random.Generator) -> Array:
        """Simulate a readout: from each pixel's expected photoelectrons to uint16 counts."""
        electrons = rng.poisson(np.maximum(light, 0))
        multiplied = rng.gamma(electrons) if self.em_gain else electrons
        noise = rng.standard_normal(light.shape, np.float32) * self.read_noise_e / (self.em_gain or 1)
        counts = (multiplied + noise) / self.electrons_per_adu + self.offset_adu
        return np.asarray(np.clip(counts + 0.5, 0, 65535), np.uint16)
