"""`rtcontrol analyse`, with a lab's function, a lab's class and a built-in analysis."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from rtcontrol.runtime.rig import make_rig

STACK = np.random.default_rng(0).integers(0, 4096, (5, 40, 30), np.uint16)
EXPORTING = """
import json
from blobs import Blobs
from rtcontrol.interfaces.declarations import Analysis
class Counts:
    def __init__(self, path, sensor):
        self.path, self.frames = path, []
    def add(self, result):
        self.frames.append(result.stamps.frame)
    def finish(self):
        self.path.write_text(json.dumps(self.frames))
ANALYSIS = Analysis(Blobs, exporter=Counts)
"""


@pytest.fixture
def analyse(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", STACK, photometric="minisblack")

    def run(code, *more, name="f"):
        Path("lab.py").write_text(code)
        return cli(
            "analyse", "a.tif", "--analysis", f"lab.py:{name}", *([] if "-o" in more else ["-o", "a.csv"]), *more
        )

    return run


def test_a_function_gives_a_row_for_each_frame_and_may_import_its_neighbours(analyse):
    Path("lab_offsets.py").write_text("DARK = 100")
    code = "from lab_offsets import DARK\n"
    code += "def f(frame, gain=1.0): return {'mean': gain * (frame.mean() - DARK), 'top': frame.max()}"
    assert analyse(code).returncode == 0
    assert list(pd.read_csv("a.csv")) == ["frame", "mean", "top"]
    assert analyse(code, "--set", "gain=2").returncode == analyse(code, "-o", "b.csv", "--fps", 4).returncode == 0
    table = pd.read_csv("a.csv")
    np.testing.assert_allclose(table["mean"], 2 * (STACK.mean(axis=(1, 2)) - 100))
    assert table["top"].tolist() == STACK.max(axis=(1, 2)).tolist()
    assert pd.read_csv("b.csv")["time_s"].tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_several_videos_go_to_a_folder(analyse):
    tifffile.imwrite("b.tif", STACK[:2], photometric="minisblack")
    assert analyse("def f(frame): return {'top': frame.max()}", "b.tif", "-o", "out").returncode == 0
    assert [len(pd.read_csv(f"out/{name}.csv")) for name in "ab"] == [5, 2]


@pytest.mark.parametrize(
    ("body", "more", "cause"),
    [
        ("1 / 0", (), "f, on frame 0, raised ZeroDivisionError"),
        ("3", (), "must return a dict of numbers"),
        ("{'a': frame}", (), "for 'a', which is not a number"),
        ("{str(frame[0, 0]): 1}", (), "on frame 1, returned the key"),
        ("None", (), "no result in 5 frames"),
        ("{'a': 1}", ("--set", "b=1"), "analyzer.b: unknown key"),
        ("{'a': 1}", ("--set", "b"), "KEY=VALUE"),
        ("{'a': 1}", ("-o", "lab.py", "--overwrite"), "is the input"),
        ("(", (), "SyntaxError"),
    ],
)
def test_an_error_is_explained_and_nothing_is_written(analyse, tmp_path, body, more, cause):
    done = analyse(f"def f(frame): return {body}", *more)
    assert (done.returncode, cause in done.stderr, list(tmp_path.glob("*.csv"))) == (1, True, []), done.stderr


def test_a_table_with_other_columns_is_replaced_only_on_request(analyse):
    Path("a.csv").write_text(kept := "frame,by_hand\n0,1\n")
    refused = analyse(code := "def f(frame): return {'a': 1}")
    assert (refused.returncode, "--overwrite" in refused.stderr, Path("a.csv").read_text()) == (1, True, kept)
    assert (analyse(code, "--overwrite").returncode, len(pd.read_csv("a.csv"))) == (0, 5)


def test_a_class_gives_each_table_or_uses_its_own_exporter(analyse, root):
    code = (root / "examples/own_analysis/blobs.py").read_text()
    assert analyse(code, "--set", "sigmas=0.5", "--set", "smallest_px=1", name="Blobs").returncode == 0
    assert list(pd.read_csv("a.csv")) == ["frame", "mean_count"]
    blobs = pd.read_csv("a.blobs.csv")
    assert (list(blobs), blobs["frame"].nunique()) == (["frame", "x_um", "y_um", "area_um2"], 5)
    Path("blobs.py").write_text(code)
    assert analyse(EXPORTING, "-o", "a.json", name="ANALYSIS").returncode == 0
    assert Path("a.json").read_text() == "[0, 1, 2, 3, 4]"


@pytest.mark.parametrize(
    ("analysis", "settings", "column"),
    [
        ("molecules", [], "photons"),
        ("speckle", ["model=fit", "exposures_ms=[5]"], "flow"),
        ("diffusion", ["block_frames=8"], "diffusion_um2_s"),
    ],
)
def test_a_built_in_analysis_runs_on_a_recording(cli, root, tmp_path, analysis, settings, column):
    options = [each for setting in settings for each in ("--set", setting)]
    done = cli(
        "analyse",
        root / f"tests/stored/recording-1-{analysis}",
        "--analysis",
        analysis,
        "-o",
        tmp_path / "a.csv",
        *options,
    )
    assert done.returncode == 0, done.stderr
    assert {"frame", "time_s", column} <= set(pd.read_csv(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    "code",
    [
        "import functools\nf = functools.partial(lambda frame, gain: {'top': gain * frame.max()}, gain=1.0)",
        "class F:\n    def __call__(self, frame, gain: 'float' = 1.0): return {'top': gain * frame.max()}\nf = F()",
        "import numpy\ndef f(frame, *more, gain=1.0, **others): return {'top': numpy.array(gain * frame.max())}",
    ],
)
def test_any_callable_is_an_analysis(analyse, code):
    assert analyse(code, "--set", "gain=2.0").returncode == 0
    assert pd.read_csv("a.csv")["top"].tolist() == (2.0 * STACK.max(axis=(1, 2))).tolist()


def test_a_part_of_a_video_can_be_replayed(analyse):
    camera = make_rig({"camera": {"type": "replay", "path": "a.tif", "frames": "2:4", "crop": "0,0,20,16"}}).camera
    with closing(camera.build({})) as replay:
        replay.start()
        np.testing.assert_array_equal(replay.read(1).pixels, STACK[2, :16, :20])


def test_a_crop_keeps_the_whole_videos_coordinates(cli, tmp_path):
    y, x = np.indices((96, 96))
    frames = np.random.default_rng(0).normal(100, 2, (2, 96, 96)) + 50 * np.exp(-((x - 60) ** 2 + (y - 50) ** 2) / 12)
    np.save(tmp_path / "a.npy", frames)
    assert cli("analyse", tmp_path / "a.npy", "--crop", "30,20,60,64", "-o", tmp_path / "a.csv").returncode == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")[["x_um", "y_um"]], [[60, 50]] * 2, atol=0.2)
