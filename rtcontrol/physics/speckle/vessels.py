"""Maps of laminar flow: a straight microfluidic channel, and a tree of vessels."""

from dataclasses import dataclass

import numpy as np

from rtcontrol.interfaces.arrays import Array

PIXEL_UM, DEPTH_UM = 1.56, 75.0  # of the paper's rig and chip
_MIN_RADIUS_PX = 3.0  # radius


def mean_speed_mm_s(flow_ul_min: float, width_um: float, depth_um: float = DEPTH_UM) -> float:
    return flow_ul_min * 1e6 / 60 / (width_um * depth_um)


def channel(shape: tuple[int, ...], through_px: tuple[float, float], angle: float, width_px: float) -> Array:
    """The speed relative to the channel's mean speed: a parabola between the walls, and 0 outside."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    across = ((y - through_px[1]) * np.cos(angle) - (x - through_px[0]) * np.sin(angle)) / (width_px / 2)
    return np.asarray(1.5 * np.maximum(1 - across**2, 0), np.float32)


@dataclass(frozen=True)
class Vessel:
    path_px: Array  # (points, 2): x and y along its axis
    radius_px: float
    parent: int  # its index in the tree; −1 for the trunk
    share: float  # fraction of the trunk's flow


def tree(start_px: tuple[float, float], angle: float, radius_px: float, rng: np.random.Generator) -> list[Vessel]:
    """A random vessel tree, parents first. At a fork the cubed radii add up, as the flows do (Murray's law)."""
    vessels: list[Vessel] = []
    waiting = [(np.array(start_px), angle, 1.0, -1)]
    while waiting:
        start, heading, share, parent = waiting.pop(0)
        radius = radius_px * share ** (1 / 3)
        headings = heading + np.cumsum(rng.normal(0, 0.13, 5))
        steps = rng.uniform(0.6, 1.0) * (radius + 6) * np.column_stack([np.cos(headings), np.sin(headings)])
        path = np.vstack([start, start + np.cumsum(steps, axis=0)])
        vessels.append(Vessel(path, radius, parent, share))
        split, side = rng.uniform(0.12, 0.45), rng.choice([-1, 1])
        for part, turn in ((split, side * (1.3 - 1.3 * split)), (1 - split, -side * split)):
            if radius * part ** (1 / 3) >= max(_MIN_RADIUS_PX, radius_px / 4):
                waiting.append((path[-1], headings[-1] + turn, share * part, len(vessels) - 1))
    return vessels


def paint(shape: tuple[int, int], vessels: list[Vessel]) -> tuple[Array, Array]:
    """The speed relative to the trunk's mean speed, and the index of the vessel at each pixel, or −1."""
    speeds, owners = np.zeros(shape, np.float32), np.full(shape, -1)
    for number, vessel in enumerate(vessels):
        low = np.clip(vessel.path_px.min(axis=0) - vessel.radius_px, 0, shape[::-1]).astype(int)
        high = np.clip(vessel.path_px.max(axis=0) + vessel.radius_px + 1, 0, shape[::-1]).astype(int)
        if (high <= low).any():
            continue
        box = np.s_[low[1] : high[1], low[0] : high[0]]
        points = np.arange(low[0], high[0]) + 1j * np.arange(low[1], high[1])[:, None]
        corners = (vessel.path_px @ (1, 1j))[:, None, None]
        offsets, pieces = points - corners[:-1], np.diff(corners, axis=0)
        distance = np.abs(offsets - pieces * (offsets / pieces).real.clip(0, 1)).min(axis=0)
        speed = 1.5 * vessel.share ** (1 / 3) * (1 - (distance / vessel.radius_px) ** 2)
        owners[box][speed > speeds[box]] = number
        speeds[box] = np.maximum(speeds[box], speed)
    return speeds, owners
