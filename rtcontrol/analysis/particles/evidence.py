"""The network proposes, and the fits decide: how far does each candidate stand out from its background?

Near the noise a small network is a poorer judge than a matched filter, and a matched filter alone
takes a mottled background for particles. Together they come close to the ideal observer.
"""

import math

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from rtcontrol.analysis.particles import refine
from rtcontrol.analysis.particles.normalise import Normalised, noise_of
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

MOST_GAIN = 3.5  # in logits: how far below the threshold the network's proposals are still examined
_SURE = 5.0  # above this logit the network is not in doubt
_FAINT = 13.0  # a significance above which the network's doubt has some other reason than noise
_MARGIN_PX = 8.0
# The significance that a candidate needs: alone in its frame, where noise reaches it once in thousands of
# frames; and among many faint particles, where it is far more likely to be one of them.
_NEEDED_ALONE, _NEEDED_AMONG_MANY = 6.1, 4.9
_NEEDED_MORE = 0.5  # for all but spots, because a fit with more freedom finds more in noise
_LOGITS_PER_SIGMA = 5.0
_RUNAWAY = -2.0  # logits, for a candidate whose fit ran away
_SCALES_PX = (4, 8, 16)
_PLAIN = 1.15  # unfound particles and chance make a plain background look this mottled
_FEWEST_SAMPLES = 40


def examine(frame: Normalised, kinds: Array, shapes: Array, logits: Array, least: float) -> tuple[Array, Array]:
    """Refine the shapes in place. Returns the fits' report, and logits of which those above `least` are particles."""
    proposed = logits > least
    doubted = logits < _SURE
    report = refine.refine(frame, np.where(proposed, kinds, -1), shapes)
    significance = report[:, refine.SIGNIFICANCE]
    # A weak proposal beside a particle is a reflection of that particle, and not a faint one of its own.
    reach = shapes[:, p.RADIUS] + shapes[:, p.BLUR]
    weak = np.flatnonzero(~proposed & (kinds >= 0))
    if len(weak):
        weak = weak[(cdist(shapes[weak, :2], shapes[proposed, :2]) > reach[weak, None] + reach[proposed]).all(axis=1)]
    faint = proposed & (kinds >= 0) & (significance < _FAINT)
    if not (len(weak) or faint.any() or (doubted & proposed).any()):
        return report, logits
    mottling = np.where(doubted, _mottling(frame, kinds, shapes, proposed), 1)
    weak = weak[mottling[weak] < 1.1]
    again = np.append(np.flatnonzero(faint & (report[:, refine.NEIGHBOURS] == 0) & (mottling < 1.1)), weak)
    if len(again):  # a wider window pins down the background under a faint particle
        own = shapes[again]
        discs = np.column_stack([own[:, :2], 1.3 * own[:, p.RADIUS] + _MARGIN_PX])
        report[again] = refine.fit_separately(frame, kinds[again], own, discs)
        shapes[again] = own
    standing = significance / mottling
    many = np.count_nonzero(proposed & (standing > _NEEDED_ALONE + _NEEDED_MORE) & (significance < _FAINT))
    needed = max(_NEEDED_AMONG_MANY, _NEEDED_ALONE - 0.55 * math.log(max(many, 1))) + _NEEDED_MORE * (kinds != p.SPOT)
    most = np.where(significance < _FAINT, MOST_GAIN, 0) * (mottling < 1.1)
    # Of a faint candidate, the network's opinion counts for a third.
    change = np.minimum(_LOGITS_PER_SIGMA * (standing - needed) - np.minimum(logits, _SURE) * 2 / 3, most)
    failed = ~(report[:, refine.PEAK] > 0)
    change[failed] = np.where(faint & doubted | ~proposed, -np.inf, _RUNAWAY)[failed]
    logits = np.where(kinds < 0, logits, logits + change)
    for n in weak[logits[weak] > least]:  # several weak proposals may be views of one particle
        rivals = (logits > least) & (np.hypot(*(shapes[:, :2] - shapes[n, :2]).T) < reach + reach[n])
        if significance[n] < significance[rivals].max():
            logits[n] = -np.inf
    dropped = proposed & (logits <= least)
    if report[dropped, refine.NEIGHBOURS].any():  # a phantom took light from its neighbours, so they are fitted again
        company = (logits > least) & (report[:, refine.NEIGHBOURS] > 0)
        report[company] = refine.refine(frame, np.where(company, kinds, -1), shapes)[company]
    return report, logits


def _mottling(frame: Normalised, kinds: Array, shapes: Array, particles: Array) -> Array:
    """How much more than white noise the background between the `particles` varies, at each shape's scale."""
    between = frame.image.copy()
    for x, y, radius, blur in shapes[particles][:, [p.X, p.Y, p.RADIUS, p.BLUR]].tolist():
        cv2.circle(between, (round(x), round(y)), round(radius + blur), np.nan, cv2.FILLED)
    ratios = [_PLAIN]
    for scale in _SCALES_PX:
        rows, columns = frame.image.shape[0] // scale, frame.image.shape[1] // scale
        between = cv2.resize(between, (columns, rows), interpolation=cv2.INTER_AREA)
        ratios.append(max(ratios[-1], scale * noise_of(between, _FEWEST_SAMPLES) / frame.noise))
    blob = (kinds == p.SPOT) | (kinds == p.ELLIPSE) | (kinds == p.ROD)
    radius = shapes[:, p.RADIUS]
    size = np.where(blob, np.sqrt(radius * np.where(kinds == p.SPOT, radius, shapes[:, p.MINOR])), 0.6 * radius)
    return np.asarray(np.interp(size, (frame.binning, *_SCALES_PX), ratios) / _PLAIN)
