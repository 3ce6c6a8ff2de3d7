"""A lab's own analysis and policy, in rig files and in the running service."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from running_service import until, write_rig

from rtcontrol import Client, InputError, Recording, Simulation, StateError
from rtcontrol.runtime.rig import make_rig

SMALL = {"type": "simulated", "width_px": 128, "height_px": 128, "swimmers": 1, "tracers": 0, "fps": 50}
AS_RELEASED = """
from rtcontrol.interfaces.goals import GoalRequest
from rtcontrol.interfaces.messages import Result, Spots
from rtcontrol.interfaces.protocols import Strict
class Analyzer:
    Settings, takes_every_frame, provider, classes = Strict, False, "CPU", ()
    def __init__(self, settings, sensor): pass
    def analyse(self, frame, live): return Result(frame.stamps, 0.1)
class Policy:
    Settings = Strict
    def __init__(self, settings, sensor): pass
    def aim(self, goal): self.targets = (goal.pattern or {}).get("targets_um", [])
    def step(self, result, now_s, sent, live): return Spots.at(self.targets, 0.1)
    def status(self): return {}
class Pulse(GoalRequest):
    slot = "pulse"
    power_mw: float
class Pulsing(Policy):
    goals = (Pulse,)
    def aim(self, goal): self.power_mw = (goal.pulse or {}).get("power_mw", 0.0)
    def step(self, result, now_s, sent, live): return Spots.at([3, 3], self.power_mw)
class Clashing(Analyzer):
    class LiveSettings(Strict):
        power_mw: float = 5.0
