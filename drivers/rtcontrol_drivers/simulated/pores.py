"""Nuclear pores whose Nup96 carries dyes that blink, bleach, and are activated by light."""

import math

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled
from rtcontrol_drivers.simulated.settings import PoreSettings

DIAMETER_UM, LAYERS_APART_UM = 0.107, 0.050
ACTIVATION_WIDTH_UM = 1.5  # σ of the activation beam, which is not focused
_CORNERS, _PAIR_APART_UM = 8, 0.012  # each corner of each ring has two copies
_SPACING_UM = 0.3  # between the centres of pores
_RATE_PER_MW_UM2 = 330.0  # activations per second at 1 mW/µm²
_ENVELOPE_UM = 0.15  # how far the nuclear envelope bulges and tilts


class Pores:
    """A dye is dark, on or bleached. Lifetimes are exponential, and each blink may bleach it."""

    def __init__(self, settings: PoreSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        field = settings.pixel_size_um * np.array([settings.width_px, settings.height_px])
        axes = (np.arange(_SPACING_UM, side - _SPACING_UM, _SPACING_UM) for side in field)
        cells = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        chosen = cells[rng.random(len(cells)) < settings.pores_per_um2 * _SPACING_UM**2]
        chosen = chosen + rng.uniform(-0.06, 0.06, chosen.shape)
        u, v = (2 * chosen / field - 1).T
        self.centres_um = np.column_stack([chosen, _ENVELOPE_UM * (0.6 * u + u * u + v * v - 0.7)])
        corner, copy, layer = np.indices((_CORNERS, 2, 2)).reshape(3, -1)
        angles = rng.uniform(0, 2 * np.pi, (len(chosen), 1)) + 2 * np.pi * corner / _CORNERS
        angles += (copy + layer) * 2 * _PAIR_APART_UM / DIAMETER_UM
        heights_um = np.broadcast_to((layer - 0.5) * LAYERS_APART_UM, angles.shape)
        offsets = np.stack([DIAMETER_UM / 2 * np.cos(angles), DIAMETER_UM / 2 * np.sin(angles), heights_um], axis=-1)
        sites = (self.centres_um[:, None] + offsets).reshape(-1, 3)
        self.dyes_um = sites[rng.random(len(sites)) < settings.labelling]
        self._ready_s = np.zeros(len(self.dyes_um))  # earliest activation time; infinite once bleached
        self._blinks, self._time_s = np.zeros((0, 3)), 0.0  # rows of dye index, on time and off time
        self.positions_um, self.kinds = np.zeros((0, 2)), np.zeros(0, int)  # no swimmers or tracers

    def advance(self, seconds: float, foci: Array) -> None:
        """Activate dyes by Poisson thinning: draw at an upper bound of the rate, then reject to the local rate."""
        settings, rng = self._settings, self._rng
        highest = settings.spontaneous_per_s + 2 * _RATE_PER_MW_UM2 * _intensity(foci, foci).max(initial=0)
        count = rng.poisson(len(self.dyes_um) * min(highest * seconds, 1))
        dyes = np.unique(rng.integers(len(self.dyes_um) or 1, size=count))
        rates = settings.spontaneous_per_s + _RATE_PER_MW_UM2 * _intensity(self.dyes_um[dyes], foci)
        dyes = dyes[(highest * rng.random(len(dyes)) < rates) & (self._ready_s[dyes] <= self._time_s)]
        on_s = self._time_s + rng.uniform(0, seconds, len(dyes))
        off_s = on_s + rng.exponential(settings.on_ms / 1000, len(dyes))
        self._ready_s[dyes] = np.where(rng.random(len(dyes)) < 1 / settings.blinks, np.inf, off_s)
        self._blinks = np.concatenate([self._blinks, np.column_stack([dyes, on_s, off_s])])
        self._time_s += seconds

    def emitting(self, exposure_s: float) -> Array:
        """Rows of x, y and z in µm and photons, for the exposure that ends now."""
        dyes, on_s, off_s = self._blinks.T
        lit_s = np.minimum(off_s, self._time_s) - np.maximum(on_s, self._time_s - exposure_s)
        self._blinks = self._blinks[off_s > self._time_s]
        places = self.dyes_um[dyes.astype(int)] + self._time_s * np.array(self._settings.drift_um_s)
        return np.column_stack([places, 1000 * self._settings.photons_per_ms * lit_s])[lit_s > 0]


@compiled
def _intensity(points_um: Array, foci: Array) -> Array:
    """The activation intensity in mW/µm²."""
    out = np.zeros(len(points_um))
    for n in range(len(points_um)):
        for focus in foci:
            square = ((points_um[n, 0] - focus[0]) ** 2 + (points_um[n, 1] - focus[1]) ** 2) / ACTIVATION_WIDTH_UM**2
            if square < 16:
                out[n] += focus[2] * math.exp(-square / 2) / (2 * math.pi * ACTIVATION_WIDTH_UM**2)
    return out
