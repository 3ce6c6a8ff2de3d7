"""Where the network confuses two profiles, fit both to the same pixels and keep the better."""

from typing import NamedTuple

import numpy as np

from rtcontrol.analysis.particles import refine
from rtcontrol.analysis.particles.decode import Candidates
from rtcontrol.analysis.particles.evidence import SURE
from rtcontrol.analysis.particles.normalise import Normalised
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

_FAINT = 12.0  # below this significance, the network may see only a Janus particle's bright arc
_ARC_RADII_PX = (8.0, 11.0, 15.0)
_ARC_OFFSET = 0.7  # from a Janus particle's centre to that of its light, in radii
_ARC_PRICE = 2.0  # in χ²: the freedom of several tries must not win by chance
_ARC_PRICE_FOR_A_SPOT = 13.0
_ROD_PRICE = 8.0  # a rod that is blurred enough is an ellipse, so it must fit clearly better
_SPOT_FAVOUR = 3.0
_SURE_OF_ITS_CLASS = 0.9
_SAME_PLACE_PX, _CLEAR_LEAD = 3.5, 5.0


class _Rival(NamedTuple):
    kind: int
    shape: Array
    price: float  # the χ² by which it must win


def first_labels(found: Candidates, class_kinds: Array) -> Array:
    """The network's classes, with the benefit of the doubt going to the simplest: noise makes any faint spot oval."""
    favoured = (class_kinds == p.SPOT) & (found.logits[:, None] < SURE)
    labels: Array = (found.class_odds * np.where(favoured, _SPOT_FAVOUR, 1)).argmax(axis=1)
    spots = class_kinds[labels] == p.SPOT
    found.shapes[spots, p.RADIUS] = np.sqrt(found.shapes[spots, p.RADIUS] * found.shapes[spots, p.MINOR])
    return labels


def reconsider(
    frame: Normalised, class_kinds: Array, labels: Array, found: Candidates, report: Array, kept: Array
) -> None:
    """Changes `labels`, the shapes, the report and `kept` in place. It leaves crowded particles as they are."""
    kinds, shapes = class_kinds[labels], found.shapes
    doubtful = (kinds == p.ELLIPSE) | (kinds == p.ROD) | (report[:, refine.SIGNIFICANCE] < _FAINT)
    for n in np.flatnonzero(kept & doubtful & (kinds >= 0) & (report[:, refine.NEIGHBOURS] <= 1)):
        shape, kind = shapes[n], int(kinds[n])
        room = np.hypot(*(shapes[:, :2] - shape[:2]).T) - shapes[:, p.RADIUS]
        room_px = room[kept & (np.arange(len(room)) != n)].min(initial=np.inf)
        if room_px < 1.25 * shape[p.RADIUS] + 2:
            continue
        rivals = [_Rival(kind, shape, 0.0), *_look_alikes(kind, shape, report[n, refine.PEAK] > 0)]
        unsure = kind in (p.ELLIPSE, p.ROD) or found.class_odds[n].max() < _SURE_OF_ITS_CLASS
        if unsure and 0 < report[n, refine.SIGNIFICANCE] < _FAINT and shape[p.RADIUS] > 4.5 and p.JANUS in class_kinds:
            rivals += _arcs(frame, kind, shape, room_px)
        rivals = [each for each in rivals if each.kind in class_kinds]
        if len(rivals) < 2:
            continue
        starts, fits, costs = _contest(frame, rivals, room_px)
        best = int(costs.argmin())
        # Where two explanations put it in different places and neither is clearly better, its place is unknown.
        elsewhere = np.hypot(*(starts[:, :2] - starts[best, :2]).T) > _SAME_PLACE_PX
        kept[n] = not (costs[elsewhere] < costs[best] + _CLEAR_LEAD).any()
        if best:
            shapes[n], report[n] = starts[best], fits[best]
            labels[n] = np.where(class_kinds == rivals[best].kind, found.class_odds[n], -1).argmax()


def _contest(frame: Normalised, rivals: list[_Rival], room_px: float) -> tuple[Array, Array, Array]:
    """Each rival's fitted shape, its report, and its χ² with its price added."""
    starts = np.array([each.shape for each in rivals])
    radius = min(room_px, 1.3 * (np.hypot(*(starts[:, :2] - starts[0, :2]).T) + starts[:, p.RADIUS]).max() + 3)
    discs = np.tile([*starts[0, :2], radius], (len(rivals), 1))
    fits = refine.fit_in_discs(frame, np.array([each.kind for each in rivals]), starts, discs)
    misfit = np.where(fits[:, refine.PEAK] > 0, fits[:, refine.MISFIT], np.inf)
    # Where no profile fits within the noise, differences in χ² are that much less telling.
    squares = misfit * fits[:, refine.PIXELS] / np.clip(misfit.min(), 1, 1e12)
    return starts, fits, squares + [each.price for each in rivals]


def _look_alikes(kind: int, shape: Array, fitted: bool) -> list[_Rival]:
    start = shape.copy()
    if kind in (p.ELLIPSE, p.ROD):
        start[[p.RADIUS, p.MINOR]] *= 0.7 if kind == p.ELLIPSE else 1.3
        start[p.BLUR] = max(1.0, 0.4 * start[p.MINOR])
        return [_Rival(p.ROD, start, _ROD_PRICE) if kind == p.ELLIPSE else _Rival(p.ELLIPSE, start, -_ROD_PRICE)]
    if kind in (p.RING, p.BEAD) and not fitted:  # a rim that fits only upside down is the other kind's
        start[p.BLUR] = max(1.0, 0.2 * start[p.RADIUS])
        return [_Rival(p.RING + p.BEAD - kind, start, 0.0)]
    return []


def _arcs(frame: Normalised, kind: int, shape: Array, room_px: float) -> list[_Rival]:
    """The two Janus particles, of a coarse search, whose light would best explain this candidate."""
    radii, headings = (each.ravel() for each in np.meshgrid(_ARC_RADII_PX, np.arange(8) * np.pi / 4))
    offsets = _ARC_OFFSET * radii[:, None] * np.column_stack([np.cos(headings), np.sin(headings)])
    # A candidate with a rim has its centre about right, and a blob lies on the arc.
    starts = p.round_shapes(shape[:2] - offsets * (0.4 if kind in (p.JANUS, p.BEAD) else 1), radii, 0.3 * radii)
    starts[:, p.ANGLE] = headings
    discs = np.tile([*shape[:2], min(room_px, 26.0)], (len(starts), 1))
    standing = refine.fit_in_discs(frame, np.full(len(starts), p.JANUS), starts, discs, move=False)
    price = 0.0 if kind == p.JANUS else _ARC_PRICE_FOR_A_SPOT if kind == p.SPOT else _ARC_PRICE
    return [_Rival(p.JANUS, starts[n], price) for n in np.argsort(-standing[:, refine.SIGNIFICANCE])[:2]]
