"""The commands as Python functions."""

import inspect

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

import rtcontrol
from rtcontrol import InputError, open_video
from rtcontrol.interfaces.discovery import installed_analyses, load

# Options that only the command line has, or that have another name in Python.
NOT_KEYWORDS = {"videos", "movies", "stacks", "scheduler", "file_format", "setting", "as_json", "picasso"}
FUNCTIONS = ["track"]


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


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_option_of_the_command_is_a_keyword_with_the_same_default(name):
    commands = (load(each) for analysis in installed_analyses().values() for each in analysis.commands)
    options = inspect.signature(next(each for each in commands if each.__name__ == name)).parameters
    keywords = {**inspect.signature(getattr(rtcontrol, name)).parameters, **inspect.signature(open_video).parameters}
    for option in options.keys() - NOT_KEYWORDS - {"output"}:
        assert keywords[option].default == options[option].default, option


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
