"""Stacks that are not what the user states, and stacks that are but do not look it. From files and live."""

import itertools

import av
import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from msgspec.structs import replace
from video_kinds import SEVEN_MS, video

from rtcontrol.analyses.speckle.analyzer import SpeckleAnalyzer, SpeckleSettings
from rtcontrol.analyses.speckle.contrast import Noise
from rtcontrol.analyses.speckle.estimator import FlowEstimator, Method
from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.analyses.speckle.mapper import FlowMapper
from rtcontrol.analyses.speckle.texture import check_speckle
from rtcontrol.inference import session
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Frame, LiveSettings, Sensor, Stamps
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol_models.speckle.phantoms import Imaging, Phantom, Recorder, log_uniform, paper_channel, random_phantom
from rtcontrol_models.speckle.test_scenes import paper_shots

SHAPE, SEVEN = (128, 128), ("--exposures-ms", "1,2,5,10,15,25,50")
SENSOR, LIVE = Sensor("test", 160, 128, "uint16", 1.56, 1000.0, 0.001), LiveSettings(1, 1, None, 10, None)


@pytest.fixture(scope="module")
def grains():
    return SpeckleNoise(SHAPE, 2.5, np.random.default_rng(0))


def film(grains, phantom, exposures_ms, sets, levelled=True):
    imaging, rng = Imaging(grains, levelled=levelled), np.random.default_rng(1)
    camera = Recorder(phantom, imaging, Schedule.cycling(exposures_ms), rng)
    return np.concatenate([camera.take().frames for _ in range(sets)])


def tissue(rate, dynamic=0.9):
    return Phantom(np.full(SHAPE, rate), np.full(SHAPE, dynamic))


def frames_of(name):
    return tifffile.imread(video(name).path)


@pytest.fixture
def flow(cli, tmp_path):
    """Runs the command on frames or a file. Gives the maps, or None, and what it printed."""

    def run(frames, *options):
        if isinstance(frames, np.ndarray):
            np.save(tmp_path / "in.npy", frames)
            frames = tmp_path / "in.npy"
        done = cli("flow", frames, "-o", tmp_path / "out.tif", *options)
        return None if done.returncode else tifffile.imread(tmp_path / "out.tif"), done.stdout + done.stderr

    return run


def live(frames, numbers=None, sensor=SENSOR, **settings):
    analyzer = SpeckleAnalyzer(SpeckleSettings(**settings), sensor)
    stamps = (Stamps(int(n), 0, period_s=0.001) for n in (range(len(frames)) if numbers is None else numbers))
    results = (analyzer.analyse(Frame(*each), LIVE) for each in zip(frames, stamps, strict=True))
    return {each.stamps.frame: each.images["flow"] for each in results if each}, analyzer.about["trouble"]


@pytest.mark.parametrize("size_px", [1, 1.5, 2.5, 4, 6])
def test_random_speckle_phantoms_count_as_speckle(size_px):
    rng = np.random.default_rng(2)
    grains = SpeckleNoise((160, 160), size_px, rng)
    for _ in range(12):
        imaging = Imaging(grains, rng.uniform(0.2, 1), log_uniform(rng, 300, 10_000))
        camera = Recorder(phantom := random_phantom(160, rng), imaging, Schedule.cycling((1, 1)), rng)
        # Without a calibration, nothing tells very fast flow in the whole field from shot noise.
        check_speckle(*camera.take().frames, camera.noise if phantom.rates.min() > 20 else Noise())


@pytest.mark.parametrize("change", [np.s_[::3, ::3], np.s_[:, ::2], "small spot"])
def test_real_speckle_counts_when_it_is_undersampled_oval_or_a_small_spot(change):
    frame = tifffile.imread(video("rat_cortex_whole").path).astype(float)
    if change == "small spot":
        light = np.exp(-((np.square(np.indices(frame.shape).T - 500).sum(axis=2).T / 200**2) ** 2))
        frame, change = 20 + frame * light + np.random.default_rng(0).normal(0, 1, frame.shape), ...
    check_speckle(frame[change], None, Noise())


@pytest.mark.parametrize("response", [[[1, 0.9], [0.9, 0.95]], [[0.2, 1], [1, 0.1]], [[0.6, 0.3], [1, 0.6]]])
def test_a_weak_or_shifted_mosaic_is_named(response):
    frame = tifffile.imread(video("rat_cortex").path) * np.tile(response, (256, 256))
    with pytest.raises(InputError, match="mosaic"):
        check_speckle(frame[1:, 3:], None, Noise())


