"""Compute a flow map from a set of frames: by a network, by the fit, or for one exposure as the flow index."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtcontrol.analyses.speckle import calibration as calibrations
from rtcontrol.analyses.speckle.calibration import Calibration
from rtcontrol.analyses.speckle.contrast import WINDOW_PX, Contrast, Noise, measure
from rtcontrol.analyses.speckle.exposure_checks import check_contrast_falls
from rtcontrol.analyses.speckle.exposures import FrameSet, Schedule
from rtcontrol.analyses.speckle.fit import fit, smoothed
from rtcontrol.analyses.speckle.masks import unusable
from rtcontrol.analyses.speckle.network import FlowNetwork
from rtcontrol.analyses.speckle.noise import TILE_PX, estimate_noise
from rtcontrol.inference.session import Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.speckle.model import POWERS, Motion

DEFAULT_MODEL, FIT, INDEX = "flow", "fit", "flow index"
FIT_SMOOTH_PX = 2.0
_MAX_SET_PX = 1_000_000_000  # a set's frames are held in memory


@dataclass(frozen=True)
class Method:
    """The user's settings. Those that are None are estimated."""

    model: str = DEFAULT_MODEL
    provider: Provider = "auto"
    threads: int = 1
    window_px: int = WINDOW_PX
    smooth_px: float | None = None
    motion: Motion = "usual"
    calibration: Path | None = None
    beta: float | None = None
    offset_adu: float | None = None
    electrons_per_adu: float | None = None
    corrects_noise: bool = True


@dataclass(frozen=True)
class FlowMap:
    rates: Array  # in 1/ms; NaN where it is masked
    contrast: Contrast
    unusable: Array  # saturated or dark


