"""Time-share one beam among many spots, in a cycle of equal dwells. Unused dwells are dark."""

import math
from collections.abc import Sequence

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

# Cycle lengths are Fibonacci numbers. A stride of the previous number spreads each spot's slots evenly.
_FIBONACCI = (55, 89, 144, 233, 377, 610, 987, 1597, 2584)
_SLOTS_PER_SPOT = 2.5


class Multiplexer:
    def __init__(self, power_table: Sequence[tuple[float, float]], max_deflection_v: float) -> None:
        self._table, self._max_deflection_v = np.array(power_table, float).T.copy(), max_deflection_v

    def scan(self, deflections: Array, power_mw: Array, peak_mw: float) -> tuple[Array, Array]:
        """One cycle (slots, 3) of x, y and amplitude volts, and the mean power that each spot really gets.

        `deflections` is (n, 3): x and y volts, and the efficiency there. No dwell exceeds `peak_mw`.
        """
        size = next(n for n, slots in enumerate(_FIBONACCI) if n and slots >= _SLOTS_PER_SPOT * len(power_mw))
        stride, slots = _FIBONACCI[size - 1 : size + 1]
        return _scan(deflections, power_mw, float(peak_mw), self._table, self._max_deflection_v, slots, stride)


@compiled
def _scan(
    deflections: Array, power: Array, peak: float, table: Array, limit_v: float, slots: int, stride: int
) -> tuple[Array, Array]:
    count = len(power)
    needs, peaks, total = np.zeros(count, np.float64), np.zeros(count, np.float64), 0.0
    for n in range(count):
        # Compensate for low deflector efficiency with more amplitude first, and then with more dwells.
        peaks[n] = min(peak, table[1, -1] * deflections[n, 2])
        in_range = abs(deflections[n, 0]) <= limit_v and abs(deflections[n, 1]) <= limit_v
        if in_range and deflections[n, 2] > 0 and peaks[n] > 0:
            needs[n] = slots * power[n] / peaks[n]
            total += needs[n]
    dwells, spare = np.zeros(count, np.int64), slots
    for n in range(count):
        needs[n] *= min(1.0, slots / total) if needs[n] > 0 else 0.0
        dwells[n] = math.ceil(needs[n])
        spare -= dwells[n]
    while spare < 0:  # rounding up used too many slots: take one from the spot that needs it least
        least = -1
        for n in range(count):
            if dwells[n] > 0 and (least < 0 or needs[n] - dwells[n] < needs[least] - dwells[least]):
                least = n
        dwells[least] -= 1
        spare += 1
    volts, delivered, slot = (np.zeros((slots if spare < slots else 0, 3), np.float64), np.zeros(count, np.float64), 0)
    for n in range(count):
        if dwells[n] == 0:
            continue
        level = peaks[n] * min(1.0, needs[n] / dwells[n])
        delivered[n] = level * dwells[n] / slots
        wanted, row = level / deflections[n, 2], 1
        while row < table.shape[1] - 1 and table[1, row] < wanted:
            row += 1
        share = min(max((wanted - table[1, row - 1]) / (table[1, row] - table[1, row - 1]), 0.0), 1.0)
        amplitude = min(table[0, row - 1] + share * (table[0, row] - table[0, row - 1]), table[0, row])
        for _ in range(dwells[n]):
            volts[slot, 0], volts[slot, 1], volts[slot, 2] = deflections[n, 0], deflections[n, 1], amplitude
            slot = (slot + stride) % slots
    return volts, delivered
