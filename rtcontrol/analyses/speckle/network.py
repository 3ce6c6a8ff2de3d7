"""Run a flow network on an image of any size, in tiles that leave no seam."""

import cv2
import numpy as np

from rtcontrol.analyses.speckle.contrast import WINDOW_PX
from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.analyses.speckle.spec import EXTRA_CHANNELS, MAX_RATE, MIN_RATE, TASK, FlowSpec
from rtcontrol.inference.session import Model, Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_STRIDE = 8  # of the network's coarsest level, in cells; tiles align to it, so tiling does not change the output
_TILE_CELLS = 384


class FlowNetwork:
    def __init__(self, name: str, provider: Provider = "auto", threads: int = 1, tile_cells: int = _TILE_CELLS) -> None:
        self.model, self._tile_cells = Model(name, TASK, provider, threads), tile_cells
        self.spec = self.model.card.spec_as(FlowSpec, name)

    def check(self, schedule: Schedule, window_px: int) -> None:
        """Raise `InputError` if the network was not trained for this schedule and window."""
        name, own_ms, given_ms = self.model.path.stem, self.spec.exposures_ms, schedule.sorted_ms
        if not self.spec.was_trained_for(schedule):
            own, given = (", ".join(f"{ms:g}" for ms in each) for each in (own_ms, given_ms))
            cause = f"was trained for exposures of {own} ms, and these are {given} ms"
        elif (lit := schedule.duty_cycle(np.zeros(1))) < self.spec.least_lit_share:
            cause = f"needs frames that are exposed for {self.spec.least_lit_share:.0%} of the time, not for {lit:.0%}"
        elif window_px != WINDOW_PX:
            cause = f"was trained for a window of {WINDOW_PX} px"
        else:
            return
        raise InputError(f'The model {name} {cause}. Use `--model fit`, or model = "fit".')

    def rates(self, tensor: Array, shape: tuple[int, ...]) -> Array:
        """The rate at each pixel, in 1/ms."""
        cells, cell_px = tensor.shape[1:], self.spec.cell_px
        tensor = np.pad(tensor, ((0, 0), *((0, -side % _STRIDE) for side in cells)), "symmetric")
        logs: Array = np.empty(tensor.shape[1:], np.float32)
        for rows, kept_rows in self._spans(logs.shape[0]):
            for columns, kept_columns in self._spans(logs.shape[1]):
                found = self.model.run(np.ascontiguousarray(tensor[None, :, rows, columns]))[0, 0]
                logs[rows, columns][kept_rows, kept_columns] = found[kept_rows, kept_columns]
        logs = np.minimum(logs[: cells[0], : cells[1]], np.float32(np.log(2 * MAX_RATE)))
        rates = np.maximum(np.exp(logs) - MIN_RATE, 0)
        return np.asarray(cv2.resize(rates, None, fx=cell_px, fy=cell_px)[: shape[0], : shape[1]])

    def warm_up(self, shape: tuple[int, ...]) -> None:
        """Run once at this frame size, because a provider's first run is slow."""
        channels = len(self.spec.exposures_ms) + EXTRA_CHANNELS * (self.spec.cell_px > 1)
        self.rates(np.zeros((channels, *(-(-side // self.spec.cell_px) for side in shape)), np.float32), shape)

    def _spans(self, size: int) -> list[tuple[slice, slice]]:
        """Equal tiles along one axis, each with the part of it that the tile's own borders do not affect."""
        if size <= self._tile_cells:
            return [(slice(None), slice(None))]
        edge = -(-self.spec.reach_cells // _STRIDE) * _STRIDE
        count = -(-(size - 2 * edge) // (self._tile_cells - 2 * edge))
        core = -(-(size - 2 * edge) // (count * _STRIDE)) * _STRIDE
        side = core + 2 * edge
        starts = [min(n * core, size - side) for n in range(count)]
        return [
            (slice(at, at + side), slice(edge if at else 0, side - edge if at + side < size else side)) for at in starts
        ]
