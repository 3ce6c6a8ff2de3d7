"""The service on the vendors' libraries: a Micro-Manager or GenICam camera, and the fake card as the photodiode."""

import itertools
import json
import os
import re
import signal
import time

import psutil
import pytest
from running_service import until, write_rig

SPOT = {"spots_um": [[8, 6]], "spot_power_mw": 0.1}
LASER = {"power_table": [[0, 0], [1, 1]], "calibration": "calibration.json"}
STALLING = """
import time
from pathlib import Path
from rtcontrol_drivers.micromanager import MicroManagerCamera

class Camera(MicroManagerCamera):
    def adjust(self, name, value):
        super().adjust(name, -50 if value == 7 else value)

    def read(self, timeout_s):
        return time.sleep(timeout_s) if Path(__file__).with_name("stall").exists() else super().read(timeout_s)
"""


@pytest.fixture
def rig(tmp_path, root, daq, demo_camera):
    calibration = json.loads((root / "tests/stored/calibration-1.json").read_text())
    calibration |= {"camera": "DemoCamera-MultiMode V1.0", "objective": "", "chip_pixel_um": 0.1}
    (tmp_path / "calibration.json").write_text(json.dumps(calibration))
    (tmp_path / "stalling.py").write_text(STALLING)

    def write(**tables):
        camera, deflector = demo_camera | {"type": "stalling.py:Camera"}, daq.table(interlock="port0/line1")
        return write_rig(tmp_path, **{"camera": camera, "deflector": deflector, "laser": LASER} | tables)

    return write


def light(service, daq):
    def lit():
        return (
            service.http.post("/laser/reset").is_success and service.http.post("/laser/arm").is_success and daq.is_lit()
        )

    service.send("PUT", "/pattern", SPOT)
    until(lit, 60)


def dark_ms(daq, harm):
    began_s = time.perf_counter()
    harm()
    time.sleep(0.25)
    return 1000 * (daq.last_lit_s() - began_s)


def test_every_loss_of_control_is_dark_within_100_ms_and_stays_dark_until_reset_and_arm(start, rig, daq, tmp_path):
    service = start("run", rig()).authorise()
    service.send("PATCH", "/settings", {"exposure_ms": 15, "gain": 4})

    def signalled(stage, how):
        pid = service.get("/status")["processes"][stage]
        return lambda: os.kill(pid, how)

    def open_the_door():
        daq.interlock_closed = False

    stages = [
        (stage, how) for stage in ("camera", "inference", "controller") for how in (signal.SIGKILL, signal.SIGSTOP)
    ]
    others = {"stopped sending": (tmp_path / "stall").touch, "underflow": daq.starve, "interlock": open_the_door}
    for cause, how in [*stages, *others.items()]:
        light(service, daq)
        assert dark_ms(daq, how if callable(how) else signalled(cause, how)) < 100, (cause, how)
        lit_s = daq.last_lit_s()
        assert cause in until(lambda: service.get("/status")["fault"])
        assert service.http.post("/laser/arm").status_code == 409
        if cause == "interlock":
            assert "interlock is open" in service.http.post("/laser/reset").text
        daq.interlock_closed = True
        (tmp_path / "stall").unlink(missing_ok=True)
        until(lambda: service.http.post("/laser/reset").is_success, 60)
        until(lambda: service.get("/status")["beam"]["dark_because"] == "disarmed")
        assert daq.last_lit_s() == lit_s

    light(service, daq)
    status = service.get("/status")
    camera = status["stages"]["camera"]
    assert (camera["restarts"], camera["exposure_ms"], camera["gain"]) == (3, 15, 4)
    assert status["latency_ms"]["p50"] > status["latency_by_stage_ms"]["deflector"]["p50"] > 20

    assert dark_ms(daq, signalled("supervisor", signal.SIGSTOP)) < 100
    lit_s = daq.last_lit_s()
    time.sleep(2)
    service.process.send_signal(signal.SIGCONT)
    assert "supervisor froze" in until(lambda: service.get("/status")["fault"])
    assert daq.last_lit_s() == lit_s
    light(service, daq)
    assert dark_ms(daq, service.process.kill) < 100
    until(lambda: daq.tasks == {})
    assert (daq.gate, daq.held[2]) == (False, 0)


