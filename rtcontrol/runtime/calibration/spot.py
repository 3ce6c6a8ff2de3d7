"""Find the laser's spot in a frame, against frames without it."""

from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.analyses.particles import refine
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics import profiles as p

_ABOVE_THE_REST = 2.5
_SATURATED_PIXELS = 8


class Spot(NamedTuple):
    position_px: Array
    brightness: float  # its light in all, in the camera's counts
    peak: float


def find_spot(before: Array, lit: Array, after: Array) -> Spot | None:
    """None unless one place is far brighter than anything by which the two dark frames differ."""
    before, after = before.astype(np.float32), after.astype(np.float32)
    light = lit.astype(np.float32) - (before + after) / 2
    smooth = cv2.blur(light, (5, 5))
    _, peak, _, (x, y) = cv2.minMaxLoc(smooth)
    rest = float(np.abs(cv2.blur(after - before, (5, 5))).max())
    if not peak > _ABOVE_THE_REST * rest:
        return None
    # A Gaussian is above half its height over 2π ln 2 σ².
    radius = 2 * np.sqrt(np.count_nonzero(smooth > peak / 2) / (2 * np.pi * np.log(2)))
    if min(x, y, lit.shape[1] - 1 - x, lit.shape[0] - 1 - y) < radius / 2:
        return None
    near = lit[max(0, y - int(radius)) : y + int(radius) + 1, max(0, x - int(radius)) : x + int(radius) + 1]
    if np.count_nonzero(near == near.max()) >= _SATURATED_PIXELS:
        raise InputError("The spot saturates the camera. Lower --power-mw, or the exposure.")
    shape = p.round_shapes(np.array([[x, y]], float), radius)
    around = np.array([[rest + 1e-6, 0, 0, 0]])  # the noise, and no background
    report = refine.refine(light, around, np.array([p.SPOT]), shape, np.ones(1), np.zeros(1, bool))[0]
    if not report[refine.PEAK] > 0:
        return None
    return Spot(shape[0, :2].astype(float), float(report[refine.PEAK] * shape[0, p.RADIUS] ** 2 * np.pi / 2), peak)
