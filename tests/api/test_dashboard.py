"""The dashboard, in a real Chromium."""

import os
import signal

import numpy as np
import pytest
from playwright.sync_api import expect
from running_service import until, write_rig

from rtcontrol import Client
from rtcontrol.analyses.diffusion import ANALYSIS

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


def place(page, x_um, y_um, field_um=27.29):
    box = page.locator("#image").bounding_box()
    return box["x"] + box["width"] * x_um / field_um, box["y"] + box["height"] * y_um / field_um


def test_clicked_targets_are_reached_and_escape_disarms(start, page):
    service = start("demo", "--fps", 50)
    page.goto(service.url)
    expect(page.locator("#laser-state")).to_have_text("Laser armed")
    expect(page.locator("#legend")).to_contain_text("ring 9")
    for target in ((7, 7), (20, 8), (14, 14), (9, 20)):
        page.mouse.click(*place(page, *target))
    page.mouse.click(*place(page, 14, 14), button="right")
    page.mouse.move(*place(page, 9, 20))
    page.mouse.down()
    page.mouse.move(*place(page, 18, 21), steps=5)
    page.mouse.up()
    wanted = np.array([[7, 7], [20, 8], [18, 21]])
    until(
        lambda: (
            np.shape(set_ := service.get("/pattern")["targets_um"]) == (3, 2) and np.allclose(set_, wanted, atol=0.15)
        )
    )
    expect(page.locator("#goal-state")).to_have_text("3 targets, settled")
    rings = np.array(
        [[each["x_um"], each["y_um"]] for each in service.get("/sim/truth")["particles"] if each["class"] == "ring"]
    )
    assert np.linalg.norm(rings - wanted[:, None], axis=2).min(axis=1).max() < 0.8

    page.get_by_role("tab", name="Shape").click()
    page.get_by_role("button", name="Form").click()
    expect(page.locator("#goal-state")).to_contain_text("9 targets")
    page.get_by_role("tab", name="Rule").click()
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#goal-state")).to_have_text("vicsek")
    page.get_by_label("Noise slider").fill("0.5")
    page.get_by_label("Total power", exact=True).fill("0.6")
    page.keyboard.press("Enter")
    until(lambda: service.get("/rule")["parameters"]["noise"] == 0.5 and service.get("/settings")["power_mw"] == 0.6)

    page.get_by_label("Frames to store").select_option("100")
    page.get_by_role("button", name="Record").click()
    expect(page.locator("#recording-detail")).to_contain_text("left")
    page.get_by_label("Mark").fill("valve")
    page.keyboard.press("Escape")
    expect(page.locator("#laser-state")).to_have_text("Laser off")
    until(lambda: not service.get("/sim/truth")["beam_on"])
    page.keyboard.press("Enter")
    page.locator("#record").click()
    expect(page.locator("#recording-detail")).to_contain_text("Saved")
    assert "valve" in next(service.temporary.glob("recordings/*/events.jsonl")).read_text()


