"""Find particles by their correlation with templates, at any angle and at a few sizes."""

import json
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, model_validator
from scipy.special import expit, logit

from rtcontrol.analyses.particles.decode import non_max_suppression
from rtcontrol.analyses.particles.external.objects import Objects
from rtcontrol.analyses.particles.normalise import measure_levels
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, check_format, error_prefix
from rtcontrol.interfaces.validation import Strict, validated
from rtcontrol.physics import profiles as p

REACH = 10  # a template's radius, in its own pixels
MARGIN = 4  # further pixels, so that a template can be shrunk
_ANGLES, _SIZES = 24, (1.0, 0.8, 1.25)
_Y, _X = np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1].astype(np.float32)
_DISC = np.hypot(_X, _Y) < REACH + 0.5
_WEIGHTS = np.cos(np.pi / 2 * np.clip(np.hypot(_X, _Y)[_DISC] / (REACH + 1) * 2 - 1, 0, 1))
_PLANE = np.linalg.qr(np.column_stack([_WEIGHTS, _WEIGHTS * _X[_DISC], _WEIGHTS * _Y[_DISC]]))[0]
_MIN_HARMONIC = 0.12  # of a template's energy
_NOISE_SCATTER = 1.3  # between the frames of a compressed film
_SLOPE = 10.0  # logits per unit of score
_MAX_SCORE = 0.96  # above this correlation, differences mean nothing

_Positive = Annotated[float, Field(gt=0)]


class Templates(Strict):
    """The file of a taught detector."""

    format: Literal["rtcontrol templates"] = "rtcontrol templates"
    version: Literal[1] = 1
    name: str = Field("particle", min_length=1, max_length=32)
    step_px: float = Field(gt=0.1, le=200)  # the size of a template's pixel in the frame
    radius_px: _Positive
    spacing_px: _Positive  # the smallest distance between two particles
    symmetry: Literal[0, 1, 2]  # as for a class of the shipped model
    heights: tuple[_Positive, _Positive]  # a particle whose amplitude lies outside these loses score
    noise: float = Field(ge=0)  # of the teaching frame
    min_score: float
    images: list[list[list[float]]] = Field(min_length=1, max_length=6)  # the first is the mean of many particles

    @model_validator(mode="after")
    def _images_are_square(self) -> Self:
        side = 2 * (REACH + MARGIN) + 1
        if any(len(image) != side or set(map(len, image)) != {side} for image in self.images):
            raise ValueError(f"each of the images must have {side} rows of {side} numbers")
        return self

    @classmethod
    def read(cls, path: Path) -> "Templates":
        try:
            values = json.loads(path.read_bytes())
            check_format(path, values["format"], values["version"], 1)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is not a detector from `rtcontrol teach`.") from None
        with error_prefix(path):
            return validated(cls, values)


class Matches(NamedTuple):
    centres: Array  # in the reduced image
    scores: Array  # Fisher's z of the correlation, less a penalty for a wrong height
    heights: Array
    angles: Array
    sizes: Array