def test_compression_is_named_after_conversion_too_and_lossless_films_are_used(flow, tmp_path):
    frame = tifffile.imread(video("rat_cortex").path)
    _, packed = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 50])
    assert "compressed" in flow(cv2.imdecode(packed, 0)[3:, 5:], "--exposures-ms", 5)[1]
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 512, 512, "gray"
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")), *stream.encode()])
    assert np.nanmedian(flow(tmp_path / "a.mkv", "--exposures-ms", 5)[0]) == pytest.approx(30_876, rel=0.001)


@pytest.mark.parametrize("levelled", [True, False])
@pytest.mark.parametrize("phantom", [tissue(0.03), tissue(0.5), tissue(60), paper_channel(SHAPE, 40, 2)])
def test_a_cycle_is_found_wherever_the_stack_starts(flow, grains, phantom, levelled):
    frames = film(grains, phantom, SEVEN_MS, 3, levelled)
    expected, _ = flow(frames[7:], *SEVEN)
    for late in (1, 3, 6):
        maps, said = flow(frames[late:], *SEVEN)
        assert f"starts at frame {7 - late}" in said
        np.testing.assert_array_equal(maps, expected)


@pytest.mark.parametrize("levelled", [True, False])
def test_a_frame_that_is_lost_without_trace_costs_one_map(flow, grains, levelled):
    frames = film(grains, tissue(2), SEVEN_MS, 8, levelled)
    maps, said = flow(np.delete(frames, 24, axis=0), *SEVEN)
    assert [np.nanmedian(each) for each in maps if np.isfinite(each).any()] == pytest.approx([2000] * 7, rel=0.25)
    assert "moves 1 more" in said


@pytest.mark.parametrize("phantom", [tissue(0.1), tissue(30), paper_channel(SHAPE, 60, 1)])
@pytest.mark.parametrize("sets", [1, 4])
def test_frames_of_one_exposure_do_not_pass_as_seven(flow, grains, phantom, sets):
    assert "seem to have one exposure" in flow(film(grains, phantom, [5] * 7, sets), *SEVEN)[1]


def test_narrow_fast_channels_in_a_static_chip_pass_the_checks_from_one_set():
    schedule = Schedule.cycling(SEVEN_MS)
    for each in itertools.islice(paper_shots(schedule, 45, np.random.default_rng([0, 7])), 20):
        mapper = FlowMapper(FlowEstimator(Method("fit"), each.phantom.rates.shape, SEVEN_MS))
        assert [mapper.add(number, frame, None, 1) for number, frame in enumerate(each.frames.frames)][-1]


def test_real_frames_of_one_exposure_do_not_pass_as_seven(flow):
    assert "seem to have one exposure" in flow(frames_of("finger")[:196], *SEVEN)[1]


@pytest.mark.parametrize("levelled", [True, False])
def test_other_exposures_than_the_stated_ones_are_refused(flow, grains, levelled):
    fifteen = film(grains, tissue(3), np.geomspace(1, 50, 15), 3, levelled)
    for frames in (film(grains, tissue(3), SEVEN_MS[::-1], 2, levelled), fifteen):
        assert "frames' order" in flow(frames, *SEVEN)[1]
    seven = film(grains, tissue(20, 1), SEVEN_MS, 8, levelled)
    assert "same exposure" in flow(seven, "--frame-ms", 1)[1]
    assert "falls more than" in flow(seven, "--exposures-ms", "1,1.5,2,2.5,3,3.5,4", "--model", "fit")[1]


@pytest.mark.parametrize("levelled", [True, False])
def test_a_still_target_is_not_refused_and_reads_no_flow(flow, grains, levelled):
    frames = film(grains, tissue(0, 0), SEVEN_MS, 2, levelled)
    assert np.nanmedian(flow(frames, *SEVEN)[0]) < 2
    assert np.nanmedian(flow(frames[:1].repeat(50, axis=0), "--frame-ms", 1)[0]) < 2


def test_repeated_frames_are_left_out_and_their_time_is_kept(flow, tmp_path):
    frames = frames_of("cortex")
    expected, _ = flow(frames[::2], "--frame-ms", 1, "--fps", 500)
    tifffile.imwrite(tmp_path / "a.tif", frames[::2].repeat(2, axis=0), imagej=True, metadata={"finterval": 0.001})
    maps, said = flow(tmp_path / "a.tif", "--frame-ms", 1)
    assert "Repeated frames: 75" in said
    np.testing.assert_allclose(maps, expected)


def test_sets_without_light_give_no_flow(flow):
    frames = frames_of("cortex")
    frames = np.concatenate([frames, np.random.default_rng(0).normal(100, 4, frames[:50].shape).astype(np.uint16)])
    maps, said = flow(np.concatenate([frames, frames[:50], frames[150:]]), "--frame-ms", 1)
    assert (np.isnan(maps).all(axis=(1, 2)).tolist(), "no speckle" in said) == ([0, 0, 0, 1, 0, 1], True)
    maps, trouble = live(frames, beta=0.45, offset_adu=0.0, corrects_noise=False)
    assert (max(maps), "no speckle" in trouble) == (149, True)


