"""The reviewer network's input for each candidate: its measurements, the background texture and its neighbours.

From these the network learns that a faint spot among many similar ones is a particle. It also learns to reject a single
spot on a textured background, a second box on one rod, and the dark gap between three droplets.
"""

import math

import cv2
import numpy as np

from rtcontrol.analyses.particles import refine, rows
from rtcontrol.analyses.particles.neighbours import cell_list, nearest
from rtcontrol.analyses.particles.normalise import CELL_PX, NOISE, halved, interpolate
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

CHANNELS, NEIGHBOURS = 19, 16
PRESENCE = 0  # the channel that has a neighbour's weight, and the candidate's own logit
_REACH_PX = 192.0


def measure_texture(quartered: Array) -> Array:
    """(3, cell rows, cell columns): texture at bins of 4, 8 and 16 px within about 64 px, as noise per pixel."""
    cells = np.zeros((len(quartered) // 4, quartered.shape[1] // 4, 3), np.float32)
    for level, image in enumerate((quartered, eighths := halved(quartered), halved(eighths))):
        _add_roots(cv2.Sobel(image, -1, 2, 2, ksize=3), level, cells)
    cells[..., 1:] = cv2.blur(cells, (3, 3))[..., 1:]
    return np.square(cv2.blur(cv2.medianBlur(cells, 5), (3, 3)).transpose(2, 0, 1), order="C")


@compiled
def _add_roots(differences: Array, level: int, cells: Array) -> None:
    """Fill a channel of `cells` with the mean of √|difference|, scaled so that its square is noise per pixel."""
    shift = 2 - level
    weight = np.float32(2 ** (level / 2) / 4**shift)
    for y in range(len(differences)):
        for x in range(differences.shape[1]):
            cells[y >> shift, x >> shift, level] += weight * np.sqrt(abs(differences[y, x]))


@compiled
def features(found: Array, wanted: int, around: Array, texture: Array, height: int, width: int) -> Array:
    """(CHANNELS, wanted, 1 + NEIGHBOURS): features of the first `wanted` rows, and of each of their neighbours."""
    out = np.zeros((CHANNELS, len(found), 1 + NEIGHBOURS), np.float32)
    for n, row in enumerate(found):
        own, noise, fit = out[:, n, 0], around[n, NOISE] + 1e-4 * abs(row[rows.INTENSITY]) + 1e-30, row[rows.REPORT :]
        radius, kind = row[p.RADIUS], row[rows.KIND]
        own[0], own[1], own[2] = row[rows.UNREVIEWED], math.log(radius) - 2, math.log(row[p.MINOR] / radius)
        own[3], own[4] = math.log(row[rows.ERROR] / radius) / 2 + 1.5, min(abs(row[rows.CONTRAST]), 6.0) / 3 - 1
        own[5], own[6], own[7] = math.asinh(row[rows.INTENSITY] / noise) - 2, kind == p.SPOT, kind == p.BEAD
        own[8] = kind == p.RING or kind == p.JANUS
        if fit[refine.PEAK] > 0 and math.isfinite(fit[refine.CHI2]):
            own[9], own[10] = 1, min(fit[refine.SIGNIFICANCE], 14.0) / 2 - 4
            own[11] = min(math.log(fit[refine.SIGNIFICANCE] + 1), 7.0) - 2.5
            own[12] = min(math.log(fit[refine.CHI2] + 0.1), 4.0)
        x, y = (row[p.X] + 0.5) / CELL_PX - 0.5, (row[p.Y] + 0.5) / CELL_PX - 0.5
        for scale in range(3):
            own[13 + scale] = min(math.log(interpolate(texture[scale], x, y) / noise + 0.3), 6.0)
        own[16] = min(min(row[p.X], row[p.Y], width - 1 - row[p.X], height - 1 - row[p.Y]) / radius, 1.5) - 1
        # The significance relative to the background texture at the candidate's own size.
        at = min(max(math.log2(row[p.MINOR] / 3), 0.0), 1.999)
        own_texture = own[13 + int(at)] + (at - int(at)) * (own[14 + int(at)] - own[13 + int(at)])
        own[17] = min(max(2 * (own[11] - own_texture + 0.8), -3.0), 3.0) * own[9]
    cells, near = cell_list(found), np.empty(len(found), np.int64)
    for n, row in enumerate(found[:wanted]):
        count, slot = nearest(found, cells, row[p.X], row[p.Y], NEIGHBOURS + 1, near), 1
        for m in near[:count]:
            other = found[m]
            distance = math.hypot(other[p.X] - row[p.X], other[p.Y] - row[p.Y])
            if m == n or distance >= _REACH_PX or slot > NEIGHBOURS:
                continue
            link, slot = out[:, n, slot], slot + 1
            direction = math.atan2(other[p.Y] - row[p.Y], other[p.X] - row[p.X])
            mine, theirs = _extent(row, direction), _extent(other, direction)
            link[PRESENCE] = min(3 - 3 * distance / _REACH_PX, 1.0) / (1 + math.exp(-2 - other[rows.UNREVIEWED]))
            link[1], link[2] = (
                min(other[rows.UNREVIEWED], 9.0) / 3,
                math.tanh((other[rows.UNREVIEWED] - row[rows.UNREVIEWED]) / 2),
            )
            link[3], link[4] = min(distance / mine, 3.0) - 2, min(distance / theirs, 3.0) - 2
            link[5], link[6] = math.log(distance / (mine + theirs) + 0.1), 2 * math.log(other[p.RADIUS] / row[p.RADIUS])
            link[7], link[8] = abs(link[6]), math.tanh(row[rows.CONTRAST] / 2) * math.tanh(other[rows.CONTRAST] / 2)
            link[9], link[10] = out[5, m, 0] - out[5, n, 0], other[rows.LABEL] == row[rows.LABEL]
            link[11], link[12], link[13], link[14] = abs(link[9]), out[10, m, 0], out[11, m, 0], out[2, m, 0]
            link[15], link[16], link[17] = out[12, m, 0], out[8, m, 0], out[17, m, 0]
            # A side lobe has a mirror image on the other side of its particle.
            x, y = 2 * other[p.X] - row[p.X], 2 * other[p.Y] - row[p.Y]
            for twin in near[: count if distance < 3 * (mine + theirs) else 0]:
                if twin != m and twin != n:
                    miss = math.hypot(found[twin, p.X] - x, found[twin, p.Y] - y) / (1 + 0.3 * distance)
                    link[18] = max(link[18], 2 * (1 - miss) * (abs(out[5, twin, 0] - out[5, n, 0]) < 0.7))
    return out[:, :wanted]


@compiled
def _extent(row: Array, direction: float) -> float:
    turn = direction - row[p.ANGLE]
    return 1 / math.hypot(math.cos(turn) / row[p.RADIUS], math.sin(turn) / row[p.MINOR])
