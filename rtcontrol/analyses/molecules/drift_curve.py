"""A drift as a function of the frame number: straight lines between knots."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from rtcontrol.interfaces.arrays import Array


class Drift(NamedTuple):
    frames: Array  # the knots; a jump lies between two that are close together
    shifts_um: Array  # (knots, 3)
    source: str = "the molecules"

    def at(self, frames: Array) -> Array:
        return np.column_stack([np.interp(frames, self.frames, column) for column in self.shifts_um.T])

    def removed_from(self, table: Array) -> Array:
        corrected, shifts = table.copy(), self.at(table["frame"])
        corrected["position_um"] -= shifts[:, :2]
        corrected["z_um"] -= shifts[:, 2]
        return corrected


NO_DRIFT = Drift(np.arange(2.0), np.zeros((2, 3)))


def positions_um(table: Array) -> Array:
    """(n, 3), with z = 0 for a 2D table."""
    return np.asarray(np.nan_to_num(np.column_stack([table["position_um"], table["z_um"]])), float)


def interpolation(knots: Array, frames: Array) -> tuple[Array, Array]:
    """For each frame, the knot before it and the weight of the knot after it."""
    before = np.clip(np.searchsorted(knots, frames, "right") - 1, 0, len(knots) - 2)
    return before, ((frames - knots[before]) / np.diff(knots)[before]).clip(0, 1)


def fitted(knots: Array, frames: Array, shifts_um: Array) -> Drift:
    """The least-squares curve through measured shifts. Knots without data follow their neighbours."""
    (before, share), rows, count = interpolation(knots, frames), np.arange(len(frames)), len(knots)
    at = np.tile(rows, 2), np.append(before, before + 1)
    design = sparse.csc_array((np.append(1 - share, share), at), (len(frames), count))
    steps = sparse.eye_array(count - 1, count, k=1) - sparse.eye_array(count - 1, count)
    return Drift(knots, spsolve((design.T @ design + 1e-3 * steps.T @ steps).tocsc(), design.T @ shifts_um))
