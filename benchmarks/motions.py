"""Simulated particle motion with true identities, for evaluating a linker."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from rtcontrol.analyses.particles.detector import Detections
from rtcontrol.analyses.particles.linking import Linker
from rtcontrol.interfaces.arrays import Array

_ERROR_PX = 0.1
Flow = Callable[[Array], Array]  # positions to velocities, in units of the field's side and the top speed


def _vortex(places: Array) -> Array:
    """A Lamb–Oseen vortex, with a core of a quarter of the field."""
    offsets = (places - 0.5) / 0.25
    squared = np.square(offsets).sum(axis=1, keepdims=True) + 1e-9
    return np.asarray(offsets[:, ::-1] * (-1, 1) * (1 - np.exp(-squared)) / squared / 0.638)


def _channel(places: Array) -> Array:
    return np.column_stack([np.maximum(4 * places[:, 1] * (1 - places[:, 1]), 0), 0 * places[:, 0]])


def _uniform(places: Array) -> Array:
    return np.broadcast_to((0.8, 0.6), places.shape)


class Motion(NamedTuple):
    """Lengths are in pixels, and times in frames. Each particle gets one of `steps`, the RMS of its random step."""

    steps: Sequence[float]
    flow: Flow = _uniform
    speed: float = 0.0
    swimming: float = 0.0  # run-and-tumble speed, with a tumble in one frame of ten
    spacing: float = 30.0  # the square root of the area per particle
    diameter: float = 12.0  # the minimum distance between centres


MOTIONS = {
    "Brownian": Motion((3,)),
    "uniform flow of 12 px": Motion((1.5,), speed=12),
    "vortex of 12 px": Motion((1.5,), _vortex, 12),
    "channel of 12 px": Motion((1.5,), _channel, 12),
    "dense channel of 12 px": Motion((1.5,), _channel, 12, spacing=16, diameter=8),
    "stuck, slow and fast": Motion((0, 1, 4)),
    "stuck in a channel": Motion((0, 1.5, 1.5), _channel, 12),
    "run and tumble at 6 px": Motion((1,), swimming=6),
    "Brownian, a quarter of the spacing": Motion((7.5,)),
}


def simulate(motion: Motion, seed: int, frames: int = 40, side: int = 512) -> Iterator[tuple[Array, Array]]:
    """Yield each frame's ids and measured positions of the particles in view. The sample extends beyond it."""
    rng = np.random.default_rng(seed)
    margin = 30 + frames * motion.speed * (motion.flow is not _vortex) + 4 * motion.swimming
    count = round(((side + 2 * margin) / motion.spacing) ** 2)
    places, steps = rng.uniform(-margin, side + margin, (count, 2)), rng.choice(motion.steps, (count, 1))
    headings, free = rng.uniform(0, 2 * np.pi, count), np.ones((count, 1), bool)
    for frame in range(-5, frames):
        if frame >= 0:
            free = steps > 0
            midway = places + motion.speed * motion.flow(places / side) / 2
            headings = np.where(rng.random(count) < 0.1, rng.uniform(0, 7, count), headings + rng.normal(0, 0.1, count))
            own = motion.swimming * np.column_stack([np.cos(headings), np.sin(headings)])
            places += free * (
                motion.speed * motion.flow(midway / side) + own + rng.normal(0, steps / 2**0.5, own.shape)
            )
        for _ in range(3):
            a, b = KDTree(places).query_pairs(motion.diameter, output_type="ndarray").T
            apart = places[b] - places[a]
            push = apart * (motion.diameter / np.hypot(*apart.T)[:, None] - 1) / np.maximum(1.0 * free[a] + free[b], 1)
            np.add.at(places, np.append(b, a), np.vstack([push * free[b], -push * free[a]]))
        if frame >= 0:
            seen = rng.permutation(np.flatnonzero(((places >= 0) & (places < side)).all(axis=1)))
            yield seen, places[seen] + rng.normal(0, _ERROR_PX, (len(seen), 2))


def as_detections(centres: Array, radius_px: float = 4.0) -> Detections:
    """Particles that all look alike."""
    ones = np.ones(len(centres))
    return Detections(
        centres, 0 * ones.astype(int), radius_px * ones, np.nan * ones, ones, _ERROR_PX * ones, ones, ones
    )


def link(frames: Sequence[Array], side: int = 512) -> list[Array]:
    """The ids that `rtcontrol track` would give these places."""
    linker, found = Linker(1, (side, side)), [as_detections(each) for each in frames]
    linker.prepare(found[: Linker.FIRST_FRAMES], range(len(found[: Linker.FIRST_FRAMES])))
    return [linker.link(each).ids for each in found]


def linked_share(truth: Sequence[Array], ids: Sequence[Array]) -> float:
    """The fraction of true frame-to-frame links that kept their id."""
    kept = []
    for n in range(len(truth) - 1):
        _, before, after = np.intersect1d(truth[n], truth[n + 1], return_indices=True)
        kept.append(ids[n][before] == ids[n + 1][after])
    return float(np.concatenate(kept).mean())
