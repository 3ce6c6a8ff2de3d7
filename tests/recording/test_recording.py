"""Recording a live service, and what can be done with the recording."""

import json
import os
import re
import resource
import shutil
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import trackpy
from running_service import Service, until, write_rig

from rtcontrol import InputError, Recording, open_video

CAMERA = {"type": "simulated", "width_px": 256, "height_px": 256, "swimmers": 3, "tracers": 2, "fps": 100}
TARGETS = [[4.0, 4.0], [9.0, 9.0]]
NOTE = "<script>alert(1)</script> & 5 µm"
RULE = """
def drift(swarm, speed_um_s=2.0):
    swarm.memory["calls"] = swarm.memory.get("calls", 0) + 1
    wobble = swarm.rng.normal(size=(len(swarm), 2)) + swarm.memory["calls"] % 3
    return speed_um_s * (swarm.past_positions_um(0.3) - swarm.positions_um + wobble)
"""


def wait_frames(service, count):
    first = service.get("/status")["frames"]["acquired"]
    until(lambda: service.get("/status")["frames"]["acquired"] > first + count)


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    """Recordings that begin in the middle of one run, by name."""
    folder = tmp_path_factory.mktemp("takes")
    (folder / "rules.py").write_text(RULE)
    rig = write_rig(folder, camera=CAMERA, policy={"rules": {"drift": "rules.py:drift"}}, recording={"reserve_gb": 0})
    with tempfile.TemporaryDirectory() as temporary:
        service = Service(("run", rig), {**os.environ, "RTCONTROL_RUNTIME_DIR": temporary})
        send = service.send
        try:
            assert "would be lost" in service.http.post("/marks", json={"text": "early"}).text
            (folder / "rules.py").write_text("edited since")
            send("POST", "/laser/arm")
            send("PUT", "/pattern", {"targets_um": TARGETS})
            until(lambda: service.get("/status")["pattern"]["settled"])
            send("POST", "/recording", {"name": "full", "note": NOTE})
            assert service.http.post("/recording").status_code == 409
            for call in (
                ("POST", "/marks", {"text": NOTE, "values": {"flow": 2}}),
                ("PATCH", "/settings", {"power_mw": 0.3, "threshold": 0.7}),
                ("PUT", "/rule", {"name": "vicsek"}),
                ("POST", "/laser/disarm"),
                ("POST", "/laser/align", {"seconds": 0.1}),
                ("POST", "/laser/arm"),
                ("PUT", "/rule", {"name": "drift"}),
            ):
                wait_frames(service, 25)
                send(*call)
            assert service.get("/status")["recording"]["seconds_left"] > 0
            assert send("DELETE", "/recording")["state"] == "finished"
            for name in ("full", "../out", "CON"):
                assert service.http.post("/recording", json={"name": name}).status_code in (409, 422)
            for name, limits in (
                ("tenth", {"every": 10, "seconds": 0.8}),
                ("small", {"gigabytes": 0.003}),
                ("none", {"every": 0, "seconds": 0.3}),
            ):
                send("POST", "/recording", {"name": name} | limits)
                until(lambda: service.get("/recording")["state"] == "finished")
        finally:
            assert (service.stop(), service.errors.count("\n")) == (0, 1), service.errors
    return {path.name: Recording(path) for path in (folder / "recordings").iterdir()}


def test_a_recording_holds_every_frame_with_its_results_commands_and_events(takes, detector):
    full = takes["full"]
    tracks, timing, events, commands = full.tracks(), full.timing(), full.events(), full.commands()
    assert (len(full.missing), list(timing["frame"])) == (0, list(range(len(full))))
    assert full.fps == pytest.approx(100, rel=0.3)
    np.testing.assert_array_equal(tifffile.imread(full.path / "frames/000000.tif", key=slice(None)), list(full.video))
    number = tracks["frame"].iloc[0]
    np.testing.assert_allclose(
        np.sort(tracks[tracks["frame"] == number][["x", "y"]], axis=0),
        np.sort(detector(full.frame(number)).centres, axis=0),
        atol=0.2,
    )
    assert timing["latency_ms"].min() > 0
    assert [event["scales"] for event in full.folder.events if event["kind"] == "scale"] == [[1]]
    assert list(events["kind"][events["kind"] != "scale"][5:]) == [
        "mark",
        "settings",
        "pattern",
        "rule",
        "laser",
        "laser",
        "laser",
        "laser",
        "rule",
    ]
    assert events[events["kind"] == "mark"][["text", "value"]].to_numpy().tolist() == [[NOTE, {"flow": 2}]]
    lowered_s = events[events["kind"] == "settings"]["time_s"].max()
    assert commands[commands["time_s"] > lowered_s + 0.1].groupby("command")["power_mw"].sum().max() <= 0.3 + 1e-9
    assert "disarmed" in set(commands["dark_because"])
    errors = full.errors()
    assert set(zip(errors["x_um"], errors["y_um"], strict=True)) == set(map(tuple, TARGETS))
    assert np.sqrt(np.mean(errors["error_um"] ** 2)) < 0.3
    assert (full.path / "code/rules.py").read_text() == RULE
    assert (len(full.info["model_sha256"]), full.info["seeds"].keys()) == (64, {"camera", "policy"})


