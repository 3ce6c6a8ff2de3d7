"""`init` and `doctor`."""

import re

import pytest

from rtcontrol import InputError
from rtcontrol.runtime.doctor.host import assess_stall
from rtcontrol.runtime.rig import read_rig


def test_the_first_rig_file_runs_as_it_is_and_is_never_overwritten(cli, tmp_path):
    path = tmp_path / "rig.toml"
    assert cli("init", path).returncode == 0
    assert read_rig(path).is_simulated
    path.write_text("mine")
    assert "already exists" in cli("init", path).stderr
    assert path.read_text() == "mine"
    assert "not valid TOML" in cli("doctor", path).stdout


@pytest.mark.parametrize(
    ("camera", "deflector"),
    [("genicam", "nidaq"), ("micromanager", "none"), ("replay", "none"), ("simulated", "simulated")],
)
def test_every_line_of_a_template_is_valid_once_it_is_uncommented(cli, tmp_path, camera, deflector):
    path = tmp_path / "rig.toml"
    cli("init", path, "--camera", camera, "--deflector", deflector)
    if camera != "simulated":
        with pytest.raises(InputError, match="required"):
            read_rig(path)
    path.write_text(
        re.sub(r"^# (?!config)([\w.]+ = [^…])", r"\1", path.read_text("utf-8"), flags=re.MULTILINE), "utf-8"
    )
    assert read_rig(path).recording.seconds == 3600


@pytest.mark.parametrize(
    ("stall_ms", "refill_ms", "lead_ms", "verdict", "text"),
    [
        (0.2, 0, 10, "ok", "lead_ms = 3"),
        (7, 0, 10, "note", "from 10 to 14"),
        (12, 0, 10, "FIX", "to 24"),
        (60, 0, 99, "FIX", "real-time"),
        (0.5, 8, 10, "ok", "lead_ms = 9"),
        (1, 16, 10, "FIX", "from 10 to 18"),
        (1, 45, 50, "FIX", "PCIe"),
    ],
)
def test_the_proposed_lead_is_twice_the_longest_stall_and_the_cards_calls(stall_ms, refill_ms, lead_ms, verdict, text):
    found, message = assess_stall(stall_ms, 5, lead_ms, refill_ms)
    assert found == verdict
    assert text in message
