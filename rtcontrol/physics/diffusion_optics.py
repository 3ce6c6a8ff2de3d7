"""The image of a fluorescent bead at any depth, as a radial table: a Gaussian, or rays traced through one lens."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import i0e

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

SHAPES = ("gaussian", "defocused")
PIXEL_UM = 0.185  # 7.4 µm behind a 40× objective
DEPTH_UM = 100.0  # of the chamber, with the paraxial focus in its middle

_FOCAL_UM, _MAGNIFICATION, _NA, _GLASS_INDEX, _BEAD_UM = 350.0, 40.0, 0.65, 1.5, 0.4
_REACH_PX = 56  # beyond it lies only a haze, which is the same everywhere in a field of many beads
_PER_PX, _DEPTHS, _RAYS = 8, 401, 20_000


@dataclass(frozen=True)
class BeadImage:
    table: Array  # (depths, radii) from the bottom of the chamber to its top; the brightest value is 1

    @property
    def reach_px(self) -> float:
        return float(self.table.shape[1] - 2) / _PER_PX

    def draw(self, light: Array, positions_px: Array, depths_um: Array, peak: float) -> None:
        """Add beads to a float32 image. Positions are (n, 2), x first."""
        planes = (depths_um / DEPTH_UM + 0.5) * (len(self.table) - 1)
        _draw(light, self.table, positions_px, planes, peak, self.reach_px)


@cache
def bead_image(shape: str, diameter_px: float = 6.0) -> BeadImage:
    """The radial table of a bead. A Gaussian's diameter is measured at e⁻² of its peak, at every depth."""
    if shape == "gaussian":
        radii = np.arange(math.ceil(1.1 * diameter_px * _PER_PX) + 2) / _PER_PX
        return BeadImage(np.tile(np.exp(-8 * (radii / diameter_px) ** 2), (2, 1)).astype(np.float32))
    radii = np.arange(_REACH_PX * _PER_PX + 2) / _PER_PX
    # An isotropic source sends equal power into equal steps of the cosine. Steps of the angle resolve the axis better.
    angles = (np.arange(_RAYS) + 0.5) / _RAYS * math.asin(_NA)
    rings = np.zeros((_DEPTHS, len(radii)))
    for ring, depth_um in zip(rings, np.linspace(-DEPTH_UM / 2, DEPTH_UM / 2, _DEPTHS), strict=True):
        at = np.abs(landing_px(angles, depth_um)) * _PER_PX
        below, share, power = np.minimum(at, len(radii)).astype(int), at % 1, np.sin(angles)
        for bins, weights in ((below, power * (1 - share)), (below + 1, power * share)):
            ring += np.bincount(bins, weights, len(radii))[: len(radii)]
    # Each ring of rays is blurred by the bead's own disc and by the pixel.
    variance = (_BEAD_UM / PIXEL_UM / 4) ** 2 + 1 / 12
    blur = np.exp(-((radii[:, None] - radii) ** 2) / (2 * variance)) * i0e(radii[:, None] * radii / variance)
    table = rings @ blur * np.sin(np.pi / 2 * np.clip((1 - radii / _REACH_PX) / 0.35, 0, 1)) ** 2
    return BeadImage((table / table.max()).astype(np.float32))


def landing_px(angles: Array, depth_um: float) -> Array:
    """Where rays from a point on the axis meet the sensor, after Snell's law at both faces of a thin biconvex lens.

    Its spherical aberration makes a bright core in a ring on one side of the focus, and a soft blob on the other.
    """
    height_um = (_FOCAL_UM * (1 + 1 / _MAGNIFICATION) + depth_um) * np.tan(angles)
    tilt = np.arctan(height_um / (2 * _FOCAL_UM * (_GLASS_INDEX - 1)))
    inside = np.arcsin(np.sin(angles + tilt) / _GLASS_INDEX) - tilt
    leaving = np.arcsin(np.clip(_GLASS_INDEX * np.sin(inside - tilt), -1, 1)) + tilt
    landing_um = height_um + _FOCAL_UM * (_MAGNIFICATION + 1) * np.tan(leaving)
    return np.asarray(landing_um / _MAGNIFICATION / PIXEL_UM)


@compiled
def _draw(light: Array, table: Array, positions: Array, planes: Array, peak: float, reach: float) -> None:
    rows, columns = light.shape
    for n in range(len(positions)):
        x, y = positions[n]
        if not (-reach < x < columns + reach and -reach < y < rows + reach):
            continue
        plane = min(max(int(planes[n]), 0), len(table) - 2)
        profile = peak * (table[plane] + (planes[n] - plane) * (table[plane + 1] - table[plane]))
        for row in range(max(0, math.ceil(y - reach)), min(rows, math.floor(y + reach) + 1)):
            half = math.sqrt(max(reach * reach - (row - y) ** 2, 0.0))
            for column in range(max(0, math.ceil(x - half)), min(columns, math.floor(x + half) + 1)):
                at = math.sqrt((column - x) ** 2 + (row - y) ** 2) * _PER_PX
                below = np.uint64(at)
                inner = profile[below]
                light[row, column] += inner + (at - below) * (profile[below + np.uint64(1)] - inner)