def test_trackpy_takes_the_tracks_as_they_are(takes):
    tracks = takes["full"].tracks()
    assert trackpy.emsd(trackpy.subtract_drift(tracks), 0.0533, 100, 3).is_monotonic_increasing
    trackpy.quiet()
    assert trackpy.link(tracks, 10, memory=5)["particle"].nunique() <= tracks["particle"].nunique() + 2


def test_a_recording_stops_at_its_limits(takes):
    tenth, small, none = (takes[name] for name in ("tenth", "small", "none"))
    assert list(tenth.video.numbers) == list(range(0, len(tenth), 10))
    assert 0.7 < tenth.timing()["time_s"].max() < 0.8
    assert 2.5e6 < sum(path.stat().st_size for path in small.path.rglob("*")) < 3.6e6
    assert (small.info["end"]["ended_because"], len(small.missing)) == ("it reached its size", 0)
    assert len(none.tracks()) > 50
    with pytest.raises(InputError, match="results but no frames"):
        open_video(none.path)


@pytest.mark.parametrize("name", ["full", "tenth", "none"])
def test_a_rerun_reproduces_the_detections_and_the_commands(cli, takes, name):
    path = takes[name].path
    assert "never trusted to run code" in cli("compare", path).stderr
    done = cli("compare", path, "--rig", path / "rig.toml")
    assert done.returncode == 0, done.stdout
    assert "Commands:   the same in all" in done.stdout
    assert ("Detections: the same in all" in done.stdout) == (name != "none")


def test_another_model_or_rule_is_reported_as_different(cli, takes, tmp_path):
    path = takes["small"].path
    trusted = ("compare", path, "--rig", path / "rig.toml")
    done = cli(*trusted, "--rule", '{"name": "drift", "parameters": {"speed_um_s": 1}}', "-o", tmp_path / "d.csv")
    assert (done.returncode, "Detections: the same" in done.stdout, "steps differ" in done.stdout) == (1, True, True)
    assert set(pd.read_csv(tmp_path / "d.csv")["what"]) == {"commands"}
    done = cli(*trusted, "--model", "tinyyolov2")
    assert ("frames differ" in done.stdout, "not the one that was recorded" in done.stdout) == (True, True)
    assert "no rule 'absent'" in cli(*trusted, "--rule", "absent").stderr


def test_the_report_keeps_text_as_text_and_the_export_has_the_tables(cli, takes, tmp_path):
    assert cli("report", takes["full"].path, "-o", tmp_path / "a.html").returncode == 0
    page = (tmp_path / "a.html").read_text("utf-8")
    assert (page.count("data:image/png"), page.count("&lt;script&gt;"), page.count("<script")) == (4, 2, 0)
    done = cli("report", takes["none"].path, tmp_path / "absent", "-o", tmp_path / "pages")
    assert ("absent is not a recording" in done.stderr, (tmp_path / "pages/none.html").exists()) == (True, True)
    cli("export", takes["tenth"].path, "-o", tmp_path)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "tracks.csv")["x"], takes["tenth"].tracks()["x"], atol=1e-5)


def test_tracking_a_thinned_recording_keeps_its_frame_numbers(cli, takes, tmp_path):
    cli("track", takes["tenth"].path, "-o", tmp_path / "a.csv")
    assert sorted(set(pd.read_csv(tmp_path / "a.csv")["frame"])) == list(takes["tenth"].video.numbers)


def test_a_replay_keeps_the_recorded_pace_or_drops_no_frame(start, takes, tmp_path):
    paced = start("replay", takes["tenth"].path, "--record", tmp_path / "paced")
    assert paced.wait() == 0
    again = Recording(tmp_path / "paced")
    assert again.pixel_size_um == 0.0533
    assert again.timing()["time_s"].max() == pytest.approx(takes["tenth"].video.times_s[-1], abs=0.1)
    hurried = start("replay", takes["full"].path, "--every-frame", "--fps", 10_000)
    count = len(takes["full"])
    assert (hurried.wait(), f"{count} acquired, {count} processed, 0 skipped" in hurried.output) == (0, True)


