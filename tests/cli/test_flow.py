"""`rtcontrol flow` and `flow-calibrate`, on real recordings and on simulated ones."""

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from rtcontrol.analyses.speckle.exposures import PAPER_MS, Schedule
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol_models.speckle.phantoms import Imaging, Phantom, Recorder, paper_channel

SHAPE = (131, 97)
SEVEN = ("--exposures-ms", "1,2,5,10,15,25,50")
MIDDLE = "20,60,50,11"


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    """A 100 µm channel, in which 1 µl/min is 3.3 mm/s in the middle."""
    folder, rng = tmp_path_factory.mktemp("stacks"), np.random.default_rng(5)
    imaging, sums = Imaging(SpeckleNoise(SHAPE, 2.5, rng)), Schedule.summing(1)

    def write(name, schedule, *phantoms):
        frames = [Recorder(each, imaging, schedule, rng).take().frames for each in phantoms]
        tifffile.imwrite(folder / f"{name}.tif", np.concatenate(frames), photometric="minisblack")

    write("step", sums, *(paper_channel(SHAPE, 100, flow) for flow in (1, 1, 1.5)))
    write("known", sums, paper_channel(SHAPE, 100, 2))
    write("still", sums, Phantom(np.zeros(SHAPE), np.zeros(SHAPE)))
    write("dark", sums, Phantom(np.zeros(SHAPE), np.zeros(SHAPE), 0.0))
    write("seven", Schedule.cycling(PAPER_MS), *[paper_channel(SHAPE, 100, 1)] * 2)
    write("four", Schedule.cycling((8, 0.5, 2, 30)), *[paper_channel(SHAPE, 100, 1)] * 6)
    return folder


def read(path):
    with tifffile.TiffFile(path) as file:
        return file.asarray(), file.shaped_metadata[0]


def test_maps_picture_and_time_courses_are_written(cli, stacks, tmp_path):
    options = ("--frame-ms", 1, "--region", f"vessel={MIDDLE}", "--region", "9,9,5", "--baseline-s", 0.1)
    done = cli("flow", stacks / "step.tif", "-o", tmp_path / "a.tif", "--image", tmp_path / "a.png", *options)
    assert done.returncode == 0, done.stderr
    (maps, about), table = read(tmp_path / "a.tif"), pd.read_csv(tmp_path / "a.csv")
    assert (maps.shape, maps.dtype, about["unit"], about["format_version"]) == ((3, *SHAPE), np.float32, "1/s", 1)
    assert table.time_s.tolist() == [0.025, 0.075, 0.125]
    assert table.vessel_flow_per_s[0] == pytest.approx(2 * np.pi * 3300 / 0.633, rel=0.15)
    assert table.vessel_change_percent.tolist() == pytest.approx([0, 0, 50], abs=6)
    assert table.region2_flow_per_s.max() < 50
    picture = cv2.imread(str(tmp_path / "a.png"))[: 4 * SHAPE[0]]
    assert picture[260].mean() > 5 * picture[20].mean()


def test_a_calibration_gives_speeds(cli, stacks, tmp_path):
    files = [each for name in ("dark", "still", "known") for each in (f"--{name}", stacks / f"{name}.tif")]
    rig = tmp_path / "rig.json"
    done = cli("flow-calibrate", "-o", rig, *files, "--frame-ms", 1, "--speed-mm-s", 6.6, "--region", MIDDLE)
    assert done.returncode == 0, done.stderr
    assert (
        cli("flow", stacks / "step.tif", "-o", tmp_path / "a.tif", "--frame-ms", 1, "--calibration", rig).returncode
        == 0
    )
    maps, about = read(tmp_path / "a.tif")
    assert (about["unit"], about["dark_adu"]) == ("mm/s", pytest.approx(100, abs=0.1))
    assert about["counts_per_electron"] == pytest.approx(2, rel=0.02)
    assert maps[:, 60:71, 20:70].mean(axis=(1, 2)) == pytest.approx([3.3, 3.3, 4.95], rel=0.06)
    moving = cli("flow-calibrate", "-o", rig, "--still", stacks / "dark.tif", "--frame-ms", 1)
    assert (moving.returncode, "mm_s_per_rate" in rig.read_text()) == (1, True)


def test_other_exposures_are_refused_by_a_network_and_taken_by_the_fit(cli, stacks, tmp_path):
    arguments = ("flow", stacks / "four.tif", "-o", tmp_path / "a.tif", "--exposures-ms", "8,0.5,2,30")
    refused = cli(*arguments)
    assert (refused.returncode, "--model fit" in refused.stderr, list(tmp_path.iterdir())) == (1, True, [])
    assert cli(*arguments, "--model", "fit").returncode == 0
    assert np.median(read(tmp_path / "a.tif")[0][:, 60:71]) == pytest.approx(2 * np.pi * 3300 / 0.633, rel=0.2)


