"""The measured time between frames, from the camera's stamps to the analyses and into a recording."""

import numpy as np
import pytest
from msgspec.structs import replace
from running_service import until, write_rig

from rtcontrol.analyses.speckle.analyzer import SpeckleAnalyzer, SpeckleSettings
from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.interfaces.frame_rate import PeriodMeter, next_frame_within_s
from rtcontrol.interfaces.messages import Frame, LiveSettings, Sensor, Stamps
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol.storage.recording.folder import RecordingFolder
from rtcontrol_models.speckle.phantoms import Imaging, Phantom, Recorder

SENSOR, LIVE = Sensor("test", 160, 160, "uint16", 1.0, 100.0, 0.005), LiveSettings(1, 1, None, 10, None)


def periods_ms(meter, times_ms, numbers=None):
    pairs = zip(range(len(times_ms)) if numbers is None else numbers, times_ms, strict=True)
    return 1000 * np.array([meter.add(Stamps(int(number), round(1e6 * ms))) for number, ms in pairs], float)


def test_the_period_is_measured_through_jitter_and_lost_frames():
    numbers = np.flatnonzero(np.arange(300) % 37 != 20)
    times_ms = 12.5 * numbers + np.random.default_rng(0).uniform(0, 1, len(numbers))
    found = periods_ms(PeriodMeter(SENSOR), times_ms, numbers)
    assert np.isnan(found[:8]).all()
    assert found[10:] == pytest.approx(12.5, rel=0.01)


def test_the_camera_clock_is_preferred_even_if_it_resets():
    meter = PeriodMeter(SENSOR)
    found = [meter.add(Stamps(n, n * 30_000_000, n % 40 * 8_000_000)) for n in range(100)]
    assert found[20:] == pytest.approx([0.008] * 80)


def test_after_a_change_of_the_exposure_the_old_period_is_never_given():
    meter = PeriodMeter(SENSOR)
    periods_ms(meter, 10 * np.arange(100))
    meter.restart()
    found = periods_ms(meter, np.cumsum([1000, 10, 10, *[2] * 80]), range(100, 183))
    assert found[~np.isnan(found)] == pytest.approx([2] * 31)


def test_a_trigger_is_timed_within_its_bursts_and_followed_to_a_slower_rate():
    meter = PeriodMeter(replace(SENSOR, triggered=True))
    found = periods_ms(meter, np.cumsum([*[700, *[2] * 19] * 6, *[90] * 30]))
    assert np.isnan(found[[60, 80, 100]]).all()
    assert found[101:120] == pytest.approx(2)
    assert found[-1] == pytest.approx(90)


@pytest.mark.parametrize(("filmed_fps", "period_ms"), [(8.0, 125), (None, 10)])
def test_a_replay_has_the_period_at_which_it_was_filmed(filmed_fps, period_ms):
    meter = PeriodMeter(replace(SENSOR, name="replay", filmed_fps=filmed_fps))
    assert periods_ms(meter, [0, 1, 500]) == pytest.approx(period_ms)


@pytest.mark.parametrize(
    ("period_s", "exposure_ms", "within_s"), [(None, 5, 0.01), (0.002, 1, 0.002), (0.105, 100, 0.105), (9, 5, 0.015)]
)
def test_a_result_lasts_for_the_measured_period_but_no_stall_prolongs_it(period_s, exposure_ms, within_s):
    live = replace(LIVE, exposure_ms=exposure_ms)
    assert next_frame_within_s(SENSOR, Stamps(0, 0, period_s=period_s), live) == pytest.approx(within_s)


@pytest.mark.parametrize("model", ["fit", "flow"])
def test_speckle_flow_is_right_after_a_free_running_camera_has_sped_up(model):
    shape, rng = (160, 160), np.random.default_rng(0)
    imaging = Imaging(SpeckleNoise(shape, 2.6, rng), electrons_per_ms=400)
    camera = Recorder(Phantom(np.full(shape, 0.2), np.ones(shape)), imaging, Schedule.summing(1), rng)
    frames = np.concatenate([camera.take().frames for _ in range(4)])
    settings = SpeckleSettings(
        model=model, beta=imaging.window_beta, offset_adu=np.mean(camera.noise.dark), corrects_noise=False
    )

    def flow(sensor, periods_s):
        analyzer, live = SpeckleAnalyzer(settings, sensor), replace(LIVE, exposure_ms=1.0)
        stamps = (Stamps(n, 0, period_s=period_s) for n, period_s in enumerate(periods_s))
        results = [analyzer.analyse(Frame(*each), live) for each in zip(frames, stamps, strict=True)]
        return [result.images["flow"] for result in results if result]

    always_fast = flow(replace(SENSOR, fps=1000.0, exposure_s=0.001), [0.001] * 200)
    slow = replace(SENSOR, fps=400.0, exposure_s=0.001)
    assert np.nanmean(always_fast[-1]) == pytest.approx(200, rel=0.3)
    assert np.array_equal(flow(slow, [None] * 40 + [0.001] * 160)[-1], always_fast[-1], equal_nan=True)
    assert np.nanmean(flow(slow, [0.0025] * 200)[-1]) < 0.7 * np.nanmean(always_fast[-1])
    assert flow(slow, [None] * 200) == []


def test_the_service_follows_the_exposure_and_records_what_it_measured(start, cli, tmp_path, demo_camera):
    rig = write_rig(tmp_path, camera=demo_camera | {"exposure_ms": 200})
    service = start("run", rig, "--record", tmp_path / "run")

    def wait_for_frames(count):
        first = service.get("/status")["recording"]["frames"]
        until(lambda: service.get("/status")["recording"]["frames"] > first + count, 60)

    wait_for_frames(6)
    service.send("PATCH", "/settings", {"exposure_ms": 20})
    wait_for_frames(40)
    service.stop()
    recording = RecordingFolder(tmp_path / "run")
    periods_s, intervals_s = recording.frames["period_s"], np.diff(recording.frames["exposed_ns"]) / 1e9
    known = np.flatnonzero(~np.isnan(periods_s))
    assert np.diff(known).max() > 3  # it was unknown after the change
    assert periods_s[known[0]] > 0.18 > periods_s[-1]
    assert min(intervals_s[-30:]) <= periods_s[-1] <= max(intervals_s[-30:])
    assert recording.stamps(known[-1]).period_s == periods_s[-1]
    assert "the same in all" in cli("compare", tmp_path / "run").stdout


def test_a_recording_without_periods_is_timed_from_its_stamps(root):
    recording = RecordingFolder(root / "tests/stored/recording-1")
    assert recording.stamps(0).period_s == 1 / recording.sensor.fps
    assert recording.stamps(3).period_s == pytest.approx(np.diff(recording.frames["exposed_ns"][:4]).mean() / 1e9)
