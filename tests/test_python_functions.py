"""The commands as Python functions."""

import inspect
import json
import re

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

import rtcontrol
from rtcontrol import InputError, open_video
from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.interfaces.discovery import installed_analyses, load
from rtcontrol.physics.diffusion_clips import PX2_PER_UM2_S, Clip
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol_models.speckle.phantoms import Imaging, Recorder, paper_channel

# Options that only the command line has, or that have another name in Python.
NOT_KEYWORDS = {"videos", "movies", "stacks", "scheduler", "file_format", "setting", "as_json", "picasso"}
RENAMED = {"window_px": "window", "cells": "map"}  # the command's parameters that are named unlike their options


@pytest.fixture(scope="module")
def spots():
    """Two spots, of which one moves right by a pixel in each frame."""
    y, x = np.mgrid[:64, :96]
    frames = [
        np.exp(-((x - 20 - n) ** 2 + (y - 30) ** 2) / 18) + np.exp(-((x - 70) ** 2 + (y - 20) ** 2) / 18)
        for n in range(8)
    ]
    return np.random.default_rng(0).poisson(100 + 400 * np.array(frames)).astype(np.uint16)


def bright(frame, level=300):
    labels, count = ndimage.label(frame > level)
    return np.reshape(ndimage.center_of_mass(frame, labels, range(1, count + 1)), (-1, 2))[:, ::-1]


@pytest.mark.parametrize("name", ["track", "localize", "flow", "diffusion"])
def test_every_option_of_the_command_is_a_keyword_with_the_same_default(name):
    commands = (load(each) for analysis in installed_analyses().values() for each in analysis.commands)
    options = inspect.signature(next(each for each in commands if each.__name__ == name)).parameters
    keywords = {**inspect.signature(getattr(rtcontrol, name)).parameters, **inspect.signature(open_video).parameters}
    for option in options.keys() - NOT_KEYWORDS - {"output"}:
        assert keywords[RENAMED.get(option, option)].default == options[option].default, option


def test_track_returns_the_commands_table_for_a_path_a_video_and_an_array(cli, tmp_path, spots):
    tifffile.imwrite(path := tmp_path / "a.tif", spots)
    options = ("--pixel-size-um", 0.2, "--fps", 50, "--frames", "1:7", "--crop", "4,2,90,60")
    assert cli("track", path, "-o", tmp_path / "a.csv", *options).returncode == 0
    expected = pd.read_csv(tmp_path / "a.csv")
    assert len(expected) == 12
    for video in (path, open_video(path), spots):
        keywords = {"pixel_size_um": 0.2, "fps": 50, "frames": (1, 7), "crop": (4, 2, 90, 60)}
        table = rtcontrol.track(video, output=tmp_path / "b.csv", **keywords)
        pd.testing.assert_frame_equal(table, expected, check_exact=True)
    assert (tmp_path / "b.csv").read_bytes() == (tmp_path / "a.csv").read_bytes()
    assert "12 detections in 2 tracks" in table.attrs["summary"]
    with pytest.raises(InputError, match="is the input"):
        rtcontrol.track(path, output=path, overwrite=True)


def test_track_takes_a_function_and_warns_its_caller(spots):
    table = rtcontrol.track(list(spots), model=bright)
    np.testing.assert_allclose(table[table.y > 25].x, 20 + np.arange(8), atol=0.4)
    assert table.particle.nunique() == 2
    with pytest.warns(UserWarning, match="No particles were found") as caught:
        assert rtcontrol.track(spots, model=bright, arguments={"level": 9000}).empty
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="frames repeat the frame before"):
        rtcontrol.track(spots.repeat(2, axis=0), model=bright)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"fps": 0}, "`fps` must be above"),
        ({"memory": -1}, "`memory`"),
        ({"contrast": "x"}, "contrast"),
        ({"threshold": 2}, "threshold"),
    ],
)
def test_errors_name_the_keyword(spots, keywords, cause):
    with pytest.raises(InputError, match=cause):
        rtcontrol.track(spots, **keywords)


