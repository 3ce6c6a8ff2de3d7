"""The objects that an external detector found, and their conversion from a label image."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_MAX_ROUND_ASPECT = 1.3  # a rounder object gets no angle


class Objects(NamedTuple):
    """One row for each object. A value that the detector does not give is a single number, or NaN."""

    centres: Array  # (n, 2): x and y, with pixel centres at integers
    radii: Array | float = math.nan  # along the long axis
    minor_radii: Array | float = math.nan
    angles: Array | float = math.nan
    confidence: Array | float = 1.0
    labels: Array | int = 0  # class indices
    errors: Array | float = math.nan

    def mapped(self, factor: Array | float, offset: Array | float = 0.0) -> "Objects":
        """The objects in an image that is shifted by `offset` and then magnified by `factor`, in x and y."""
        size = float(np.mean(factor))
        centres = (self.centres + offset + 0.5) * factor - 0.5
        return self._replace(centres=centres, radii=self.radii * size, minor_radii=self.minor_radii * size)


def concatenated(parts: list[Objects]) -> Objects:
    if len(parts) == 1:
        return parts[0]
    columns = ([np.broadcast_to(value, len(part.centres)) for value in part[1:]] for part in parts)
    return Objects(np.concatenate([part.centres for part in parts]), *map(np.concatenate, zip(*columns, strict=True)))


def from_label_image(image: Array) -> Objects:
    """Each positive value is one object. If there is only one such value, the image is a mask."""
    labels = image.view(np.uint8) if image.dtype == bool else image
    highest = int(labels.max())
    if highest <= 1 or np.count_nonzero(labels == highest) == np.count_nonzero(labels):
        return from_mask(labels > 0)
    if highest > labels.size:
        labels = np.searchsorted(np.union1d(labels.clip(0), [0]), labels)
    return from_moments(_moments(labels.astype(np.int32, copy=False), int(labels.max()), np.zeros((0, 0), np.float32)))


def from_mask(mask: Array, scores: Array | None = None) -> Objects:
    """Each connected region is one object. With `scores`, its confidence is their mean."""
    count, labels = cv2.connectedComponents(np.ascontiguousarray(mask).view(np.uint8))
    sums = _moments(labels, count - 1, np.zeros((0, 0), np.float32) if scores is None else np.ascontiguousarray(scores))
    return from_moments(sums)._replace(confidence=1.0 if scores is None else sums[:, 6] / sums[:, 0])


def from_moments(sums: Array) -> Objects:
    """Ellipses with the same second moments. `sums` has rows of the sums of 1, x, y, xx, xy and yy."""
    ellipses = _ellipses(sums[sums[:, 0] > 0])
    return Objects(ellipses[:, :2], *ellipses[:, 2:].T)


@compiled
def _moments(labels: Array, count: int, scores: Array) -> Array:
    sums = np.zeros((count, 7))
    for y, row in enumerate(labels):
        for x, label in enumerate(row):
            if label > 0:
                add_pixel(sums[label - 1], x, y)
                sums[label - 1, 6] += scores[y, x] if scores.size else 0.0
    return sums


@compiled
def add_pixel(sums: Array, x: int, y: int) -> None:
    sums[0], sums[1], sums[2] = sums[0] + 1, sums[1] + x, sums[2] + y
    sums[3], sums[4], sums[5] = sums[3] + x * x, sums[4] + x * y, sums[5] + y * y


@compiled
def _ellipses(sums: Array) -> Array:
    """Rows of x, y, the two radii and the angle."""
    out = np.empty((len(sums), 5))
    for n, each in enumerate(sums):
        x, y = each[1] / each[0], each[2] / each[0]
        # A pixel has a variance of 1/12 itself.
        xx, xy, yy = each[3] / each[0] - x * x + 1 / 12, each[4] / each[0] - x * y, each[5] / each[0] - y * y + 1 / 12
        mean, spread = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
        major, minor = 2 * math.sqrt(mean + spread), 2 * math.sqrt(max(mean - spread, 1 / 12))
        out[n, 0], out[n, 1], out[n, 2], out[n, 3] = x, y, major, minor
        out[n, 4] = math.atan2(2 * xy, xx - yy) / 2 if major > _MAX_ROUND_ASPECT * minor else np.nan
    return out
