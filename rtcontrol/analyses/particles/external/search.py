"""Give an external detector's objects the columns of the project's own search."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.special import expit, logit

from rtcontrol.analyses.particles import rows
from rtcontrol.analyses.particles.external.measure import measure
from rtcontrol.analyses.particles.external.objects import Objects, from_label_image
from rtcontrol.analyses.particles.normalise import finite
from rtcontrol.analyses.particles.spec import DetectorSpec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

_CERTAIN = 1 - 1e-6


class ExternalModel(Protocol):
    name: str
    threshold: float  # its default for the lowest confidence

    @property
    def provider(self) -> str: ...

    @property
    def classes(self) -> Sequence[str]:
        """A function's classes may grow, up to `max_classes`."""

    @property
    def max_classes(self) -> int: ...

    def __call__(self, frame: Array, threshold: float) -> Objects: ...

    def warm_up(self, frame: Array) -> None: ...


class ExternalSearch:
    def __init__(self, model: ExternalModel, refine: bool) -> None:
        self.model, self._refine, self.name, self.max_classes = model, refine, model.name, model.max_classes
        self.layout = DetectorSpec((), 1, 1, 1, model.threshold, overlap=1.0, refine=False, both_contrasts=True)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.model.classes)

    def __call__(self, frame: Array, min_logit: float, smallest_px: float = 0.0) -> Array:
        found = self._rows(frame, self.model(frame, float(expit(min_logit))))
        return np.asarray(found[found[:, rows.LOGIT] > min_logit])

    def angles(self, found: Array) -> Array:
        return found[:, p.ANGLE]

    def warm_up(self, frame: Array) -> None:
        self.model.warm_up(frame)
        self._rows(frame, from_label_image(np.eye(2, dtype=bool)))

    def _rows(self, frame: Array, objects: Objects) -> Array:
        found = np.zeros((len(objects.centres), rows.COLUMNS))
        found[:, :2], found[:, p.RADIUS], found[:, p.MINOR] = objects.centres, objects.radii, objects.minor_radii
        found[:, p.ANGLE], found[:, rows.LABEL], found[:, rows.ERROR] = objects.angles, objects.labels, objects.errors
        found[:, rows.LOGIT] = logit(np.minimum(objects.confidence, _CERTAIN))
        found = found[np.isfinite(found[:, :2]).all(axis=1)]
        measure(finite(frame), found, self._refine)
        return np.asarray(found)