def test_a_fault_shows_its_cause_as_text_and_a_lost_connection_recovers(start, page, tmp_path):
    (tmp_path / "lab.py").write_text(
        "from pathlib import Path\nfrom rtcontrol_drivers.simulated.deflector import SimulatedDeflector\n"
        "class Deflector(SimulatedDeflector):\n    def write(self, table):\n"
        f"        if len(table.volts): raise OSError({MARKUP!r})\n"
        "def rule(swarm): return swarm.positions_um\n"
    )
    camera = {"type": "rtcontrol_drivers.simulated.camera:SimulatedCamera", "fps": 25}
    tables = {"deflector": {"type": "lab.py:Deflector"}, "policy": {"rules": {MARKUP: "lab.py:rule"}}}
    service = start(
        "run", write_rig(tmp_path, camera=camera, laser={"power_table": [[0, 0], [1, 1]]}, **tables)
    ).authorise()
    page.excused = ("401 (Unauthorized)", "409 (Conflict)", "WebSocket", "net::ERR")
    page.goto(service.url)
    page.get_by_label("Token").fill(service.token)
    page.get_by_role("button", name="Connect").click()
    page.get_by_role("button", name="Arm", exact=True).click()
    expect(page.locator("#toast")).to_contain_text("no calibration")
    service.send("POST", "/laser/align")
    expect(page.locator("#fault")).to_contain_text(MARKUP)
    expect(page.get_by_label("Rule", exact=True)).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0
    until(lambda: service.get("/status")["stages"]["controller"]["ready"])
    page.get_by_role("button", name="Reset").click()
    expect(page.locator("#laser-state")).to_have_text("Laser off")

    os.kill(service.get("/status")["processes"]["api"], signal.SIGSTOP)
    expect(page.locator("#lost")).to_be_visible()
    expect(page.locator("#laser-state")).to_have_text("Laser state unknown")
    expect(page.locator("#disarm")).to_be_enabled()
    expect(page.locator("#laser-state")).to_have_text("Laser off")
    expect(page.locator("#lost")).to_be_hidden()


def drag(page, start, end):
    """Between two places, as fractions of the image."""
    page.mouse.move(*place(page, *start, field_um=1))
    page.mouse.down()
    page.mouse.move(*place(page, *end, field_um=1), steps=3)
    page.mouse.up()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_escape_disarms_from_an_open_list_and_only_the_last_chosen_tool_draws(start, page, tmp_path):
    camera = {"type": "simulated-speckle", "width_px": 96, "height_px": 64, "fps": 200}
    service = start("run", write_rig(tmp_path, camera=camera))
    page.goto(service.url)
    # As in this browser, and as in one whose lists open outside the page.
    for appearance in ("", "auto"):
        button(page, "Arm").click()
        expect(page.locator("#laser-state")).to_have_text("Laser armed")
        page.get_by_label("Frames to store").evaluate("(list, look) => (list.style.appearance = look)", appearance)
        page.get_by_label("Frames to store").click()
        expect(page.locator("select:open")).to_have_count(1)
        page.keyboard.press("Escape")
        expect(page.locator("#laser-state")).to_have_text("Laser off")

    button(page, "Light a region").click()
    button(page, "Watch a region").click()
    drag(page, (0.1, 0.1), (0.3, 0.3))
    expect(button(page, "Clear")).to_be_enabled()
    drag(page, (0.5, 0.5), (0.7, 0.7))
    for turn_away in (lambda: page.keyboard.press("Escape"), page.get_by_role("tab", name="Camera").click):
        button(page, "Light a region").click()
        expect(button(page, "Drag on the image")).to_be_visible()
        turn_away()
        drag(page, (0.5, 0.5), (0.7, 0.7))
    expect(button(page, "Light a region")).to_be_visible()
    assert service.get("/regulation") is None

    for left in (0.2, 0.6):
        button(page, "Light a region").click()
        drag(page, (left, 0.5), (left + 0.2, 0.7))
        (region,) = until(lambda: service.get("/regulation"))["regions"]
        assert region["corners_um"][0][0] == pytest.approx(left * service.get("/status")["field_um"][0], rel=0.1)
        button(page, "Stop").click()
        expect(page.locator("#regulation-state")).to_have_text("free")