def test_after_a_kill_of_everything_all_but_the_last_half_second_opens(start, cli, tmp_path):
    service = start("demo", "--fps", 100, "--record", tmp_path / "run")
    service.send("PUT", "/pattern", {"targets_um": TARGETS})
    wait_frames(service, 150)
    killed_s = time.perf_counter()
    os.killpg(service.process.pid, signal.SIGKILL)
    service.wait()
    recording = Recording(tmp_path / "run")
    origin_s = recording.folder.origin_s
    assert (recording.info["end"], len(recording.missing), sum(1 for _ in recording.video)) == (None, 0, len(recording))
    for table in (recording.timing(), recording.tracks(), recording.commands()):
        assert origin_s + table["time_s"].max() > killed_s - 0.5
    assert cli("compare", recording.path).returncode == 0
    assert "never overwritten" in cli("demo", "--port", 0, "--record", recording.path).stderr
    start("demo", "--fps", 25, "--seconds", 0.1).wait()  # which sweeps up after the dead one


def test_a_rerun_finds_no_difference_after_stages_were_killed(start, cli, tmp_path):
    service = start("run", write_rig(tmp_path, camera=CAMERA, recording={"reserve_gb": 0}))
    service.send("PUT", "/pattern", {"targets_um": TARGETS})
    service.send("POST", "/recording", {"name": "run"})
    for stage in ("inference", "camera", "controller", None):
        service.send("POST", "/laser/arm")
        wait_frames(service, 40)
        if stage:
            os.kill(service.get("/status")["processes"][stage], signal.SIGKILL)
            until(lambda: service.get("/status")["laser"] == "fault")
            until(lambda: service.http.post("/laser/reset").is_success, 120, 0.2)
    path = Path(service.send("DELETE", "/recording")["folder"])
    service.stop()
    folder, done = Recording(path).folder, cli("compare", path)
    assert done.returncode == 0, done.stdout
    frames, steps = map(int, re.findall(r"the same in all (\d+)", done.stdout))
    assert frames > len(folder.analyses) - 30
    assert steps > len(folder.steps) - np.count_nonzero(folder.steps["dark_because"]) - 30

    # Without the states that were saved after the kills, nothing that follows a lost result can be compared.
    for state in sorted(path.glob("states/controller-*"), key=lambda each: int(each.stem.split("-")[1]))[1:]:
        state.unlink()
    lost = folder.steps["frame"][folder.steps["frame"] >= 0][5]
    np.save(tmp_path / "frames.npy", folder.frames[folder.frames["frame"] != lost])
    (tmp_path / "frames.npy").replace(path / "frames.npy")
    done = cli("compare", path)
    assert (done.returncode, "steps could not be compared" in done.stdout) == (0, True), done.stdout


def test_a_full_disk_never_stalls_control_and_every_missing_frame_is_counted(start, tmp_path):
    service = start("run", write_rig(tmp_path, camera=CAMERA, recording={"reserve_gb": 0}))
    service.send("POST", "/laser/arm")
    service.send("PUT", "/pattern", {"targets_um": TARGETS})
    recorder = service.get("/status")["processes"]["recorder"]
    for largest_file, state in ((2_000_000, "recording"), (1_100_000, "failed")):
        resource.prlimit(recorder, resource.RLIMIT_FSIZE, (largest_file, 2_000_000))
        service.send("POST", "/recording")
        until(lambda: service.get("/recording")["missing"] > 20)
        if state == "failed":
            resource.prlimit(recorder, resource.RLIMIT_FSIZE, (5000, 2_000_000))
        until(lambda state=state: service.get("/recording")["state"] == state)
        said = service.send("DELETE", "/recording")
        recording = Recording(said["folder"])
        assert "cannot be written" in said["trouble"]
        assert (len(recording), len(recording.missing)) == (said["frames"], said["missing"])
        assert sum(1 for _ in recording.video) == said["stored"] == said["frames"] - said["missing"] > 0
        assert len(recording.tracks()) > 0
    assert service.get("/status")["laser"] == "armed"
    until(lambda: service.get("/status")["pattern"]["settled"])


def test_format_1_opens_whole(root, cli, tmp_path):
    path = shutil.copytree(root / "tests/stored/recording-1", tmp_path / "recording")
    recording, known = Recording(path), json.loads((root / "tests/stored/recording-1.json").read_text())
    tracks = recording.tracks()
    found = {
        "frames": len(recording),
        "pixel_sum": int(np.sum(list(recording.video))),
        "detections": len(tracks),
        "mean_x": tracks["x"].mean(),
        "power_sum": recording.commands()["power_mw"].sum(),
        "median_latency_ms": recording.timing()["latency_ms"].median(),
        "events": len(recording.events()),
        "mean_error_um": recording.errors()["error_um"].mean(),
    }
    assert found == pytest.approx(known)
    assert cli("report", path).returncode == 0
    assert "Commands:" in cli("compare", path).stdout
    (path / "recording.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="recording format 2"):
        Recording(path)
