"""The real nidaqmx client, against a fake card."""

import contextlib
import gc
import json
import re
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running_service import until

from rtcontrol import InputError
from rtcontrol.interfaces.messages import Goal, Result, ScanTable, Spots, Stamps
from rtcontrol.laser.controller import Controller
from rtcontrol.laser.desired_state import DesiredState
from rtcontrol.runtime.calibration.for_rig import calibration_for
from rtcontrol.runtime.rig import make_rig
from rtcontrol_drivers.nidaq import waveform
from rtcontrol_drivers.nidaq.deflector import NiDaqDeflector
from rtcontrol_drivers.nidaq.settings import NiDaqSettings
from rtcontrol_drivers.simulated.optics import Optics
from rtcontrol_drivers.simulated.world import sensor_for

TWO_SPOTS = np.array([[0.2, 0.1, 0.5], [-0.3, 0.4, 0.7], [0, 0, 0]] * 30)
WIRES = {"device": "Dev1", "amplitude": "ao2", "gate": "port0/line0"}
RIG = make_rig({"camera": {"type": "simulated"}, "laser": {"keep_out": [{"center_um": [14, 14], "radius_um": 4}]}})
SENSOR = sensor_for(RIG.camera.settings)


def opened(daq, **changes):
    table = daq.table(**changes)
    del table["type"]
    return contextlib.closing(NiDaqDeflector(NiDaqSettings(**table), {}))


def feed(deflector, condition, volts=TWO_SPOTS):
    until(lambda: deflector.write(ScanTable(volts, 10e-6, time.perf_counter_ns())) or condition(), pause=0.004)


def test_whole_cycles_are_output_blanked_at_every_jump_within_a_bounded_lead(daq):
    with opened(daq, center_v=[5, 4]) as deflector:
        feed(deflector, lambda: sum(each[2].any() for each in list(daq.writes)) > 20)
        assert 0.01 < deflector.lead_s < 0.1
    lit = [each for each in daq.writes if each[2].any()]
    assert {each.shape[1] % (90 * 4 + 1) for each in lit} == {0}
    x, y, amplitude = np.concatenate(daq.writes, axis=1)
    jumps = np.flatnonzero((np.diff(x) != 0) | (np.diff(y) != 0)) + 1
    assert len(jumps) > 1000
    assert not amplitude[jumps].any()
    assert set(zip(x[amplitude > 0], y[amplitude > 0], strict=True)) == {(5.2, 4.1), (4.7, 4.4)}
    assert daq.longest_lead_s < 0.040 + 0.002
    assert (daq.held[2], daq.gate, daq.tasks) == (0, False, {})


@given(st.floats(0.1, 20), st.floats(1e5, 3e6))
def test_blanking_covers_the_acoustic_transit_time_at_a_supported_rate(diameter_mm, fastest):
    settings = NiDaqSettings(**WIRES, x="ao0", y="ao1", beam_diameter_mm=diameter_mm)
    rate = waveform.wanted_rate(settings, fastest)
    timing = waveform.scanning(settings, rate)
    assert rate <= fastest
    assert 0.98 * 1.5e-6 * diameter_mm <= timing.blank_samples / rate < 1.5e-6 * diameter_mm + 1 / rate
    with pytest.raises(InputError, match="shortest dwell"):
        timing.check(1.4 * timing.blank_samples / rate)
    assert timing.duty(2 * timing.blank_samples / rate) == 0.5


def test_an_underflow_with_the_laser_on_is_an_error_and_closes_the_gate(daq):
    with opened(daq) as deflector:
        daq.starve()  # in the dark nothing is lost, so it carries on
        until(lambda: daq._outputs.running)  # light before the restart would make this underflow an error too
        feed(deflector, daq.is_lit)
        daq.starve()
        with pytest.raises(InputError, match=r"underflow -200290.*lead_ms"):
            feed(deflector, lambda: False)
        until(lambda: not daq.gate)


def test_an_expired_watchdog_is_cleared_when_opening_and_with_the_laser_off(daq):
    daq.expired = True  # as a killed controller leaves it
    with opened(daq, interlock="port0/line1") as deflector:
        daq.expired = True  # between the driver's look at it and its reset
        until(lambda: not daq.expired)
        feed(deflector, daq.is_lit)