def test_the_exposure_comes_from_the_file_or_the_recording(flow, root, tmp_path):
    frames, path = frames_of("cortex"), tmp_path / "a.ome.tif"

    def stating(frames, exposure_ms):
        planes = {"ExposureTime": [exposure_ms] * len(frames), "ExposureTimeUnit": ["ms"] * len(frames)}
        tifffile.imwrite(path, frames, metadata={"axes": "TYX", "Plane": planes})
        return flow(path)

    np.testing.assert_array_equal(stating(frames, 1)[0], flow(frames, "--frame-ms", 1)[0])
    maps, said = stating((frames - 100).reshape(-1, 3, 128, 160).sum(axis=1, dtype=np.uint16), 3)
    assert ("by fit" in said, "3 ms, as the file states" in said) == (True, True)
    assert np.nanmedian(maps) == pytest.approx(496, rel=0.2)
    assert "by flow index" in stating(frames[:1], 1)[1]
    assert np.nanmedian(flow(root / "tests/stored/recording-1-speckle")[0]) == pytest.approx(496, rel=0.25)


def test_a_range_and_a_crop_keep_times_coordinates_and_the_calibration(flow, cli, tmp_path):
    np.save(tmp_path / "dark.npy", np.random.default_rng(0).normal(100, 4, (20, 128, 160)))
    rig, still = tmp_path / "rig.json", video("cortex_still").path
    cli("flow-calibrate", "-o", rig, "--dark", tmp_path / "dark.npy", "--still", still, "--frame-ms", 1)
    tables = []
    for part in ((), ("--frames", "50:150", "--crop", "16,32,112,96")):
        options = ("--frame-ms", 1, "--calibration", rig, "--region", "60,90,12", *part)
        assert flow(video("cortex").path, *options)[0] is not None
        tables.append(pd.read_csv(tmp_path / "out.csv")[["time_s", "region1_flow_per_s"]].to_numpy())
    assert tables[1] == pytest.approx(tables[0][1:], rel=0.03)
    whole, _ = flow(video("cortex_equally_bright").path, *SEVEN, "--calibration", rig)
    part, _ = flow(video("cortex_equally_bright").path, *SEVEN, "--calibration", rig, "--frames", "3:")
    np.testing.assert_array_equal(part, whole[1:])


def test_the_maps_keep_the_shape_of_the_pixels(flow, tmp_path):
    flow(video("cortex_wide_pixels").path, "--frame-ms", 1, "--image", tmp_path / "a.png")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert file.pages.first.resolution == pytest.approx((1e4 / 1.56 * 0.75, 1e4 / 1.56))
    assert cv2.imread(str(tmp_path / "a.png")).shape[1] == 3 * 160


@pytest.mark.parametrize("name", ["cortex_cycled", "cortex_equally_bright"])
def test_live_frames_that_cycle_give_the_files_maps_after_a_late_start_and_a_lost_frame(flow, name):
    frames, settings = frames_of(name), {"beta": 0.47, "offset_adu": 100.0, "electrons_per_adu": 0.5}
    expected, _ = flow(frames, *SEVEN, "--beta", 0.47, "--offset", 100, "--gain", 0.5)
    frames, numbers = np.concatenate([frames] * 3)[2:], np.arange(82)
    maps, trouble = live(np.delete(frames, 50, 0), np.delete(numbers, 50), exposures_ms=SEVEN_MS, **settings)
    assert (list(maps), trouble) == ([39, 46, 60, 67, 74, 81], None)
    for number, found in maps.items():
        assert np.nanmedian(found / expected[(number + 2) // 7 % 4]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [("cortex_mosaic", {}, "mosaic"), ("cortex", {"exposures_ms": SEVEN_MS}, "one exposure")],
)
def test_live_frames_that_are_wrong_give_no_result_and_the_cause(name, settings, cause):
    maps, trouble = live(frames_of(name), **settings)
    assert (maps, cause in trouble) == ({}, True)


def test_a_change_of_the_exposure_builds_no_session(monkeypatch):
    analyzer = SpeckleAnalyzer(SpeckleSettings(beta=0.45), replace(SENSOR, fps=20.0, exposure_s=0.05))
    monkeypatch.setattr(session.Model, "__init__", None)
    models = []
    for count, exposure_ms in enumerate((1.0, 0.7, 50.0, 1.0)):
        for number, frame in enumerate(frames_of("cortex"), 150 * count):
            analyzer.analyse(Frame(frame, Stamps(number, 0, period_s=0.001)), replace(LIVE, exposure_ms=exposure_ms))
        models.append(analyzer.about["trouble"] is None and analyzer.about["model"])
    assert models == ["flow", False, "flow index", "flow"]