class TemplateModel:
    provider, max_classes, threshold = "CPU", 1, 0.5

    def __init__(self, templates: Templates, name: str = "") -> None:
        self.name, self.classes, self._templates = name, (templates.name,), templates
        images = np.array(templates.images, np.float32)
        angles = 2 * np.pi / _ANGLES * np.arange(_ANGLES if templates.symmetry else 1)
        middle = np.full((len(angles), 2), REACH + MARGIN)
        # The bank has each image at each size and angle, with its derivatives along x and y.
        banks = [
            np.concatenate([turned(image, middle, -angles, 1 / size, shift) for image in images for size in _SIZES])
            for shift in np.array([(0, 0), (0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)])
        ]
        self._norms = np.linalg.norm(banks[0], axis=1)
        self._bank, *shifted = (each / self._norms[:, None] for each in banks)
        self._slopes = np.stack([shifted[0] - shifted[1], shifted[2] - shifted[3]], axis=1)
        self._inverses = np.linalg.pinv(self._slopes @ self._slopes.transpose(0, 2, 1))
        self._sizes, self._angles = (
            each.ravel() for each in np.meshgrid(np.tile(_SIZES, len(images)), angles, indexing="ij")
        )
        self._kernels = _harmonics(self._bank[: len(angles)], angles)

    def warm_up(self, frame: Array) -> None:
        self(frame, self.threshold)

    def __call__(self, frame: Array, threshold: float) -> Objects:
        t = self._templates
        image, noise = reduced(frame, t.step_px)
        found = self.matches(image, noise, t.min_score + float(logit(threshold)) / _SLOPE)
        period = 2 * np.pi / t.symmetry if t.symmetry else np.nan
        angles, confidence = (
            (found.angles + period / 2) % period - period / 2,
            expit(_SLOPE * (found.scores - t.min_score)),
        )
        objects = Objects(found.centres, angles=angles, confidence=confidence)
        return objects.mapped(np.divide(frame.shape, image.shape)[::-1])._replace(radii=t.radius_px * found.sizes)

    def matches(self, image: Array, noise: float, min_score: float) -> Matches:
        """`image` and `noise` are from `reduced`."""
        t = self._templates
        # A changed exposure or gain changes the noise too, so the allowed heights follow it.
        gain = noise / t.noise if noise and t.noise else 1.0
        gain = 1.0 if 1 / _NOISE_SCATTER < gain < _NOISE_SCATTER else gain
        low, high = t.heights[0] * min(gain, 1), t.heights[1] * max(gain, 1)
        centres = self._peaks(image, low / 2)
        if not len(centres):
            return Matches(centres, *np.zeros((4, 0)))
        for _ in range(2):
            patches = turned(image, centres)
            best = (patches @ self._bank.T).argmax(axis=1)
            heights = np.maximum(np.einsum("ij,ij->i", patches, self._bank[best]), 1e-30)
            steps = self._inverses[best] @ (self._slopes[best] @ patches[:, :, None] / heights[:, None, None])
            centres = centres - steps[:, :, 0].clip(-1.5, 1.5)
        patches = turned(image, centres)
        heights = np.maximum(np.einsum("ij,ij->i", patches, self._bank[best]), 1e-30)
        correlations = np.minimum(heights / (np.linalg.norm(patches, axis=1) + 1e-30), _MAX_SCORE)
        ratios = heights / self._sizes[best]
        scores = np.arctanh(correlations * np.minimum(np.minimum(ratios / low, high / ratios), 1) ** 3)
        kept = np.flatnonzero(scores > min_score)
        # Boxes of any size overlap, so the suppression reaches as far as their radius.
        shapes = p.round_shapes(centres[kept] * t.step_px, t.spacing_px)
        kept = kept[non_max_suppression(shapes, scores[kept], 0.0)]
        return Matches(centres[kept], scores[kept], ratios[kept], self._angles[best[kept]], self._sizes[best[kept]])

    def _peaks(self, image: Array, min_height: float) -> Array:
        """The maxima of an upper bound on the first template's correlation at any angle."""
        response: Array = cv2.filter2D(image, -1, self._kernels[0].real)
        for kernel in self._kernels[1:]:
            response += cv2.magnitude(*(cv2.filter2D(image, -1, part) for part in (kernel.real, kernel.imag)))
        rows, columns = np.nonzero(
            (response > min_height) & (response == cv2.dilate(response, np.ones((3, 3), np.uint8)))
        )
        return np.column_stack([columns, rows]).astype(np.float32)


def reduced(frame: Array, step_px: float) -> tuple[Array, float]:
    """The frame in a template's pixels, slightly smoothed, and the frame's noise."""
    levels = measure_levels(frame)
    size = [max(1, round(side / step_px)) for side in frame.shape[::-1]]
    image = cv2.resize(levels.image, size, interpolation=cv2.INTER_AREA if step_px > 1 else cv2.INTER_LINEAR)
    return cv2.GaussianBlur(image, (0, 0), max(0.8, 0.5 / step_px)), float(np.median(levels.noise))


def sampled(image: Array, centres: Array, x: Array, y: Array, angles: Array | float = 0.0, zoom: float = 1.0) -> Array:
    """(centres, points): the image at the offsets `x` and `y` from each centre, turned by its angle."""
    cos, sin = (np.float32(zoom) * wave(np.asarray(angles, np.float32)).reshape(-1, 1) for wave in (np.cos, np.sin))
    at = centres.astype(np.float32)
    columns, rows = at[:, :1] + (cos * x - sin * y), at[:, 1:] + (sin * x + cos * y)
    parts = range(0, len(at), 2**14)  # OpenCV takes maps of limited height
    return np.concatenate(
        [
            cv2.remap(image, columns[n : n + 2**14], rows[n : n + 2**14], cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
            for n in parts
        ]
    )


def turned(
    image: Array,
    centres: Array,
    angles: Array | float = 0.0,
    zoom: float = 1.0,
    shift: Array | tuple[float, float] = (0, 0),
) -> Array:
    """Weighted patches without their mean and slope, so that their dot products are correlations."""
    patches = sampled(image, centres, _X[_DISC] + np.float32(shift[0]), _Y[_DISC] + np.float32(shift[1]), angles, zoom)
    patches = (patches - patches[:, :1]) * _WEIGHTS
    return np.asarray(patches - patches @ _PLANE @ _PLANE.T)


def _harmonics(rotations: Array, angles: Array) -> list[Array]:
    """Kernels for the template's round part, and for each other circular harmonic that matters."""
    kernels = []
    for order in range(min(4, len(angles))):
        harmonic = np.exp(1j * order * angles) @ rotations / len(angles) * (2 if order else 1)
        if not order or np.vdot(harmonic, harmonic).real / 2 > _MIN_HARMONIC:
            kernels.append(np.zeros(_DISC.shape, np.complex64))
            kernels[-1][_DISC] = harmonic * _WEIGHTS
    return kernels
