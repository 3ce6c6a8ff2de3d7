"""Compare detections with the truth."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from rtcontrol.analyses.particles.detector import Detections
from rtcontrol.analyses.particles.spec import ParticleClass
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles.scenes import Scene

Finder = Callable[[Array], Detections]

_MIN_TOLERANCE_PX = 3.0


@dataclass(frozen=True)
class Score:
    """The arrays have one row for each true particle."""

    frames: int
    false: int  # detections that match no particle, repeats included
    labels: Array
    given: Array  # the predicted class, or -1 if missed
    offsets_px: Array  # (n, 2), NaN if missed
    turns_deg: Array  # size of the angle's error; NaN if missed, misclassified or round

    @property
    def recall(self) -> float:
        return _mean(self.given >= 0)

    @property
    def precision(self) -> float:
        found = int((self.given >= 0).sum())
        return found / (found + self.false) if found + self.false else math.nan

    @property
    def class_accuracy(self) -> float:
        return _mean((self.given == self.labels)[self.given >= 0])

    def rmse_px(self, label: int | None = None) -> float:
        return math.sqrt(2 * _mean(self.offsets_px[(self.given >= 0) & self._of(label)] ** 2))

    @property
    def median_error_px(self) -> float:
        errors = np.hypot(*self.offsets_px[self.given >= 0].T)
        return float(np.median(errors)) if len(errors) else math.nan

    def angle_error_deg(self, label: int | None = None) -> float:
        """The median error."""
        turns = self.turns_deg[np.isfinite(self.turns_deg) & self._of(label)]
        return float(np.median(turns)) if len(turns) else math.nan

    def confusion(self, classes: int) -> Array:
        """The confusion matrix (true, predicted), with misses in the last column."""
        table = np.zeros((classes, classes + 1), int)
        np.add.at(table, (self.labels, self.given), 1)
        return table

    def _of(self, label: int | None) -> Array:
        return np.ones(len(self.labels), bool) if label is None else np.asarray(self.labels == label)


def _mean(values: Array) -> float:
    return float(values.mean()) if values.size else math.nan


def score(find: Finder, scenes: Iterable[Scene], classes: Sequence[ParticleClass]) -> Score:
    """A detection matches at most one particle, within half its radius or 3 px, whichever is more."""
    symmetry = np.array([each.symmetry or np.nan for each in classes])
    columns, false = [], 0
    for scene in scenes:
        labels, shapes, found = scene.labels, scene.shapes, find(scene.frame)
        offsets = found.centres[None] - shapes[:, None, :2]
        distance = np.hypot(offsets[..., 0], offsets[..., 1])
        close = distance <= np.maximum(shapes[:, p.RADIUS, None] / 2, _MIN_TOLERANCE_PX)
        true, match = linear_sum_assignment(np.where(close, distance, 1e6))
        true, match = true[close[true, match]], match[close[true, match]]
        false += len(found.labels) - len(match)
        given, offset, turn = (
            np.full(len(labels), -1),
            np.full((len(labels), 2), np.nan),
            np.full(len(labels), np.nan),
        )
        given[true], offset[true] = found.labels[match], offsets[true, match]
        repeats = symmetry[labels[true]]
        turn[true] = (
            np.abs(((found.angles[match] - shapes[true, p.ANGLE]) * repeats + np.pi) % (2 * np.pi) - np.pi) / repeats
        )
        inside = ~scene.optional_rows
        columns.append(
            [column[inside] for column in (labels, given, offset, np.where(given == labels, np.degrees(turn), np.nan))]
        )
    return Score(len(columns), false, *(np.concatenate(column) for column in zip(*columns, strict=True)))
