"""Find the particles in one frame, of either contrast and at the scale that suits them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rtcontrol.analyses.particles import rows, spec
from rtcontrol.analyses.particles.external.function import FunctionModel
from rtcontrol.analyses.particles.opening import ModelSource, open_search
from rtcontrol.analyses.particles.scale import (
    CONFIDENT_LOGIT,
    LARGEST_SIDE_PX,
    SMALLEST_SIDE_PX,
    Scales,
    choose,
    population,
    search_at,
)
from rtcontrol.inference.session import Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.particle_table import Contrast
from rtcontrol.interfaces.validation import validated
from rtcontrol.physics import profiles as p
from rtcontrol.transport.tuning import keep_freed_memory

_MAX_POPULATION_CHANGE = np.log([1.6, 1.25])  # in the number of particles, and in their radius
_NOTHING_CHOSEN: tuple[tuple[int, ...], Scales, Array] = (), (), np.zeros(2)
_UNCLEAR_CONTRAST_LOGIT = 1.0  # within this logit, a particle counts as both bright and dark


class Detections(NamedTuple):
    """One row for each particle, in the frame's pixels."""

    centres: Array  # (n, 2): x along columns, y along rows, pixel centres at integers
    labels: Array  # indices into the detector's `classes`
    radii: Array
    angles: Array  # radians from +x towards +y; NaN for round classes
    confidence: Array
    errors: Array  # standard error of x and of y
    contrasts: Array  # +1 for bright and −1 for dark
    intensities: Array  # height above the background, or depth below it, in the frame's counts


