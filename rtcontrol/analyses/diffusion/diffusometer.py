"""Take frames one at a time, measure them in blocks, and give the estimate so far."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rtcontrol.analyses.diffusion import block, model_tests, pooling
from rtcontrol.analyses.diffusion.errors import NO_BEADS, TOO_SLOW, UnmeasurableError
from rtcontrol.analyses.diffusion.flow_warp import NODES
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.errors import InputError

if TYPE_CHECKING:
    from rtcontrol.analyses.diffusion.dpd import Network

_SPARE_FRAMES = 12  # held back in a file, so that its last block is not tiny
_MAX_SIDE_PX = 4096
_OVERLAP = 2  # frames that consecutive blocks have in common
_GOOD_RETAINED = 0.55  # fraction of the bead signal left after subtracting the mean frame
_MIN_RATE, _MAX_RATE = 0.3, 1.6
_MAX_AVERAGED, _MIN_AFTER_AVERAGING, _MAX_BLUR_PX = 64, 12, 2.0
_MAX_PLOTTED, _STEEP = 200, 0.15
_WAITING = "Waiting for enough frames."
_DIFFUSIONS, _COVARIANCE, _NETWORK, _FRAMES = slice(0, 2), slice(2, 6), 6, 7


@dataclass(frozen=True)
class Scale:
    pixel_size_um: float  # a pixel's width
    fps: float
    exposure_s: float = 0.0  # 0 if it is short or not known
    pixel_aspect: float = 1.0  # its width divided by its height

    @property
    def sides_um(self) -> Array:
        return np.array([self.pixel_size_um, self.pixel_size_um / self.pixel_aspect])

    @property
    def um2_s(self) -> float:
        """1 px² per frame, in µm²/s. For D, a px is a pixel's longer side."""
        return float(self.sides_um.max()) ** 2 * self.fps


@dataclass(frozen=True)
class Estimate:
    diffusion_um2_s: float
    stderr_um2_s: float
    frames: int  # the number of frames used
    guarded: bool  # the fit used lags 1 and 2, because lag 0 contained blur or noise that is not white
    flow_um_s: Array  # (NODES, NODES, 2): x and y, on an even grid from the first pixel to the last
    method: str  # "spectrum", "tracks", "network" or "map"


