"""The live reconstruction: the localisations so far, corrected for drift, and their resolution."""

import numpy as np

from rtcontrol.analyses.molecules import blinks, fiducials, rendering
from rtcontrol.analyses.molecules.live_drift import DriftFollower
from rtcontrol.analyses.molecules.resolution import RingCorrelation, precision_nm
from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Window

_MAX_ROWS = 2_000_000  # when the picture has this many, every second one is dropped
_BATCH_S, _MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 2.0, 200, 8000
_FRC_BIN_UM, _FRC_SIDE, _FRC_BLOCK_FRAMES = 0.008, 512, 50
_FIDUCIAL_STRIDE = 10  # one in this many of a fiducial's rows counts towards the drift


class LivePicture:
    def __init__(self) -> None:
        self._rows = np.zeros(_MAX_ROWS, molecule_table.WITH_FRAMES)
        self.clear()

    def clear(self) -> None:
        self.count = self._row_count = self._frames = 0
        self._stride, self._batch_s, self._batch_rows, self._batch = 1, 0.0, 0, list[Array]()
        self._correlation, self.drift = RingCorrelation(_FRC_BIN_UM, _FRC_SIDE, _FRC_BLOCK_FRAMES), DriftFollower()
        self.resolution_nm: float | None = None
        self.precision_nm: float | None = None
        self.depths_um: tuple[float, float] | None = None

    def render(self, window: Window) -> Array:
        rows = np.concatenate([self._rows[:0], *self._batch.copy()])
        corner_um, shape = (window.x_um, window.y_um), (window.height_px, window.width_px)
        tables = self._rows[: self._row_count], self.drift.corrected(rows)
        return rendering.render(tables, corner_um, window.width_um / window.width_px, shape, self.depths_um)

    def add(self, table: Array, frame_s: float) -> None:
        """Add a frame that is not a repeat of an earlier one."""
        self._batch.append(molecule_table.with_frames(table, self._frames))
        self.count, self._batch_rows = self.count + len(table), self._batch_rows + len(table)
        self._frames, self._batch_s = self._frames + 1, self._batch_s + frame_s
        if not len(table):
            self._batch.pop()
        elif self._batch_rows >= (_MIN_BATCH_ROWS if self._batch_s >= _BATCH_S else _MAX_BATCH_ROWS):
            self._finish_batch()
        elif not self._row_count and (self.depths_um is None or self._frames == 20):
            self.depths_um = rendering.depth_range_um(np.concatenate(self._batch))

    def _finish_batch(self) -> None:
        batch, self._batch_s, self._batch_rows = np.concatenate(self._batch), 0.0, 0
        is_fiducial = fiducials.find(batch) >= 0
        merged = blinks.merge(batch[~is_fiducial])
        self.drift.add(np.concatenate([merged, batch[is_fiducial & (batch["frame"] % _FIDUCIAL_STRIDE == 0)]]))
        self._correlation.add(self.drift.corrected(merged))
        self.resolution_nm = self._correlation.resolution_nm()
        self.precision_nm = precision_nm(batch[~is_fiducial]) or self.precision_nm
        if self._row_count + len(batch) > _MAX_ROWS:
            self._rows[: self._row_count // 2] = self._rows[1 : self._row_count : 2].copy()
            self._row_count, self._stride = self._row_count // 2, 2 * self._stride
        batch = self.drift.corrected(batch[:: self._stride])
        self._rows[self._row_count : self._row_count + len(batch)] = batch
        self._row_count += len(batch)
        self._batch = []  # only now, since another thread may be rendering
        self.depths_um = rendering.depth_range_um(self._rows[: self._row_count])
