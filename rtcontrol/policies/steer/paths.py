"""The direction in which a particle should move to avoid the others."""

import math

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_CLEARANCE_UM = 0.15
_LOOK_AHEAD = 2.5  # in contact distances


@compiled
def directions(movers: Array, goals: Array, positions: Array, radii: Array) -> Array:
    """For the particles at rows `movers`: a unit vector and the distance to the goal, (n, 3).

    The vector points at the goal, or along the tangent to the first particle that is in the way.
    """
    out = np.zeros((len(movers), 3), np.float64)
    for k in range(len(movers)):
        n = movers[k]
        gx, gy = goals[k, 0] - positions[n, 0], goals[k, 1] - positions[n, 1]
        distance = math.hypot(gx, gy) + 1e-12
        ux, uy = gx / distance, gy / distance
        out[k, 0], out[k, 1], out[k, 2] = ux, uy, distance
        nearest = distance
        for m in range(len(radii) if distance > radii[n] else 0):
            dx, dy = positions[m, 0] - positions[n, 0], positions[m, 1] - positions[n, 1]
            ahead, aside = dx * ux + dy * uy, dy * ux - dx * uy
            contact = radii[n] + radii[m] + _CLEARANCE_UM
            if not 0 < ahead < min(nearest, _LOOK_AHEAD * contact) or abs(aside) >= contact:
                continue
            if math.hypot(gx - dx, gy - dy) < contact:  # the obstacle is on the goal and cannot be avoided
                continue
            nearest = ahead
            turn = math.atan2(dy, dx) - math.copysign(math.asin(min(1.0, contact / math.hypot(dx, dy))), aside)
            out[k, 0], out[k, 1] = math.cos(turn), math.sin(turn)
    return out
