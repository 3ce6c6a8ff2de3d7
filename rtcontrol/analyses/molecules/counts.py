"""Convert camera counts to photons. The noise is measured from the frames, so no camera settings are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array

# A high-order difference filter along both axes. It passes noise, and almost nothing that an objective resolves.
_ORDER = 16
_HIGH_PASS = np.array([(-1) ** n * comb(_ORDER, n) / comb(2 * _ORDER, _ORDER) ** 0.5 for n in range(_ORDER + 1)], "f4")
_MEDIAN_OF_SQUARES = 0.4549  # for a standard normal distribution
_MIN_PIXELS = 40
_GAIN_TOLERANCE = 1.35


@dataclass(frozen=True)
class Conversion:
    """Counts to photons. (counts − `zero`) × `scale` has Poisson variance, even with read noise or EMCCD noise."""

    scale: float
    zero: float
    gain: float  # photons per count, as used in the results
    offset: float
    is_certain: bool  # False if the frames had too little signal to measure the gain

    def __call__(self, frame: Array) -> Array:
        photons = frame.astype(np.float32)
        photons -= self.zero
        photons *= self.scale
        return np.nan_to_num(photons, copy=False, posinf=0, neginf=0) if frame.dtype.kind == "f" else photons


def measure(frames: Sequence[Array], offset: float | None = None, gain: float | None = None) -> Conversion:
    """Calibrate by photon transfer. `offset` and `gain` are the user's; that gain is used if the noise agrees."""
    images = [np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0) for frame in frames]
    squares, means = (
        np.concatenate([cv2.sepFilter2D(image, -1, kernel, kernel)[4:-4, 4:-4].ravel() for image in images])
        for kernel in (_HIGH_PASS, _HIGH_PASS**2)
    )
    squares **= 2
    level, ceiling = float(np.median(means)), max(float(image.max()) for image in images)
    # The first bin is the background, and is wide enough to hold its noise. Bright pixels may be saturated.
    edges = level + (np.sqrt(np.median(squares) / _MEDIAN_OF_SQUARES) + 1e-6) * 1.6 ** np.arange(1, 16)
    bins = np.searchsorted(edges, means)
    groups = [
        inside
        for number in range(len(edges))
        if (inside := (bins == number) & ((means < (level + ceiling) / 2) | (number == 0))).sum() >= _MIN_PIXELS
        or not number
    ]
    mean, variance, count = np.array(
        [(means[each].mean(), np.median(squares[each]) / _MEDIAN_OF_SQUARES, each.sum()) for each in groups], float
    ).T
    # Neighbouring pixels are correlated and the median is inefficient, so only about 1 in 25 counts as a sample.
    rise, weights = mean[1:] - mean[0], count[1:] / 25 / (variance[1:] + 1e-12) ** 2
    information = (weights * rise**2).sum()
    slope = (weights * rise * (variance[1:] - variance[0])).sum() / (information + 1e-30)
    measured = 1 / slope if slope * np.sqrt(information) > 5 else None
    if gain and not (measured and abs(np.log(measured / gain)) > np.log(_GAIN_TOLERANCE)):
        scale = gain
    else:
        scale = measured or (
            max(mean[0] - offset, 1e-9) / variance[0] if offset is not None and variance[0] > 0 else 1.0
        )
    zero = mean[0] - variance[0] * scale
    return Conversion(
        float(scale),
        float(zero),
        gain or float(scale),
        float(zero) if offset is None else offset,
        bool(measured or gain),
    )
