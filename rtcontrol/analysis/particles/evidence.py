"""Correct the network's confidence by how far each fitted particle stands out from its background.

Near the noise a small network is a poorer judge than a matched filter, and a matched filter alone
takes a mottled background for particles. Together they are close to the ideal observer.
"""

import cv2
import numpy as np

from rtcontrol.analysis.particles import refine
from rtcontrol.analysis.particles.normalise import Normalised, noise_of
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

MOST_GAIN = 3.5  # in logits
_SURE = 5.0  # above this logit a candidate is not faint
_MARGIN_PX = 8.0
_NOISE_PEAKS = 5.0  # the significance that pure noise reaches about once in a hundred frames
_LOGITS_PER_SIGMA = 5.0
_FAINT = 13.0  # the network cannot miss anything more significant, so there its doubt has another reason
_RUNAWAY = -2.0  # logits, for a candidate whose fit ran away
_SCALES_PX = (4, 8, 16)
_PLAIN = 1.15  # unfound particles and chance make a plain background look this mottled
_FEWEST_SAMPLES = 40


def margins_px(logits: Array) -> Array:
    return np.where(logits < _SURE, _MARGIN_PX, 0.0)


def weigh(frame: Normalised, kinds: Array, shapes: Array, logits: Array, report: Array) -> Array:
    """New logits for the candidates that `refine` has reported on."""
    significance = report[:, refine.SIGNIFICANCE]
    if logits.min(initial=_SURE) >= _SURE and significance.min(initial=_FAINT) >= _FAINT:
        return logits
    detail_px = np.where(np.isin(kinds, (p.SPOT, p.ELLIPSE, p.ROD)), shapes[:, p.MINOR], 2.5 * shapes[:, p.BLUR])
    mottling = np.interp(detail_px, (frame.binning, *_SCALES_PX), _mottling(frame, shapes[logits > 0]))
    mottling = np.where(logits < _SURE, np.maximum(mottling / _PLAIN, 1), 1)
    may_gain = (significance < _FAINT) & (mottling < 1.1)
    change = np.minimum(_LOGITS_PER_SIGMA * (significance / mottling - _NOISE_PEAKS), MOST_GAIN * may_gain)
    change = np.where(np.isnan(report[:, refine.PEAK]), np.minimum(change, _RUNAWAY), change)
    return np.asarray(np.where(kinds < 0, logits, logits + change))


def _mottling(frame: Normalised, shapes: Array) -> list[float]:
    """How much more the background between the particles varies, at each scale, than white noise would."""
    between = frame.image.copy()
    for x, y, radius, blur in shapes[:, [p.X, p.Y, p.RADIUS, p.BLUR]].tolist():
        cv2.circle(between, (round(x), round(y)), round(radius + blur), np.nan, cv2.FILLED)
    ratios = [1.0]
    for scale in _SCALES_PX:
        rows, columns = frame.image.shape[0] // scale, frame.image.shape[1] // scale
        binned = cv2.resize(between[: rows * scale, : columns * scale], (columns, rows), interpolation=cv2.INTER_AREA)
        ratios.append(max(ratios[-1], scale * noise_of(binned, _FEWEST_SAMPLES) / frame.noise))
    return ratios