@pytest.fixture(scope="module")
def blinking():
    """Frames with a gain of 1, and the x and y of 16 molecules, of which a third are on in each frame."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:64, :64]
    sites = np.stack(np.meshgrid(*[np.arange(11, 60, 14)] * 2), axis=-1).reshape(-1, 2) + rng.uniform(-2, 2, (16, 2))
    images = [3000 / (2 * np.pi * 1.3**2) * np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * 1.3**2)) for a, b in sites]
    return 100 + rng.poisson(30 + np.tensordot(rng.random((30, 16)) < 0.3, images, 1)).astype(np.uint16), sites


def test_localize_returns_the_commands_table(cli, tmp_path, blinking):
    frames, sites = blinking
    np.save(path := tmp_path / "a.npy", frames)
    options = ("--pixel-size-nm", 100, "--offset", 100, "--gain", 1, "--min-photons", 1000, "--merge")
    assert cli("localize", path, "-o", tmp_path / "a.csv", *options).returncode == 0
    keywords = {"pixel_size_nm": 100, "offset": 100, "gain": 1, "min_photons": np.float32(1000), "merge": True}
    table = rtcontrol.localize(frames, output=tmp_path / "b.csv", **keywords)
    pd.testing.assert_frame_equal(table, pd.read_csv(tmp_path / "a.csv"), atol=0.006, rtol=0)
    assert (tmp_path / "b.csv").read_bytes() == (tmp_path / "a.csv").read_bytes()
    offsets_nm = table[["x [nm]", "y [nm]"]].to_numpy()[:, None] - 100 * (sites + 0.5)
    assert (len(table) > 50, np.linalg.norm(offsets_nm, axis=2).min(axis=1).max() < 20) == (True, True)
    assert {"summary", "resolution_nm", "precision_nm"} <= table.attrs.keys()
    with pytest.warns(UserWarning, match="repeat earlier ones"):
        rtcontrol.localize(frames[[*range(20), 19, 19]], **keywords)
    for keywords, cause in (({}, "Give `pixel_size_nm`"), ({"pixel_size_nm": 0.1}, "pixel_size_nm: .* 10")):
        with pytest.raises(InputError, match=cause):
            rtcontrol.localize(frames, **keywords)


@pytest.fixture(scope="module")
def speckle():
    """Two sets of 1 ms frames of a channel, whose flow rises by half."""
    rng, shape = np.random.default_rng(5), (131, 97)
    imaging = Imaging(SpeckleNoise(shape, 2.5, rng))
    phantoms = (paper_channel(shape, 100, flow) for flow in (1, 1.5))
    return np.concatenate([Recorder(each, imaging, Schedule.summing(1), rng).take().frames for each in phantoms])


def test_flow_returns_the_commands_maps_and_time_courses(cli, tmp_path, speckle):
    np.save(path := tmp_path / "a.npy", speckle)
    region = "vessel=20,60,50,11"
    assert cli("flow", path, "-o", tmp_path / "a.tif", "--frame-ms", 1, "--region", region).returncode == 0
    found, courses = rtcontrol.flow(speckle, frame_ms=1, region=region), pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_array_equal(found.maps, tifffile.imread(tmp_path / "a.tif"), strict=True)
    np.testing.assert_allclose(found.mean, found.maps.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose([found.times_s, found.region_flow["vessel"]], courses.to_numpy().T[1:3], rtol=1e-5)
    assert (found.unit, list(found.region_change_percent["vessel"])) == ("1/s", pytest.approx([0, 50], abs=8))
    with pytest.warns(UserWarning, match="Repeated frames: 1"):
        assert rtcontrol.flow(speckle[[0, *range(100)]], frame_ms=1).region_flow == {}


@pytest.fixture(scope="module")
def beads():
    return Clip(1.2 * PX2_PER_UM2_S, size_px=(256, 256), particles=500, frames=30).film(np.random.default_rng(0))


def test_diffusion_returns_the_commands_values(cli, tmp_path, beads):
    np.save(path := tmp_path / "a.npy", beads)
    options = ("--pixel-size-um", 0.185, "--fps", 15, "--temperature-c", 25, "--map", 2, "--flow", tmp_path / "a.csv")
    expected = json.loads(cli("diffusion", path, "--json", *options).stdout)
    found = rtcontrol.diffusion(beads, pixel_size_um=0.185, fps=15, temperature_c=25, map=2)
    assert found.diffusion_um2_s == pytest.approx(1.2, abs=3 * found.stderr_um2_s)
    for name in expected.keys() - {"version", "video"}:
        np.testing.assert_equal(getattr(found, name), expected[name], name)
    pd.testing.assert_frame_equal(found.flow_field, pd.read_csv(tmp_path / "a.csv"), rtol=1e-4)
    with pytest.warns(UserWarning, match="30 frames repeat"):
        rtcontrol.diffusion(np.repeat(beads, 2, axis=0), pixel_size_um=0.185, fps=30)
    with pytest.raises(InputError, match="Give `pixel_size_um` and `fps`"):
        rtcontrol.diffusion(beads)


def test_the_manual_runs(root, tmp_path, monkeypatch, spots, blinking, speckle, beads):
    monkeypatch.chdir(tmp_path)
    for name, frames in {"colloids": spots, "storm": blinking[0], "speckle": speckle, "beads": beads}.items():
        tifffile.imwrite(f"{name}.tif", frames)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (root / "docs/python.md").read_text("utf-8"), re.DOTALL):
        if "napari" not in block:
            exec(block, names)
    assert (names["tracks"].particle.nunique(), (tmp_path / "tracks.xml").is_file()) == (2, True)
