"""A result's table of scalars: one row, with a column for each."""

from collections.abc import Mapping

import numpy as np

from rtcontrol.interfaces.arrays import Array

NAME = "values"


def of(values: Mapping[str, float | None]) -> Array:
    """None becomes NaN."""
    return np.array([tuple(values.values())], [(name, "f8") for name in values])
