"""`rtcontrol diffusion`, on simulated and on real videos."""

import json

import cv2
import numpy as np
import pytest
import tifffile

from rtcontrol.physics.diffusion_clips import PX2_PER_UM2_S, Clip

SCALE = ("--pixel-size-um", 0.185, "--fps", 15)


def film(diffusion_um2_s, seed=0, **others):
    clip = Clip(diffusion_um2_s * PX2_PER_UM2_S, **{"size_px": (384, 384), "particles": 1000} | others)
    return clip.film(np.random.default_rng(seed))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("diffusion") / "clip.npy"
    np.save(path, film(1.2, flow="uniform", speed_px=3, angle=np.pi / 2, frames=40))
    return path


def facts(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_it_gives_d_the_flow_and_a_plot(cli, clip, tmp_path):
    found = facts(cli("diffusion", clip, *SCALE, "--json", "--plot", tmp_path / "a.png", "--flow", tmp_path / "a.csv"))
    assert found["diffusion_um2_s"] == pytest.approx(1.2, abs=3 * found["stderr_um2_s"])
    assert found["stderr_um2_s"] < 0.04
    flow = np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)
    assert (flow["vx_um_s"].mean(), flow["vy_um_s"].mean()) == pytest.approx((0, 3 * 0.185 * 15), abs=0.3)
    assert cv2.imread(str(tmp_path / "a.png")).std() > 20
    assert "µm²/s" in cli("diffusion", clip, *SCALE).stdout


@pytest.mark.parametrize(
    ("known", "name", "expected"),
    [  # kT / 3π is 0.4368 mPa s µm³/s at 25 °C, where water has 0.890 mPa s
        (("--temperature-c", 25), "diameter_um", 0.4368 / 0.890 / 1.2),
        (("--temperature-c", 25, "--viscosity-mpa-s", 2), "diameter_um", 0.4368 / 2 / 1.2),
        (("--temperature-c", 25, "--diameter-um", 0.1), "viscosity_mpa_s", 0.4368 / 0.1 / 1.2),
        (("--diameter-um", 0.409), "temperature_c", 25),
    ],
)
def test_stokes_einstein_gives_whatever_is_not_known(cli, clip, known, name, expected):
    found = facts(cli("diffusion", clip, *SCALE, "--json", *known))
    assert found[name] == pytest.approx(expected, abs=3 * found[f"stderr_{name}"])
    assert found[f"stderr_{name}"] < 0.05 * expected


def test_the_map_tells_two_liquids_and_an_empty_corner_apart(cli, tmp_path):
    frames = np.concatenate([film(d, size_px=(384, 192), particles=3000) for d in (0.6, 1.8)], axis=2)
    frames[:, 192:, 192:] = 0
    np.save(tmp_path / "a.npy", frames)
    found = facts(cli("diffusion", tmp_path / "a.npy", *SCALE, "--json", "--map", 2, "--plot", tmp_path / "a.png"))
    assert found["map_um2_s"] == [pytest.approx([0.6, 1.8], rel=0.12), [pytest.approx(0.6, rel=0.12), None]]


@pytest.mark.parametrize("name", ["bulk_water", "formats/bulk-water.mov"])
def test_real_spheres_in_water_match_theory(cli, data, name):
    found = facts(cli("diffusion", data / name, "--pixel-size-um", 1 / 2.85, "--fps", 24, "--json"))
    assert found["diffusion_um2_s"] == pytest.approx(0.415, rel=0.1)


def test_the_scale_comes_from_the_file_or_is_asked_for(cli, clip, tmp_path):
    stated = {
        "imagej": True,
        "resolution": (1 / 0.185,) * 2,
        "metadata": {"unit": "um", "finterval": 1 / 15, "axes": "TYX"},
    }
    tifffile.imwrite(tmp_path / "a.tif", np.load(clip), **stated)
    assert facts(cli("diffusion", tmp_path / "a.tif", "--json"))["diffusion_um2_s"] == pytest.approx(1.2, rel=0.06)
    assert "Give --pixel-size-um and --fps" in cli("diffusion", clip).stderr
    assert "frame rate. Give --fps" in cli("diffusion", clip, "--pixel-size-um", 1).stderr