class Detector:
    """`invert` is short for `contrast="dark"`. `scale` resizes frames for the network.

    `model` may also be a function or another tool's network. Then `arguments` are the function's keyword arguments,
    and `refine` moves the particles to their centres of symmetry.

    Without a `scale`, the scales are chosen from the first frame, and again when the frame size or the particles
    change much. `settle` fixes them for a video.
    """

    remembers = StoredState(1, scales="scales", votes="_votes", function="function")

    def __init__(
        self,
        model: ModelSource = "particles",
        *,
        provider: Provider = "auto",
        threads: int = 1,
        threshold: float | None = None,
        invert: bool = False,
        scale: float | None = None,
        contrast: Contrast | None = None,
        refine: bool = False,
        arguments: Mapping[str, Any] = {},
    ) -> None:
        keep_freed_memory()
        self.search = open_search(model, provider, threads, refine)
        self.model, self.spec, self.threshold = self.search.model, (layout := self.search.layout), threshold
        self.function = self.model if isinstance(self.model, FunctionModel) else None
        if self.function:
            self.function.arguments = dict(validated(self.function.Arguments, arguments, self.function.name))
        elif arguments:
            raise InputError(f"{self.search.name} is not a function, so it has no parameter {next(iter(arguments))}.")
        self.contrast = _contrast_for(layout, self.search.name, contrast, invert)
        self.scales: Scales | None = (scale,) if scale else None if layout.any_scale else (1.0,)
        self._fits_a_square = layout.input_px is not None and not scale
        self._chosen = _NOTHING_CHOSEN
        self._votes: list[Scales] = []

    @property
    def classes(self) -> tuple[str, ...]:
        return self.search.classes

    @property
    def negates(self) -> bool:
        """A model of bright particles finds dark ones in the frame's negative."""
        return self.contrast == "dark" and not self.spec.both_contrasts

    @property
    def is_voting(self) -> bool:
        return self.scales is None and bool(self._votes)

    @property
    def min_logit(self) -> float:
        threshold = self.threshold or self.spec.threshold
        return math.log(threshold / (1 - threshold))

    def __call__(self, frame: Array) -> Detections:
        """`frame` is (rows, columns) of any real type."""
        shape, scales, typical = self._chosen
        if self.scales is None and shape == frame.shape:
            found = self._find(frame, scales)[1]
            if (np.abs(population(found) - typical) < _MAX_POPULATION_CHANGE).all():
                return self.describe(found, frame.shape)
        scales, found = self._find(frame, self.scales_for(frame.shape))
        if self.scales is None and np.isfinite(typical := population(found)).all():
            self._chosen = frame.shape, scales, typical
        elif self.scales is None:
            self._chosen = _NOTHING_CHOSEN
        return self.describe(found, frame.shape)

    def settle(self, frame: Array) -> Detections:
        """Detect particles. The first three frames that hold any vote on the `scales` of all later frames."""
        scales, found = self._find(frame, self.scales_for(frame.shape))
        if self.scales is None and (found[:, rows.LOGIT] > CONFIDENT_LOGIT).any():
            self._votes.append(scales)
            if self._votes.count(scales) > 1 or len(self._votes) > 2:
                self.fix_scales()
        return self.describe(found, frame.shape)

    def fix_scales(self) -> None:
        """End the vote now."""
        self.scales = self.scales or max(self._votes, key=self._votes.count, default=(1.0,))

    def describe(self, found: Array, size: tuple[int, ...]) -> Detections:
        """Keep the rows that have the wanted contrast and lie inside a frame of shape `size`."""
        half = np.array(size[::-1]) / 2
        kept = (np.abs(found[:, :2] + 0.5 - half) <= half).all(axis=1)
        contrasts = np.where(found[:, rows.CONTRAST] < 0, -1, 1)
        if self.contrast != "both":
            contrasts[:] = 1 if self.contrast == "bright" else -1
            kept &= ~np.bool_(self.spec.both_contrasts) | (
                contrasts * found[:, rows.CONTRAST] > -_UNCLEAR_CONTRAST_LOGIT
            )
        found, contrasts = found[kept], contrasts[kept]
        labels, confidence = found[:, rows.LABEL].astype(int), 1 / (1 + np.exp(-found[:, rows.LOGIT]))
        angles = self.search.angles(found)
        radii, errors, intensities = found[:, p.RADIUS], found[:, rows.ERROR], found[:, rows.INTENSITY]
        return Detections(found[:, :2], labels, radii, angles, confidence, errors, contrasts, intensities)

    def scales_for(self, shape: tuple[int, ...]) -> Scales | None:
        """None until they have been chosen."""
        return ((self.spec.input_px or 1) / max(*shape, 1),) if self._fits_a_square else self.scales

    def _find(self, frame: Array, scales: Scales | None) -> tuple[Scales, Array]:
        if frame.ndim != 2 or frame.dtype.kind not in "buif":
            raise InputError(
                f"A frame must be a two-dimensional array of real numbers, not {frame.dtype} {frame.shape}."
            )
        scale = scales[0] if scales else 1.0
        if min(frame.shape) * min(scale, 1) < SMALLEST_SIDE_PX or max(frame.shape) * max(scale, 1) > LARGEST_SIDE_PX:
            raise InputError(
                f"A frame of {frame.shape[1]}×{frame.shape[0]} px at scale {scale:.3g} is out of range: "
                f"each side must be from {SMALLEST_SIDE_PX} to {LARGEST_SIDE_PX} px."
            )
        frame = -frame.astype(np.float32) if self.negates else frame
        if scales is None:
            return choose(self.search, frame, self.min_logit)
        return scales, search_at(self.search, frame, scales, self.min_logit)


def _contrast_for(layout: spec.DetectorSpec, model: str, contrast: Contrast | None, invert: bool) -> Contrast:
    if contrast not in (None, "both", "bright", "dark"):
        raise InputError(f"contrast is {contrast!r}, and must be both, bright or dark.")
    if invert and contrast == "bright":
        raise InputError("invert asks for dark particles, and contrast for bright ones. Give one of the two.")
    if contrast == "both" and not layout.both_contrasts:
        raise InputError(f"{model} finds one contrast at a time, so contrast must be bright or dark.")
    return contrast or ("dark" if invert else "both" if layout.both_contrasts else "bright")
