"""Find the frames that repeat the frame before, as in a 15 fps film that was saved at 30 fps."""

from collections import deque
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState

MAX_REPEATS = 7  # in a row; a longer pause is a still sample
# After lossy compression, a repeat is not exact. These are limits on its change, relative to its neighbours'.
_IRREGULAR, _REGULAR, _DIP = 0.2, 0.5, 0.75
_STEADY, _CHANCE, _MAX_PERIOD = 0.25, 0.25, 25
_NEW_NOISE = 0.6  # relative change of the finest detail. Independent noise gives 0.72.
_LONG_LAG = 2 * (MAX_REPEATS + 1)
_MIN_GROWTH, _MIN_PEAK = 1.5, 0.15
_BINNED_SIDE_PX, _NOISE_ROWS = 160, 16


class RepeatDetector:
    """Give it every frame in order. It keeps four numbers for each of the last `history` frames, or for all."""

    remembers = StoredState(1, binned="_binned", detail="_detail", rows="_rows")

    def __init__(self, history: int | None = None) -> None:
        self._binned: deque[Array] = deque(maxlen=_LONG_LAG)
        self._detail = np.zeros(0, np.float32)
        self._rows: deque[float] = deque(maxlen=history and 4 * (history - 1))

    def add(self, frame: Array) -> None:
        binned, detail = _binned(frame), _finest_detail(frame)
        if self._binned:
            step = binned - self._binned[-1]
            peak = float(np.abs(step).max()) / (float(np.ptp(binned)) or 1)
            noise = float(np.mean(np.abs(detail - self._detail) / (np.abs(detail) + np.abs(self._detail) + 1e-30)))
            self._rows.extend((_change(step), _change(binned - self._binned[0]), peak, noise))
        self._binned.append(binned)
        self._detail = detail

    def repeats(self) -> Array:
        """For each frame so far, whether it repeats the frame before."""
        change, long_change, peak, noise = np.array(self._rows).reshape(-1, 4).T
        # A codec also changes a still picture now and then. Real motion is large, or it grows with time.
        ahead = np.minimum(np.arange(len(change)) + _LONG_LAG // 2, len(change) - 1)
        grows = (long_change[ahead] > _MIN_GROWTH * change) & (peak > _MIN_PEAK / 5)
        ratio = _ratio_to_neighbours(change, (peak > _MIN_PEAK) | grows | (noise > _NEW_NOISE))
        ratio[noise > _NEW_NOISE] = np.inf
        found, pauses = _in_cadence(ratio), ratio < _IRREGULAR
        if pauses.any():
            # A lone particle makes a very small step now and then, and a codec stores that as no change at all.
            scatter = np.abs(np.diff(np.log(change[~pauses & (change > 0)])))
            is_steady = not len(scatter) or np.median(scatter) < _STEADY
            if is_steady or pauses.mean() > _CHANCE or np.median(noise[~pauses]) > _NEW_NOISE:
                found |= pauses
        return np.concatenate([np.zeros(min(len(self._binned), 1), bool), found])


def repeated_frames(frames: Iterable[Array]) -> Array:
    """For each frame, whether it repeats the frame before. The frames of a still sample are not repeats."""
    detector = RepeatDetector()
    for frame in frames:
        detector.add(frame)
    return detector.repeats()


def _ratio_to_neighbours(change: Array, moves: Array) -> Array:
    """For each frame, the change within a pause that includes it, relative to the motion before and after."""
    sides, ratio = np.concatenate([[np.inf], change * moves, [np.inf]]), np.full(len(change), np.inf)
    for length in range(1, min(MAX_REPEATS + 1, len(change))):
        around = np.minimum(sides[: -length - 1], sides[length + 1 :])
        within = sliding_window_view(change, length).max(axis=1)
        pauses = np.divide(within, around, out=np.full(len(within), np.inf), where=around > 0)
        for frames in sliding_window_view(ratio, len(pauses), writeable=True):
            np.minimum(frames, pauses, out=frames)
    return ratio


def _in_cadence(ratio: Array) -> Array:
    """A change of frame rate repeats frames in a regular pattern, which shows even through strong compression."""
    dips, found = (ratio < _DIP).astype(float), np.zeros(len(ratio), bool)
    periods, centred = range(2, 1 + min(_MAX_PERIOD, len(ratio) // 4)), dips - dips.sum() / max(len(dips), 1)
    if not periods or not centred.any():
        return found
    correlations = np.array([np.mean(centred[period:] * centred[:-period]) for period in periods]) / centred.var()
    if correlations.max() < max(0.5, 4 / np.sqrt(len(ratio))):
        return found
    period = periods[np.argmax(correlations > 0.85 * correlations.max())]
    for phase in range(period):  # a local vote, since the pattern slips where the rates have no simple ratio
        found[phase::period] = uniform_filter1d(dips[phase::period], 7) > np.where(dips[phase::period], 0.5, 0.7)
    return found & (found.any() and np.median(ratio[found]) < _REGULAR)


def _finite(pixels: Array) -> Array:
    return pixels if np.isfinite(pixels).all() else np.nan_to_num(pixels, posinf=0, neginf=0)


def _binned(frame: Array) -> Array:
    """Binning reduces the codec's noise more than it reduces the motion."""
    step = 2 * (1 + max(frame.shape) // (2 * _BINNED_SIDE_PX + 1))  # a large frame is only sampled
    rows, columns = (side - side % 2 for side in frame.shape)
    if not (rows and columns):
        return _finite(frame.astype(np.float32))
    pairs = np.add(frame[:rows:step, :columns], frame[1:rows:step, :columns], dtype=np.float32)
    return _finite(pairs[:, ::step] + pairs[:, 1::step])


def _finest_detail(frame: Array) -> Array:
    """Second differences along some rows, which are mostly camera noise."""
    return np.diff(_finite(frame[:: 1 + len(frame) // _NOISE_ROWS].astype(np.float32)), 2)


def _change(difference: Array) -> float:
    """The fourth-power mean, so that a few moving particles count for more than the noise of the background."""
    squares = np.square(difference.ravel(), dtype=float)
    return float((np.einsum("i,i", squares, squares) / len(squares)) ** 0.25)
