"""Find the particles in one frame: normalise, run the network, decode and refine."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.analysis.particles import evidence, refine, rivals, spec
from rtcontrol.analysis.particles.decode import Candidates, decode
from rtcontrol.analysis.particles.normalise import Normalised, normalise
from rtcontrol.analysis.particles.pairs import as_two_spots
from rtcontrol.inference.session import Model, Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics import profiles as p

SMALLEST_SIDE_PX, LARGEST_SIDE_PX = 16, 8192
_UNREFINED_ERROR_PX = 0.7


class Detections(NamedTuple):
    """One row for each particle, in the frame's pixels."""

    centres: Array  # (n, 2): x along columns, y along rows, pixel centres at integers
    labels: Array  # indices into the detector's `classes`
    radii: Array
    angles: Array  # radians from +x towards +y; NaN for round classes
    confidence: Array
    errors: Array  # standard error of x and of y


class Sightings(NamedTuple):
    """The same, with all that the search has learnt."""

    shapes: Array
    labels: Array
    logits: Array
    errors: Array
    report: Array  # of the fits
    frame: Normalised


class Detector:
    """`scale` resizes frames for the network: below 1 for larger particles than it knows, above for smaller."""

    def __init__(
        self,
        model: str = "particles",
        *,
        provider: Provider = "auto",
        threads: int = 1,
        threshold: float | None = None,
        invert: bool = False,
        scale: float | None = None,
    ) -> None:
        self.model = Model(model, spec.TASK, provider, threads)
        self.spec = spec.DetectorSpec.of(self.model.card, model)
        self.classes = tuple(each.name for each in self.spec.classes)
        self.threshold = threshold
        self.invert, self._scale = invert, scale
        self._symmetry = np.array([each.symmetry for each in self.spec.classes])
        self._periods = 2 * np.pi / np.where(self._symmetry > 0, self._symmetry, np.nan)
        self.kinds = np.array([p.PROFILES.index(each.profile) if each.profile else -1 for each in self.spec.classes])

    @property
    def fits_every_class(self) -> bool:
        """In the frame's own pixels."""
        return self.spec.refine and bool((self.kinds >= 0).all()) and self._scale is None and not self.spec.input_px

    def __call__(self, frame: Array) -> Detections:
        """`frame` is (rows, columns) of any real type."""
        found = self.search(frame)
        return self.describe(found.shapes, found.labels, found.logits, found.errors, frame.shape)

    def search(self, frame: Array) -> Sightings:
        layout, scale = self.spec, self._scale_for(frame)
        prepared = normalise(frame, layout.binning, layout.multiple, self.invert)
        threshold = self.threshold or layout.threshold
        least = math.log(threshold / (1 - threshold))
        found = self._propose(prepared, scale, min(least, evidence.WEAKEST) if layout.refine else least)
        labels = rivals.first_labels(found, self.kinds) if layout.refine else found.class_odds.argmax(axis=1)
        found.shapes[:, p.ANGLE] = np.where(self._symmetry[labels] == 1, found.headings[:, 0], found.headings[:, 1])
        unrefined_px = _UNREFINED_ERROR_PX / scale
        shapes, logits, errors = found.shapes, found.logits, np.full(len(labels), unrefined_px)
        report = np.zeros((len(labels), refine.REPORT_COLUMNS))
        if layout.refine and len(labels):
            shapes, labels, logits, report = self._fit(prepared, found, labels, least)
            errors = np.where(report[:, refine.PEAK] > 0, report[:, refine.ERROR], unrefined_px)
        return Sightings(shapes, labels, logits, errors, report, prepared)

    def describe(self, shapes: Array, labels: Array, logits: Array, errors: Array, size: tuple[int, ...]) -> Detections:
        """Those that lie in a frame of this many rows and columns."""
        half = np.array(size[::-1]) / 2
        inside = (np.abs(shapes[:, :2] + 0.5 - half) <= half).all(axis=1)
        shapes, labels, errors = shapes[inside].astype(float), labels[inside], errors[inside]
        period = self._periods[labels]
        angles = (shapes[:, p.ANGLE] + period / 2) % period - period / 2
        return Detections(shapes[:, :2], labels, shapes[:, p.RADIUS], angles, 1 / (1 + np.exp(-logits[inside])), errors)

    def _fit(self, frame: Normalised, found: Candidates, labels: Array, least: float) -> list[Array]:
        """The shapes, labels, logits and fit reports of the candidates that the fits bear out."""
        report, logits = evidence.examine(frame, self.kinds[labels], found.shapes, found.logits, least)
        kept = logits > least
        rivals.reconsider(frame, self.kinds, labels, found, report, kept)
        kinds, spots, halves = self.kinds[labels], self.kinds == p.SPOT, []
        for n in np.flatnonzero(kept & ((kinds == p.ELLIPSE) | (kinds == p.ROD)) & (report[:, refine.NEIGHBOURS] <= 1)):
            if spots.any() and (pair := as_two_spots(frame, int(kinds[n]), found.shapes[n])):
                kept[n] = False
                halves.append((pair[0], np.full(2, spots.argmax()), np.full(2, logits[n]), pair[1]))
        whole = [column[kept] for column in (found.shapes, labels, logits, report)]
        return [np.concatenate(parts) for parts in zip(whole, *halves, strict=True)] if halves else whole

    def _scale_for(self, frame: Array) -> float:
        if frame.ndim != 2 or frame.dtype.kind not in "buif":
            raise InputError(
                f"A frame must be a two-dimensional array of real numbers, not {frame.dtype} {frame.shape}."
            )
        scale = self._scale or (self.spec.input_px / max(frame.shape) if self.spec.input_px else 1.0)
        if min(frame.shape) * min(scale, 1) < SMALLEST_SIDE_PX or max(frame.shape) * max(scale, 1) > LARGEST_SIDE_PX:
            raise InputError(
                f"A frame of {frame.shape[1]}×{frame.shape[0]} px at scale {scale:.3g} is out of range: "
                f"each side must be from {SMALLEST_SIDE_PX} to {LARGEST_SIDE_PX} px."
            )
        return scale

    def _propose(self, prepared: Normalised, scale: float, least_logit: float) -> Candidates:
        """The network's candidates, in the pixels of the frame."""
        layout, tensor = self.spec, prepared.tensor
        if scale != 1:
            method = cv2.INTER_AREA if scale < 0.75 else cv2.INTER_LINEAR
            resized = cv2.resize(prepared.image, None, fx=scale, fy=scale, interpolation=method)
            tensor = normalise(resized, layout.binning, layout.multiple).tensor
        found = decode(self.model.run(tensor[None, None])[0], layout, least_logit)
        if scale != 1:
            found.shapes[:, :2] = (found.shapes[:, :2] + 0.5) / scale - 0.5
            found.shapes[:, p.RADIUS : p.BLUR + 1] /= scale
        return found