def test_a_temperature_hold_keeps_its_unit_and_its_request_over_stop_and_hold(start, page, tmp_path):
    camera = {"type": "simulated-diffusion", "width_px": 128, "height_px": 128}
    service = start("run", write_rig(tmp_path, camera=camera, analyzer=ANALYSIS.demo.settings))
    held = {"value": "temperature_c", "set_point": 37, "response_s": 1.5, "max_dose_mj": 3600}
    held["regions"] = [{"center_um": [20, 20], "radius_um": 10}]
    page.excused = ("422",)
    page.goto(service.url)
    set_point = page.get_by_label("Set point", exact=True)
    set_point.focus()  # which otherwise keeps its number from being replaced
    service.send("PUT", "/regulation", held)
    expect(set_point).to_have_value("37")
    expect(page.locator("label", has=set_point)).to_contain_text("°C")
    button(page, "Stop").click()
    button(page, "Hold").click()
    assert until(lambda: service.get("/regulation")) == held

    button(page, "Stop").click()
    page.get_by_label("Value", exact=True).select_option("diffusion_um2_s")
    expect(set_point).to_have_value("1.6")
    page.get_by_label("Value", exact=True).select_option("temperature_c")
    button(page, "Hold").click()
    expect(page.locator("#toast")).to_contain_text("set_point")
    assert service.get("/regulation") is None


def test_a_reached_dose_limit_is_shown_and_survives_a_controller_restart(start, page, cli, tmp_path):
    camera = {"type": "simulated-molecules", "width_px": 64, "height_px": 64, "fps": 25}
    service = start("run", write_rig(tmp_path, camera=camera), "--record", tmp_path / "run")

    def region():
        return ((service.get("/status")["policy"] or {}).get("regions") or [{}])[0]

    page.goto(service.url)
    service.send("PUT", "/regulation", {"set_point": 100, "response_s": 0.05, "max_power_mw": 0.5})
    button(page, "Arm").click()
    expect(page.locator("#regulation-regions")).to_contain_text("min left")
    until(lambda: region()["dose_mj"] > 0.5)
    controller, before_mj = service.get("/status")["processes"]["controller"], region()["dose_mj"]
    os.kill(controller, signal.SIGSTOP)
    until(lambda: region().get("state") == "the controller does not answer" and region()["power_mw"] == 0)
    os.kill(controller, signal.SIGKILL)
    assert before_mj <= until(lambda: region().get("state") == "fault" and region()["dose_mj"], 60)

    button(page, "Reset").click()
    page.get_by_label("Dose limit").fill("0.5")
    page.keyboard.press("Enter")
    button(page, "Arm").click()
    expect(page.locator("#trouble")).to_contain_text("The dose limit of 0.5 mJ is spent")
    expect(page.locator("#laser-detail")).to_have_text("Dark: the dose limit is spent")
    button(page.locator("#view-panel"), "Stop").click()
    button(page, "Hold").click()
    expect(page.locator("#regulation-state")).to_have_text("dose spent")
    button(page, "New sample").dblclick()
    expect(button(page, "Forget the dose?")).to_be_visible()
    assert service.get("/status")["sample"] == 0
    button(page, "Forget the dose?").click()
    until(lambda: service.get("/status")["sample"] == 1 and region()["dose_mj"] < 0.5)
    until(lambda: region()["state"] == "dose spent" and region()["dose_mj"] > 0.45)
    with Client(service.url) as client:
        client.disarm()
        client.new_sample()
        status = client.status()
    assert (status["sample"], status["trouble"], status["beam"]["dose_mj"]) == (2, None, 0)
    page.close()
    service.stop()
    assert "Trouble: the dose limit of 0.5 mJ is spent" in service.errors
    assert "Commands:   the same in all" in cli("compare", tmp_path / "run").stdout


def test_a_replay_can_pause_and_seek(start, page, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(200, dtype=np.uint8)[:, None, None] * np.ones((48, 64), np.uint8))
    service = start("replay", tmp_path / "a.npy", "--loop")
    page.goto(service.url)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#notice")).to_have_text("Paused")
    page.get_by_label("Frame", exact=True).fill("123")
    expect(page.locator("#place")).to_have_text("123 / 199")
    expect(page.locator("#readout")).to_contain_text("grey 123–123")
    assert "last one is 199" in service.http.patch("/replay", json={"frame": 200}).text
    page.get_by_role("button", name="Play").click()
    until(lambda: service.get("/status")["replay"]["frame"] != 123)
