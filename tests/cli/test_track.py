"""`rtcontrol track`, on real recordings and on drawn ones."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import tifffile
import trackpy

from rtcontrol.physics import profiles as p
from rtcontrol.storage.videos.opening import open_video


def drawn_video(path, frames):
    """A spot that moves right, and a Janus particle whose bright side faces +y."""
    stack = np.random.default_rng(0).standard_normal((frames, 81, 121), np.float32)
    for number, frame in enumerate(stack):
        shapes = p.round_shapes(np.array([[20 + number % 10, 30.5], [80, 40]]), [5, 10], 2.5)
        shapes[:, p.ANGLE] = np.pi / 2
        p.draw(frame, np.array([p.SPOT, p.JANUS]), shapes, np.full(2, 30, np.float32))
    tifffile.imwrite(path, (500 + 10 * stack).astype(np.uint16))
    return path


def test_the_table_has_the_stated_columns_and_conventions(cli, tmp_path):
    done = cli("track", drawn_video(tmp_path / "a.tif", 8), "-o", tmp_path / "a.csv", "--overlay", tmp_path / "a.mp4")
    assert done.returncode == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert list(table) == [
        "frame",
        "particle",
        "x",
        "y",
        "class",
        "radius",
        "angle",
        "confidence",
        "contrast",
        "intensity",
        "error",
        "track_class",
    ]
    assert (set(table.contrast), (table.track_class == table["class"]).all()) == ({"bright"}, True)
    assert "Scale: 1\n" in done.stdout
    assert "Warning" not in done.stdout
    spot, janus = (table[table["class"] == name] for name in ("spot", "janus"))
    assert (len(table), spot.particle.nunique(), spot.frame.tolist()) == (16, 1, list(range(8)))
    np.testing.assert_allclose(spot[["x", "y", "radius"]], [[20 + n, 30.5, 5] for n in range(8)], atol=0.2)
    assert spot.angle.isna().all()
    np.testing.assert_allclose(janus.angle, np.pi / 2, atol=0.03)
    assert len(list(open_video(tmp_path / "a.mp4"))) == 8


def test_micrometres_and_seconds_are_added_where_they_are_known(cli, tmp_path):
    video = drawn_video(tmp_path / "a.tif", 6)
    assert cli("track", video, "-o", tmp_path / "a.csv", "--pixel-size-um", 0.25, "--fps", 50).returncode == 0
    table = pd.read_csv(tmp_path / "a.csv")
    np.testing.assert_allclose(table[["x_um", "y_um", "time_s"]], table[["x", "y", "frame"]] * [0.25, 0.25, 0.02])
    assert "--fps" in cli("track", video, "-o", tmp_path / "a.csv", "--fps", 0).stderr


@pytest.mark.parametrize(
    ("step_px", "shown", "warning"), [(9, 1, "links are ambiguous"), (0, 0.03, "tracks are short"), (1, 1, None)]
)
def test_the_summary_says_when_not_to_trust_the_tracks(cli, tmp_path, step_px, shown, warning):
    rng = np.random.default_rng(0)
    stack, places = rng.standard_normal((14, 200, 200), np.float32), rng.uniform(0, 200, (int(40 / shown), 2))
    for frame in stack:
        places = (places + rng.normal(0, step_px, places.shape)) % 200
        shapes = p.round_shapes(places[rng.random(len(places)) < shown], 3)
        p.draw(frame, np.full(len(shapes), p.SPOT), shapes, np.full(len(shapes), 20, np.float32))
    np.save(tmp_path / "a.npy", stack)
    limit = [] if step_px else ["--max-step-px", 1]  # so that blinking molecules are not linked to strangers
    said = cli("track", tmp_path / "a.npy", "-o", tmp_path / "a.csv", *limit).stdout
    assert warning in said if warning else "Warning" not in said


def test_latex_spheres_diffuse_as_theory_says(cli, data, tmp_path):
    assert cli("track", data / "bulk_water", "-o", tmp_path / "a.csv").returncode == 0
    tracks = trackpy.filter_stubs(pd.read_csv(tmp_path / "a.csv"), 25).reset_index(drop=True)
    assert tracks.groupby("frame").size().reindex(range(150), fill_value=0).min() >= 100
    still = trackpy.subtract_drift(tracks, trackpy.compute_drift(tracks)).reset_index(drop=True)
    msd = trackpy.emsd(still, 1 / 2.85, 24, max_lagtime=24)
    assert np.polyfit(msd.index, msd, 1)[0] / 4 == pytest.approx(0.415, rel=0.15)


def test_five_brightfield_beads_give_five_unbroken_tracks(cli, data, tmp_path):
    assert cli("track", data / "brightfield", "-o", tmp_path / "a.csv").returncode == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert table.groupby("particle").size().tolist() == [50] * 5
    assert set(table["class"]) == {"bead"}


def test_memory_does_not_grow_with_the_video(cli, tmp_path):
    def peak_bytes(frames):
        video = drawn_video(tmp_path / "a.tif", frames)
        tracemalloc.start()
        cli("track", video, "-o", tmp_path / "a.csv")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(5)
    assert peak_bytes(600) < peak_bytes(60) + 1e6  # the longer video is 10 MB more


def test_a_failure_names_the_cause_and_keeps_the_earlier_table(cli, tmp_path):
    video, table = drawn_video(tmp_path / "a.tif", 5), tmp_path / "a.csv"
    table.write_text(earlier := "frame,particle,x,y,class,radius,angle,confidence\nearlier work")
    (tmp_path / "mixed").mkdir()
    for number, side in enumerate((40, 40, 50)):
        tifffile.imwrite(tmp_path / f"mixed/{number}.tif", np.zeros((side, side), np.uint8))
    for arguments, cause in (
        ((tmp_path / "absent.avi", "-o", table), "absent.avi does not exist"),
        ((tmp_path / "mixed", "-o", table), "frame 2 is 50×50"),
        ((video, "-o", table, "--model", "yolo"), "particles, res3d, tinyyolov2"),
        ((video, "-o", table, "--threshold", 2), "threshold"),
        ((video, "-o", table, "--overlay", tmp_path / "a.gif"), "must end in .mp4"),
        ((video, "-o", tmp_path / "absent/a.csv"), "cannot be written"),
        ((video, "-o", video), "is the input"),
    ):
        done = cli("track", *arguments)
        assert (done.returncode, table.read_text()) == (1, earlier)
        assert cause in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.tif", "mixed"]


def test_help_imports_nothing_heavy():
    code = "import sys, rtcontrol.cli.main as m; m._app(''); "
    code += "print({'numpy', 'numba', 'pydantic', 'torch', 'fastapi'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
