"""Two spots that nearly coincide look like one elongated particle to the network. A fit can tell."""

import math

import numpy as np

from rtcontrol.analysis.particles import refine
from rtcontrol.analysis.particles.normalise import Normalised
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

_PRICE = 8.0  # the χ² by which two spots must win
_LONGEST = 2.2  # half the distance between them, in σ; any further apart, the network sees both


def as_two_spots(frame: Normalised, kind: int, shape: Array) -> tuple[Array, Array] | None:
    """Their shapes and report, if two spots explain this ellipse or rod down to the noise, and better."""
    sides = shape[[p.RADIUS, p.MINOR]]
    along, across = (sides / 2) ** 2 if kind == p.ELLIPSE else sides**2 / 3 + shape[p.BLUR] ** 2  # variances
    half = math.sqrt(max(along - across, 0))
    if not 0 < half < _LONGEST * math.sqrt(across):
        return None
    offset = half * np.array([math.cos(shape[p.ANGLE]), math.sin(shape[p.ANGLE])])
    spots = p.round_shapes(np.array([shape[:2] - offset, shape[:2] + offset]), 2 * math.sqrt(across))
    disc = [*shape[:2], half + 3 * math.sqrt(across)]
    two = refine.fit_in_discs(frame, np.full(2, p.SPOT), spots, np.array([disc, disc]), together=True)
    if not (two[:, refine.PEAK] > 0).all() or two[1, refine.MISFIT] > refine.EXPLAINED:
        return None
    one = refine.fit_in_discs(frame, np.array([kind]), shape[None].copy(), np.array([disc]))[0]
    return (spots, two) if (one[refine.MISFIT] - two[1, refine.MISFIT]) * one[refine.PIXELS] > _PRICE else None
