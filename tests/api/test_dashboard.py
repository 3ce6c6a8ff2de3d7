"""The dashboard, in a real Chromium."""

import os
import signal

import numpy as np
from playwright.sync_api import expect
from running_service import until, write_rig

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


def test_a_replay_is_paused_and_sought(start, page, tmp_path):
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
