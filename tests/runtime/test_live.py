"""The real processes, the real network and real HTTP."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from running_service import until

GRID = {"shape": "grid", "count": 9, "spacing_um": 5}


def positions(truth, kind):
    return np.array([[each["x_um"], each["y_um"]] for each in truth["particles"] if each["class"] == kind])


def lit(start, *arguments):
    service = start(*(arguments or ("demo", "--fps", 50)))
    service.send("POST", "/laser/arm")
    service.send("PUT", "/pattern", GRID)
    until(lambda: service.get("/sim/truth")["beam_on"])
    return service


def test_nine_swimmers_reach_a_pattern_and_stay_while_tracers_diffuse(start):
    service = start("demo", "--fps", 100)
    status = service.get("/status")
    assert status["laser"] == "armed"
    assert not service.get("/sim/truth")["beam_on"]
    targets = [[8.0 + 5 * column, 9.0 + 5 * row] for row in range(3) for column in range(3)]
    service.send("PUT", "/pattern", {"targets_um": targets})
    until(lambda: service.get("/status")["pattern"]["settled"], 60)

    truths = [service.get("/sim/truth")]
    until(lambda: truths.append(service.get("/sim/truth")) or truths[-1]["time_s"] > truths[0]["time_s"] + 3)
    swimmers = np.array([positions(truth, "ring") for truth in truths])
    errors = np.linalg.norm(swimmers[:, None] - np.array(targets)[:, None], axis=3).min(axis=2)
    assert np.sqrt(np.mean(errors**2)) < 0.2
    assert np.linalg.norm(positions(truths[-1], "spot") - positions(truths[0], "spot"), axis=1).mean() > 0.6

    status, seen = service.get("/status"), service.get("/particles")["particles"]
    assert status["beam"]["spots"] <= 9
    steered = {target["particle"] for target in status["pattern"]["targets"]}
    assert steered == {each["id"] for each in seen if each["class"] == "ring"}
    assert 0 < status["latency_ms"]["p50"] <= status["latency_ms"]["p99"]
    frames = status["frames"]
    assert 0 <= frames["acquired"] - frames["processed"] - frames["skipped"] < 100
    assert status["field_um"] == pytest.approx([27.29, 27.29], abs=0.01)
    for pid in status["processes"].values():
        assert not any("libtorch" in mapped.path for mapped in psutil.Process(pid).memory_maps())

    assert service.send("POST", "/laser/disarm")["laser"] == "disarmed"
    until(lambda: not service.get("/sim/truth")["beam_on"], 2)


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "SIGKILL"])
def test_stopping_leaves_no_process_or_file(start, how):
    service = lit(start)
    if how == "Ctrl-C":
        os.killpg(service.process.pid, signal.SIGINT)
    else:
        service.process.send_signal(getattr(signal, how))
    code = service.wait()
    assert service.leftovers() == []
    assert "Traceback" not in service.errors
    assert "leaked" not in service.errors
    assert how == "SIGKILL" or (code == 0 and "acquired" in service.output)


def test_two_instances_run_side_by_side_and_a_dead_one_is_cleaned_up(start):
    dead = start("demo", "--fps", 25)
    os.killpg(dead.process.pid, signal.SIGKILL)
    dead.wait()
    assert dead.leftovers()
    first, second = lit(start), start("demo", "--fps", 25, "--seconds", 2)
    assert dead.leftovers() == []
    assert second.get("/pattern") == {"targets_um": []}
    assert not second.get("/sim/truth")["beam_on"]
    assert second.wait() == 0
    assert "fps" in second.output
    until(lambda: first.get("/sim/truth")["beam_on"])


def test_a_lost_stage_latches_a_fault_and_restarts_with_the_beam_off(start):
    service = lit(start)
    for stage, how in (("controller", signal.SIGKILL), ("inference", signal.SIGSTOP), ("camera", signal.SIGKILL)):
        os.kill(service.get("/status")["processes"][stage], how)
        assert stage in until(lambda: service.get("/status")["fault"])
        assert service.http.post("/laser/arm").status_code == 409
        assert service.send("POST", "/laser/disarm")["laser"] == "fault"
        until(lambda: service.http.post("/laser/reset").is_success, 60)
        until(lambda: service.get("/status")["beam"]["dark_because"] == "disarmed")
        assert not service.get("/sim/truth")["beam_on"]
        service.send("POST", "/laser/arm")
        until(lambda: service.get("/sim/truth")["beam_on"])
    assert service.get("/pattern") == GRID
    assert service.get("/status")["frames"]["skipped"] >= 0


def test_a_frozen_supervisor_turns_the_beam_off_and_a_lost_api_does_not(start):
    service = lit(start)
    service.process.send_signal(signal.SIGSTOP)
    try:
        until(lambda: not service.get("/sim/truth")["beam_on"], 2)
    finally:
        service.process.send_signal(signal.SIGCONT)
    before = service.get("/status")
    os.kill(before["processes"]["api"], signal.SIGKILL)
    until(lambda: not psutil.pid_exists(before["processes"]["api"]))
    after = service.get("/status")
    assert (after["laser"], after["stages"]["api"]["restarts"]) == ("armed", 1)
    assert after["frames"]["processed"] > before["frames"]["processed"]


SLOW_ANALYZER = """
import time
from rtcontrol.analyses.particles.analyzer import ParticleAnalyzer

