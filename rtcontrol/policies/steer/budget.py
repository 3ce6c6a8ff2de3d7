"""Share one power budget among the particles that need it."""

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled


@compiled
def share_by_need(distances_um: Array, mw_per_um: Array, caps_mw: Array, budget_mw: float) -> Array:
    """The power that moves each particle its whole distance in one step, or as far as the budget allows.

    If the budget is too small, all particles stop the same distance short. That minimises the largest error, and so
    also the time until the last particle arrives.
    """
    power = np.zeros(len(distances_um), np.float64)
    low, high = 0.0, 0.0
    for distance in distances_um:
        high = max(high, distance)
    for attempt in range(26):
        short = 0.0 if attempt == 0 else high if attempt == 25 else (low + high) / 2
        total = 0.0
        for n in range(len(power)):
            power[n] = min(max(distances_um[n] - short, 0.0) * mw_per_um[n], caps_mw[n])
            total += power[n]
        if total > budget_mw:
            low = short
        elif attempt == 0:
            break
        else:
            high = short
    return power
