"""The mean squared displacement of tracks that may have gaps."""

import numpy as np

from rtcontrol.interfaces.arrays import Array

_LAGS, _MAX_ORIGINS, _MIN_PAIRS = 30, 200_000, 10


def mean_squared_displacement(ids: Array, frames: Array, positions: Array) -> tuple[Array, Array]:
    """Lags in frames, log-spaced up to a quarter of the duration, and the MSD over all pairs at each lag."""
    span = int(np.ptp(frames)) + 1
    keys = ids * 2 * span + frames - frames.min()
    order = keys.argsort()
    keys, positions = keys[order], positions[order]
    origins, found = np.arange(0, len(keys), 1 + len(keys) // _MAX_ORIGINS), []
    for lag in np.unique(np.geomspace(1, max(1, span // 4), _LAGS).round().astype(int)):
        later = np.minimum(np.searchsorted(keys, keys[origins] + lag), len(keys) - 1)
        there = keys[later] == keys[origins] + lag
        if there.sum() >= _MIN_PAIRS:
            found.append((lag, np.square(positions[later[there]] - positions[origins[there]]).sum(axis=1).mean()))
    lags, squares = np.array(found).reshape(-1, 2).T
    return lags, squares
