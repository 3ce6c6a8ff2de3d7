"""Read networks whose output is an image: a heat map, a mask or labels. Positions are in the output's pixels."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import expit, logit

from rtcontrol.analyses.particles.external.description import Description
from rtcontrol.analyses.particles.external.objects import Objects, concatenated, from_label_image, from_mask
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.compiled import compiled

IGNORED = ("background", "")  # channels with these names hold no objects
_MIN_DISTANCE_PX = 2  # between two peaks


def channel_names(keys: Description, count: int) -> list[str]:
    """A softmax's first channel is the background, unless the keys name the channels."""
    first = ["background"] if keys.activation == "softmax" and count > 1 else []
    return keys.classes or first + (
        ["particle"] if count - len(first) == 1 else list(map(str, range(len(first), count)))
    )


def decode(maps: Array, keys: Description, names: Sequence[str], threshold: float) -> Objects:
    """`maps` is (channels, rows, columns), and `names` has a name for each channel."""
    parts = []
    for label, channel in enumerate(n for n, name in enumerate(names) if name not in IGNORED):
        if keys.output == "labels":
            found = from_label_image(
                np.rint(maps[channel]).astype(np.int32) if maps.dtype.kind == "f" else maps[channel]
            )
        else:
            found = _find(_scores(maps, channel, keys), keys, threshold)
        parts.append(found._replace(labels=label))
    return concatenated(parts)


def _scores(maps: Array, channel: int, keys: Description) -> Array:
    """A softmax is replaced by the channel's lead over the next best, which is exact for two channels."""
    scores = maps[channel].astype(np.float32, copy=False)
    if keys.activation == "softmax" and len(maps) > 1:
        return np.asarray(scores - np.maximum.reduce([each for n, each in enumerate(maps) if n != channel]), np.float32)
    if keys.activation == "none" and (low := scores[::4, ::4].min()) < -1:
        raise InputError(f'The network gives {low:.3g}, which is no probability. Add `activation = "sigmoid"` for it.')
    return np.ascontiguousarray(scores)


def _find(scores: Array, keys: Description, threshold: float) -> Objects:
    are_logits = keys.activation != "none"
    level = logit(threshold) if are_logits else threshold
    if keys.output == "mask":
        found = from_mask(scores > level, scores)
    else:
        peaks = _peaks(scores, cv2.findNonZero((scores > level).view(np.uint8)), are_logits)
        found = Objects(peaks[:, :2], confidence=peaks[:, 2])
    return found._replace(confidence=expit(found.confidence)) if are_logits else found


def _peaks(scores: Array, points: Array | None, are_logits: bool) -> Array:
    return np.zeros((0, 3)) if points is None else _local_maxima(scores, points.reshape(-1, 2), are_logits)


@compiled
def _local_maxima(scores: Array, points: Array, are_logits: bool) -> Array:
    """Rows of x, y and score. The position is the centroid of the part above half the peak, which may be flat."""
    out, count, (height, width) = np.empty((len(points), 3)), 0, scores.shape
    for x, y in points:
        peak, is_highest = scores[y, x], True
        for v in range(max(0, y - _MIN_DISTANCE_PX), min(height, y + _MIN_DISTANCE_PX + 1)):
            for u in range(max(0, x - _MIN_DISTANCE_PX), min(width, x + _MIN_DISTANCE_PX + 1)):
                is_highest &= scores[v, u] < peak or (scores[v, u] == peak and v * width + u >= y * width + x)
        if is_highest:
            out[count, 0], out[count, 1] = _centroid(scores, x, y, are_logits)
            out[count, 2], count = peak, count + 1
    return out[:count]


@compiled
def _centroid(scores: Array, x: int, y: int, are_logits: bool) -> tuple[float, float]:
    """The window grows until its border is below a third of the peak, or until it rises towards a neighbour."""
    total = sum_x = sum_y = 0.0
    floor, before = _probability(scores[y, x], are_logits) / 3, np.inf
    for reach in range(12):
        ring = ring_x = ring_y = highest = 0.0
        for v in range(max(0, y - reach), min(len(scores), y + reach + 1)):
            for u in range(x - reach, x + reach + 1, 1 if abs(v - y) == reach else 2 * reach):
                weight = max(_probability(scores[v, u], are_logits) - floor, 0.0) if 0 <= u < scores.shape[1] else 0.0
                ring, ring_x, ring_y, highest = (
                    ring + weight,
                    ring_x + weight * u,
                    ring_y + weight * v,
                    max(highest, weight),
                )
        if not 0 < highest <= before:
            break
        total, sum_x, sum_y, before = total + ring, sum_x + ring_x, sum_y + ring_y, highest
    return sum_x / total, sum_y / total


@compiled
def _probability(score: float, is_logit: bool) -> float:
    return float(1 / (1 + np.exp(-score)) if is_logit else score)
