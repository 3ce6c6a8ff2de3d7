"""Measure in the frame what an external detector does not give: size, contrast, intensity and a refined centre."""

import math

import numpy as np

from rtcontrol.analyses.particles import rows, symmetry
from rtcontrol.analyses.particles.normalise import interpolate
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

ASSUMED_ERROR_PX = 0.5
_RINGS, _REACH_PX = 32, 48.0
_DIRECTIONS = np.exp(2j * np.pi * np.arange(12) / 12)
_CONTRAST_LOGIT = 10.0
_ROUNDS, _CONVERGED_PX = 12, 0.03


@compiled
def measure(image: Array, found: Array, refine: bool) -> None:
    """Fill the rows' contrasts and intensities, and their radii and errors where those are NaN."""
    profile, samples = np.empty(_RINGS), np.empty(len(_DIRECTIONS))
    for row in found:
        has_size = row[p.RADIUS] > 0
        step = (1.6 * row[p.RADIUS] + 3 if has_size else _REACH_PX) / _RINGS
        peak, edge, height = _radial_profile(image, row, step, profile, samples)
        if not has_size and edge < _RINGS / 4:  # again, with finer rings
            step = max(step * edge * 2.5, 6.0) / _RINGS
            peak, edge, height = _radial_profile(image, row, step, profile, samples)
        is_hollow = abs(profile[0]) < abs(height) / 2
        if not has_size:
            row[p.RADIUS] = max(step * (peak if is_hollow else edge), 1.0)
        row[p.MINOR] = row[p.MINOR] if row[p.MINOR] > 0 else row[p.RADIUS]
        row[rows.CONTRAST], row[rows.INTENSITY] = math.copysign(_CONTRAST_LOGIT, height), abs(height)
        row[rows.ERROR] = row[rows.ERROR] if row[rows.ERROR] > 0 else ASSUMED_ERROR_PX
        if refine:
            outer = max(step * edge, row[p.RADIUS], 3.0)
            if is_hollow and row[p.MINOR] > 0.8 * row[p.RADIUS]:  # this allows a ring to be brighter on one side
                x, y, error = symmetry.centre(image, row[p.X], row[p.Y], 0.0, outer, np.inf)
            else:
                x, y, error = _point_symmetry_centre(image, row[p.X], row[p.Y], outer)
            if error < ASSUMED_ERROR_PX and math.hypot(x - row[p.X], y - row[p.Y]) < outer / 2 + 1:
                row[p.X], row[p.Y], row[rows.ERROR] = x, y, error


@compiled
def _radial_profile(image: Array, row: Array, step: float, profile: Array, samples: Array) -> tuple[int, float, float]:
    """Fill `profile`, relative to the background. Returns its peak's ring, its edge in rings, and its signed height.

    Each ring takes the middle half of its samples, so that neighbours have little effect. The edge is at 2σ.
    """
    for ring in range(_RINGS):
        for n, direction in enumerate(_DIRECTIONS):
            x, y = row[p.X] + ring * step * direction.real, row[p.Y] + ring * step * direction.imag
            samples[n] = interpolate(image, x, y)
        profile[ring] = _interquartile_mean(samples)
    samples[:8] = profile[-8:]
    profile -= _interquartile_mean(samples[:8])
    peak = 0
    for ring in range(_RINGS - 8):
        peak = ring if abs(profile[ring]) > abs(profile[peak]) else peak
    height, edge = profile[peak], peak + 1
    while edge < _RINGS - 1 and profile[edge] * height > math.exp(-2) * height**2:
        edge += 1
    overshoot = (math.exp(-2) * height - profile[edge]) / (profile[edge - 1] - profile[edge] + 1e-30)
    return peak, edge - min(max(overshoot, 0.0), 1.0), height


@compiled
def _interquartile_mean(values: Array) -> float:
    """Sorts `values` in place."""
    for n in range(1, len(values)):
        value, at = values[n], n
        while at and values[at - 1] > value:
            values[at], at = values[at - 1], at - 1
        values[at] = value
    quarter = len(values) // 4
    return float(values[quarter:-quarter].mean())


@compiled
def _point_symmetry_centre(image: Array, x: float, y: float, outer: float) -> tuple[float, float, float]:
    """The point about which a half turn changes the image least, and its standard error. By Gauss–Newton."""
    reach, error = min(int(outer), int(_REACH_PX)), np.inf
    patch = np.empty((2 * reach + 3, 2 * reach + 3), np.float32)
    for _ in range(_ROUNDS):
        for v in range(len(patch)):
            for u in range(len(patch)):
                patch[v, u] = interpolate(image, x + u - reach - 1, y + v - reach - 1)
        turned, xx, xy, yy, along_x, along_y, squares, count = patch[::-1, ::-1], 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0
        for v in range(1, reach + 2):
            for u in range(1, len(patch) - 1):
                if (u - reach - 1) ** 2 + (v - reach - 1) ** 2 <= outer**2:
                    residual = patch[v, u] - turned[v, u]
                    dx = (patch[v, u + 1] - patch[v, u - 1] + turned[v, u + 1] - turned[v, u - 1]) / 2
                    dy = (patch[v + 1, u] - patch[v - 1, u] + turned[v + 1, u] - turned[v - 1, u]) / 2
                    xx, xy, yy, count = xx + dx * dx, xy + dx * dy, yy + dy * dy, count + 1
                    along_x, along_y, squares = along_x + dx * residual, along_y + dy * residual, squares + residual**2
        inverse = 1 / (xx * yy - xy * xy + 1e-30)
        dx, dy = (xy * along_y - yy * along_x) * inverse, (xy * along_x - xx * along_y) * inverse
        # Interpolation halves the variance of the noise, on average.
        x, y, error = x + dx, y + dy, math.sqrt(squares / count * (xx + yy) * inverse) + 1e-3
        if math.hypot(dx, dy) < _CONVERGED_PX:
            return x, y, error if xx + yy > 0 else np.inf
    return x, y, np.inf
