"""Flow maps from seven exposures of 700², beside Res3D-Net and SciPy's fit. With `linearity`, the accuracy sweep."""

import itertools
import sys
import time
import warnings

import cv2
import numpy as np
from peers import machine, median_ms
from scipy.optimize import curve_fit

from rtcontrol.analyses.speckle.estimator import FlowEstimator, Method
from rtcontrol.analyses.speckle.exposures import PAPER_MS, Schedule
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol.physics.speckle.model import RATE_PER_MM_S
from rtcontrol.runtime.threads import parallel_map
from rtcontrol_models.speckle import test_scenes
from rtcontrol_models.speckle.phantoms import CHANNELS, Imaging, paper_channel
from rtcontrol_models.tables import markdown

SHAPE, SAMPLED_PX = (700, 700), 1000
CYCLE, SUMS = Schedule.cycling(PAPER_MS), Schedule.summing(1)


def scipy_ms(contrast, beta, inside, bounded):
    """For a whole map, from a sample of the channel's pixels."""

    def model(times_ms, rate, share):
        x = times_ms * abs(rate)
        own, mixed = (np.expm1(-2 * x) + 2 * x) / (2 * x * x), 2 * (np.expm1(-x) + x) / (x * x)
        return beta * (share**2 * own + 2 * share * (1 - share) * mixed + (1 - share) ** 2)

    curves, times_ms = np.random.default_rng(0).choice(contrast.squared[:, inside].T, SAMPLED_PX), np.array(PAPER_MS)
    options = {"bounds": ([4e-4, 0.2], [2000, 1])} if bounded else {}
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for curve in curves:
            try:
                curve_fit(model, times_ms, curve, (10, 0.9), **options)
            except RuntimeError:
                continue
    return 1000 * (time.perf_counter() - start) * inside.size / SAMPLED_PX


def maps_a_second(call, count=40):
    """As `rtcontrol flow` runs: a set on each core."""
    start = time.perf_counter()
    return len(list(parallel_map(lambda _: call().rates.shape, range(count), 2))) / (time.perf_counter() - start)


def speed():
    rng = np.random.default_rng(0)
    phantom, imaging = paper_channel(SHAPE, 300, 4, 0.3, 0.9), Imaging(SpeckleNoise(SHAPE, 3, rng))
    seven, fifty = (test_scenes.acquire(phantom, imaging, schedule, rng) for schedule in (CYCLE, SUMS))

    def mapping(model, shot=seven, threads=1):
        estimator = FlowEstimator(Method(model, "cpu", threads), SHAPE, PAPER_MS, shot.schedule.frame_ms)
        return lambda: estimator.map(shot.frames, shot.calibration)

    calls = {name: mapping(name) for name in ("flow", "res3d", "fit")}
    calls |= {f"{name}, 2 threads": mapping(name, threads=2) for name in ("flow", "res3d")}
    calls["flow, from 50 frames of 1 ms"] = mapping("flow", fifty)
    times = median_ms(calls, 5)
    for name, bounded in (("curve_fit, bounded", True), ("curve_fit, unbounded", False)):
        times[name] = scipy_ms(calls["fit"]().contrast, imaging.window_beta, phantom.rates > 0, bounded)
    print(f"Seven exposures of 700² to a map, contrast and masks included, on {machine()}\n")
    rows = [
        [name, f"{ms:,.0f}", f"{ms / times['flow']:,.1f}", f"{ms / times['fit']:,.1f}"] for name, ms in times.items()
    ]
    print(markdown(["One thread, unless it says", "ms", "× flow", "× fit"], rows))
    print(f"\ncurve_fit is timed on {SAMPLED_PX} pixels and scaled to all.")
    for name in ("flow", "fit", "flow, from 50 frames of 1 ms"):
        print(f"{name}: {maps_a_second(calls[name]):.1f} maps a second on two cores")


def linearity():
    """The worst of the paper's six channels, for each condition."""
    rng, rows = np.random.default_rng(1), []
    methods = [test_scenes.estimator("flow", calibrated=calibrated) for calibrated in (True, False)]
    for schedule, electrons, size_px in itertools.product((CYCLE, SUMS), (300, 1000, 3000), (2.3, 3.3, 4.5)):
        lines = []
        for width_um in CHANNELS:
            dynamic = rng.uniform(0.8, 1)
            shots = list(test_scenes.flow_series(width_um, schedule, size_px, electrons, dynamic, rng))
            true = [test_scenes.channel_mean(shot.phantom.rates / RATE_PER_MM_S, shot.phantom) for shot in shots]
            found = [[test_scenes.channel_mean(method(shot), shot.phantom) for shot in shots] for method in methods]
            lines.append([test_scenes.line(true, each) for each in found])
            if abs((slope := lines[-1][0][0]) - 1) > 0.1:
                conditions = f"{schedule.frames} frames, {electrons} e, {size_px} px"
                print(f"Slope {slope:.3f}: {width_um} µm, ρ {dynamic:.2f}, {conditions}")
        cells = []
        for slopes, fits in np.transpose(lines, (1, 2, 0)):
            cells += [f"{slopes.min():.2f}–{slopes.max():.2f}", f"{fits.min():.3f}"]
        rows.append([f"{schedule.frames} frames", str(electrons), str(size_px), *cells])
    header = ["Set", "e/px/ms", "Speckle, px", "Slopes", "Least R²", "Slopes, uncalibrated", "Least R², uncalibrated"]
    print(markdown(header, rows))
    shape = (128, 64)
    phantom, imaging = paper_channel(shape, 100, 2, 0, 0.9), Imaging(SpeckleNoise(shape, 3, rng))
    for schedule in (CYCLE, SUMS):
        before, after = test_scenes.two_percent(methods[0], phantom, imaging, schedule, 100, rng)
        change, scatter = 100 * (after.mean() / before.mean() - 1), 100 * before.std(ddof=1) / before.mean()
        print(
            f"\n2% more flow in 100 × 100 µm, sets of {schedule.frames} frames: found {change:.2f} ± "
            f"{scatter * (2 / 100) ** 0.5:.2f}% from 100 maps on each side; one map scatters by {scatter:.2f}%"
        )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    linearity() if sys.argv[1:] == ["linearity"] else speed()