def test_a_stopped_stage_is_dark_within_100_ms_however_long_its_result_stays_fresh(start, rig, daq):
    service = start("run", rig(analyzer={"stale_after_ms": 5000})).authorise()
    for stage in ("inference", "camera"):
        light(service, daq)
        pid = service.get("/status")["processes"][stage]
        assert dark_ms(daq, lambda pid=pid: os.kill(pid, signal.SIGSTOP)) < 100
        os.kill(pid, signal.SIGCONT)

    for stage, how in itertools.product(("api", "recorder"), (signal.SIGSTOP, signal.SIGKILL)):
        light(service, daq)
        pid = service.get("/status")["processes"][stage]
        assert dark_ms(daq, lambda pid=pid, how=how: os.kill(pid, how)) > 200
        until(lambda pid=pid: not psutil.pid_exists(pid))
        until(lambda stage=stage: service.get("/status")["stages"][stage]["ready"])
    light(service, daq)
    assert dark_ms(daq, lambda: os.killpg(service.process.pid, signal.SIGKILL)) < 100
    service.wait()

    again = start("run", rig()).authorise()  # on a card that still has the dead one's tasks
    light(again, daq)


def test_settings_that_the_devices_cannot_take_are_refused_and_so_is_a_second_service(start, rig, daq, viky):
    service = start("run", rig()).authorise()
    for body, cause in (({"dwell_us": 2}, "shortest dwell is 4.8 µs"), ({"gain": 9}, "range of -5 to 8")):
        assert cause in service.http.patch("/settings", json=body).json()["detail"]
    service.send("PATCH", "/settings", {"gain": 7})  # which this camera offers, and then refuses
    until(lambda: service.get("/settings")["gain"] == 0)
    assert service.get("/status")["stages"]["camera"]["restarts"] == 0
    light(service, daq)
    second = start("run", rig(camera=viky, laser={"power_table": LASER["power_table"]}))
    assert second.wait() == 1
    assert f"The card Dev1 is in use by process {service.process.pid} of" in second.errors
    light(service, daq)


def test_a_power_line_alone_arms_without_a_calibration(start, rig, daq, viky):
    deflector = daq.table(x=None, y=None, beam_diameter_mm=None)
    service = start("run", rig(camera=viky, deflector=deflector, laser={"power_table": [[0, 0], [5, 1]]})).authorise()
    light(service, daq)
    assert daq.held.tolist() == pytest.approx([0.5])
    assert "no such control" in service.http.patch("/settings", json={"gain": 1}).text
    assert service.stop() == 0
    assert daq.held.tolist() == [0]


def test_the_doctor_says_what_to_fix_and_emits_no_light(cli, rig, daq, tmp_path):
    done = cli("doctor", rig(), "--seconds", 0.2)
    for line in (
        "ok    Camera:      DemoCamera",
        "417 kS/s, with 75% of each dwell lit",
        "ok    Calibration",
        "ExecutionProvider",
        "GB free",
        "Stalls",
    ):
        assert line in done.stdout
    daq.interlock_closed = False
    (tmp_path / "calibration.json").unlink()
    done = cli("doctor", rig(recording={"reserve_gb": 1e6}), "--seconds", 0.2)
    assert done.returncode == 1
    for remedy in ("interlock is open", "Run `rtcontrol calibrate`", "Free some space"):
        assert any(line.startswith("FIX") and remedy in line for line in done.stdout.splitlines())
    assert daq.last_lit_s() < 0


def test_the_doctor_times_a_card_that_is_too_slow_for_the_default_lead(cli, rig, local_daq):
    local_daq.watchdog_reset_s = 0.012
    done = cli("doctor", rig(deflector=local_daq.table(lead_ms=None)), "--seconds", 0.2)
    assert done.returncode == 1
    assert re.search("FIX +Deflector: .* fell behind", done.stdout)
    assert float(re.search(r"FIX +Stalls: .* beside ([\d.]+) ms for the card's calls", done.stdout)[1]) >= 12
