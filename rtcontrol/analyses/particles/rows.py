"""The columns of the array that the detector's stages pass to each other, with one row per particle."""

import numpy as np

from rtcontrol.analyses.particles import refine
from rtcontrol.analyses.particles.decode import non_max_suppression
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

# These follow the shape columns. KIND is the class's profile, or −1. CONTRAST is the logit of being bright.
LABEL, KIND, CONTRAST, ERROR, INTENSITY = range(p.SHAPE_COLUMNS, p.SHAPE_COLUMNS + 5)
LOGIT, UNREVIEWED = INTENSITY + 1, INTENSITY + 2  # logit of being a particle, after and before the reviewer
REPORT = UNREVIEWED + 1  # where the report of its profile's fit begins
COLUMNS = REPORT + refine.REPORT_COLUMNS


def shapes_of(rows: Array) -> Array:
    return rows[:, : p.SHAPE_COLUMNS].astype(np.float32)


def joined(*parts: Array) -> Array:
    """Concatenate rows and remove duplicates, the most confident first."""
    rows = np.concatenate(parts)
    return np.asarray(rows[non_max_suppression(shapes_of(rows), rows[:, LOGIT], 1.0)])


def magnified(rows: Array, factor: float) -> Array:
    """The same particles in a frame that is `factor` times as large."""
    if factor == 1:
        return rows
    out = rows.copy()
    out[:, :2] = (rows[:, :2] + 0.5) * factor - 0.5
    out[:, [p.RADIUS, p.MINOR, p.BLUR, ERROR]] *= factor
    return out
