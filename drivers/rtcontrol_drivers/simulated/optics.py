"""Map deflector voltages to the beam's true position and power."""

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled
from rtcontrol_drivers.simulated.settings import BeamSettings

WHOLE_BEAM_MW = 1.0
BEAM_WIDTH_UM = 0.3  # σ of the focus
_REFERENCE_FIELD_UM = 27.3


def power_meter_table() -> list[tuple[float, float]]:
    """What a power meter at the sample reads for each amplitude voltage, with the beam undeflected."""
    return [(volts, _diffracted_mw(volts)) for volts in np.linspace(0, 1, 41).tolist()]


@compiled
def _diffracted_mw(amplitude_v: float) -> float:
    """A Bragg cell's efficiency is sin² of the acoustic amplitude."""
    return float(WHOLE_BEAM_MW * np.sin(np.pi / 2 * amplitude_v) ** 2)


class Optics:
    def __init__(self, beam: BeamSettings, field_um: tuple[float, float]) -> None:
        turn = np.radians(beam.rotation_deg)
        rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        size = max(field_um) / _REFERENCE_FIELD_UM
        self._linear = size * beam.um_per_volt * rotation @ np.diag([-1.0 if beam.mirror else 1.0, beam.stretch])
        self._centre_um = np.array(field_um) / 2 + size * np.array([0.7, -0.4])
        self._beam = beam

    def foci(self, volts: Array) -> Array:
        """One cycle of a scan table (slots, 3) as rows of x and y in µm and mean power in mW."""
        return _foci(volts, self._linear, self._centre_um, self._beam.quadratic, self._beam.falloff)


@compiled
def _foci(volts: Array, linear: Array, centre_um: Array, quadratic: float, falloff: float) -> Array:
    foci, count = np.empty((len(volts), 3), np.float64), 0
    for u, v, amplitude in volts:
        if amplitude <= 0:
            continue
        a, b = u + quadratic * (u * u - 0.6 * v * v), v + quadratic * (1.4 * u * v + 0.5 * v * v)
        x, y = (centre_um[0] + linear[0, 0] * a + linear[0, 1] * b, centre_um[1] + linear[1, 0] * a + linear[1, 1] * b)
        efficiency = np.exp(-falloff * (u * u + 0.7 * v * v + 0.3 * u * v))
        # A slot lasts microseconds, in which nothing moves, so only the mean power at a place matters.
        same = 0
        while same < count and (foci[same, 0] != x or foci[same, 1] != y):
            same += 1
        if same == count:
            foci[count, 0], foci[count, 1], foci[count, 2] = x, y, 0.0
            count += 1
        foci[same, 2] += efficiency * _diffracted_mw(amplitude) / len(volts)
    return foci[:count]
