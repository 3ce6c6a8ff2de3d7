"""Test scenes with ground truth. Their layout code and seeds differ from training's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtr

from rtcontrol.analyses.particles.spec import ParticleClass
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles.scenes import Scene
from rtcontrol_models.particles.shapes import log_uniform

SIDE_PX = 416
_LEVEL, _NOISE = 1000.0, 20.0  # in counts of a 16-bit camera


class Species(NamedTuple):
    label: int
    kind: int
    radius_px: tuple[float, float]
    blur_px: float | None = None  # by default in proportion to the radius


# Radii that fit the grid of `scattered`, by profile: spots from s = 2 px, beads from 8 px across.
_RADIUS_PX = ((4, 10), (6, 22), (7, 18), (7, 16), (9, 22), (4, 22))
_BLUR = ((0, 0), (0.12, 0.25), (0.15, 0.34), (0, 0), (0.06, 0.1), (0.15, 0.25))  # blur / radius
_ASPECT = ((1, 1), (1, 1), (1, 1), (0.35, 0.6), (0.18, 0.35), (1, 1))
_AUTHORS = {p.SPOT: (8.0, None), p.RING: (8.0, 2.0), p.JANUS: (9.0, 3.0)}  # radius and blur


def usual_species(classes: Sequence[ParticleClass]) -> list[Species]:
    """Each class that has a profile, at ordinary sizes within those that it was trained on."""
    species = []
    for label, each in enumerate(classes):
        if each.profile:
            kind = p.PROFILES.index(each.profile)
            low, high = np.clip(_RADIUS_PX[kind], *each.radius_px) if _overlap(kind, each) else each.radius_px
            species.append(Species(label, kind, (low, high)))
    return species


def _overlap(kind: int, each: ParticleClass) -> bool:
    return _RADIUS_PX[kind][0] < each.radius_px[1] and each.radius_px[0] < _RADIUS_PX[kind][1]


def authors_species(classes: Sequence[ParticleClass]) -> list[Species]:
    """Spot, ring and Janus particle at the paper's sizes, for the classes that cover them."""
    return [
        Species(label, kind, (radius, radius), blur)
        for label, each in enumerate(classes)
        for kind, (radius, blur) in _AUTHORS.items()
        if each.profile == p.PROFILES[kind] and each.radius_px[0] <= radius <= each.radius_px[1]
    ]


def scattered(rng: np.random.Generator, species: Sequence[Species], snr: float, across: int = 6) -> Scene:
    """A grid of `across` × `across` particles that do not touch."""
    centres = _grid(rng, across, 8.0)
    chosen = [species[n] for n in rng.integers(len(species), size=len(centres))]
    return _photograph(rng, chosen, _shapes(rng, chosen, centres), np.full(len(centres), snr))


def pairs(rng: np.random.Generator, species: Species, snr: float, separation: float, dimmer: float = 1.0) -> Scene:
    """Nine pairs, `separation` diameters apart. The second of each has `snr`; the first is `dimmer` times brighter."""
    middles = _grid(rng, 3, 8.0)
    shapes = np.repeat(_shapes(rng, [species] * len(middles), middles), 2, axis=0)
    turn = rng.uniform(0, 2 * np.pi, len(middles))
    half = separation * shapes[::2, p.RADIUS, None] * np.column_stack([np.cos(turn), np.sin(turn)])
    shapes[::2, :2] -= half
    shapes[1::2, :2] += half
    return _photograph(rng, [species] * len(shapes), shapes, np.tile([dimmer * snr, snr], len(middles)))


def chains(rng: np.random.Generator, species: Species, snr: float) -> Scene:
    """Three winding chains of seven equal particles, each touching the next."""
    rows = []
    for y in (np.arange(3) + 0.5) * SIDE_PX / 3:
        shapes = np.repeat(_shapes(rng, [species], np.array([[50.0, y]]) + rng.uniform(-4, 4, 2)), 7, axis=0)
        turn = rng.uniform(0, 0.9, 6) * (-1) ** np.arange(6)
        shapes[1:, :2] += np.cumsum(2 * shapes[0, p.RADIUS] * np.column_stack([np.cos(turn), np.sin(turn)]), axis=0)
        rows.append(shapes)
    return _photograph(rng, [species] * 21, np.vstack(rows), snr * rng.uniform(1, 1.5, 21))


