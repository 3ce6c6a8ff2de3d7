"""The model card of a flow network, and the preparation of its input."""

from dataclasses import dataclass

import cv2
import numpy as np

from rtcontrol.analyses.speckle.contrast import Contrast, Noise, difference_contrasts
from rtcontrol.analyses.speckle.exposures import MIN_FRAME_MS, FrameSet, Schedule
from rtcontrol.interfaces.arrays import Array

TASK = "speckle"

# A network gives ln(rate + MIN_RATE), with the rate in 1/ms.
MIN_RATE, MAX_RATE = 0.05, 1000.0
EXTRA_CHANNELS = 9  # that our own network takes, beyond one for each exposure
_LINEAR_BELOW_MS = 0.002  # a correlation time; the input is logarithmic in K²T above this, and linear below
_SIGMAS_CELLS = (1.2, 3.0)
_MAX_SUMMED = 100


@dataclass(frozen=True)
class FlowSpec:
    exposures_ms: list[float]
    cell_px: int  # 2 for our own network and its inputs; 1 for the published ones, which take the contrast alone
    reach_cells: int  # the radius of the receptive field
    least_lit_share: float  # the lowest duty cycle of a summed exposure
    mm_s_per_rate: float | None = None  # set if it was trained on measured speeds

    def was_trained_for(self, schedule: Schedule) -> bool:
        given_ms = schedule.sorted_ms
        return len(given_ms) == len(self.exposures_ms) and np.allclose(given_ms, self.exposures_ms, rtol=0.02, atol=0)

    def as_sums(self) -> Schedule | None:
        """Its exposures as sums of the shortest one. None if they are not such sums, or need too many frames."""
        sums = Schedule.summing(max(self.exposures_ms[0], MIN_FRAME_MS), None, self.exposures_ms)
        return sums if sums.frames <= _MAX_SUMMED and self.was_trained_for(sums) else None

    def tensor(self, frames: FrameSet, contrast: Contrast, noise: Noise, beta: float) -> Array:
        """The input (channels, cells, cells). In fast flow K²T/β is the correlation time, whatever the exposure."""
        times_ms = (contrast.schedule.sorted_ms / beta).astype(np.float32)
        if self.cell_px == 1:
            return _signed_log(contrast.squared * times_ms[:, None, None])
        differences = difference_contrasts(frames, contrast, noise)
        moving = [_binned(each) * ms for each, ms in zip(differences, times_ms, strict=False)]
        summing, shares = contrast.schedule.frame_ms is not None, times_ms[:-1] / times_ms[-1]
        # Subtracting the longest exposure lowers the variance if it is the sum of the others, and otherwise raises it.
        weights = 1 / shares / (1 - shares) if summing else (1 - shares) / (1 + shares)
        weights /= weights @ (1 - shares if summing else 1 + shares)
        # Noise must be averaged before the logarithm, which a network can hardly learn to undo.
        combined = np.clip(np.tensordot(weights, moving, 1), -times_ms[-1], times_ms[-1])
        smoothed = [combined, *(cv2.GaussianBlur(combined, (0, 0), sigma) for sigma in _SIGMAS_CELLS)]
        ends = [_binned(contrast.squared[n]) * times_ms[0] for n in (0, len(times_ms) // 2, -1)]
        noises = [_binned(contrast.noise[n]) * times_ms[n] for n in (0, -1)]
        timing = (float(summing), 1 - contrast.schedule.duty_cycle(contrast.numbers))
        flat = [np.full_like(combined, value) for value in timing]
        return np.concatenate([_signed_log(np.array(moving + smoothed + ends + noises)), flat])


def _binned(image: Array) -> Array:
    if image.shape[0] % 2 or image.shape[1] % 2:
        image = cv2.copyMakeBorder(image, 0, image.shape[0] % 2, 0, image.shape[1] % 2, cv2.BORDER_REPLICATE)
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _signed_log(times_ms: Array) -> Array:
    """A signed logarithm, clipped so that a dark or broken pixel cannot disturb a wide area."""
    size = np.abs(times_ms)
    np.fmin(size, np.float32(200), out=size)
    size *= np.float32(1 / _LINEAR_BELOW_MS)
    size += 1
    np.copysign(np.log(size, out=size), times_ms, out=size)
    size *= np.float32(1 / 3)
    size -= 1
    return np.asarray(size)
