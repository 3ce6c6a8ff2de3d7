"""The table of tracked particles that the particle analyzer gives and the steering policies take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

NAME = "particles"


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
        ]
    )


NAMES = columns(["ring"]).names or ()