def monolayer(rng: np.random.Generator, species: Species, filled: bool = False, snr: float = 15) -> Scene:
    """A slightly disordered crystal of touching particles over the whole frame. `filled` makes spots flat discs."""
    radius, turn = rng.uniform(*species.radius_px), np.exp(1j * rng.uniform(0, np.pi))
    pitch = 2.1 * radius * (1.15 if species.kind == p.RING else 1)
    across, up = np.indices((2 * round(SIDE_PX / pitch),) * 2).reshape(2, -1) - SIDE_PX / pitch
    sites = pitch * turn * (across + up * np.exp(1j * np.pi / 3))
    centres = np.column_stack([sites.real, sites.imag]) + rng.normal(SIDE_PX / 2, 0.02 * pitch, (len(sites), 2))
    centres = centres[(np.abs(centres - SIDE_PX / 2) < SIDE_PX / 2 + pitch).all(axis=1)]
    shapes = p.round_shapes(centres, radius * rng.uniform(0.95, 1, len(centres)), max(1, 0.12 * radius))
    heights = snr * rng.uniform(0.8, 1.2, len(centres))
    scene = _photograph(rng, [species] * len(centres), shapes, heights * (not filled))
    if filled:
        distances, owners = KDTree(centres).query(np.indices(scene.frame.shape)[::-1].transpose(1, 2, 0))
        discs = _NOISE * heights[owners] * ndtr(shapes[owners, p.RADIUS] - distances)
        scene = scene._replace(frame=scene.frame + discs.round().astype(np.uint16))
    return scene._replace(optional=(np.abs(centres - SIDE_PX / 2) > SIDE_PX / 2 - radius).any(axis=1))


def empty(rng: np.random.Generator, hot_pixels: int = 0, glare: bool = False) -> Scene:
    """No particles: noise, hot pixels, and glare that saturates a part of the field."""
    frame, labels, shapes, *_ = _photograph(rng, [], p.round_shapes(np.zeros((0, 2)), 1), np.zeros(0))
    light = frame.astype(np.float32)
    light[rng.integers(SIDE_PX, size=hot_pixels), rng.integers(SIDE_PX, size=hot_pixels)] += log_uniform(
        rng, 100, 4000, hot_pixels
    )
    if glare:
        blob = p.round_shapes(rng.uniform(0, SIDE_PX, (1, 2)), rng.uniform(80, 250))
        p.draw(light, np.array([p.SPOT]), blob, np.array([rng.uniform(4000, 12000)], np.float32))
    return Scene(np.minimum(light, 4095).astype(np.uint16), labels, shapes)


def _grid(rng: np.random.Generator, across: int, jitter_px: float) -> Array:
    lines = (np.arange(across) + 0.5) * SIDE_PX / across
    return np.dstack(np.meshgrid(lines, lines)).reshape(-1, 2) + rng.uniform(-jitter_px, jitter_px, (across**2, 2))


def _shapes(rng: np.random.Generator, species: Sequence[Species], centres: Array) -> Array:
    shapes = p.round_shapes(centres, 1)
    for shape, each in zip(shapes, species, strict=True):
        shape[p.RADIUS] = radius = rng.uniform(*each.radius_px)
        shape[p.MINOR] = radius * rng.uniform(*_ASPECT[each.kind])
        shape[p.BLUR] = each.blur_px or max(1.0, radius * rng.uniform(*_BLUR[each.kind]))
        shape[p.ANGLE], shape[p.RIM] = rng.uniform(-np.pi, np.pi), rng.uniform(0.4, 1)
    return shapes


def _photograph(rng: np.random.Generator, species: Sequence[Species], shapes: Array, snr: Array) -> Scene:
    light = rng.standard_normal((SIDE_PX, SIDE_PX), np.float32)
    p.draw(light, np.array([each.kind for each in species], int), shapes, snr.astype(np.float32))
    frame = np.clip(np.round(_LEVEL + _NOISE * light), 0, 65535).astype(np.uint16)
    return Scene(frame, np.array([each.label for each in species], int), shapes)
