"""Find the laser spot by comparing a lit frame with dark frames."""

from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_MIN_PEAK_TO_NOISE = 2.5
_SATURATED_PIXELS = 8


class Spot(NamedTuple):
    position_px: Array
    brightness: float  # integrated intensity, in camera counts
    peak: float


def find_spot(before: Array, lit: Array, after: Array) -> Spot | None:
    """None unless the peak is far above the largest difference between the two dark frames."""
    before, after = before.astype(np.float32), after.astype(np.float32)
    light = lit.astype(np.float32) - (before + after) / 2
    smooth = cv2.blur(light, (5, 5))
    _, peak, _, (x, y) = cv2.minMaxLoc(smooth)
    noise = float(np.abs(cv2.blur(after - before, (5, 5))).max())
    if not peak > _MIN_PEAK_TO_NOISE * noise:
        return None
    # A Gaussian's area above half maximum is 2π ln 2 σ².
    radius = 2 * np.sqrt(np.count_nonzero(smooth > peak / 2) / (2 * np.pi * np.log(2)))
    if min(x, y, lit.shape[1] - 1 - x, lit.shape[0] - 1 - y) < radius / 2:
        return None
    near = lit[max(0, y - int(radius)) : y + int(radius) + 1, max(0, x - int(radius)) : x + int(radius) + 1]
    if np.count_nonzero(near == near.max()) >= _SATURATED_PIXELS:
        raise InputError("The spot saturates the camera. Lower --power-mw, or the exposure.")
    return _fit_gaussian(light, x, y, radius / 2, peak)


def _fit_gaussian(light: Array, x: int, y: int, sigma: float, peak: float) -> Spot | None:
    """Least-squares fit by the Gauss–Newton method. None if it diverges."""
    reach = round(3 * sigma) + 2
    height, width = light.shape
    window = np.s_[max(0, y - reach) : min(height, y + reach + 1), max(0, x - reach) : min(width, x + reach + 1)]
    (rows, columns), values = np.mgrid[window].reshape(2, -1), light[window].ravel()
    fit = np.array([x, y, sigma, peak])
    for _ in range(8):
        dx, dy = (columns - fit[0]) / fit[2], (rows - fit[1]) / fit[2]
        shape = np.exp(-(dx**2 + dy**2) / 2)
        slopes = np.vstack([fit[3] / fit[2] * shape * np.array([dx, dy, dx**2 + dy**2]), shape])
        step = np.linalg.lstsq(slopes @ slopes.T, slopes @ (values - fit[3] * shape))[0]
        fit += step / max(1, 2 * np.abs(step[:3]).max() / fit[2])  # at most half of σ at a time
    if not (fit[3] > 0 and np.hypot(fit[0] - x, fit[1] - y) < reach):
        return None
    return Spot(fit[:2], float(2 * np.pi * fit[3] * fit[2] ** 2), peak)
