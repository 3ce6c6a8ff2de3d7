"""Which particle goes to which target. Each function returns a target's index, or -1, for each particle."""

import numpy as np

from rtcontrol.interfaces.arrays import Array

# An assignment changes only for a gain that diffusion will not undo at once.
_HYSTERESIS = 0.9
_HYSTERESIS_UM2 = 0.25


def optimal(positions_um: Array, targets_um: Array, before: Array) -> Array:
    """Minimise the sum of squared distances, so that straight paths never cross.

    A gap in a dense pattern is then filled by each particle moving one place, not by one squeezing through.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and the API loads this policy too
    from scipy.spatial.distance import cdist

    cost = cdist(positions_um, targets_um, "sqeuclidean")
    has_target = np.flatnonzero(before >= 0)
    cost[has_target, before[has_target]] = _HYSTERESIS * cost[has_target, before[has_target]] - _HYSTERESIS_UM2
    particles, targets = linear_sum_assignment(cost)
    assigned = np.full(len(positions_um), -1)
    assigned[particles] = targets
    return assigned


def nearest_first(positions_um: Array, targets_um: Array) -> Array:
    """Each particle takes its nearest target, unless a nearer particle has it."""
    distance = np.sqrt(np.square(positions_um[:, None] - targets_um).sum(axis=2))
    assigned = np.full(len(positions_um), -1)
    for _ in range(min(distance.shape)):
        particle, target = divmod(int(distance.argmin()), len(targets_um))
        assigned[particle] = target
        distance[particle] = distance[:, target] = np.inf
    return assigned
