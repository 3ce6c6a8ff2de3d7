"""The network proposes, and the fits decide: how far does each candidate stand out from its background?

Near the noise a small network is a poorer judge than a matched filter, and a matched filter alone
takes a mottled background for particles. Together they come close to the ideal observer.
"""

from functools import cache

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from rtcontrol.analysis.particles import refine
from rtcontrol.analysis.particles.normalise import Normalised, noise_of
from rtcontrol.analysis.particles.refine import MISFIT, NEIGHBOURS, PEAK, SIGNIFICANCE
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

WEAKEST = -4.0  # the logit down to which the network's proposals are examined
_WEAKEST_ALONE = -2.5
SURE = 5.0  # above this logit, the network has not mistaken noise for a particle
_BEYOND_DOUBT = 7.5  # nor a smudge
_BEFORE_FITTING = 0.74  # the share of its significance that a candidate shows at the network's own estimate
_FAINT = 13.0  # a significance above which the network's doubt has some other reason than noise
_OBVIOUS, _OBVIOUS_PEAK = 35.0, 4.0  # a significance, and a peak over the noise, that mottling does not reach
_MARGIN_PX = 7.0
# The significance that a candidate needs: alone in its frame, where noise reaches it once in thousands of
# frames; and among many faint particles like it, where it is far more likely to be one of them.
_NEEDED_ALONE, _NEEDED_AMONG_MANY = 6.4, 4.5
_ALIKE = 1.5  # the ratio of radii within which particles count as alike
# A fit with more freedom finds more in noise, and a large faint shape is often a piece of something else.
_NEEDED_PER_PX, _SMALL_PX = 0.4, 5.0  # of radius beyond that, for all but spots
_SHARPEST_PX, _MISSHAPEN = 1.7, 2.0
_NEEDED_BESIDE = 8.0
_LOGITS_PER_SIGMA = 5.0
_RUNAWAY = -2.0  # logits, for a candidate whose fit failed
_SCALES_PX = (4, 8, 16)  # the finest stands in for the others where particles leave no room to measure them
_PLAIN = (1.15, 1.15, 1.4)  # unfound particles and chance make a plain background look this mottled
_MOTTLED = 1.1
_FEWEST_SAMPLES = 40


def examine(frame: Normalised, kinds: Array, shapes: Array, logits: Array, least: float) -> tuple[Array, Array]:
    """Refine the shapes in place. Returns the fits' report, and logits of which those above `least` are particles."""
    proposed, doubted = logits > least, logits < _BEYOND_DOUBT
    report = refine.refine(frame, np.where(proposed, kinds, -1), shapes)
    obvious = (report[:, SIGNIFICANCE] > _OBVIOUS) & (report[:, PEAK] > _OBVIOUS_PEAK * frame.noise)
    unclear = proposed & (kinds >= 0) & np.where(doubted, ~obvious, report[:, SIGNIFICANCE] < _FAINT)
    needed = _NEEDED_AMONG_MANY if (unclear & (report[:, SIGNIFICANCE] < _FAINT)).any() else _NEEDED_ALONE
    # The very weakest proposals never reach the significance that a frame without faint particles asks for.
    hopeful = ~proposed & (kinds >= 0) & (logits > (WEAKEST if needed < _NEEDED_ALONE else _WEAKEST_ALONE))
    # It costs as much as ten fits, and most frames can do without it.
    mottling = cache(lambda: np.where(doubted, _mottling(frame, shapes, proposed), 1))
    if unclear.any():
        hopeful &= mottling() < _MOTTLED
    apart, beside = _worth_a_second_look(frame, kinds, shapes, proposed, np.flatnonzero(hopeful), needed)
    if len(apart) or unclear.any():
        apart, beside = (rows[mottling()[rows] < _MOTTLED] for rows in (apart, beside))
        logits = _weigh(frame, kinds, shapes, logits, least, report, apart, mottling())
    if len(beside):
        _admit_beside(frame, kinds, shapes, logits, least, report, beside)
    # A cluster of hot pixels is sharper than a particle can be, or nearly so and fits badly.
    sharp = doubted & (shapes[:, p.RADIUS] < np.where(report[:, MISFIT] > _MISSHAPEN, _SHARPEST_PX, 1.0))
    return report, np.where(sharp, -np.inf, logits)


def _weigh(
    frame: Normalised,
    kinds: Array,
    shapes: Array,
    logits: Array,
    least: float,
    report: Array,
    apart: Array,
    mottling: Array,
) -> Array:
    """New logits, after the faint candidates and the weak ones that lie `apart` have been fitted in wide windows."""
    proposed = logits > least
    faint = proposed & (kinds >= 0) & (report[:, SIGNIFICANCE] < _FAINT) & (report[:, NEIGHBOURS] == 0)
    if len(again := np.append(np.flatnonzero(faint & (mottling < _MOTTLED)), apart)):
        own = shapes[again]
        report[again] = refine.fit_in_discs(frame, kinds[again], own, _wide_discs(shapes, again, proposed))
        shapes[again] = own
    change = _change(kinds, shapes[:, p.RADIUS], logits, proposed, report, mottling)
    change[(mottling > _MOTTLED) & (report[:, PEAK] < mottling * frame.noise)] = -np.inf  # no higher than the mottles
    logits = np.where(kinds < 0, logits, logits + change)
    for n in apart[logits[apart] > least]:  # several weak proposals may be views of one particle
        rivals = (logits > least) & _touching(shapes, shapes[[n]])[:, 0]
        if report[n, SIGNIFICANCE] < report[rivals, SIGNIFICANCE].max():
            logits[n] = -np.inf
    if report[proposed & (logits <= least), NEIGHBOURS].any():
        # A phantom took light from its neighbours, so they are fitted again without it.
        company = (logits > least) & (report[:, NEIGHBOURS] > 0)
        report[company] = refine.refine(frame, np.where(company, kinds, -1), shapes)[company]
    return logits


