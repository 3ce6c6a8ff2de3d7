"""No policy, state or delay gets light that it should not."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rtcontrol import StateError
from rtcontrol.control.controller import Controller
from rtcontrol.control.intent import Intent
from rtcontrol.control.laser import Laser
from rtcontrol.control.multiplexer import Multiplexer
from rtcontrol.interfaces.messages import Goal, Result, Spots, Stamps
from rtcontrol.pipeline.outfit import calibration_for
from rtcontrol.pipeline.rig import make_rig
from rtcontrol_drivers.simulated.optics import Optics, power_meter_table
from rtcontrol_drivers.simulated.world import sensor_for

RIG = make_rig({"camera": {"type": "simulated"}})
SENSOR = sensor_for(RIG.camera.settings)
OPTICS = Optics(RIG.camera.settings.beam, SENSOR.field_um)
ARMED = Intent("armed", Goal(), RIG.live)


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
    made.obey(ARMED)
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
    made.obey(replace(ARMED, laser="disarmed"))
    assert not len(made.table(0.082).volts)
    made.obey(ARMED)
    assert not len(made.table(0.083).volts)  # what was planned before the disarm does not come back


@pytest.mark.parametrize("nonsense", [None, "spots", Spots(np.zeros(3), np.zeros(2), np.zeros(0), np.zeros(0))])
def test_a_malformed_answer_blanks_the_beam_and_is_reported(nonsense):
    made = controller(nonsense)
    assert not len(made.table(0.005).volts)
    assert made.status()["policy"]["failures"] == 1


def test_a_lowered_power_holds_before_the_next_result():
    made = controller(Spots.at([[10, 10]], 0.3))
    made.obey(replace(ARMED, live=replace(RIG.live, power_mw=0.1)))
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
