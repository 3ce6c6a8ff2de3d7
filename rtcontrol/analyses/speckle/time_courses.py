"""The mean flow in regions of a map, and its change from a baseline."""

import re
from dataclasses import dataclass

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_MIN_UNMASKED = 0.5


@dataclass(frozen=True)
class Region:
    name: str
    numbers: tuple[float, ...]  # in pixels: x, y and radius; or left, top, width and height

    @classmethod
    def parse(cls, text: str, number: int) -> "Region":
        name, _, shape = text.rpartition("=")
        try:
            numbers = tuple(map(float, shape.split(",")))
        except ValueError:
            numbers = ()
        if len(numbers) not in (3, 4) or not np.isfinite(numbers).all() or min(numbers[2:]) <= 0:
            raise InputError(f"--region {text}: give X,Y,RADIUS or LEFT,TOP,WIDTH,HEIGHT in pixels, after any NAME=.")
        if name and not re.fullmatch(r"\w[\w -]*", name):
            raise InputError(f"--region {text}: a name may have letters, digits, spaces, _ and -.")
        return cls(name or f"region{number}", numbers)

    def pixels(self, shape: tuple[int, ...], origin_px: tuple[int, int]) -> Array:
        """The flat indices of the region's pixels, in frames that were cropped at `origin_px`."""
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        x, y = columns + origin_px[0] - self.numbers[0], rows + origin_px[1] - self.numbers[1]
        if len(self.numbers) == 3:
            inside = np.hypot(x, y) <= self.numbers[2]
        else:
            inside = (x >= 0) & (x < self.numbers[2]) & (y >= 0) & (y < self.numbers[3])
        if not inside.any():
            raise InputError(f"The region {self.name} covers no pixel of frames of {shape[1]}×{shape[0]} px.")
        return np.flatnonzero(inside)


def mean_flow(values: Array) -> float:
    """The mean of the unmasked values, or NaN if most are masked."""
    valid = np.isfinite(values)
    return float(values.mean(where=valid, dtype=float)) if valid.mean() >= _MIN_UNMASKED else np.nan


def relative_changes(times_s: Array, flows: Array, baseline_s: float) -> Array:
    """(times, regions): the relative change from each region's mean over the first `baseline_s`."""
    early = flows[times_s < times_s[0] + baseline_s]
    with np.errstate(all="ignore"):
        return np.asarray(flows / (np.nansum(early, axis=0) / np.isfinite(early).sum(axis=0)) - 1)
