"""The contract between a particle network and the code that feeds and decodes it.

Input: (1, 1, rows, columns) from `normalise`. Output: (1, anchors, channels, cell rows, cell columns).
"""

from dataclasses import dataclass

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import ModelCard

TASK = "particles"

SCORE = 0  # logit that a particle's centre lies in this cell
OFFSET = slice(1, 3)  # x and y from the cell's centre, in cells
LOG_SIZES = slice(3, 6)  # ln of radius, minor radius and blur, in pixels
HEADING = slice(6, 10)  # cos φ, sin φ, cos 2φ, sin 2φ
FIRST_CLASS = 10  # one logit for each class from here on


@dataclass(frozen=True)
class ParticleClass:
    name: str
    profile: str | None  # the physical model that refinement fits, if there is one
    symmetry: int  # how often the image repeats in a full turn; 0 if it has no angle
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

    @classmethod
    def of(cls, card: ModelCard, name: str) -> "DetectorSpec":
        try:
            return cls(**{**card.spec, "classes": tuple(ParticleClass(**each) for each in card.spec["classes"])})
        except (KeyError, TypeError):
            raise InputError(f"{name} is not an rtcontrol model: its description of the detector is damaged.") from None
