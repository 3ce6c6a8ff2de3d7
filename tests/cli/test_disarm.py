"""`rtcontrol disarm` against a procedure that turns the light on by itself."""

import subprocess
import sys
import time

import pytest
from running_service import until, write_rig

# Notes the time of each table that carries light.
PHOTODIODE = """
from pathlib import Path
from rtcontrol_drivers.simulated.deflector import SimulatedDeflector

class Deflector(SimulatedDeflector):
    def write(self, table):
        super().write(table)
        if len(table.volts):
            with Path(__file__).with_name("lit").open("a") as file:
                print(table.written_ns / 1e9, file=file)
"""


@pytest.mark.parametrize("options", [[], ["--manual"]], ids=["by camera", "at the prompt"])
def test_a_disarm_ends_a_calibration_permanently(tmp_path, cli, options):
    (tmp_path / "lab.py").write_text(PHOTODIODE)
    rig = write_rig(
        tmp_path,
        camera={"type": "simulated", "fps": 25, "width_px": 128, "height_px": 128, "swimmers": 0, "tracers": 0},
        deflector={"type": "lab.py:Deflector"},
        laser={"power_table": [[0, 0], [1, 1]], "calibration": "beam.json"},
    )
    command = [sys.executable, "-m", "rtcontrol", "calibrate", rig, *options]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as calibrating:
        try:
            until((tmp_path / "lit").exists, 120)
            assert "disarmed" in cli("disarm").stdout
            disarmed_s = time.perf_counter()
            assert calibrating.wait(20) == 1
        finally:
            calibrating.kill()
        assert calibrating.stderr.read() == "Error: Calibration stopped, because the laser was disarmed.\n"
    assert max(map(float, (tmp_path / "lit").read_text().split())) < disarmed_s + 0.08
    assert not (tmp_path / "beam.json").exists()