class Slow(ParticleAnalyzer):
    def analyse(self, frame, live):
        time.sleep(0.03)
        return super().analyse(frame, live)
"""


def test_a_slow_consumer_skips_frames_instead_of_falling_behind(start, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_ANALYZER)
    (tmp_path / "rig.toml").write_text('[camera]\ntype = "simulated"\n[analyzer]\ntype = "slow.py:Slow"\n')
    service = start("run", tmp_path / "rig.toml")
    assert service.get("/status")["laser"] == "disarmed"
    frames = until(lambda: (frames := service.get("/status")["frames"])["acquired"] > 600 and frames)
    assert frames["skipped"] > 3 * frames["processed"]
    # A queue would be some 500 frames long by now.
    assert frames["acquired"] - frames["processed"] - frames["skipped"] < 100


RULES = """
import time

def broken(swarm):
    return 1 / 0

def slow(swarm, seconds=0.04):
    time.sleep(seconds)
    return swarm.positions_um * 0 + 1
"""


def test_a_rule_that_raises_overruns_or_hangs_gives_no_light(start, tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    (tmp_path / "rig.toml").write_text(
        '[camera]\ntype = "simulated"\nfps = 25\n[policy.rules]\nbroken = "rules.py:broken"\nslow = "rules.py:slow"\n'
    )
    service = lit(start, "run", tmp_path / "rig.toml")
    for name, cause in (("broken", "rule broken raised ZeroDivisionError"), ("slow", "rule slow took")):
        service.send("PUT", "/rule", {"name": name})
        until(lambda cause=cause: cause in (service.get("/status")["policy"]["last_failure"] or ""))
        until(lambda: not service.get("/sim/truth")["beam_on"], 2)
        assert not any(service.get("/sim/truth")["beam_on"] for _ in range(10))
    service.send("PUT", "/rule", {"name": "slow", "parameters": {"seconds": 0}})
    until(lambda: service.get("/sim/truth")["beam_on"])
    service.send("PUT", "/rule", {"name": "slow", "parameters": {"seconds": 1000}})
    assert "froze while running the rule slow" in until(lambda: service.get("/status")["fault"])
    assert not service.get("/sim/truth")["beam_on"]


def test_replay_takes_a_real_recording_through_the_live_pipeline(start, data):
    service = start("replay", data / "bulk_water", "--invert", "--fps", 24)
    assert len(service.get("/particles")["particles"]) > 100
    assert service.get("/status")["field_um"] == [640, 424]
    assert service.http.get("/sim/truth").status_code == 404
    assert service.wait() == 0
    assert "150 acquired" in service.output


def test_a_stage_that_cannot_start_ends_the_service_with_its_message(start, tmp_path):
    (tmp_path / "model.onnx").write_text("not a model")
    service = start("demo", "--model", tmp_path / "model.onnx")
    assert service.wait() == 1
    assert "model.onnx is not an ONNX model" in service.errors
    assert "Traceback" not in service.errors


def test_a_port_in_use_is_reported(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = cli("demo", "--port", port)
    assert done.returncode == 1
    assert f"Port {port} is already in use" in done.stderr


def test_a_recording_that_turns_out_damaged_ends_the_replay(start, tmp_path):
    for number in range(12):
        cv2.imwrite(tmp_path / f"{number}.png", np.zeros((32, 32), np.uint8))
    (tmp_path / "11.png").write_text("damaged")
    service = start("replay", tmp_path)
    assert service.wait() == 1
    assert "11.png" in service.errors


def test_the_disarm_command_works_while_the_api_is_frozen(start, cli, monkeypatch):
    service = lit(start)
    monkeypatch.setenv("RTCONTROL_RUNTIME_DIR", str(service.temporary))
    api = service.get("/status")["processes"]["api"]
    os.kill(api, signal.SIGSTOP)
    done = cli("disarm")
    os.kill(api, signal.SIGCONT)
    assert (done.returncode, done.stdout.split()[-1]) == (0, "disarmed")
    until(lambda: not service.get("/sim/truth")["beam_on"], 2)
    service.stop()
    assert "No rtcontrol service" in cli("disarm").stderr


def test_a_labs_own_devices_need_the_token_and_a_calibration(start, tmp_path):
    (tmp_path / "rig.toml").write_text(
        '[camera]\ntype = "rtcontrol_drivers.simulated.camera:SimulatedCamera"\nfps = 25\n'
        '[deflector]\ntype = "rtcontrol_drivers.simulated.deflector:SimulatedDeflector"\n'
        "[laser]\npower_table = [[0, 0], [1, 1]]"
    )
    service = start("run", tmp_path / "rig.toml")
    token_file = Path(service.process.stdout.readline().split()[-1])
    assert token_file.parent.stat().st_mode & 0o077 == 0
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert service.http.post("/laser/align", headers=headers).status_code == 401
    assert service.http.post("/laser/disarm").is_success
    refusal = service.http.post("/laser/arm", headers={"Authorization": f"Bearer {token_file.read_text()}"})
    assert (refusal.status_code, "no calibration" in refusal.text) == (409, True)


def test_the_loop_runs_restarts_and_disarms_over_tcp_links(start, cli, monkeypatch):
    monkeypatch.setenv("RTCONTROL_TRANSPORT", "tcp")
    service = lit(start, "demo", "--fps", 25)
    folder = next(service.temporary.glob("rtcontrol-*"))
    assert not any(each.is_socket() for each in folder.iterdir())
    os.kill(service.get("/status")["processes"]["inference"], signal.SIGKILL)
    until(lambda: service.get("/status")["fault"])
    until(lambda: service.http.post("/laser/reset").is_success, 60)
    service.send("POST", "/laser/arm")
    until(lambda: service.get("/sim/truth")["beam_on"])
    monkeypatch.setenv("RTCONTROL_RUNTIME_DIR", str(service.temporary))
    assert cli("disarm").returncode == 0
    until(lambda: not service.get("/sim/truth")["beam_on"], 2)
    assert (service.stop(), "Traceback" in service.errors) == (0, False)


def test_a_disarm_during_the_warm_up_keeps_the_demo_from_arming(start, cli, monkeypatch):
    first = start("--help")  # for its folder
    monkeypatch.setenv("RTCONTROL_RUNTIME_DIR", str(first.temporary))
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(start, "demo", "--fps", 25)
        until(lambda: cli("disarm").returncode == 0, 120)
    assert starting.result().get("/status")["laser"] == "disarmed"
