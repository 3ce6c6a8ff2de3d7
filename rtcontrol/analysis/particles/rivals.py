"""Where the network confuses two profiles, fit both to the same pixels and keep the better."""

import math

import numpy as np

from rtcontrol.analysis.particles import refine
from rtcontrol.analysis.particles.decode import Candidates
from rtcontrol.analysis.particles.normalise import Normalised
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

_FAINT = 14.0  # below this significance, the network sees only a Janus particle's bright arc
_ARC_PRICE = 7.0  # in χ²: the freedom of several tries must not win by chance
_ROD_PRICE = 8.0  # a rod that is blurred enough is an ellipse, so it must fit clearly better
_BLOBS = (p.SPOT, p.ELLIPSE, p.ROD)
_ARC_OFFSET = 0.75  # from a Janus particle's centre to that of its light, in radii

Rival = tuple[int, Array, float]  # a profile, its starting shape, and the χ² by which it must win


def reconsider(
    frame: Normalised, class_kinds: Array, labels: Array, found: Candidates, report: Array, kept: Array
) -> None:
    """Changes `labels`, the shapes and the report in place. Particles with close neighbours are left as they are."""
    kinds, shapes, fitted = class_kinds[labels], found.shapes, kept & (report[:, refine.PEAK] > 0)
    doubtful = fitted & ((kinds == p.ELLIPSE) | (kinds == p.ROD) | (report[:, refine.SIGNIFICANCE] < _FAINT))
    for n in np.flatnonzero(doubtful & (report[:, refine.NEIGHBOURS] <= 1)):
        rivals = _rivals(int(kinds[n]), shapes[n], report[n, refine.SIGNIFICANCE], class_kinds)
        if len(rivals) < 2:
            continue
        starts = np.array([shape for _, shape, _ in rivals])
        radius = 1.25 * (np.hypot(*(starts[:, :2] - shapes[n, :2]).T) + starts[:, p.RADIUS]).max() + 2
        if np.count_nonzero((np.hypot(*(shapes[:, :2] - shapes[n, :2]).T) < radius + shapes[:, p.RADIUS]) & fitted) > 1:
            continue
        discs = np.tile([*shapes[n, :2], radius], (len(rivals), 1))
        fits = refine.fit_separately(frame, np.array([kind for kind, _, _ in rivals]), starts, discs)
        # Where no profile fits within the noise, differences in χ² are that much less telling.
        misfit = np.where(fits[:, refine.PEAK] > 0, fits[:, refine.MISFIT], np.inf)
        if math.isfinite(misfit.min()):
            best = int(
                (misfit / max(1.0, misfit.min() / (math.pi * radius**2)) + [each[2] for each in rivals]).argmin()
            )
            if best:
                labels[n] = np.where(class_kinds == rivals[best][0], found.class_odds[n], -1).argmax()
                shapes[n], report[n] = starts[best], fits[best]


def _rivals(kind: int, shape: Array, significance: float, class_kinds: Array) -> list[Rival]:
    """The network's own choice comes first."""
    rivals: list[Rival] = [(kind, shape, 0.0)]
    other = p.ROD if kind == p.ELLIPSE else p.ELLIPSE
    if kind in (p.ELLIPSE, p.ROD) and other in class_kinds:
        start = shape.copy()
        start[[p.RADIUS, p.MINOR]] *= 0.7 if other == p.ROD else 1.3
        start[p.BLUR] = max(1.0, 0.4 * start[p.MINOR])
        rivals.append((other, start, _ROD_PRICE if other == p.ROD else -_ROD_PRICE))
    if kind in _BLOBS and significance < _FAINT and shape[p.RADIUS] > 5 and p.JANUS in class_kinds:
        turns = np.arange(6) / 6 if kind == p.SPOT else np.array([0.25, 0.75])
        for heading in shape[p.ANGLE] + 2 * np.pi * turns:
            radius = max(6.0, 0.85 * shape[p.RADIUS])
            start = p.round_shapes(shape[None, :2], radius, 0.3 * radius)[0]
            start[:2] -= _ARC_OFFSET * radius * np.array([math.cos(heading), math.sin(heading)])
            start[p.ANGLE] = heading
            rivals.append((p.JANUS, start, _ARC_PRICE))
    return rivals
