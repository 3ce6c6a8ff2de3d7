"""The table of tracked particles: the particle analyzer's output and the steering policies' input."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from rtcontrol.interfaces.arrays import Array

NAME = "particles"
SWIMMER_CLASSES = ("ring", "janus")  # of the shipped model, and of a table without the column `swimmer`
Contrast = Literal["both", "bright", "dark"]


def columns(classes: Sequence[str]) -> np.dtype[Any]:
    return np.dtype(
        [
            ("id", "i8"),
            ("position_um", "f8", (2,)),
            ("error_um", "f8"),  # standard error of x and of y
            ("radius_um", "f8"),
            ("angle_rad", "f8"),  # NaN for round classes
            ("confidence", "f8"),
            ("age", "i8"),  # frames in which the track has been seen
            ("class", f"U{max(map(len, classes))}"),
            ("contrast", "U6"),  # bright or dark
            ("intensity", "f8"),  # height above the background, or depth below it, in the camera's counts
            ("eligible", "?"),  # has the default contrast for steering and counting
            ("swimmer", "?"),  # has a class that is steered by default
        ]
    )


NAMES = columns(["ring"]).names or ()


def of_contrast(table: Array, contrast: Contrast | None) -> Array:
    """A mask of the rows with this contrast. All rows match if the table has no contrast column."""
    if contrast == "both" or "contrast" not in (table.dtype.names or ()):
        return np.ones(len(table), bool)
    return np.asarray(table["eligible"] if contrast is None else table["contrast"] == contrast)


def swimmers(table: Array) -> Array:
    """A mask of the rows whose class is steered by default."""
    return table["swimmer"] if "swimmer" in (table.dtype.names or ()) else np.isin(table["class"], SWIMMER_CLASSES)
