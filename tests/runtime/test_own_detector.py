"""A lab's own detector in the loop."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect
from running_service import until, write_rig

from rtcontrol import Detector, InputError, Recording, Simulation
from rtcontrol.runtime.rig import make_rig

SMALL = {"type": "simulated", "width_px": 256, "height_px": 256, "swimmers": 2, "tracers": 2, "fps": 50}
LAB = """
import time
from rings import detect
def two_kinds(frame, threshold=4.0):
    return [{"x": x, "y": y, "class": "left" if x < 128 else "right"} for x, y in detect(frame, threshold)]
def slow(frame):
    time.sleep(3)
    return detect(frame)
def clashing(frame, gain=2): ...
"""


@pytest.fixture
def lab(root, tmp_path):
    shutil.copy(root / "examples/own_detector/rings.py", tmp_path)
    (tmp_path / "lab.py").write_text(LAB)
    return tmp_path


def test_ten_lines_hold_a_pattern_and_their_parameters_are_live(lab):
    simulation = Simulation(write_rig(lab, camera=SMALL, analyzer={"model": "rings.py:detect"}), seed=1)
    simulation.set_pattern(targets_um=[[4, 4], [9, 9]])
    simulation.run(3)
    assert simulation.run(1).rms_error_um() < 0.2
    simulation.change_settings(min_area=50)
    simulation.step()
    assert len(simulation.particles) > 2
    with pytest.raises(InputError, match="level"):
        simulation.change_settings(level="high")


def test_a_parameter_named_threshold_is_the_functions(lab):
    rig = write_rig(lab, camera=SMALL, analyzer={"model": "lab.py:two_kinds"}, settings={"threshold": 5})
    simulation = Simulation(rig, seed=1)
    simulation.step()
    assert len(simulation.particles) == 2
    simulation.change_settings(threshold=500)
    simulation.step()
    assert len(simulation.particles) == 0
    with pytest.raises(InputError, match="The live setting gain"):
        make_rig({"camera": SMALL, "analyzer": {"model": "lab.py:clashing"}}, lab)


def test_the_steered_classes_are_a_setting(small):
    simulation = small(camera={"swimmers": 1, "tracers": 1}, analyzer={"swimmers": ["spot"]})
    simulation.set_pattern(targets_um=[[7, 7], [3, 3]])
    assert simulation.run(0.1).power_mw.max() > 0
    lit = {int(owner) for command in simulation.controller.sent for owner in command.spots.owners}
    assert lit == set(simulation.particles["id"][simulation.particles["class"] == "spot"].tolist())
    with pytest.raises(InputError, match="there is no class 'rign'"):
        small(analyzer={"swimmers": ["rign"]})


def test_a_function_is_recorded_and_reruns(start, cli, lab):
    service = start("run", write_rig(lab, camera=SMALL, analyzer={"model": "lab.py:two_kinds"}))
    until(lambda: service.get("/status")["stages"]["inference"]["ready"])
    assert service.send("PATCH", "/settings", {"threshold": 4.5})["threshold"] == 4.5
    path = service.send("POST", "/recording", {})["folder"]
    until(lambda: service.get("/recording")["frames"] > 20)
    service.send("DELETE", "/recording")
    assert set(Recording(path).tracks()["class"]) <= {"left", "right"} != set()
    (lab / "lab.py").unlink()
    assert cli("compare", path).returncode == 0


def test_a_slow_detector_tracks_and_records_but_gives_no_light(start, cli, lab):
    rig = write_rig(lab, camera=SMALL, analyzer={"model": "lab.py:slow"})
    service = start("run", rig)
    until(lambda: service.get("/status")["stages"]["inference"]["ready"])
    path = service.send("POST", "/recording", {})["folder"]
    service.send("PUT", "/pattern", {"targets_um": [[4, 4]]})
    service.send("POST", "/laser/arm")

    def is_tracked():
        assert not service.get("/sim/truth")["beam_on"]
        return max([each["age"] for each in service.http.get("/particles").json().get("particles", [])], default=0) >= 3

    until(is_tracked)
    status = service.get("/status")
    assert (status["laser"], status["stages"]["inference"]["restarts"]) == ("armed", 0)
    service.send("DELETE", "/recording")
    assert Recording(path).tracks()["frame"].nunique() >= 2


def test_doctor_says_that_a_slow_detector_gives_no_light(cli, lab):
    (lab / "lab.py").write_text(LAB.replace("sleep(3)", "sleep(0.3)"))
    done = cli("doctor", write_rig(lab, camera=SMALL, analyzer={"model": "lab.py:slow"}), "--seconds", 0.5)
    assert done.returncode and "tracks and records but gives no light" in " ".join(done.stdout.split())


def test_a_detector_is_taught_by_clicks(start, page, tmp_path):
    simulation = Simulation(seed=2)
    simulation.step()
    np.save(tmp_path / "still.npy", np.stack([simulation.frame] * 3))
    service = start("replay", tmp_path / "still.npy", "--loop", "--fps", 10)
    page.goto(service.url)
    page.get_by_text("Teach a detector").click()
    expect(page.locator("#legend")).to_contain_text("spot 6")
    spot = next(each for each in service.get("/particles")["particles"] if each["class"] == "spot")
    box, (width, _) = page.locator("#image").bounding_box(), service.get("/status")["field_um"]
    page.mouse.click(box["x"] + box["width"] * spot["x_um"] / width, box["y"] + box["height"] * spot["y_um"] / width)
    page.get_by_role("button", name="Teach", exact=True).click()
    expect(page.locator("#teach")).to_contain_text("It found 6 particles", timeout=60_000)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save…").click()
    download.value.save_as(path := tmp_path / download.value.suggested_filename)
    assert json.loads(path.read_text())["name"] == "particle"
    assert len(Detector(path)(simulation.frame).centres) == 6