class FlowEstimator:
    """Computes flow maps. `period_ms` is the time from one frame to the next, if frames are summed.

    With `may_fit`, the fit takes over from a network that was not trained for these frames.
    """

    def __init__(
        self,
        method: Method,
        shape: tuple[int, ...],
        exposures_ms: Sequence[float] | None = None,
        frame_ms: float | None = None,
        period_ms: float | None = None,
        crop: calibrations.Crop | None = None,
        may_fit: bool = False,
    ) -> None:
        if min(shape) < TILE_PX:
            raise InputError(f"Flow needs frames of at least {TILE_PX} px a side, and these are {shape[1]}×{shape[0]}.")
        self._method, self._shape, self._power, self._may_fit = method, shape, POWERS[method.motion], may_fit
        # Loaded even if this frame exposure does not need it, because the next one may.
        is_index = not frame_ms and len(set(exposures_ms or ())) == 1 and method.model == DEFAULT_MODEL
        uses_network = method.model != FIT and not is_index
        self.loaded_network = FlowNetwork(method.model, method.provider, method.threads) if uses_network else None
        self.set_exposures(exposures_ms, frame_ms, period_ms)
        path = method.calibration
        self._stored = calibrations.read_calibration(path, shape, method.window_px, crop) if path else None

    def set_exposures(
        self, exposures_ms: Sequence[float] | None, frame_ms: float | None, period_ms: float | None = None
    ) -> None:
        """Choose the method for these exposures. This loads nothing, so it is fast enough for the live loop."""
        method, network = self._method, self.loaded_network
        schedule = Schedule.summing(frame_ms, period_ms) if frame_ms else Schedule.cycling(exposures_ms or ())
        if schedule.is_single and method.model in (DEFAULT_MODEL, FIT):
            name, network, schedule = INDEX, None, Schedule.cycling(schedule.exposures_ms[:1])
        elif network is None:
            name = FIT
        else:
            own = Schedule.summing(frame_ms, period_ms, network.spec.exposures_ms) if frame_ms else schedule
            try:
                network.check(own, method.window_px)
                if method.motion != "usual" or method.smooth_px:
                    raise InputError("Only the model `fit` takes a motion model or smoothing.")
                name, schedule = network.model.path.stem, own
            except InputError:
                if not self._may_fit:
                    raise
                name, network = FIT, None
        if schedule.frames * self._shape[0] * self._shape[1] > _MAX_SET_PX:
            raise InputError(f"A set of {schedule.frames} frames of this size is over {_MAX_SET_PX:,} pixels.")
        self.name, self.network, self.schedule = name, network, schedule

    def set_period(self, period_ms: float) -> None:
        """The period is rounded to 1% of the exposure, so that jitter needs no new table for the fit."""
        if frame_ms := self.schedule.frame_ms:
            schedule = replace(self.schedule, period_ms=frame_ms * max(1.0, round(period_ms / frame_ms, 2)))
            if self.network and schedule != self.schedule:
                self.network.check(schedule, self._method.window_px)
            self.schedule = schedule

    @property
    def sets_needed(self) -> int:
        return 1 if self._stored or self.name == INDEX else calibrations.sets_needed(self.schedule, self._shape)

    @property
    def known_noise(self) -> Noise:
        """The noise as far as the user or the calibration file gives it."""
        method, noise = self._method, self._stored.noise if self._stored else Noise()
        noise = noise if method.offset_adu is None else replace(noise, dark=method.offset_adu)
        return replace(noise, counts_per_electron=1 / method.electrons_per_adu) if method.electrons_per_adu else noise

    def noise(self, sets: Sequence[FrameSet]) -> Noise:
        """The user's values come first, then the calibration file, then an estimate."""
        method, stored = self._method, self._stored
        if not method.corrects_noise:
            return Noise(method.offset_adu or 0.0)
        if stored or self.name == INDEX:  # the conventional flow index uses raw counts
            return self.known_noise
        noise = estimate_noise(sets, self.schedule, method.offset_adu)
        if method.offset_adu is not None:
            noise = replace(noise, dark=method.offset_adu)
        if method.electrons_per_adu and method.offset_adu is None and self.schedule.frame_ms:
            # With the gain known, the noise at the frames' level tells the dark level.
            level = float(np.nanmean(sets[0].frames[0]))
            if variance := noise.counts_per_electron * (level - float(np.mean(noise.dark))) + noise.floor:
                noise = Noise(level - variance * method.electrons_per_adu)
        return replace(noise, counts_per_electron=1 / method.electrons_per_adu) if method.electrons_per_adu else noise

    def calibrate(self, sets: Sequence[FrameSet], noise: Noise | None = None) -> Calibration:
        method, noise = self._method, noise or self.noise(sets)
        check_contrast_falls(sets, self.schedule, noise)
        if method.beta:
            speed = self._stored.mm_s_per_rate if self._stored else None
            return Calibration(noise, method.beta, method.window_px, "the user", speed)
        if self._stored:
            return replace(self._stored, noise=noise)
        if self.name == INDEX:
            return Calibration(noise, 1.0, method.window_px, "convention")
        return calibrations.estimate(sets, self.schedule, method.window_px, self._power, noise)

    def unit(self, calibration: Calibration) -> tuple[str, float]:
        """The unit of the output maps, and the factor from 1/ms to that unit."""
        speed = calibration.mm_s_per_rate or (self.network.spec.mm_s_per_rate if self.network else None)
        return ("mm/s", speed) if speed else ("1/s", 1000.0)

    def map(self, frames: FrameSet, calibration: Calibration) -> FlowMap:
        method, noise = self._method, calibration.noise
        # Overflows and NaNs occur only in dark or broken pixels, which are masked.
        with np.errstate(all="ignore"):
            contrast = measure(frames, self.schedule, noise, method.window_px)
            mask = unusable(frames, contrast, noise)
            if self.network:
                tensor = self.network.spec.tensor(frames, contrast, noise, calibration.beta)
                rates = self.network.rates(tensor, self._shape)
            elif self.name == FIT:
                smooth_px = FIT_SMOOTH_PX if method.smooth_px is None else method.smooth_px
                rates = fit(contrast, calibration.beta, self._power, smooth_px)
            else:
                squared = smoothed(contrast.squared[0], method.smooth_px or 0)
                rates, mask = calibration.beta / self.schedule.exposures_ms[0] / squared, mask | ~(squared > 0)
        np.copyto(rates, np.nan, where=mask)
        return FlowMap(rates, contrast, mask)