"""


@pytest.fixture
def lab(root, tmp_path):
    shutil.copytree(root / "examples/own_analysis", tmp_path, dirs_exist_ok=True)
    (tmp_path / "old.py").write_text(AS_RELEASED)
    return tmp_path


@pytest.mark.parametrize(
    ("analyzer", "policy", "cause"),
    [
        (
            "speckle",
            "steer",
            "steer needs the output 'particles', which speckle does not give. Choose another policy, such as regulate",
        ),
        ("brightness.py:measure", "nearest", "needs the output 'particles'"),
        ("particles", "spotlight.py:Spotlight", "needs the output 'blobs'"),
        ("old.py:Clashing", "steer", "The live setting power_mw"),
    ],
)
def test_parts_that_do_not_fit_are_refused_at_load(lab, analyzer, policy, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        make_rig({"camera": SMALL, "analyzer": {"type": analyzer}, "policy": {"type": policy}}, lab)


def test_plug_ins_that_declare_nothing_still_run(lab):
    analyzer = {"type": f"{lab}/old.py:Analyzer"}
    simulation = Simulation(camera=SMALL, analyzer=analyzer, policy={"type": f"{lab}/old.py:Policy"})
    simulation.set_pattern(targets_um=[[3, 3]])
    assert simulation.run(0.1).power_mw[-1] == pytest.approx(0.1, rel=0.1)
    with pytest.raises(StateError, match=r"takes no rule\. It takes PUT /pattern"):
        simulation.set_rule(name="vicsek")
    steered = Simulation(camera=SMALL, analyzer=analyzer)
    steered.run(0.1)
    assert steered.status()["policy"]["failures"] == 0
    steered.set_pattern(targets_um=[[3, 3]])
    steered.run(0.1)
    assert "gives no table of particles" in steered.status()["policy"]["last_failure"]


def test_a_goal_with_its_own_slot_gets_a_route_and_is_recorded(start, cli, lab):
    rig_file = write_rig(lab, camera=SMALL, analyzer={"type": "old.py:Analyzer"}, policy={"type": "old.py:Pulsing"})
    service = start("run", rig_file)
    with Client(service.url) as rig, rig.recording() as folder:
        rig.send_goal("pulse", {"power_mw": 0.1})
        assert service.get("/pulse") == {"power_mw": 0.1}
        rig.call("POST", "/laser/arm")
        until(lambda: service.get("/sim/truth")["beam_on"])
        rig.send_goal("pulse", None)
        until(lambda: not service.get("/sim/truth")["beam_on"])
    assert Recording(folder).events().query("kind == 'pulse'")["value"].tolist() == [None, {"power_mw": 0.1}, None]
    assert "Commands:   the same in all" in cli("compare", folder, "--rig", folder / "rig.toml").stdout


def test_the_example_has_its_goal_its_live_setting_and_forms_for_both(start, cli, page, lab):
    service = start("run", lab / "rig.toml")
    page.goto(service.url)
    with Client(service.url) as rig, rig.armed(10), rig.recording() as folder:
        for body, cause in (({"count": 0, "power_mw": 0.1}, "count"), ({"count": 9, "power_mw": 0.3}, "allow 1 mW")):
            with pytest.raises(InputError, match=cause):
                rig.set_goal(body)
        with pytest.raises(InputError, match="sigmas"):
            rig.change_settings(sigmas=-1)
        with pytest.raises(StateError, match="It takes PUT /goal"):
            rig.set_pattern([[3, 3]])
        assert rig.change_settings(sigmas=1.5)["sigmas"] == rig.change_settings(power_mw=0.5)["sigmas"] == 1.5
        expect(page.get_by_label("Sigmas")).to_have_value("1.5")
        page.get_by_label("Power Mw").fill("0.1")
        page.get_by_role("button", name="Set the goal").click()
        until(lambda: service.get("/sim/truth")["beam_on"])
        assert service.get("/goal") == {"count": 1, "power_mw": 0.1}
        until(lambda: rig.call("GET", "/recording")["frames"] > 20)
        rig.set_goal()
        until(lambda: not service.get("/sim/truth")["beam_on"])
    page.close()
    assert Recording(folder).commands()["power_mw"].max() > 0
    assert cli("compare", folder, "--rig", folder / "rig.toml").stdout.count("the same in all") == 2


def test_a_functions_values_are_plotted_regulated_and_recorded(start, cli, page, lab):
    (lab / "dimmer.py").write_text(
        "from brightness import measure\ndef f(frame): return measure(frame) | {'below': -1}"
    )
    service = start("run", write_rig(lab, camera=SMALL, analyzer={"type": "dimmer.py:f"}))
    page.goto(service.url)
    with Client(service.url) as rig, rig.armed(10), rig.recording() as folder:
        expect(page.locator(".plot", has_text="below").locator("output")).to_have_text("-1.000")
        assert until(lambda: rig.measure("mean")[0]) == pytest.approx(rig.frame().mean(), rel=0.05)
        with pytest.raises(InputError, match="It has: mean, bright, below"):
            rig.set_regulation(1.0, value="absent")
        rig.set_regulation(1e6, value="mean")
        until(lambda: service.get("/sim/truth")["beam_on"])
        expect(page.locator("#regulation-state")).to_have_text(re.compile("regulating|power limit"))
    page.close()
    assert (folder / "code/brightness.py").read_text() == (lab / "brightness.py").read_text()
    assert (cli("export", folder).returncode, cli("report", folder).returncode) == (0, 0)
    assert (pd.read_csv(folder / "csv/result-values.csv")["below"] == -1).all()
    assert "<h2>bright</h2>" in (folder / "report.html").read_text()


def test_a_labs_view_is_served_but_none_of_the_files_beside_it(start, page, lab):
    (lab / "index.js").write_text('export default () => { document.body.id = "mine"; return {}; }')
    declaration = "from pathlib import Path\nANALYSIS = Analysis(measure, view=Path(__file__).parent)"
    imports = "from brightness import measure\nfrom rtcontrol.interfaces.declarations import Analysis"
    (lab / "viewed.py").write_text(f"{imports}\n{declaration}")
    np.save(lab / "a.npy", np.zeros((5, 32, 32), np.uint8))
    service = start("replay", lab / "a.npy", "--loop", "--analysis", f"{lab}/viewed.py:ANALYSIS")
    page.goto(service.url)
    expect(page.locator("#mine")).to_be_visible()
    assert service.http.get("/dashboard/views/own/viewed.py").status_code == 404
