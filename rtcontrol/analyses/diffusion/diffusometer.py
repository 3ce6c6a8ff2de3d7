"""Take frames one at a time, measure them in blocks, and give the estimate so far."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rtcontrol.analyses.diffusion import block, pooling
from rtcontrol.analyses.diffusion.errors import NO_BEADS, TOO_STILL, UnmeasurableError
from rtcontrol.analyses.diffusion.flow_warp import NODES
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.errors import InputError

if TYPE_CHECKING:
    from rtcontrol.analyses.diffusion.dpd import Network

BLOCK_FRAMES, SPARE_FRAMES = 32, 12  # for a file

_WIDEST_PX = 4096
_SHARED = 2  # frames that consecutive blocks have in common
_UNUSABLE_KEPT, _LEAST_KEPT = 0.38, 0.55  # fraction of the bead signal left after subtracting the mean frame
_LEAST_RATE, _MOST_RATE = 0.3, 1.6
_LONGEST_SPAN, _FEWEST_HALVED, _MOST_SMEAR_PX = 64, 12, 2.0
_MOST_PLOTTED = 200
_WAITING = "Waiting for enough frames."
_DIFFUSIONS, _COVARIANCE, _NETWORK, _FRAMES = slice(0, 2), slice(2, 6), 6, 7


@dataclass(frozen=True)
class Scale:
    pixel_size_um: float
    fps: float
    exposure_s: float = 0.0  # 0 if it is short or not known

    @property
    def um2_s(self) -> float:
        """1 px² per frame, in µm²/s."""
        return self.pixel_size_um**2 * self.fps


@dataclass(frozen=True)
class Estimate:
    diffusion_um2_s: float
    stderr_um2_s: float
    frames: int  # the number of frames used
    guarded: bool  # the fit used lags 1 and 2, because lag 0 contained blur or noise that is not white
    flow_um_s: Array  # (NODES, NODES, 2): x and y, on an even grid from the first pixel to the last


def check_shape(shape: tuple[int, ...]) -> None:
    if min(shape) < block.NARROWEST_PX or max(shape) > _WIDEST_PX:
        raise InputError(
            f"Frames of {shape[1]}×{shape[0]} px cannot be measured. "
            f"Each side must be from {block.NARROWEST_PX} to {_WIDEST_PX} px."
        )


class Diffusometer:
    """Estimates D from a stream of frames, block by block.

    If the steps are short, pairs of frames are averaged, repeatedly if needed: beads that hardly move in a block look
    like background, and a codec or a camera's noise filter smears short steps over several frames. With `blocks`, only
    that many of the newest blocks are used, and there is no estimate if the newest one failed.
    """

    remembers = StoredState(
        1,
        frames="_frames",
        sum="_sum",
        summed="_summed",
        span="_span",
        rows="_rows",
        flow="_flow",
        reason="_reason",
        known="_known",
    )

    def __init__(
        self, scale: Scale, block_frames: int, network: "Network | None" = None, blocks: int | None = None
    ) -> None:
        self.scale, self._network, self._blocks = scale, network, blocks
        self._block_frames = max(block_frames, network.spec.stack if network else 0)
        self._frames: list[Array] = []
        self._known = 0  # how many of `_frames` an earlier block has already counted
        self._sum, self._summed, self._span = np.zeros(0, np.float32), 0, 1
        self._rows: list[Array] = []
        self._flow = np.zeros((NODES, NODES, 2))
        self._reason = _WAITING if blocks else f"At least {block.FEWEST_FRAMES} consecutive frames are needed."
        self.rings: list[Array] = []  # (5, rings) for the first blocks: q², and both fits' rates and weights

    def add(self, frame: Array, spare: int = 0) -> bool:
        """Add a frame; returns whether a block ended. `spare` frames are held back to avoid a tiny last block."""
        check_shape(frame.shape)
        if frame.dtype.kind == "f" and not np.isfinite(frame).all():
            raise InputError("A frame holds values that are not finite.")
        if self._span > 1:
            self._sum, self._summed = self._sum + frame if self._summed else frame.astype(np.float32), self._summed + 1
            if self._summed < self._span:
                return False
            frame, self._summed = (self._sum / self._span).astype(np.float32), 0
        self._frames.append(frame.copy())
        if len(self._frames) < self._block_frames + spare:
            return False
        self._measure(self._block_frames, more_come=True)
        return True

    def end(self) -> None:
        """Measure what is left, at the end of a clip or before a gap in it."""
        while len(self._frames) >= block.FEWEST_FRAMES:
            self._measure(len(self._frames), more_come=False)
        self.drop()

    def drop(self) -> None:
        self._frames, self._summed, self._known = [], 0, 0

    def estimate(self) -> Estimate:
        """The estimate so far. Raises `UnmeasurableError` with the reason if there is none."""
        good = [row for row in self._rows if len(row)]
        if not good or (self._blocks and not len(self._rows[-1])):
            raise UnmeasurableError(self._reason)
        rows, fps = np.array(good), self.scale.fps
        covariances = rows[:, _COVARIANCE].reshape(-1, 2, 2) / fps**2
        pooled = pooling.pool(rows[:, _DIFFUSIONS] / fps, covariances, rows[:, _FRAMES])
        if self._network:
            fastest_px = float(np.percentile(np.linalg.norm(self._flow, axis=2), 90)) / fps
            pooled = self._network.pool(rows[:, _NETWORK] / fps, pooled, fastest_px)
        return Estimate(
            pooled.diffusion * self.scale.um2_s,
            pooled.stderr * self.scale.um2_s,
            int(rows[:, _FRAMES].sum()),
            pooled.guarded,
            self._flow * self.scale.pixel_size_um,
        )

    def _measure(self, count: int, more_come: bool) -> None:
        frames, span = self._frames[:count], self._span
        exposure = 1 - (1 - min(1.0, self.scale.exposure_s * self.scale.fps)) / span**2  # with the same blur
        try:
            reading = block.measure(frames, exposure)
        except UnmeasurableError as error:
            reading, self._reason = None, str(error)
        if span < _LONGEST_SPAN and not self._network and self._is_too_slow(reading, more_come):
            self._halve()
            return
        if reading and reading.kept < _UNUSABLE_KEPT:
            reading, self._reason = None, TOO_STILL
        self._rows.append(np.zeros(0) if reading is None else self._row(reading, frames))
        self._rows = self._rows[-(self._blocks or 0) :]
        self._frames, self._known = self._frames[count - _SHARED :], _SHARED
        if span > 1 and (reading is None or reading.rate > _MOST_RATE):
            self._span = 1
            self.drop()

    def _is_too_slow(self, reading: block.Reading | None, more_come: bool) -> bool:
        if self._blocks is None and any(map(len, self._rows)):
            return False  # the blocks of a file are all measured alike
        if reading is None:
            return more_come and self._reason == NO_BEADS and self._blocks is None
        if reading.kept < _LEAST_KEPT and more_come:
            return True
        return bool(
            (more_come or len(self._frames) >= 2 * _FEWEST_HALVED)
            and reading.rate < _LEAST_RATE
            and np.abs(reading.flow).max() < _MOST_SMEAR_PX
            and reading.diffusions[0] < reading.diffusions[1]
            and pooling.disagree(reading.diffusions, reading.covariance)
        )

    def _halve(self) -> None:
        pairs = zip(self._frames[::2], self._frames[1::2], strict=False)
        odd = self._frames[-1] if len(self._frames) % 2 else None
        self._frames = [(first.astype(np.float32) + second.astype(np.float32)) / 2 for first, second in pairs]
        if odd is not None:
            self._sum, self._summed = odd.astype(np.float32) * self._span, self._span
        self._span, self._known = 2 * self._span, 0
        if self._blocks:  # the next block takes long, and the old estimate must not control the laser meanwhile
            self._rows, self._reason = [], _WAITING

    def _row(self, reading: block.Reading, frames: list[Array]) -> Array:
        """One block's result, in px² per second, because the frame rate may change between blocks."""
        span, good = self._span, sum(len(row) > 0 for row in self._rows)
        rate = self.scale.fps / span
        self._flow = self._flow + (reading.flow * rate - self._flow) / (good + 1)
        if len(self.rings) < _MOST_PLOTTED:
            self.rings.append(np.vstack([reading.q2, reading.rates / span, reading.weights]))
        by_network = self._network.read(frames) if self._network else math.nan
        counted = (len(frames) - self._known) * span
        return np.array([*reading.diffusions * rate, *reading.covariance.ravel() * rate**2, by_network * rate, counted])


def measure_clip(frames: Iterable[Array], scale: Scale, network: "Network | None" = None) -> Estimate:
    meter = Diffusometer(scale, BLOCK_FRAMES, network)
    for frame in frames:
        meter.add(frame, SPARE_FRAMES)
    meter.end()
    return meter.estimate()
