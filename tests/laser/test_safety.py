"""No policy, state or delay gets light that it should not."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rtcontrol import InputError, StateError
from rtcontrol.geometry.regions import Region
from rtcontrol.interfaces.messages import Goal, Result, Spots, Stamps
from rtcontrol.laser.arming import Laser
from rtcontrol.laser.controller import Controller
from rtcontrol.laser.desired_state import DesiredState
from rtcontrol.laser.gate import apply_limits
from rtcontrol.laser.multiplexer import Multiplexer
from rtcontrol.runtime.calibration.for_rig import calibration_for
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.rig import make_rig
from rtcontrol_drivers.simulated.optics import Optics, power_meter_table
from rtcontrol_drivers.simulated.world import sensor_for

RIG = make_rig({"camera": {"type": "simulated"}})
SENSOR = sensor_for(RIG.camera.settings)
OPTICS = Optics(RIG.camera.settings.beam, SENSOR.field_um)
ARMED = DesiredState("armed", Goal(), RIG.live)


class Fixed:
    def __init__(self, spots):
        self.spots = spots

    def aim(self, goal):
        pass

    def step(self, result, now_s, sent, live):
        return self.spots

    def status(self):
        return {}


def controller(spots):
    made = Controller(Fixed(spots), SENSOR, RIG.laser, calibration_for(RIG))
    made.apply(ARMED)
    made.lease_until_s = 0.08
    made.decide(Result(Stamps(0, 0), 0.05), 0.004)
    return made


wild = st.one_of(st.floats(), st.floats(-5, 35), st.floats(0, 1))


@given(st.lists(st.tuples(wild, wild, wild), max_size=30), st.sampled_from([1, 1, 100]))
def test_whatever_a_policy_returns_the_light_stays_in_bounds(rows, repeats):
    rows = np.array(rows * repeats).reshape(-1, 3)
    volts = controller(Spots.at(rows[:, :2], rows[:, 2])).table(0.005).volts
    assert (np.abs(volts) <= 1).all()
    foci = OPTICS.foci(volts)
    assert ((foci[:, :2] > -0.02) & (foci[:, :2] < 27.31)).all()
    assert foci[:, 2].sum() <= 1.02 * RIG.live.power_mw


def test_one_spot_never_gets_more_than_the_cap():
    foci = OPTICS.foci(controller(Spots.at([[10, 10]], 50.0)).table(0.005).volts)
    np.testing.assert_allclose(foci, [[10, 10, RIG.live.particle_power_mw]], atol=0.005)


def test_light_needs_an_armed_laser_a_lease_and_a_fresh_result():
    made = controller(Spots.at([[10, 10]], 0.1))
    assert len(made.table(0.005).volts)
    assert len(made.table(0.049).volts)  # the tick keeps a slow analysis's light
    assert not len(made.table(0.051).volts)
    made.decide(Result(Stamps(1, 70_000_000), 0.05), 0.075)
    assert len(made.table(0.076).volts)
    assert not len(made.table(0.081).volts)
    made.lease_until_s = math.inf
    made.apply(replace(ARMED, laser="disarmed"))
    assert not len(made.table(0.082).volts)
    made.apply(ARMED)
    assert not len(made.table(0.083).volts)  # what was planned before the disarm does not come back


@pytest.mark.parametrize("nonsense", [None, "spots", Spots(np.zeros(3), np.zeros(2), np.zeros(0), np.zeros(0))])
def test_a_malformed_answer_blanks_the_beam_and_is_reported(nonsense):
    made = controller(nonsense)
    assert not len(made.table(0.005).volts)
    assert made.status()["policy"]["failures"] == 1


def test_a_lowered_power_holds_before_the_next_result():
    made = controller(Spots.at([[10, 10]], 0.3))
    made.apply(replace(ARMED, live=replace(RIG.live, power_mw=0.1)))
    assert OPTICS.foci(made.table(0.005).volts)[0, 2] == pytest.approx(0.1, rel=0.02)


def test_a_fault_latches_until_reset_and_arm():
    laser = Laser()
    assert laser.state == "disarmed"
    laser.arm()
    laser.trip("the camera died")
    laser.trip("a later trouble")
    laser.disarm()
    with pytest.raises(StateError, match="the camera died"):
        laser.arm()
    laser.reset()
    assert (laser.state, laser.fault) == ("disarmed", None)


@given(st.lists(st.floats(0.001, 0.08), min_size=1, max_size=9))
def test_each_spot_gets_its_power_and_spare_dwell_is_dark(powers):
    deflections = np.column_stack([np.linspace(0.1, 0.5, len(powers)), np.zeros(len(powers)), np.ones(len(powers))])
    volts, delivered = Multiplexer(power_meter_table(), 1.0).scan(deflections, np.array(powers), 1.0)
    light = np.sin(np.pi / 2 * volts[:, 2]) ** 2
    np.testing.assert_allclose(
        [light[volts[:, 0] == x].sum() / len(volts) for x in deflections[:, 0]], powers, rtol=0.01
    )
    np.testing.assert_allclose(delivered, powers)
    assert np.mean(light > 0) <= sum(powers) + len(powers) / len(volts)


def test_a_spots_dwells_are_spread_over_the_cycle():
    volts, _ = Multiplexer(power_meter_table(), 1.0).scan(np.array([[0.1, 0, 1.0]]), np.array([0.2]), 1.0)
    assert np.diff(np.flatnonzero(volts[:, 2])).max() <= 8


@pytest.mark.parametrize(
    "region",
    [
        {"center_um": [10, 10], "radius_um": 2},
        {"corners_um": [[12, 8], [8, 12]]},
        {"corners_um": [[8, 8], [14, 9], [10, 10.5], [9, 14]]},
    ],
)
def test_a_keep_out_region_gets_no_light_and_takes_no_target(small, region):
    simulation = small(laser={"keep_out": [region]})
    with pytest.raises(InputError, match=r"keep_out\[0\]"):
        simulation.set_pattern(spots_um=[[3, 3], [10, 10]], spot_power_mw=0.1)
    simulation.set_pattern(spots_um=[[12.5, 12.5]], spot_power_mw=0.1)
    assert simulation.run(0.1).power_mw[-1] > 0
    kept = apply_limits(Spots.at([[10, 10], [12.5, 12.5]], 0.1), np.zeros(2), np.full(2, 20), 1, 1, [Region(**region)])
    assert kept.positions_um.tolist() == [[12.5, 12.5]]


def test_an_uncalibrated_beam_is_refused_while_regions_are_kept_out():
    rig = make_rig({"camera": {"type": "simulated"}, "laser": {"keep_out": [{"corners_um": [[0, 0], [1, 1]]}]}})
    with pytest.raises(StateError, match="keep_out"):
        ControlState(rig, None).arming.align({}, 0)


def test_a_lease_disarms_when_it_runs_out_and_a_renewal_never_arms():
    control = ControlState(RIG, calibration_for(RIG))
    lease = {"lease": control.arming.arm({"lease_s": 1}, 0)}
    with pytest.raises(StateError, match="Another client"):
        control.arming.arm({"lease_s": 1}, 0.1)
    control.arming.arm(None, 0.2)
    control.arming.renew(lease, 0.9)
    assert [control.desired(now_s).laser for now_s in (1.8, 1.9)] == ["armed", "disarmed"]
    control.arming.arm({"lease_s": 1}, 2)
    with pytest.raises(StateError, match="has ended"):
        control.arming.renew(lease, 2.1)


def test_a_longer_exposure_is_brighter(small):
    simulation = small(camera={"snr": 50})
    peaks = []
    for exposure_ms in (1, 2):
        simulation.change_settings(exposure_ms=exposure_ms)
        simulation.run(0.02)
        peaks.append(np.percentile(simulation.frame, 99.8) - np.median(simulation.frame))
    assert peaks[1] / peaks[0] == pytest.approx(2, rel=0.1)
    with pytest.raises(InputError, match=r"range of 0\.01 to 20"):
        simulation.change_settings(exposure_ms=30)
