"""The contract between a particle model and the code that feeds and decodes it.

The search network takes (1, 1, rows, columns) from `normalise`, and gives (1, anchors, channels, cell rows, cell
columns). Where the model has a verifier, those channels end after the radius, and the verifier gives all of them for
each candidate, from the samples of `rays`. The reviewer then gives its final score, from the features of `context`.
"""

from dataclasses import dataclass

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import ModelCard

TASK = "particles"
VERIFIER, REVIEWER = "verifier", "reviewer"  # the names of the further networks in the model's file

SCORE = 0  # logit that a particle's centre lies here
OFFSET = slice(1, 3)  # x and y from the cell's centre in cells; for the verifier, from the candidate in `rays.unit_px`
LOG_SIZES = slice(3, 6)  # ln of radius, minor radius and blur in pixels; for the verifier, in `rays.unit_px`
HEADING = slice(6, 10)  # cos φ, sin φ, cos 2φ, sin 2φ
FIRST_CLASS = 10  # one logit for each class from here on
# The verifier has two more, after the classes.
CONTRAST = -2  # logit that the particle is bright in the samples
LOG_ERROR = -1  # ln of the standard error of x and of y, in `rays.unit_px`


@dataclass(frozen=True)
class ParticleClass:
    name: str
    profile: str | None  # the physical model that refinement fits, if there is one
    symmetry: int  # the order of rotational symmetry; 0 if it has no angle
    radius_px: tuple[float, float]  # the range seen in training


@dataclass(frozen=True)
class DetectorSpec:
    classes: tuple[ParticleClass, ...]
    binning: int  # pixels along one side of an input bin
    multiple: int  # the input's sides are padded to a multiple of this many bins
    cell_px: int
    threshold: float
    overlap: float  # boxes that overlap by more than this (IoU) are one particle
    refine: bool
    input_px: int | None = None  # if set, frames are resized to fit a square of this side
    verified: bool = False  # the model has a verifier and a reviewer network
    both_contrasts: bool = False  # the model finds both bright and dark particles
    any_scale: bool = False  # the classes apply at any size, so frames may be resized to suit the model

    @classmethod
    def of(cls, card: ModelCard, name: str) -> "DetectorSpec":
        try:
            return cls(**{**card.spec, "classes": tuple(ParticleClass(**each) for each in card.spec["classes"])})
        except (KeyError, TypeError):
            raise InputError(f"{name} is not an rtcontrol model: its description of the detector is damaged.") from None