def test_a_brief_opening_of_the_interlock_is_dark_until_it_is_reported(daq):
    with opened(daq, interlock="port0/line1") as deflector:
        feed(deflector, daq.is_lit)
        daq.interlock_closed = False
        feed(deflector, lambda: not daq.gate)
        daq.interlock_closed, closed_s = True, time.perf_counter()
        feed(deflector, lambda: time.perf_counter() > closed_s + 0.2)
        assert daq.last_lit_s() < closed_s
        assert [deflector.interlock_opened(), deflector.interlock_opened()] == [True, False]
        feed(deflector, daq.is_lit)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"device": "Dev2"}, "no card Dev2. The cards are: Dev1"),
        ({"x": "ao7"}, "Dev1 has no ao7. It has: ao0, ao1, ao2, ao3"),
        ({"gate": "port3/line0"}, "It has: port0/line0"),
        ({"gate": None}, "deflector.gate: Field required"),
        ({"y": None}, "go together"),
        ({"y": "ao0"}, "named twice"),
        ({"range_v": [0, 10]}, "must hold center_v"),
    ],
)
def test_a_wiring_error_is_explained(daq, viky, changes, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        laser = {"power_table": [[0, 0], [1, 1]]}
        make_rig({"camera": viky, "deflector": daq.table(**changes), "laser": laser}).deflector.build({})
    assert daq.tasks == {}


class Fixed:
    def __init__(self, spots):
        self.step, self.aim = lambda *_: spots, lambda goal: None


def samples_for(spots, settings, rig=RIG):
    rate = waveform.wanted_rate(settings, 1.54e6)
    timing = waveform.scanning(settings, rate)
    controller = Controller(Fixed(spots), SENSOR, rig.laser, calibration_for(rig), timing)
    controller.apply(DesiredState("armed", Goal(), rig.live))
    controller.lease_until_s = 1
    controller.decide(Result(Stamps(0, 0), 1), 0)
    return waveform.cycle(controller.table(0), settings, timing, rate), controller.sent[-1].spots


wild = st.one_of(st.floats(), st.floats(-5, 35), st.floats(0, 1))


@given(st.lists(st.tuples(wild, wild, wild), max_size=30), st.sampled_from([1, 1, 100]))
def test_no_policy_output_puts_a_sample_out_of_range_or_light_where_it_is_kept_out(rows, repeats):
    rows = np.array(rows * repeats).reshape(-1, 3)
    settings = NiDaqSettings(**WIRES, x="ao0", y="ao1", beam_diameter_mm=2, center_v=(5, 5))
    samples, _ = samples_for(Spots.at(rows[:, :2], rows[:, 2]), settings)
    assert (samples.dtype, samples.flags.c_contiguous) == (np.float64, True)  # the local driver takes nothing else
    assert (np.abs(samples[:2] - 5) <= 1).all()
    assert ((samples[2] >= 0) & (samples[2] <= 1)).all()
    foci = Optics(RIG.camera.settings.beam, SENSOR.field_um).foci(samples.T - (5, 5, 0))
    assert (np.hypot(*(foci[:, :2] - 14).T) > 3.98).all()
    assert foci[:, 2].sum() <= 1.02 * RIG.live.power_mw


def test_the_power_at_the_sample_compensates_for_the_blanking():
    settings = NiDaqSettings(**WIRES, x="ao0", y="ao1", beam_diameter_mm=2)
    samples, sent = samples_for(Spots.at([[5, 5], [20, 8]], [0.1, 0.2]), settings)
    foci = Optics(RIG.camera.settings.beam, SENSOR.field_um).foci(samples.T.copy())
    light = [foci[np.hypot(*(foci[:, :2] - spot).T) < 0.1, 2].sum() for spot in sent.positions_um]
    np.testing.assert_allclose([light, sent.power_mw], [[0.1, 0.2]] * 2, rtol=0.02)


def test_an_undeflected_laser_gets_the_spots_power_steadily():
    rig = make_rig({"camera": {"type": "simulated"}, "laser": {"power_table": [[0, 0], [2, 1]]}})
    samples, _ = samples_for(Spots.at([[5, 5], [20, 8], [np.nan, 0]], 0.15), NiDaqSettings(**WIRES), rig)
    assert samples.shape[0] == 1
    np.testing.assert_allclose(samples, 0.6)
    with pytest.raises(InputError, match="cannot avoid"):
        samples_for(Spots.none(), NiDaqSettings(**WIRES))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:Task of name")
@pytest.mark.parametrize(
    "failing", [["ControlWatchdogTask"], ["ControlWatchdogTask", "WriteDigitalLines", "WriteAnalogF64"]]
)
def test_a_card_that_fails_with_the_laser_on_ends_dark(daq, failing):
    with opened(daq, x=None, y=None, beam_diameter_mm=None) as deflector:
        feed(deflector, daq.is_lit)
        daq.failing, failed_s = failing, time.perf_counter()
        with pytest.raises(InputError):
            feed(deflector, lambda: False)
    time.sleep(0.2)
    assert daq.last_lit_s() < failed_s + 0.1
    del deflector
    gc.collect()


def test_a_stall_with_the_laser_on_is_an_error_though_the_table_is_stale_by_then(daq, monkeypatch):
    with opened(daq) as deflector:
        feed(deflector, daq.is_lit)
        with monkeypatch.context() as patch:
            patch.setattr(deflector._new_table, "wait", lambda _: time.sleep(0.2))
            time.sleep(0.1)
        time.sleep(0.25)
        with pytest.raises(InputError, match="stalled"):
            feed(deflector, daq.is_lit)


def test_cancelled_samples_are_not_emitted_when_the_gate_reopens(daq):
    with opened(daq, x=None, y=None, beam_diameter_mm=None, lead_ms=50) as deflector:
        feed(deflector, daq.is_lit, np.array([[0, 0, 1.0]]))
        feed(deflector, lambda: not daq.gate, np.zeros((0, 3)))
        feed(deflector, lambda: daq.gate and daq.is_lit(), np.array([[0, 0, 0.1]]))
        assert daq.held.tolist() == [0.1]


def test_a_calibration_holds_only_for_its_wiring(daq, viky, root, tmp_path):
    def rig(**changes):
        laser = {"power_table": [[0, 0], [1, 1]], "calibration": tmp_path / "a.json"}
        return make_rig({"camera": viky, "deflector": daq.table(**changes), "laser": laser})

    stored = json.loads((root / "tests/stored/calibration-1.json").read_text())
    (tmp_path / "a.json").write_text(json.dumps(stored | {"format_version": 2, "wiring": rig().wiring}))
    assert calibration_for(rig(interlock="port0/line1"))
    for changes in ({"x": "ao1", "y": "ao0"}, {"center_v": [1, 0]}, {"lead_ms": 5}):
        with pytest.raises(InputError, match="rtcontrol calibrate"):
            calibration_for(rig(**changes))
