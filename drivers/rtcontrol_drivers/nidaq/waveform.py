"""Choose the sample clock rate, and convert a scan table to output samples."""

import math

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Scanning, ScanTable
from rtcontrol_drivers.nidaq.settings import NiDaqSettings

_TRANSIT_S_PER_MM = 1.5e-6  # slow shear waves in TeO₂
_MIN_SAMPLE_S, _MAX_SAMPLE_S = 1e-6, 2.5e-6  # shorter only loads the host; longer rounds a 10 µs dwell too much
_UNDEFLECTED_RATE = 20_000.0
_STEADY_CYCLE_S = 0.0005


def wanted_rate(settings: NiDaqSettings, fastest: float) -> float:
    """The lowest sample rate at which blanking is a whole number of samples, within the card's limit."""
    if settings.beam_diameter_mm is None:
        return min(_UNDEFLECTED_RATE, fastest)
    transit_s = _TRANSIT_S_PER_MM * settings.beam_diameter_mm
    return min(fastest, 1 / max(_MIN_SAMPLE_S, transit_s / math.ceil(transit_s / _MAX_SAMPLE_S)))


def scanning(settings: NiDaqSettings, rate: float) -> Scanning:
    """`rate` is the actual sample rate, which the card divides down from its time base."""
    if settings.beam_diameter_mm is None:
        return Scanning(deflects=False)
    return Scanning(1 / rate, max(1, math.ceil(_TRANSIT_S_PER_MM * settings.beam_diameter_mm * rate - 0.02)))


def cycle(table: ScanTable, settings: NiDaqSettings, timing: Scanning, rate: float) -> Array:
    """One scan cycle, (channels, samples). Raises if a sample is outside `range_v`."""
    if len(table.volts) and timing.deflects:
        timing.check(table.dwell_s)
        slots = np.repeat((table.volts + (*settings.center_v, 0)).T[:, :, None], timing.samples(table.dwell_s), axis=2)
        slots[2, :, : timing.blank_samples] = 0  # blank while the previous spot's acoustic wave leaves the beam
        # An output holds its last sample when the stream ends, so every cycle ends dark.
        samples = np.column_stack([slots.reshape(3, -1), (*slots[:2, -1, -1], 0)])
    else:
        level = table.volts[:, 2].max() if len(table.volts) else 0.0
        steady = (*settings.center_v, 0.0) if timing.deflects else (level,)
        samples = np.repeat(np.array(steady, float)[:, None], max(2, round(_STEADY_CYCLE_S * rate)), axis=1)
    if not ((samples >= settings.range_v[0]) & (samples <= settings.range_v[1])).all():
        raise InputError("A scan table lay outside deflector.range_v, and was not written.")
    return samples
