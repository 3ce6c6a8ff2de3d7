"""Scale a frame's counts to the range that an external network was trained on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtcontrol.analyses.particles.external.description import Step
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_MAX_SAMPLES = 20_000  # pixels for a percentile
_FULL_RANGE = (0.01, 99.99)  # the percentiles that become 0 and 255 in a deeper frame; hot pixels lie beyond


class Scaling(NamedTuple):
    """Each channel's value is counts × gain + offset, clipped to the limits."""

    gain: Array
    offset: Array
    low: Array
    high: Array

    def then(self, gain: Array | float, offset: Array | float) -> "Scaling":
        with np.errstate(invalid="ignore"):
            ends = self.low * gain + offset, self.high * gain + offset
        return Scaling(self.gain * gain, self.offset * gain + offset, np.fmin(*ends), np.fmax(*ends))

    def clipped(self, low: float | None, high: float | None) -> "Scaling":
        limits = -np.inf if low is None else low, np.inf if high is None else high
        return self._replace(low=self.low.clip(*limits), high=self.high.clip(*limits))

    def of(self, value: float) -> float:
        """The first channel's value for these counts."""
        return float(min(max(value * self.gain[0] + self.offset[0], self.low[0]), self.high[0]))

    def write(self, image: Array, out: Array) -> None:
        """`image` is float32 (rows, columns), and `out` is (channels, rows, columns)."""
        _write(image, np.array(self, np.float32), out)


def scaling_for(image: Array, dtype: np.dtype[np.generic], steps: Sequence[Step], channels: int, sign: int) -> Scaling:
    """`image` is a frame of type `dtype` as float32. A `sign` of −1 makes it a negative first."""
    ones = np.ones(channels)
    full = 255 if dtype == np.uint8 else float(image.max()) if sign < 0 else 0
    scaling = Scaling(sign * ones, full * (sign < 0) * ones, -np.inf * ones, np.inf * ones)
    for step in steps:
        if step.id == "scale_linear":
            scaling = scaling.then(np.array(step.gain), np.array(step.offset))
        elif step.id == "clip":
            scaling = scaling.clipped(*step.limits)
        elif step.id == "zero_mean_unit_variance":
            values = np.clip(_sample(image) * scaling.gain[0] + scaling.offset[0], scaling.low[0], scaling.high[0])
            scaling = scaling.then(gain := 1 / (float(values.std()) + 1e-6), -gain * float(values.mean()))
        elif step.id == "eight_bits" and dtype == np.uint8:
            scaling = scaling.then(1 / 255, 0)
        else:
            percentiles = np.array(_FULL_RANGE if step.id == "eight_bits" else step.percentiles)
            low, high = map(scaling.of, _percentiles(image, percentiles if scaling.gain[0] > 0 else 100 - percentiles))
            scaling = scaling.then(gain := 1 / (high - low + 1e-6), -gain * low)
            scaling = scaling.clipped(0, 1) if step.id == "eight_bits" else scaling
    return scaling


def _sample(image: Array) -> Array:
    step = math.ceil(math.sqrt(image.size / _MAX_SAMPLES))
    return image[::step, ::step].flatten()


def _percentiles(image: Array, percentiles: Array) -> list[float]:
    if set(percentiles) == {0, 100}:
        return [float(image.max() if each else image.min()) for each in percentiles]
    values = np.sort(_sample(image))
    return list(map(float, values[np.rint(percentiles / 100 * (len(values) - 1)).astype(int)]))


@compiled
def _write(image: Array, scaling: Array, out: Array) -> None:
    for channel in range(len(out)):
        gain, offset, low, high = scaling[0, channel], scaling[1, channel], scaling[2, channel], scaling[3, channel]
        for y in range(len(image)):
            source, target = image[y], out[channel, y]
            for x in range(len(source)):
                target[x] = min(max(source[x] * gain + offset, low), high)
