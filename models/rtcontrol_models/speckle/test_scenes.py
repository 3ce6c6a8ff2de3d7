"""The paper's experiments, on simulated phantoms that no network has seen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from scipy.ndimage import gaussian_filter, median_filter

from rtcontrol.analyses.speckle.calibration import Calibration
from rtcontrol.analyses.speckle.contrast import WINDOW_PX
from rtcontrol.analyses.speckle.estimator import FIT, FlowEstimator, Method
from rtcontrol.analyses.speckle.exposures import FrameSet, Schedule
from rtcontrol.inference.session import Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol.physics.speckle.model import RATE_PER_MM_S
from rtcontrol.physics.speckle.vessels import PIXEL_UM
from rtcontrol_models.speckle.phantoms import CHANNELS, Imaging, Phantom, Recorder, log_uniform, paper_channel

METRICS = ("MAE, mm/s", "RMSE, mm/s", "PSNR, dB", "MAPE, %", "SSIM")
_LENGTH_PX, _MARGIN_PX, _MEDIAN_PX = 192, 32, 15
_MIN_SPEED = 0.1  # of the peak speed. Relative errors at the wall itself are unbounded


@dataclass(frozen=True)
class Acquisition:
    phantom: Phantom
    frames: FrameSet
    schedule: Schedule
    calibration: Calibration  # the true one


Estimator = Callable[[Acquisition], Array]  # speeds in mm/s


def estimator(
    model: str, provider: Provider = "cpu", calibrated: bool = True, smooth_px: float | None = None
) -> Estimator:
    @lru_cache(maxsize=4)
    def cached(shape: tuple[int, ...], schedule: Schedule) -> FlowEstimator:
        return FlowEstimator(
            Method(model, provider, smooth_px=smooth_px), shape, schedule.exposures_ms, schedule.frame_ms
        )

    def speeds(shot: Acquisition) -> Array:
        method = cached(shot.phantom.rates.shape, shot.schedule)
        calibration = shot.calibration if calibrated else method.calibrate([shot.frames])
        return method.map(shot.frames, calibration).rates / RATE_PER_MM_S

    return speeds


def baselines() -> dict[str, Estimator]:
    """The paper fits each pixel of one image for each exposure, and then takes a median."""
    alone = estimator(FIT, smooth_px=0)

    def pixelwise(shot: Acquisition) -> Array:
        return alone(_first_sums(shot))

    def with_median(shot: Acquisition) -> Array:
        return np.asarray(median_filter(np.nan_to_num(pixelwise(shot)), _MEDIAN_PX))

    fits = {f"fit, σ {px:g} px": estimator(FIT, smooth_px=px) for px in (1, 2, 4)}
    return fits | {"pixelwise fit": pixelwise, "the same, 15² median": with_median}


def _first_sums(shot: Acquisition) -> Acquisition:
    if not shot.schedule.frame_ms:
        return shot
    noise, counts = shot.calibration.noise, shot.schedule.summed
    running = np.cumsum(np.subtract(shot.frames.frames, noise.dark, dtype=np.float32), axis=0)
    frames = FrameSet(0, [running[count - 1] for count in counts], np.arange(len(counts)))
    # Under even light, the read noise of a sum grows with its counts just as its shot noise does.
    per_electron = noise.counts_per_electron + noise.floor / float(running[0].mean())
    calibration = replace(shot.calibration, noise=replace(noise, dark=0.0, counts_per_electron=per_electron, floor=0.0))
    return Acquisition(shot.phantom, frames, Schedule.cycling(shot.schedule.exposures_ms), calibration)


def acquire(phantom: Phantom, imaging: Imaging, schedule: Schedule, rng: np.random.Generator) -> Acquisition:
    recorder = Recorder(phantom, imaging, schedule, rng)
    return Acquisition(phantom, recorder.take(), schedule, Calibration(recorder.noise, imaging.window_beta, WINDOW_PX))


def shape_for(width_um: float) -> tuple[int, int]:
    return (-(-round(width_um / PIXEL_UM + 2 * _MARGIN_PX) // 32) * 32 + 32, _LENGTH_PX)


def paper_shots(schedule: Schedule, count: int, rng: np.random.Generator) -> Iterator[Acquisition]:
    """The paper's 45 channel and flow pairs, shuffled and repeated as needed, with random imaging conditions."""
    cases = rng.permutation([(width, flow) for width, flows in CHANNELS.items() for flow in flows])
    for width_um, flow_ul_min in sorted(np.resize(cases, (count, 2)).tolist()):
        shape = shape_for(width_um)
        phantom = paper_channel(shape, width_um, flow_ul_min, rng.uniform(-0.15, 0.15), rng.uniform(0.8, 1))
        grains = SpeckleNoise(shape, rng.uniform(2.3, 4.5), rng)
        imaging = Imaging(grains, rng.uniform(0.3, 0.9), log_uniform(rng, 300, 3000), rng.uniform(1.5, 5))
        yield acquire(phantom, imaging, schedule, rng)