def test_a_trial_run_uses_the_stated_exposure_and_pixel_aspect_and_keeps_its_place(cli, tmp_path):
    frames = film(1.2, exposure=1.0, particles=3000, frames=24)[..., ::2]
    stated = {"axes": "TYX", "PhysicalSizeX": 0.37, "PhysicalSizeY": 0.185, "Plane": {"ExposureTime": [1 / 15] * 24}}
    tifffile.imwrite(path := tmp_path / "a.ome.tif", frames, metadata=stated)
    part = "--frames", "4:", "--crop", "20,40,160,320"
    found = facts(cli("diffusion", path, "--fps", 15, *part, "--json", "--flow", tmp_path / "a.csv"))
    assert (found["diffusion_um2_s"], found["frames"], found["guarded"]) == (pytest.approx(1.2, rel=0.07), 20, False)
    flow = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1)
    assert flow[[0, -1], :2].ravel() == pytest.approx([20 * 0.37, 40 * 0.185, 179 * 0.37, 359 * 0.185], rel=1e-3)


def test_one_bad_video_stops_no_other(cli, clip, tmp_path):
    np.save(tmp_path / "blank.npy", np.zeros((9, 64, 64), np.uint8))
    done = cli("diffusion", tmp_path / "blank.npy", clip, *SCALE, "--json")
    assert (done.returncode, "blank.npy: No moving particles" in done.stderr) == (1, True)
    assert json.loads(done.stdout)["diffusion_um2_s"] == pytest.approx(1.2, rel=0.06)


@pytest.mark.parametrize("shape", ["gaussian", "defocused"])
def test_the_shipped_network_reads_the_papers_clips(cli, tmp_path, shape):
    np.save(tmp_path / "a.npy", film(2, shape=shape, flow="couette", speed_px=4, size_px=(768, 768), particles=600))
    found = facts(cli("diffusion", tmp_path / "a.npy", *SCALE, "--json", "--model", "dpd"))
    assert (found["model"], found["diffusion_um2_s"]) == ("dpd", pytest.approx(2, abs=0.14))


@pytest.mark.parametrize(
    ("diffusion", "others", "cause"),
    [(6, {}, "px² a frame"), (1, {"flow": "uniform", "speed_px": 9}, "The flow"), (1, {"exposure": 1}, "These images")],
)
def test_the_network_refuses_what_it_was_not_trained_on(cli, tmp_path, diffusion, others, cause):
    np.save(tmp_path / "a.npy", film(diffusion, **others))
    done = cli("diffusion", tmp_path / "a.npy", *SCALE, "--json", "--model", "dpd")
    assert (done.returncode, done.stdout, cause in done.stderr, "trained on" in done.stderr) == (1, "", True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--fps", 0), "--fps"),
        (("--pixel-size-um", "nan"), "--pixel-size-um"),
        (("--exposure-ms", 100), "--exposure-ms"),
        (("--viscosity-mpa-s", 1), "temperature"),
        (("--diameter-um", 50), "no temperature"),
        (("--map", 9), "at most 8"),
        (("--plot", "a.bmp"), ".png"),
        (("--model", "particles"), "not for diffusion"),
    ],
)
def test_bad_options_are_refused_by_name(cli, clip, arguments, cause):
    done = cli("diffusion", clip, *SCALE, *arguments)
    assert (done.returncode, done.stdout, cause in done.stderr) == (1, "", True), done.stderr


@pytest.mark.parametrize(
    ("frames", "cause"), [(np.ones((9, 20, 64)), "from 48 to 4096"), (np.ones((64, 64)), "At least 8")]
)
def test_unusable_frames_are_refused(cli, tmp_path, frames, cause):
    np.save(tmp_path / "a.npy", frames)
    assert cause in cli("diffusion", tmp_path / "a.npy", *SCALE).stderr
