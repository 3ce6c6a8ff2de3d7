"""Calibration against the simulator's hidden optics."""

import json
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from rtcontrol import InputError, Simulation, StateError
from rtcontrol.laser.calibration import BeamMap, read_calibration
from rtcontrol.laser.calibration_fit import fit_calibration
from rtcontrol.laser.multiplexer import Multiplexer
from rtcontrol.runtime.calibration import procedure
from rtcontrol.runtime.calibration.alignment_rigs import WITHOUT_FILTER, SimulatedAlignmentRig
from rtcontrol_drivers.simulated.optics import power_meter_table
from rtcontrol_drivers.simulated.settings import SimulatedSettings

PLACES_UM = np.random.default_rng(0).uniform(0.3, 27, (60, 2))


def bench(**settings):
    return SimulatedAlignmentRig(SimulatedSettings(**{"seed": 1} | WITHOUT_FILTER | settings), 0.1)


def landings(rig, calibration):
    """Where 0.2 mW aimed at each place lands, and how much arrives."""
    multiplexer, aims = Multiplexer(power_meter_table(), 1.0), BeamMap(calibration, rig.sensor)(PLACES_UM)
    return np.vstack([rig.world.optics.foci(multiplexer.scan(aim[None], np.array([0.2]), 1.0)[0]) for aim in aims])


@pytest.mark.parametrize("seed", range(4))
def test_unknown_optics_are_recovered_among_moving_particles(seed):
    rng = np.random.default_rng(seed)
    beam = {
        "rotation_deg": rng.uniform(-180, 180),
        "mirror": bool(seed % 2),
        "um_per_volt": rng.uniform(24, 90),
        "stretch": rng.uniform(0.9, 1.2),
        "quadratic": rng.uniform(-0.05, 0.05),
        "falloff": rng.uniform(0.3, 0.8),
        "delay_ms": (0, 3, 12, 35)[seed],
    }
    rig = bench(beam=beam)
    calibration = procedure.calibrate(rig, 1.0, "")
    foci = landings(rig, calibration)
    assert np.hypot(*(foci[:, :2] - PLACES_UM).T).max() / 0.0533 < 0.2
    np.testing.assert_allclose(foci[:, 2], 0.2, rtol=0.03)
    assert calibration.round_trip_ms == pytest.approx(beam["delay_ms"] + 0.5, abs=0.35)


def test_positions_from_the_user_calibrate_a_hidden_spot():
    rig, rng = bench(), np.random.default_rng(0)

    def by_eye(volts):
        position_um = rig.world.optics.foci(np.array([[*volts, 1.0]]))[0, :2]
        return position_um / 0.0533 + rng.normal(0, 0.5, 2) if rig.sensor.contains(position_um) else None

    calibration = procedure.calibrate_by_hand(by_eye, rig.sensor, 1.0, "")
    assert np.hypot(*(landings(rig, calibration)[:, :2] - PLACES_UM).T).mean() / 0.0533 < 1
    assert calibration.round_trip_ms is None


def test_a_calibration_survives_a_region_and_binning_but_not_another_camera_or_objective():
    rig = bench(swimmers=0, tracers=0)
    calibration = procedure.calibrate(rig, 1.0, "100x")
    cropped = replace(rig.sensor, width_px=100, height_px=100, corner_px=(200, 60), binning=2, pixel_size_um=0.1066)
    calibration.check_fits(cropped, "100x")
    np.testing.assert_allclose(
        BeamMap(calibration, cropped)(np.array([[10, 20]]) * 0.1066),
        BeamMap(calibration, rig.sensor)(np.array([[220.5, 100.5]]) * 0.0533),
    )
    for change, objective, cause in (
        ({"name": "other"}, "100x", "camera"),
        ({}, "60x", "objective"),
        ({"binning": 2}, "100x", "unbinned pixels"),
        ({"corner_px": (40, 0)}, "100x", "region of interest"),
    ):
        with pytest.raises(InputError, match=cause):
            calibration.check_fits(replace(rig.sensor, **change), objective)


@pytest.mark.parametrize(("leak", "cause"), [(0, "No spot was seen"), (1e5, "saturates")])
def test_an_unusable_spot_is_refused(leak, cause):
    with pytest.raises(InputError, match=cause):
        procedure.calibrate(bench(leak_snr_per_mw=leak), 1.0, "")


def test_a_bad_fit_is_refused(sensor):
    rng = np.random.default_rng(0)
    volts = rng.uniform(-1, 1, (49, 2))
    with pytest.raises(InputError, match="misses the spots"):
        fit_calibration(volts, 256 + 200 * volts + rng.normal(0, 3, (49, 2)), None, sensor, "", 1.0)
    with pytest.raises(InputError, match="hardly moves"):
        fit_calibration(volts, 256 + volts * [200, 1], None, sensor, "", 1.0)


@pytest.mark.live
def test_the_command_calibrates_checks_and_keeps_the_file_on_failure(tmp_path):
    rig, file = tmp_path / "rig.toml", tmp_path / "beam.json"

    def calibrate(camera, *options):
        rig.write_text(f'[laser]\ncalibration = "beam.json"\n[camera]\ntype = "simulated"\nfps = 100\n{camera}')
        command = [sys.executable, "-m", "rtcontrol", "calibrate", rig, *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=200, stdin=subprocess.DEVNULL)

    assert "beam.json" in calibrate("", "--check").stderr
    with pytest.raises(StateError, match="no calibration"):
        Simulation(rig)
    done = calibrate("beam.delay_ms = 10")
    assert done.returncode == 0, done.stderr
    stored = file.read_bytes()
    assert json.loads(stored).keys() >= {"format_version", "camera", "objective", "date", "residual_px"}
    assert np.hypot(*(landings(bench(), read_calibration(file))[:, :2] - PLACES_UM).T).max() / 0.0533 < 0.2
    assert read_calibration(file).round_trip_ms > 9
    assert "holds" in calibrate("", "--check").stdout
    assert "no longer holds" in calibrate("beam.rotation_deg = 9", "--check").stderr
    failed = calibrate("leak_snr_per_mw = 100000")
    assert (failed.returncode, file.read_bytes()) == (1, stored)
    assert "beam.json is unchanged" in failed.stderr


def test_a_calibration_of_format_1_opens(root):
    simulation = Simulation(laser={"calibration": str(root / "tests/stored/calibration-1.json")})
    simulation.set_pattern(spots_um=[[5, 20]], spot_power_mw=0.1)
    simulation.run(0.02)
    np.testing.assert_allclose(simulation.world.foci, [[5, 20, 0.1]], atol=0.005)