def flow_series(
    width_um: int, schedule: Schedule, size_px: float, electrons_per_ms: float, dynamic: float, rng: np.random.Generator
) -> Iterator[Acquisition]:
    """One channel at each of its flows."""
    shape = shape_for(width_um)
    imaging = Imaging(SpeckleNoise(shape, size_px, rng), electrons_per_ms=electrons_per_ms)
    for flow_ul_min in CHANNELS[width_um]:
        yield acquire(paper_channel(shape, width_um, flow_ul_min, 0.1, dynamic), imaging, schedule, rng)


def channel_mean(speeds: Array, phantom: Phantom) -> float:
    return float(np.nanmean(speeds[phantom.rates > 0]))


def line(true: Array, found: Array) -> tuple[float, float]:
    """The slope and R² of a linear fit."""
    return float(np.polyfit(true, found, 1)[0]), float(np.corrcoef(true, found)[0, 1] ** 2)


def scores(speeds: Array, phantom: Phantom) -> tuple[float, ...]:
    """`METRICS` over the whole image. NaN counts as 0, as in the paper."""
    found, true = np.nan_to_num(speeds).astype(float), phantom.rates.astype(float) / RATE_PER_MM_S
    errors, peak = np.abs(found - true), true.max()
    rmse, flowing = np.sqrt(np.mean(errors**2)), true > _MIN_SPEED * peak
    mape = 100 * np.mean(errors[flowing] / true[flowing])
    return errors.mean(), rmse, 20 * np.log10(peak / rmse), mape, ssim(found / peak, true / peak)


def ssim(one: Array, other: Array) -> float:
    """Structural similarity (Wang et al., 2004), for a data range of 1."""
    local = partial(gaussian_filter, sigma=1.5, truncate=3.5)
    a, b = local(one), local(other)
    covariance, variances = local(one * other) - a * b, local(one**2 + other**2) - a**2 - b**2
    return float(np.mean((2 * a * b + 1e-4) * (2 * covariance + 9e-4) / ((a**2 + b**2 + 1e-4) * (variances + 9e-4))))


def two_percent(
    speeds: Estimator, phantom: Phantom, imaging: Imaging, schedule: Schedule, maps: int, rng: np.random.Generator
) -> Array:
    """(2, maps): the channel's mean speed in each map, before and after its flow rises by 2%."""
    recorder, means = Recorder(phantom, imaging, schedule, rng), []
    calibration = Calibration(recorder.noise, imaging.window_beta, WINDOW_PX)
    for factor in (1.0, 1.02):
        recorder.speckle.set_rates(np.arange(phantom.rates.size), factor * phantom.rates.ravel())
        shots = (Acquisition(phantom, recorder.take(), schedule, calibration) for _ in range(maps))
        means.append([channel_mean(speeds(shot), phantom) for shot in shots])
    return np.array(means)
