"""Rig files."""

import re

import pytest
from msgspec.structs import replace

from rtcontrol import InputError
from rtcontrol.runtime.rig import read_rig

SIMULATED = '[camera]\ntype = "simulated"\n'
PLUG_INS = """
from rtcontrol.interfaces.protocols import CameraSettings, Strict
from rtcontrol_drivers.simulated.speckle import SpeckleCamera

class Derived(SpeckleCamera):
    pass

class Camera:
    Settings = CameraSettings

class Deflector:
    Settings = Strict
"""
OWN = '[camera]\ntype = "lab.py:Camera"\n'
REAL = '[deflector]\ntype = "lab.py:Deflector"\n[laser]\npower_table = [[0, 0], [1, 1]]'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SIMULATED + "fsp = 100", "camera.fsp: unknown key. The keys are: pixel_size_um"),
        (SIMULATED + "[lazer]", "lazer: unknown key"),
        (SIMULATED + "[laser]\npower = 1", "laser.power: unknown key"),
        (SIMULATED + "fps = nan", "camera.fps: Input should be a finite number"),
        (SIMULATED + "swimmers = 500", "do not fit"),
        (SIMULATED + "[settings]\npower_mw = 2", "settings.power_mw: 2 is above"),
        (SIMULATED + "[laser]\npower_table = [[0, 0], [1, 2], [2, 1]]", "must rise"),
        (SIMULATED + '[policy.rules]\nmine = "lab.py:rule"', "has no attribute 'rule'"),
        (SIMULATED + '[deflector]\ntype = "lab.py:Deflector"', "cannot drive a real deflector"),
        (SIMULATED + "[settings]\nexposure_ms = 2", "belongs under [camera]"),
        (SIMULATED + "[[laser.keep_out]]\nradius_um = 2", "either center_um and radius_um, or corners_um"),
        (SIMULATED + "exposure_ms = 1,5", "Write decimals with a point"),
        (SIMULATED + '[laser]\ncalibration = "C:\\Users\\a.json"', "Write a Windows path"),
        ("version = 2\n" + SIMULATED, "version"),
        ('[camera]\ntype = "webcam"', "'genicam', 'micromanager', 'replay', 'simulated'"),
        ("[camera]\nfps = 5", "camera.type"),
        ("", "camera: Field required"),
        ("[camera", "not valid TOML"),
        (
            '[camera]\ntype = "rtcontrol_drivers.replay:ReplayCamera"\npath = "a"\n'
            '[deflector]\ntype = "lab.py:Deflector"',
            "cannot drive a real deflector",
        ),
        *(
            (f'[camera]\ntype = "{name}"\n{REAL}', "cannot drive a real deflector")
            for name in ("rtcontrol_drivers.simulated.camera:SimulatedCamera", "lab.py:Derived")
        ),
        (OWN, "camera.pixel_size_um: Field required"),
        (OWN + 'pixel_size_um = 0.1\n[deflector]\ntype = "lab.py:Deflector"', "laser.power_table"),
    ],
)
def test_an_error_is_explained_with_its_file(tmp_path, text, cause):
    (tmp_path / "lab.py").write_text(PLUG_INS)
    (tmp_path / "rig.toml").write_text(text)
    with pytest.raises(InputError, match=rf"rig\.toml.*{re.escape(cause)}"):
        read_rig(tmp_path / "rig.toml")


def test_a_simulator_is_known_by_its_class_or_by_its_sensor(tmp_path, sensor):
    (tmp_path / "lab.py").write_text(PLUG_INS)
    (tmp_path / "rig.toml").write_text('[camera]\ntype = "lab.py:Derived"\n[deflector]\ntype = "simulated"')
    assert read_rig(tmp_path / "rig.toml").is_simulated
    (tmp_path / "rig.toml").write_text(f"{OWN}pixel_size_um = 0.1\n{REAL}")
    rig = read_rig(tmp_path / "rig.toml")
    rig.check_sensor(sensor)
    for name in ("simulated", "replay"):
        with pytest.raises(InputError, match="cannot drive a real deflector"):
            rig.check_sensor(replace(sensor, name=name))


def test_a_file_from_notepad_reads_like_any_other(tmp_path):
    (tmp_path / "rig.toml").write_bytes(f"\ufeff# 5 µm\n{SIMULATED}fps = 50\n".replace("\n", "\r\n").encode())
    assert read_rig(tmp_path / "rig.toml").camera.settings.fps == 50


def test_paths_are_relative_to_the_rig_file(tmp_path):
    (tmp_path / "rig.toml").write_text('[camera]\ntype = "replay"\npath = "a.tif"\n[analyzer]\nmodel = "my.onnx"')
    rig = read_rig(tmp_path / "rig.toml")
    assert (rig.camera.settings.path, rig.analyzer.settings.model) == (tmp_path / "a.tif", str(tmp_path / "my.onnx"))


def test_default_powers_stay_within_a_lower_limit(tmp_path):
    (tmp_path / "rig.toml").write_text(SIMULATED + "[laser]\nmax_power_mw = 0.2\nmax_particle_power_mw = 0.05")
    live = read_rig(tmp_path / "rig.toml").live
    assert (live.power_mw, live.particle_power_mw) == (0.2, 0.05)


def test_the_example_rigs_are_valid_once_their_measured_values_are_filled_in(root, tmp_path):
    assert read_rig(root / "examples/own_rule/rig.toml").is_simulated
    for path in root.glob("deploy/rigs/*.toml"):
        (tmp_path / path.name).write_text(re.sub(r"# (\w+ = )", r"\1", path.read_text()))
        assert read_rig(tmp_path / path.name).needs_token == (
            path.stem not in ("simulated", "harder", "large", "realistic")
        )
