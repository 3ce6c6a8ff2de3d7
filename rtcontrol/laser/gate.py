"""The safety gate, which every spot passes before it reaches the laser."""

from collections.abc import Sequence

import numpy as np

from rtcontrol.geometry.regions import Region
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Spots

MAX_SPOTS = 1000


def apply_limits(
    spots: Spots, low: Array, high: Array, cap_mw: float, budget_mw: float, keep_out: Sequence[Region] = ()
) -> Spots:
    """Drop spots that are not finite, out of bounds, in `keep_out` or unlit. Then limit per-spot and total power.

    A spot outside `low` to `high` is dropped, not moved, because nobody asked for light at the edge.
    """
    positions, power = np.asarray(spots.positions_um, float), np.asarray(spots.power_mw, float)
    # Every comparison is false for NaN.
    valid = ((positions >= low) & (positions <= high)).all(axis=1) & (power > 0) & (power < np.inf)
    keep = np.flatnonzero(valid)[:MAX_SPOTS]
    for region in keep_out:
        keep = keep[~region.contains(positions[keep])]
    power = np.minimum(power[keep], cap_mw)
    total = power.sum()
    if total > budget_mw:
        power *= budget_mw / total
    return Spots(positions[keep], power, np.asarray(spots.owners, np.int64)[keep], np.asarray(spots.aims, float)[keep])