def _admit_beside(
    frame: Normalised, kinds: Array, shapes: Array, logits: Array, least: float, report: Array, beside: Array
) -> None:
    """Keep a weak spot beside a particle only if the two together explain the pixels down to the noise."""
    group, trial = (logits > least) & _touching(shapes, shapes[beside]).any(axis=1), shapes.copy()
    group[beside] = True
    fits = refine.refine(frame, np.where(group, kinds, -1), trial)
    real = beside[
        (fits[beside, PEAK] > 0)
        & (fits[beside, SIGNIFICANCE] > _NEEDED_BESIDE)
        & (fits[beside, MISFIT] < refine.EXPLAINED)
    ]
    logits[beside] = -np.inf
    if len(real):
        logits[real] = least + 1
        better = group & (logits > least) & _touching(shapes, shapes[real]).any(axis=1) & (fits[:, PEAK] > 0)
        shapes[better], report[better] = trial[better], fits[better]


def _touching(shapes: Array, others: Array) -> Array:
    """(shapes, others): whether their light overlaps."""
    reach, other_reach = (each[:, p.RADIUS] + each[:, p.BLUR] for each in (shapes, others))
    return np.asarray(cdist(shapes[:, :2], others[:, :2]) < reach[:, None] + other_reach)


def _wide_discs(shapes: Array, rows: Array, others: Array) -> Array:
    """A wide window pins down the background under a faint particle. It stops short of the `others`."""
    room = cdist(shapes[rows, :2], shapes[:, :2]) - 1.4 * (shapes[:, p.RADIUS] + shapes[:, p.BLUR])
    room[:, ~others] = room[np.arange(len(rows)), rows] = np.inf
    narrow = 1.3 * shapes[rows, p.RADIUS] + 1
    return np.column_stack([shapes[rows, :2], np.clip(room.min(axis=1), narrow, narrow + _MARGIN_PX)])


def _worth_a_second_look(
    frame: Normalised, kinds: Array, shapes: Array, proposed: Array, weak: Array, needed: float
) -> tuple[Array, Array]:
    """Of the `weak` rows, those that may be real: ones that lie apart, and spots beside a particle."""
    if not len(weak):
        return weak, weak
    touching = _touching(shapes[weak], shapes) & proposed
    apart, spots = weak[~touching.any(axis=1)], touching.any(axis=1) & (kinds[weak] == p.SPOT)
    beside = weak[spots]
    if len(apart):
        glance = refine.fit_in_discs(
            frame, kinds[apart], shapes[apart], _wide_discs(shapes, apart, proposed), move=False
        )
        apart = apart[glance[:, SIGNIFICANCE] > _BEFORE_FITTING * needed]
    if len(beside):
        group = touching[spots].any(axis=0)
        group[beside] = True
        glance = refine.refine(frame, np.where(group, kinds, -1), shapes, move=False)
        beside = beside[glance[beside, SIGNIFICANCE] > _BEFORE_FITTING * _NEEDED_BESIDE]
    return apart, beside


def _change(kinds: Array, radii: Array, logits: Array, proposed: Array, report: Array, mottling: Array) -> Array:
    """What the fits add to each logit."""
    faint, standing = report[:, SIGNIFICANCE] < _FAINT, report[:, SIGNIFICANCE] / mottling
    known = np.sort(radii[proposed & faint & (standing > _NEEDED_ALONE)])
    alike = np.searchsorted(known, radii * _ALIKE) - np.searchsorted(known, radii / _ALIKE)
    needed = np.maximum(_NEEDED_AMONG_MANY, _NEEDED_ALONE - np.log(np.maximum(alike, 1)))
    # Two faint candidates that touch are usually pieces of one particle.
    crowded = (report[:, NEIGHBOURS] > 0) & (logits < SURE / 2)
    bar = np.maximum(
        needed + (kinds != p.SPOT) * _NEEDED_PER_PX * np.maximum(radii - _SMALL_PX, 0), crowded * _NEEDED_BESIDE
    )
    # Of a faint candidate, the network's opinion counts for a third.
    change = _LOGITS_PER_SIGMA * (standing - bar) - np.minimum(logits, SURE) * 2 / 3
    may_gain = faint & (mottling < _MOTTLED) & (report[:, MISFIT] < refine.EXPLAINED)
    change = np.minimum(change, -WEAKEST * may_gain)
    failed = np.where(proposed & (~faint | (logits >= SURE)), np.where(mottling > _MOTTLED, -SURE, _RUNAWAY), -np.inf)
    return np.asarray(np.where(report[:, PEAK] > 0, change, failed))


def _mottling(frame: Normalised, shapes: Array, particles: Array) -> Array:
    """How much more than white noise the background between the `particles` varies, at each shape's scale."""
    between = frame.image.copy()
    for x, y, radius, blur in shapes[particles][:, [p.X, p.Y, p.RADIUS, p.BLUR]].tolist():
        cv2.circle(between, (round(x), round(y)), round(radius + blur), np.nan, cv2.FILLED)
    ratios, binning = [1.0], 1
    for scale, plain in zip(_SCALES_PX, _PLAIN, strict=True):
        while binning < scale:  # halving is the one reduction that OpenCV does quickly
            rows, columns, binning = len(between) // 2, between.shape[1] // 2, 2 * binning
            between = cv2.resize(between[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
        ratios.append(max(ratios[-1], scale * noise_of(between, _FEWEST_SAMPLES) / frame.noise / plain))
    return np.asarray(np.interp(shapes[:, p.RADIUS], _SCALES_PX[1:], ratios[2:]))
