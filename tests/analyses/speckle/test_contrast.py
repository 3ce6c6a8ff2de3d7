"""Sets of exposures, their contrast, the fit, and what is estimated from a stack."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from rtcontrol.analyses.speckle.calibration import Calibration
from rtcontrol.analyses.speckle.contrast import Contrast, Noise, measure
from rtcontrol.analyses.speckle.estimator import FlowEstimator, Method
from rtcontrol.analyses.speckle.exposures import PAPER_MS, FrameGrouper, FrameSet, Schedule
from rtcontrol.analyses.speckle.fit import fit
from rtcontrol.analyses.speckle.stacks import frame_numbers
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol.physics.speckle.model import squared_contrast
from rtcontrol_models.speckle.phantoms import Imaging, Phantom, Recorder, paper_channel

SHAPE = (160, 160)
CYCLE, SUMS = Schedule.cycling(PAPER_MS), Schedule.summing(1)


@pytest.fixture(scope="module")
def imaging():
    return Imaging(SpeckleNoise(SHAPE, 2.6, np.random.default_rng(0)), electrons_per_ms=400)


def recorder(phantom, imaging, schedule):
    return Recorder(phantom, imaging, schedule, np.random.default_rng(1))


def sets_of(frames, numbers, schedule):
    grouper, numbers = FrameGrouper(schedule), range(len(frames)) if numbers is None else numbers
    return filter(None, (grouper.add(int(number), frame) for number, frame in zip(numbers, frames, strict=True)))


def tissue(rate, dynamic=1.0):
    return Phantom(np.full(SHAPE, rate), np.full(SHAPE, dynamic))


@pytest.mark.parametrize("window", [3, 5, 7])
def test_the_contrast_is_that_of_each_window_averaged_over_the_repeats(window):
    frames = np.random.default_rng(0).integers(30_000, 30_100, (50, 20, 23)).astype(np.uint16)
    found, half = measure(FrameSet(0, frames, np.arange(50)), SUMS, Noise(100), window), window // 2
    for squared, count in zip(found.squared, SUMS.summed, strict=True):
        sums = (frames[: 50 // count * count] - 100.0).reshape(-1, count, 20, 23).sum(axis=1)
        windows = sliding_window_view(sums, (window, window), (1, 2))
        expected = windows.var(axis=(3, 4)).mean(axis=0) / windows.mean(axis=(0, 3, 4)) ** 2
        assert squared == pytest.approx(np.pad(expected, half, "edge"), rel=2e-3)


def test_noise_is_taken_out_of_the_contrast(imaging):
    camera = recorder(tissue(300), imaging, SUMS)
    frames, expected = camera.take(), squared_contrast(300 * np.array(PAPER_MS), beta=imaging.window_beta)
    assert measure(frames, SUMS, camera.noise).squared.mean(axis=(1, 2))[:5] == pytest.approx(expected[:5], rel=0.06)
    assert measure(frames, SUMS, Noise(100)).squared[0].mean() > 2 * expected[0]


@pytest.mark.parametrize("power", [0.5, 1, 2])
@pytest.mark.parametrize("exposures_ms", [PAPER_MS, (0.05, 0.3, 4, 80)])
def test_the_fit_returns_the_rates_of_exact_curves(exposures_ms, power):
    rates, dynamic = np.meshgrid(np.geomspace(0.3, 500, 40), np.linspace(0.6, 1, 9))
    curves = squared_contrast(np.multiply.outer(exposures_ms, rates), dynamic, 0.4, power).astype(np.float32)
    curves[:, 0, :2] = 0.4, 0  # still, and too fast to tell
    schedule = Schedule.cycling(exposures_ms)
    found = fit(Contrast(curves, 0 * curves, curves, schedule, np.arange(len(curves)), 15), 0.4, power)
    assert (found[0, 0], np.isnan(found[0, 1])) == (0, True)
    assert found[1:] == pytest.approx(rates[1:], rel=0.03)


@pytest.mark.parametrize("model", ["fit", "flow"])
def test_dead_time_and_dropped_frames_do_not_read_as_flow(imaging, model):
    def mean_rate(frames, numbers, period_ms):
        estimator = FlowEstimator(Method(model), SHAPE, None, 1, period_ms)
        *_, last = sets_of(frames, numbers, estimator.schedule)
        return np.nanmean(estimator.map(last, Calibration(camera.noise, imaging.window_beta, 5)).rates)

    camera = recorder(tissue(0.2), imaging, SUMS)
    frames, numbers = np.concatenate([camera.take().frames for _ in range(3)]), np.arange(150)
    whole, kept = mean_rate(frames, None, 1), numbers % 4 != 1
    assert whole == pytest.approx(0.2, rel=0.3)
    assert mean_rate(frames[::3], None, 3) == pytest.approx(whole, rel=0.15)
    assert mean_rate(frames[::3], None, 1) > 1.6 * whole
    assert mean_rate(frames[kept], frame_numbers(numbers[kept] / 1000), 1) == pytest.approx(whole, rel=0.12)


def test_a_set_that_lost_too_much_is_skipped_and_the_rest_keep_their_places():
    def indices(schedule, lost, count):
        numbers = np.delete(np.arange(count), lost)
        return [each.index for each in sets_of(numbers.reshape(-1, 1, 1), numbers, schedule)]

    assert indices(CYCLE, [8, 20], 35) == [0, 3, 4]
    assert indices(SUMS, [3, 99, *range(105, 145)], 200) == [0, 1, 3]


@pytest.mark.parametrize("schedule", [CYCLE, SUMS])
@pytest.mark.parametrize("phantom", [paper_channel(SHAPE, 80, 6, 0.3), tissue(0.5, 0.9)])
def test_beta_and_the_noise_are_found_in_the_stack(imaging, schedule, phantom):
    camera = recorder(phantom, imaging, schedule)
    estimator = FlowEstimator(Method("fit"), SHAPE, PAPER_MS, schedule.frame_ms)
    sets = [camera.take() for _ in range(estimator.sets_needed)]
    found, level = estimator.calibrate(sets), sets[0].frames[0].mean()
    variances = [
        each.counts_per_electron * (level - np.mean(each.dark)) + each.floor for each in (found.noise, camera.noise)
    ]
    assert variances[0] == pytest.approx(variances[1], rel=0.1)
    # An unknown dark level dilutes every K² alike, and β with it.
    assert found.beta * ((level - found.noise.dark) / (level - 100)) ** 2 == pytest.approx(
        imaging.window_beta, rel=0.08
    )


def test_sums_that_begin_together_are_recognised(imaging):
    phantom = paper_channel(SHAPE, 100, 6)
    camera, estimator = recorder(phantom, imaging, SUMS), FlowEstimator(Method(), SHAPE, PAPER_MS)
    sums = np.cumsum(np.subtract(camera.take().frames, 100.0), axis=0)[np.array(SUMS.summed) - 1]
    frames, inside = FrameSet(0, sums, np.arange(7)), phantom.rates > 0
    found = estimator.calibrate([frames])
    assert found.noise.nested
    assert estimator.map(frames, found).rates[inside].mean() == pytest.approx(phantom.rates[inside].mean(), rel=0.25)


@pytest.mark.parametrize("model", ["flow", "fit"])
def test_saturated_dark_and_broken_regions_are_masked(imaging, model):
    light = np.ones(SHAPE)
    light[:40, :40], light[-40:, -40:] = 0, 8
    frames = recorder(Phantom(np.full(SHAPE, 2), np.ones(SHAPE), light), imaging, SUMS).take()
    pixels = np.minimum(frames.frames, 5000).astype(np.float32)
    pixels[7, 120, 30] = np.nan
    frames, estimator = FrameSet(0, pixels, frames.numbers), FlowEstimator(Method(model), SHAPE, frame_ms=1)
    rates = estimator.map(frames, estimator.calibrate([frames])).rates
    assert np.isnan([*rates[:40, :40].flat, *rates[-40:, -40:].flat, rates[120, 30]]).all()
    assert (np.isnan(rates[50:100]).mean() < 0.02, np.nanmedian(rates[50:100])) == (True, pytest.approx(2, rel=0.3))


def test_the_fit_reads_slow_tissue_and_a_vessel_of_four_windows(imaging):
    vessel = paper_channel(SHAPE, 30, 0.4).rates
    camera = recorder(Phantom(0.5 + vessel, np.full(SHAPE, 0.9)), imaging, SUMS)
    rates = fit(measure(camera.take(), SUMS, camera.noise), imaging.window_beta, smooth_px=2) / (0.5 + vessel)
    assert np.median(rates[vessel == 0]) == pytest.approx(1, abs=0.08)
    assert np.median(rates[vessel > 0.5 * vessel.max()]) == pytest.approx(1, abs=0.3)


def test_exposures_may_come_in_any_order(imaging):
    camera = recorder(tissue(5), imaging, Schedule.cycling(PAPER_MS[::-1]))
    calibration = Calibration(camera.noise, imaging.window_beta, 5)
    rates = FlowEstimator(Method(), SHAPE, PAPER_MS[::-1]).map(camera.take(), calibration).rates
    assert rates.mean() == pytest.approx(5, rel=0.12)