def test_several_stacks_go_into_a_folder_and_a_bad_one_spoils_no_other(cli, stacks, tmp_path):
    done = cli("flow", stacks / "four.tif", stacks / "seven.tif", "-o", tmp_path / "maps", *SEVEN)
    assert (done.returncode, "four.tif: The frames' brightness" in done.stderr) == (1, True)
    assert [read(each)[0].shape for each in (tmp_path / "maps").iterdir()] == [(2, *SHAPE)]


@pytest.mark.parametrize(
    ("stack", "options", "cause"),
    [
        ("seven", (), "--exposures-ms"),
        ("seven", ("--exposures-ms", "1,x"), "numbers such as"),
        ("seven", ("--exposures-ms", "0"), "each from"),
        ("seven", ("--frame-ms", 1), "one set takes 50"),
        ("seven", ("--frame-ms", "nan"), "--frame-ms"),
        ("step", ("--frame-ms", 1, "--fps", 2000), "cannot be exposed"),
        ("step", ("--frame-ms", 1, "--fps", 50), "--model fit"),
        ("dark", ("--frame-ms", 1), "no speckle"),
        ("seven", (*SEVEN, "--region", "500,500,3"), "covers no pixel"),
        ("seven", (*SEVEN, "--region", "=cmd()=5,5,3"), "a name may have"),
        ("seven", (*SEVEN, "--window", 4, "--model", "fit"), "odd"),
        ("seven", (*SEVEN, "--calibration", __file__), "not a flow calibration"),
        ("seven", (*SEVEN, "--model", "particles"), "not for speckle"),
    ],
)
def test_bad_input_is_named_and_leaves_an_earlier_output_alone(cli, stacks, tmp_path, stack, options, cause):
    (tmp_path / "a.tif").write_text("earlier")
    done = cli("flow", stacks / f"{stack}.tif", "-o", tmp_path / "a.tif", "--overwrite", *options)
    assert (done.returncode, cause in done.stderr, (tmp_path / "a.tif").read_text()) == (1, True, "earlier"), (
        done.stderr
    )


def test_the_cortex_has_its_stated_contrast_and_shows_its_vessels(cli, data, tmp_path):
    options = ("--exposures-ms", 5, "--window", 7, "--contrast", tmp_path / "k.tif")
    assert cli("flow", data / "speckle_cortex" / "spatial.tif", "-o", tmp_path / "a.tif", *options).returncode == 0
    assert np.median(read(tmp_path / "k.tif")[0]) == pytest.approx(0.091, abs=0.001)
    flow = read(tmp_path / "a.tif")[0]
    # The large vein runs from the left edge to the right in one piece.
    _, _, boxes, _ = cv2.connectedComponentsWithStats((cv2.blur(flow, (9, 9)) > 2 * np.median(flow)).astype(np.uint8))
    assert (boxes[1:, cv2.CC_STAT_WIDTH].max() > 1100, boxes[1:, cv2.CC_STAT_AREA].sum() < flow.size / 4) == (
        True,
        True,
    )


def test_the_finger_has_its_stated_contrasts_and_both_methods_agree_on_it(cli, data, tmp_path):
    frames = cv2.imread(str(data / "speckle_finger" / "temporal.png"), cv2.IMREAD_UNCHANGED).reshape(-1, 64, 64)
    np.save(tmp_path / "frames.npy", frames)
    np.save(tmp_path / "sums.npy", np.cumsum(frames, axis=0)[np.array(PAPER_MS, int) - 1])
    cli("flow", tmp_path / "sums.npy", "-o", tmp_path / "a.tif", *SEVEN, "--raw", "--contrast", tmp_path / "k.tif")
    stated = [0.282, 0.243, 0.202, 0.178, 0.173, 0.169, 0.149]
    assert np.nanmedian(read(tmp_path / "k.tif")[0], axis=(1, 2)) == pytest.approx(stated, abs=0.003)
    for model in ("flow", "fit"):
        cli("flow", tmp_path / "frames.npy", "-o", tmp_path / f"{model}.tif", "--frame-ms", 1, "--model", model)
    network, fitted = (np.nanmedian(read(tmp_path / f"{model}.tif")[0], axis=(1, 2)) for model in ("flow", "fit"))
    assert (len(network), np.corrcoef(network, fitted)[0, 1] > 0.8) == (20, True)
