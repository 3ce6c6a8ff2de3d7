"""A coarse map of D: each cell of the field is measured as a separate clip."""

import itertools
from collections.abc import Iterator

import numpy as np

from rtcontrol.analyses.diffusion.block import MIN_SIDE_PX
from rtcontrol.analyses.diffusion.diffusometer import Diffusometer, Estimate, Scale
from rtcontrol.analyses.diffusion.errors import UnmeasurableError
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError


class Cells:
    """One diffusometer for each cell of the map. With a `count` of 1 there is no map, and nothing is done."""

    def __init__(self, count: int, shape: tuple[int, ...], scale: Scale, block_frames: int, blocks: int | None) -> None:
        if min(shape) < count * MIN_SIDE_PX:
            raise InputError(f"A map of these frames can have at most {min(shape) // MIN_SIDE_PX} cells along a side.")
        spans = (itertools.pairwise(np.linspace(0, side, count + 1).astype(int)) for side in shape)
        self._count = count
        self._places = [(slice(*rows), slice(*columns)) for rows, columns in itertools.product(*spans) if count > 1]
        self.meters = [Diffusometer(scale, block_frames, None, blocks) for _ in self._places]
        # Replay restores state through named attributes, so each meter needs one.
        named = {f"cell_{number}": meter for number, meter in enumerate(self.meters)}
        self.remembers = tuple(named)
        vars(self).update(named)

    def add(self, frame: Array) -> None:
        for place, meter in zip(self._places, self.meters, strict=True):
            meter.add(frame[place])

    def estimates(self) -> Iterator[Estimate | None]:
        for meter in self.meters:
            try:
                yield meter.estimate()
            except UnmeasurableError:
                yield None

    def map_um2_s(self) -> Array:
        """(2, rows, columns): D and its standard error, or NaN where a cell gives none."""
        found = [(each.diffusion_um2_s, each.stderr_um2_s) if each else (np.nan, np.nan) for each in self.estimates()]
        return np.transpose(found).reshape(2, self._count, -1)
