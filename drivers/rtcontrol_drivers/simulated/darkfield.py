"""What the simulated camera sees: the sample in darkfield, stray laser light, and noise."""

from collections.abc import Sequence

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled
from rtcontrol_drivers.simulated.optics import BEAM_WIDTH_UM
from rtcontrol_drivers.simulated.sample import Sample
from rtcontrol_drivers.simulated.settings import SimulatedSettings

_LEVEL, _NOISE = 400.0, 12.0  # in counts
_RIM_UM = 0.14  # σ of a ring's rim: 0.13 of a swimmer's radius
_TRACER_SIGMA_UM = 0.18  # a 0.5 µm sphere through an oil objective
_SPARE_NOISE = 1 << 22


class Darkfield:
    def __init__(self, settings: SimulatedSettings, sample: Sample, rng: np.random.Generator) -> None:
        self._settings, self._rng, self._kinds = settings, rng, sample.kinds
        size_px = (settings.height_px, settings.width_px)
        self._light, self._pixels = np.zeros(size_px, np.float32), np.zeros(size_px, np.uint16)
        # New Gaussian noise would cost as much as detection, so each frame takes a random slice of a pool.
        self._noise = rng.standard_normal(_SPARE_NOISE + self._light.size, np.float32)
        self._unlit = _counts(self._noise).astype(np.uint16)
        radii_um = np.where(sample.kinds == p.SPOT, 2 * _TRACER_SIGMA_UM, sample.radii_um)
        pixel_um = settings.pixel_size_um
        self._shapes = p.round_shapes(sample.positions_um, radii_um / pixel_um, _RIM_UM / pixel_um)

    def render(self, subframes: Sequence[tuple[Array, Array]], foci: Array, brightness: float) -> Array:
        """Average the images of `subframes`, each (positions in µm, angles). Valid until the next call.

        `brightness` is 1 at the rig file's exposure.
        """
        settings = self._settings
        peaks = np.full(len(self._kinds), brightness * settings.snr / len(subframes), np.float32)
        drawn = []
        for positions_um, angles in subframes:
            self._shapes[:, :2], self._shapes[:, p.ANGLE] = positions_um / settings.pixel_size_um, angles
            drawn.append((self._kinds, self._shapes.copy(), peaks))
        if settings.leak_snr_per_mw and len(foci):
            spots = p.round_shapes(foci[:, :2] / settings.pixel_size_um, 2 * BEAM_WIDTH_UM / settings.pixel_size_um)
            leaks = (brightness * settings.leak_snr_per_mw * foci[:, 2]).astype(np.float32)
            drawn.append((np.full(len(foci), p.SPOT), spots, leaks))
        for each in drawn:
            p.draw(self._light, *each)
        start = self._rng.integers(_SPARE_NOISE)
        self._pixels.ravel()[:] = self._unlit[start : start + self._pixels.size]
        for kinds, shapes, _ in drawn:
            _read_out(kinds, shapes, self._light, self._noise[start:], self._pixels)
        return self._pixels


@compiled
def _counts(level: Array) -> Array:
    """Convert an array or a number from noise units to counts."""
    counts: Array = np.minimum(np.float32(_LEVEL + 0.5) + np.float32(_NOISE) * level, np.float32(65535))
    return counts


@compiled
def _read_out(kinds: Array, shapes: Array, light: Array, noise: Array, pixels: Array) -> None:
    """Digitise the pixels that have light, and clear it for the next frame."""
    height, width = light.shape
    for n in range(len(kinds)):
        left, right, top, bottom = p.box(kinds[n], shapes[n], width, height)
        for y in range(top, bottom if left < right else top):
            lit, grain, out = light[y, left:right], noise[y * width + left :], pixels[y, left:right]
            for x in range(len(lit)):
                out[x] = np.int32(_counts(lit[x] + grain[x])) if lit[x] != 0 else out[x]
                lit[x] = 0