def check_shape(shape: tuple[int, ...]) -> None:
    if min(shape) < block.MIN_SIDE_PX or max(shape) > _MAX_SIDE_PX:
        raise InputError(
            f"Frames of {shape[1]}×{shape[0]} px cannot be measured. "
            f"Each side must be from {block.MIN_SIDE_PX} to {_MAX_SIDE_PX} px."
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
        tests="_tests",
        flow="_flow",
        reason="_reason",
        known="_counted",
    )

    def __init__(
        self, scale: Scale, block_frames: int, network: "Network | None" = None, blocks: int | None = None
    ) -> None:
        self.scale, self._network, self._blocks = scale, network, blocks
        self._block_frames = max(block_frames, network.spec.stack if network else 0)
        self._frames: list[Array] = []
        self._counted = 0  # how many of `_frames` an earlier block has already counted
        self._sum, self._summed, self._span = np.zeros(0, np.float32), 0, 1
        self._rows: list[Array] = []
        self._tests: list[dict[str, Array]] = []  # for each block, in px² per second
        self._flow = np.zeros((NODES, NODES, 2))
        self._reason = _WAITING if blocks else f"At least {block.MIN_FRAMES} consecutive frames are needed."
        self.rings: list[Array] = []  # (5, rings) for the first blocks: q², and both fits' rates and weights

    @property
    def frames_needed(self) -> int:
        """How many more frames complete a block."""
        count = self._block_frames + (0 if self._blocks else _SPARE_FRAMES)
        return (count - len(self._frames)) * self._span - self._summed

    @property
    def flow_um_s(self) -> Array:
        return np.asarray(self._flow * self.scale.sides_um)

    def add(self, frame: Array) -> bool:
        """Add a frame, which is kept without a copy. Returns whether a block ended."""
        if self._span > 1:
            self._sum, self._summed = self._sum + frame if self._summed else frame.astype(np.float32), self._summed + 1
            if self._summed < self._span:
                return False
            frame, self._summed = (self._sum / self._span).astype(np.float32), 0
        self._frames.append(frame)
        if self.frames_needed > 0:
            return False
        self._measure(self._block_frames, more_follow=True)
        return True

    def end(self) -> None:
        """Measure what is left, at the end of a clip or before a gap in it."""
        while len(self._frames) >= block.MIN_FRAMES:
            self._measure(len(self._frames), more_follow=False)
        self.drop()

    def drop(self) -> None:
        self._frames, self._summed, self._counted = [], 0, 0

    def estimate(self) -> Estimate:
        """The estimate so far. Raises `UnmeasurableError` with the reason if there is none."""
        usable, fps = [row for row in self._rows if len(row)], self.scale.fps
        tests = [_scaled(each, 1 / fps) for each in self._tests]
        if self._blocks and self._rows and not len(self._rows[-1]) and not (tests and model_tests.TRACKS in tests[-1]):
            raise UnmeasurableError(self._reason)
        pooled = model_tests.choose(self._spectral(np.array(usable), tests), tests)
        method, frames = "spectrum", sum(row[_FRAMES] for row in usable)
        if pooled.from_tracks:
            method, frames = "tracks", sum(each[model_tests.FRAMES][0] for each in tests if model_tests.TRACKS in each)
        if self._network:
            fastest_px = float(np.percentile(np.linalg.norm(self._flow, axis=2), 90)) / fps
            readings = np.array([row[_NETWORK] / fps for row in usable])
            method, pooled = "network", self._network.pool(readings, pooled, fastest_px)
        return Estimate(
            pooled.diffusion * self.scale.um2_s,
            pooled.stderr * self.scale.um2_s,
            int(frames),
            pooled.guarded,
            self.flow_um_s,
            method,
        )

    def _spectral(self, rows: Array, tests: list[dict[str, Array]]) -> pooling.Pooled | UnmeasurableError:
        if not len(rows):
            return UnmeasurableError(self._reason)
        diffusions, covariances = rows[:, _DIFFUSIONS] / self.scale.fps, rows[:, _COVARIANCE] / self.scale.fps**2
        pooled = pooling.pool(diffusions, covariances.reshape(-1, 2, 2), rows[:, _FRAMES])
        try:
            return pooling.require_precision(model_tests.tested(pooled, tests))
        except UnmeasurableError as error:
            return error

    def _measure(self, count: int, more_follow: bool) -> None:
        frames, span = self._frames[:count], self._span
        exposure = 1 - (1 - min(1.0, self.scale.exposure_s * self.scale.fps)) / span**2  # with the same blur
        try:
            result = block.measure(frames, exposure, self.scale.pixel_aspect)
        except UnmeasurableError as error:
            result, self._reason = None, str(error)
        if span < _MAX_AVERAGED and not self._network and self._is_too_slow(result, more_follow):
            self._average_pairs()
            return
        counted = (len(frames) - self._counted) * span
        tests = _scaled(result.tests, self.scale.fps / span) if result else {}
        self._tests.append(tests and tests | {model_tests.FRAMES: np.array([counted])})
        if result and result.retained < block.MIN_RETAINED:
            result, self._reason = None, TOO_SLOW
        self._rows.append(np.zeros(0) if result is None else self._row(result, frames, counted))
        self._rows, self._tests = self._rows[-(self._blocks or 0) :], self._tests[-(self._blocks or 0) :]
        self._frames, self._counted = self._frames[count - _OVERLAP :], _OVERLAP
        if span > 1 and (result.rate > _MAX_RATE if result else not tests):
            self._span = 1
            self.drop()

    def _is_too_slow(self, result: block.BlockResult | None, more_follow: bool) -> bool:
        if self._blocks is None and any(self._tests):
            return False  # the blocks of a file are all measured alike
        if result is None:
            return more_follow and self._reason == NO_BEADS and self._blocks is None
        if (tracks := result.tests.get(model_tests.TRACKS)) is not None and tracks[0, 2] < tracks[0, 0]:
            return False  # the steps are not smoothed, and averaging would hide those of a trapped particle
        if result.retained < _GOOD_RETAINED and more_follow:
            return True
        direct, guarded = result.diffusions
        is_smoothed = direct < guarded and pooling.disagree(result.diffusions, result.covariance)
        # Noise and codecs also hide the slow decay of coarse detail, which raises the exponent.
        exponents = result.tests.get(model_tests.EXPONENTS)
        is_steep = exponents is not None and exponents[0, 0] - 1 > max(_STEEP, math.sqrt(exponents[1, 0]))
        return bool(
            (more_follow or len(self._frames) >= 2 * _MIN_AFTER_AVERAGING)
            and result.rate < _MIN_RATE
            and np.abs(result.flow).max() < _MAX_BLUR_PX
            and (is_smoothed or (is_steep and not self._blocks))
        )

    def _average_pairs(self) -> None:
        pairs = zip(self._frames[::2], self._frames[1::2], strict=False)
        odd = self._frames[-1] if len(self._frames) % 2 else None
        self._frames = [(first.astype(np.float32) + second.astype(np.float32)) / 2 for first, second in pairs]
        if odd is not None:
            self._sum, self._summed = odd.astype(np.float32) * self._span, self._span
        self._span, self._counted = 2 * self._span, 0
        if self._blocks:  # the next block takes long, and the old estimate must not control the laser meanwhile
            self._rows, self._tests, self._reason = [], [], _WAITING

    def _row(self, result: block.BlockResult, frames: list[Array], counted: int) -> Array:
        """One block's result, in px² per second, because the frame rate may change between blocks."""
        span, usable = self._span, sum(len(row) > 0 for row in self._rows)
        rate = self.scale.fps / span
        self._flow = self._flow + (result.flow * rate - self._flow) / (usable + 1)
        if len(self.rings) < _MAX_PLOTTED:
            self.rings.append(np.vstack([result.q2, result.rates / span, result.weights]))
        by_network = self._network.read(frames) if self._network else math.nan
        return np.array([*result.diffusions * rate, *result.covariance.ravel() * rate**2, by_network * rate, counted])


def _scaled(tests: dict[str, Array], factor: float) -> dict[str, Array]:
    """Change the unit of time of the values of D and of their covariances."""
    return tests | {
        name: np.vstack([factor * tests[name][0], factor**2 * tests[name][1:]])
        for name in (model_tests.COARSE, model_tests.LONG_LAG, model_tests.TRACKS)
        if name in tests
    }
