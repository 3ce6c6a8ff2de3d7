"""The resolution by Fourier ring correlation (FRC), and the precision by nearest-neighbour analysis (NeNA)."""

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import cKDTree

from rtcontrol.interfaces.arrays import Array

_THRESHOLD = 1 / 7
_MIN_ROWS = 200  # localisations in each half
_MIN_FRAMES = 40  # in fewer, the same molecules are on in both halves
_MIN_PAIRS, _MAX_NENA_ROWS = 30, 300_000


def wrapped_histogram(
    positions_um: Array, bin_um: float, side: int, image: Array | None = None, weights: Array | float = 1
) -> Array:
    """A 2D histogram that wraps around, which keeps the correlations of a field of any size. Adds to `image`."""
    image = np.zeros((side, side), np.float32) if image is None else image
    columns, rows = (np.floor(positions_um / bin_um).astype(int) % side).T
    np.add.at(image, (rows, columns), np.asarray(weights, np.float32))
    return image


class RingCorrelation:
    """Fourier ring correlation. The halves get alternate blocks of frames, so that a blink is not in both."""

    def __init__(self, bin_um: float, side: int, block_frames: int) -> None:
        self._bin_um, self._side, self._block_frames = bin_um, side, block_frames
        self.halves = np.zeros((2, side, side), np.float32)
        self._rings = np.rint(side * np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side))).astype(int).ravel()

    def add(self, table: Array) -> None:
        halves = table["frame"] // self._block_frames % 2
        for half in np.unique(halves):
            wrapped_histogram(table["position_um"][halves == half], self._bin_um, self._side, self.halves[half])

    def resolution_nm(self) -> float | None:
        """The resolution beyond which the correlation stays below 1/7. None while the halves are uncorrelated."""
        a, b = fft.rfft2(self.halves)
        if min(a[0, 0].real, b[0, 0].real) < _MIN_ROWS:
            return None
        cross, first, second = (
            np.bincount(self._rings, (p * q.conj()).real.ravel())[1 : self._side // 2]
            for p, q in ((a, b), (a, a), (b, b))
        )
        # Weight the rings by their length, so that the few points of the innermost rings do not dominate.
        curve = gaussian_filter1d(
            cross / np.sqrt(first * second) * (rings := np.arange(1, self._side // 2)), self._side / 200
        )
        curve /= gaussian_filter1d(rings.astype(float), self._side / 200)
        above = np.flatnonzero((curve > _THRESHOLD) & (curve > 4 / np.sqrt(np.pi * rings * self._side / 50)))
        if not len(above):
            return None
        last = min(above[-1], len(curve) - 2)
        ring = rings[last] + np.clip((curve[last] - _THRESHOLD) / (curve[last] - curve[last + 1]), 0, 1)
        return float(1000 * self._side * self._bin_um / ring)


def resolution_nm(table: Array) -> float | None:
    """The resolution of a whole movie, from its merged blinks. Fiducials must be left out."""
    if not len(table) or np.ptp(table["frame"]) < _MIN_FRAMES:
        return None
    bin_um = float(np.clip(np.median(table["error_um"]) / 2, 0.001, 0.01))
    correlation = RingCorrelation(bin_um, 1024, int(np.clip(np.ptp(table["frame"]) // 10, 1, 500)))
    correlation.add(table)
    return correlation.resolution_nm()


def precision_nm(table: Array) -> float | None:
    """NeNA (Endesfelder et al., 2014): the error in x or y, from molecules that are localised in consecutive frames."""
    table = table[max(0, len(table) - _MAX_NENA_ROWS) // 2 :][:_MAX_NENA_ROWS]
    if len(table) < _MIN_PAIRS:
        return None
    variance = float(np.median(table["error_um"])) ** 2
    radius = float(np.clip(12 * variance**0.5, 0.06, 0.3))
    points = np.column_stack([table["position_um"], 2 * radius * table["frame"].astype(float)])
    distances = cKDTree(points).query(points + (0, 0, 2 * radius), distance_upper_bound=radius)[0]
    squares, share = distances[np.isfinite(distances)] ** 2, 0.5
    if len(squares) < _MIN_PAIRS:
        return None
    for _ in range(50):  # expectation-maximisation: the same molecule twice, or another one anywhere in the radius
        same = share * np.exp(-squares / 4 / variance) / 4 / variance
        same /= same + (1 - share) / radius**2
        share, variance = min(same.mean(), 0.99), (same * squares).sum() / 4 / (same.sum() + 1e-30) + 1e-12
    return 1000 * float(variance) ** 0.5 if same.sum() >= _MIN_PAIRS and variance < (radius / 4) ** 2 else None
