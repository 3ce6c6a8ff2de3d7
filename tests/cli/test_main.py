"""The top level of the command line."""

import subprocess
import sys
from importlib.metadata import version


def test_version(cli):
    done = cli("--version")
    assert (done.returncode, done.stdout) == (0, f"rtcontrol {version('rtcontrol')}\n")


def test_help_lists_core_and_plug_in_commands_without_slow_imports():
    command = [sys.executable, "-X", "importtime", "-m", "rtcontrol", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert {"disarm", "analyse", "track", "flow-calibrate"} <= set(done.stdout.split())
    assert not {"numpy", "pydantic", "rich", "zmq"} & set(done.stderr.split())


def test_a_command_after_a_double_dash_still_runs(cli):
    assert "No rtcontrol service" in cli("--", "disarm").stderr
