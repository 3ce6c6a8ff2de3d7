"""Measure diffusion in a stream of frames. The command and the live analyzer both use this."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rtcontrol.analyses.diffusion.cells import Cells
from rtcontrol.analyses.diffusion.diffusometer import Diffusometer, Estimate, Scale, check_shape
from rtcontrol.analyses.diffusion.dpd import Network
from rtcontrol.analyses.diffusion.errors import UnmeasurableError
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.videos.repeats import RepeatDetector

_FILE_BLOCK_FRAMES, _MAX_PENDING, _REPEAT_HISTORY = 32, 48, 200


class Measurement:
    """Leaves out repeated frames, and gives the others to the meters of the whole field and of the map's cells.

    With `blocks`, the estimate uses only that many of the newest blocks. Without, it uses the whole clip.
    """

    remembers = StoredState(1, pending="_pending", detector="_detector")

    def __init__(
        self,
        shape: tuple[int, ...],
        scale: Scale,
        network: Network | None = None,
        map_cells: int = 1,
        block_frames: int = _FILE_BLOCK_FRAMES,
        blocks: int | None = None,
    ) -> None:
        check_shape(shape)
        self.scale, self._is_live = scale, blocks is not None  # the scale may change between frames
        self.meter = Diffusometer(scale, block_frames, network, blocks)
        self.cells = Cells(map_cells, shape, scale, block_frames, blocks)
        self.frames = self.repeats = 0
        self._meters = [self.meter, *self.cells.meters]
        self._pending: list[Array] = []  # a repeat is recognised by the frames around it
        self._detector = RepeatDetector(_REPEAT_HISTORY)

    def add(self, frame: Array) -> bool:
        """Add a frame. Returns whether the estimate was renewed."""
        if frame.dtype.kind == "f" and not np.isfinite(frame).all():
            raise InputError("A frame holds values that are not finite.")
        self.frames += 1
        self._detector.add(frame)
        self._pending.append(frame.copy())
        needed = min(_MAX_PENDING, *(meter.frames_needed for meter in self._meters))
        return len(self._pending) >= needed and self._pass_on()

    def interrupt(self) -> None:
        """Call at a gap in the frames, so that no step is measured across it, and at the end of a clip."""
        if self._pending and not self._is_live:
            self._pass_on()
        self._pending = []
        for meter in self._meters:
            meter.drop() if self._is_live else meter.end()

    def estimate(self) -> Estimate:
        """The estimate so far. Raises `UnmeasurableError` with the reason if there is none."""
        try:
            return self.meter.estimate()
        except UnmeasurableError:
            found = sorted(filter(None, self.cells.estimates()), key=lambda each: each.diffusion_um2_s)
            if 2 * len(found) <= len(self.cells.meters) or not _differ_widely(found[0], found[-1]):
                raise
        # No single D fits, because it differs from cell to cell.
        values, missing = np.array([each.diffusion_um2_s for each in found]), len(self.cells.meters) - len(found)
        stderr = math.hypot(*(each.stderr_um2_s for each in found), values.std() * math.sqrt(missing)) / len(found)
        return Estimate(float(values.mean()), stderr, found[0].frames, False, self.meter.flow_um_s, "map")

    def _pass_on(self) -> bool:
        repeats, frames, self._pending = self._detector.repeats(), self._pending, []
        new = np.flatnonzero(~repeats)[1:]  # nothing shows whether the first frame is a repeat
        new_share = (len(new) - 1) / (new[-1] - new[0]) if len(new) > 1 else 1
        for meter in self._meters:
            meter.scale = replace(self.scale, fps=self.scale.fps * float(new_share))
        is_renewed = False
        for frame, is_repeat in zip(frames, repeats[-len(frames) :].tolist(), strict=True):
            self.repeats += is_repeat
            if not is_repeat:
                self.cells.add(frame)
                is_renewed |= self.meter.add(frame)
        return is_renewed


def _differ_widely(slow: Estimate, fast: Estimate) -> bool:
    return fast.diffusion_um2_s - fast.stderr_um2_s > 2 * (slow.diffusion_um2_s + slow.stderr_um2_s)


def measure_clip(frames: Iterable[Array], scale: Scale, network: Network | None = None) -> Estimate:
    measurement = None
    for frame in frames:
        measurement = measurement or Measurement(frame.shape, scale, network)
        measurement.add(frame)
    assert measurement is not None
    measurement.interrupt()
    return measurement.estimate()
