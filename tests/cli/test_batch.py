"""Many files at once, and one scene in many pixel types."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from distributed import LocalCluster
from running_service import until

from rtcontrol.runtime.batch import Job, cores, output_names, run_all


@pytest.fixture(scope="module")
def scene(small):
    simulation = small(camera={"swimmers": 2, "tracers": 3})
    return np.array([simulation.run(0.02) and simulation.frame for _ in range(8)], float)


def test_one_scene_gives_the_same_tracks_however_it_is_saved_and_a_bad_file_stops_no_other(cli, scene, tmp_path):
    eight = (scene - scene.min()).clip(0, 255).astype(np.uint8)
    twelve = eight.astype(np.uint16) * 16
    forms = {"8": eight, "12": twelve, "float": eight / np.float32(255), "signed": twelve.astype(np.int16) - 2048}
    forms |= {"big": twelve.astype(">u2"), "rgb": np.repeat(eight[..., None], 3, axis=3)}
    for name, stack in forms.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", stack, photometric="rgb" if name == "rgb" else "minisblack")
    (tmp_path / "bad.tif").write_text("damaged")
    done = cli("track", *sorted(tmp_path.glob("*.tif")), "-o", tmp_path / "out")
    assert (done.returncode, "1 of 7 failed" in done.stderr, "bad.tif cannot be read" in done.stderr) == (1, True, True)
    tables = {path.stem: pd.read_csv(path) for path in (tmp_path / "out").iterdir()}
    assert tables.keys() == forms.keys()
    assert len(tables["8"]) == 40
    for table in tables.values():
        table["intensity"] /= table["intensity"].mean()  # it is in the file's own counts
    for table in tables.values():
        pd.testing.assert_frame_equal(table, tables["8"], atol=0.011)


def test_a_dask_cluster_gives_the_same_files(cli, scene, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "run.npy", scene)
    videos = [tmp_path / "a/run.npy", tmp_path / "absent.npy", tmp_path / "b/run.npy"]
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        done = cli("track", *videos, "-o", tmp_path / "out", "--scheduler", cluster.scheduler_address)
    assert "absent.npy does not exist" in done.stderr
    cli("track", videos[0], "-o", tmp_path / "alone.csv")
    assert {(tmp_path / name).read_text() for name in ("out/a_run.csv", "out/b_run.csv")} == {
        (tmp_path / "alone.csv").read_text()
    }


def test_a_file_that_crashes_its_decoder_stops_no_other():
    jobs = [Job(Path("a"), str), Job(Path("crash"), os._exit), Job(Path("b"), str)]
    assert {str(each.source): each.failed for each in run_all(jobs)} == {"a": False, "crash": True, "b": False}


ENDLESS_BATCH = """
import signal, sys, time
from pathlib import Path

import typer

from rtcontrol.storage.outputs import atomic_write


def endless(path, *_):
    with atomic_write(path) as written:
        written.write_text("half")
        Path(f"../{path.name}.begun").touch()
        while True:
            time.sleep(0.01)


if __name__ == "__main__":
    from rtcontrol.cli import batch, main

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell makes its background jobs ignore it
    app = typer.Typer()
    main._app = lambda _: app

    @app.command()
    def work(names: list[Path]):
        batch.run_each(endless, names, [[]] * len(names), scheduler=None)

    main.main()
"""


@pytest.mark.parametrize(
    ("names", "send", "number"),
    [
        ("abc", os.kill, signal.SIGTERM),
        ("abc", os.kill, signal.SIGKILL),
        ("abc", os.killpg, signal.SIGHUP),
        ("abc", os.killpg, signal.SIGINT),
        ("a", os.kill, signal.SIGTERM),
    ],
)
def test_a_batch_that_is_ended_leaves_no_worker_and_no_half_written_file(tmp_path, names, send, number):
    (tmp_path / "batch.py").write_text(ENDLESS_BATCH)
    (folder := tmp_path / "out").mkdir()
    command = [sys.executable, tmp_path / "batch.py", *names]
    with subprocess.Popen(command, cwd=folder, process_group=0, stderr=subprocess.PIPE, text=True) as batch:
        try:
            until(lambda: len(list(tmp_path.glob("*.begun"))) == min(len(names), cores()))
            send(batch.pid, number)
            errors = batch.communicate(timeout=20)[1]  # the workers hold this pipe until they end
        except BaseException:
            os.killpg(batch.pid, signal.SIGKILL)
            raise
    assert list(folder.iterdir()) == []
    assert "Traceback" not in errors or number == signal.SIGHUP  # which also ends Python's own resource tracker
    assert batch.returncode == (130 if number == signal.SIGINT else -number)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["a.tif", "b.1.tif"], ["a", "b.1"]),
        (["x/a.tif", "y/a.tif"], ["x_a", "y_a"]),
        (["a.tif", "A.mp4"], ["a.tif", "A.mp4"]),
    ],
)
def test_no_two_inputs_share_an_output(paths, names):
    assert output_names(list(map(Path, paths))) == names
