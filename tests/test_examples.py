"""The examples and the docs' Python, run as they are written."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from rtcontrol import Simulation


def test_the_example_rule_makes_a_carousel(root):
    simulation = Simulation(root / "examples/own_rule/rig.toml", frame_ms=40)
    simulation.set_rule(name="carousel", parameters={"radius_um": 7})
    trace = simulation.run(10)
    offsets = trace.positions_um[-1, trace.classes == "ring"] - 13.64
    np.testing.assert_allclose(np.hypot(*offsets.T), 7, atol=1)


def test_the_speed_example_measures_the_simulators_physics(start, root, tmp_path):
    (tmp_path / "rig.toml").write_text('[camera]\ntype = "simulated"\nfps = 100\nswimmers = 1\ntracers = 0')
    service = start("run", tmp_path / "rig.toml")
    service.send("POST", "/laser/arm")
    options = [
        "--url",
        str(service.http.base_url),
        "--powers-mw",
        "0.2",
        "--offsets-um",
        "0.5",
        "1",
        "--seconds",
        "1.5",
    ]
    rows = subprocess.check_output([sys.executable, root / "examples/speed_curve.py", *options], text=True).split()
    assert [float(row.split(",")[2]) for row in rows[1:]] == pytest.approx([8 * 0.55, 8 * 0.98], abs=1.4)
    assert service.get("/settings")["focus_offset_um"] is None


def test_the_simulation_page_runs(root, capsys):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", (root / "docs/simulation.md").read_text("utf-8"), re.DOTALL):
        exec(block, namespace)
    assert 100 < float(re.search(r"(\d+) nm", capsys.readouterr().out)[1]) < 160


def test_the_client_examples_run_against_the_demo(start, root, tmp_path):
    service = start("demo", "--fps", 100, "--seed", 1)

    def run(example, *arguments):
        command = [sys.executable, root / "examples" / example, *arguments]
        environment = {**os.environ, "RTCONTROL_RUNTIME_DIR": str(service.temporary), "MPLBACKEND": "agg"}
        return subprocess.check_output(command, text=True, cwd=service.temporary, env=environment)

    (tmp_path / "page.py").write_text(
        re.search(r"```python\n(.*?)```", (root / "docs/client.md").read_text("utf-8"), re.DOTALL)[1]
    )
    run(tmp_path / "page.py")
    assert float(re.search(r"(\d+) nm", run("form_pattern.py"))[1]) < 300
    assert (service.temporary / "error.png").stat().st_size > 5000
    assert service.get("/status")["laser"] == "disarmed"
    runs = re.findall(r"order (\S+), in (.+)", run("sweep_rule.py"))
    assert len(runs) == 3
    assert float(runs[0][0]) > float(runs[2][0])
    # A tracer is smaller than a swimmer, whose D is 0.08 µm²/s, by 1.09 to 0.25.
    assert float(run("analyse_recording.py", runs[2][1]).split()[2]) == pytest.approx(0.35, rel=0.25)
