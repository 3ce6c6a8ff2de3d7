"""Slow cards at the default lead, through nidaqmx's path for a local card, on a simulated clock."""

import contextlib
import gc
import math

import fake_daq
import fake_daq_library
import numpy as np
import pytest

from rtcontrol import InputError
from rtcontrol.interfaces.messages import ScanTable
from rtcontrol_drivers.nidaq import card, feeder
from rtcontrol_drivers.nidaq.settings import NiDaqSettings

LIT, DARK = np.tile([0.2, 0.1, 0.5], (40, 1)), np.zeros((0, 3))
WIRES = {"device": "Dev1", "amplitude": "ao2", "gate": "port0/line0", "interlock": "port0/line1"}
XY = {"x": "ao0", "y": "ao1", "beam_diameter_mm": 1.6}
SLOW_CARDS = {
    "every call": {"call_s": 0.002},
    "the watchdog's start": {"watchdog_start_s": 0.010},
    "a commit": {"commit_s": 0.060},
    "the bus": {"transfer_s": 0.005},
    "several": {"call_s": 0.002, "watchdog_start_s": 0.010, "commit_s": 0.060},
}


class Clock:
    def __init__(self):
        self.now_s = 1000.0

    def perf_counter(self):
        self.now_s += 1e-6
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds


@pytest.fixture
def clock(monkeypatch):
    simulated = Clock()
    for module in (fake_daq, card, feeder):
        monkeypatch.setattr(module, "time", simulated)
    return simulated


@pytest.fixture
def slow(clock, monkeypatch):
    daq = fake_daq.FakeDaq()
    fake_daq_library.install(daq, monkeypatch)
    return daq


def opened(**settings):
    return contextlib.closing(feeder.Feeder(NiDaqSettings(**WIRES, **settings)))


def serve(driver, clock, volts, seconds):
    until_s = clock.now_s + seconds
    while clock.now_s < until_s:
        driver.table = ScanTable(volts, 10e-6, round(1e9 * clock.now_s))
        clock.sleep(driver.serve())


@pytest.mark.parametrize("wires", [XY, {}], ids=["xy", "power"])
@pytest.mark.parametrize("times", SLOW_CARDS.values(), ids=SLOW_CARDS)
def test_a_slow_card_lights_and_goes_dark_at_the_default_lead_without_an_underflow(slow, clock, times, wires):
    vars(slow).update(times)
    with opened(**wires) as driver:
        for _ in range(2):
            serve(driver, clock, LIT, 0.2)
            assert slow.is_lit()
            dark_s = clock.now_s
            serve(driver, clock, DARK, 0.1)
            assert slow.last_lit_s() < dark_s + 0.003
        assert (slow.underflows, slow.expired, driver.restarts) == (0, False, 0)
        assert slow.longest_lead_s < 0.011
    assert (slow.gate, slow.held[-1], slow.tasks) == (False, 0, {})


@pytest.mark.parametrize("volts", [LIT, DARK], ids=["armed", "disarmed"])
@pytest.mark.parametrize("times", [{"call_s": 0.005}, {"watchdog_reset_s": 0.012}, {"watchdog_reset_s": 0.2}])
def test_a_card_that_cannot_keep_the_lead_is_an_error_within_seconds(slow, clock, times, volts):
    vars(slow).update(times)
    with pytest.raises(InputError, match=r"cannot keep a lead of 10 ms.* calls take \d+"), opened(**XY) as driver:
        serve(driver, clock, volts, 3)
    assert slow.last_lit_s() == -math.inf


@pytest.mark.parametrize("times", [{"call_s": 0.005}, {"call_s": 0.001, "watchdog_reset_s": 0.010}])
def test_the_measured_time_for_a_refill_is_a_lead_that_the_card_can_keep(slow, clock, times):
    vars(slow).update(times)
    with opened(**XY, lead_ms=50) as driver:
        serve(driver, clock, DARK, 0.3)
    assert driver.card.refill_s == pytest.approx(4 * slow.call_s + slow.watchdog_reset_s, abs=1e-4)
    with opened(**XY, lead_ms=1000 * driver.card.refill_s + 1) as driver:
        for volts in (LIT, DARK, LIT):
            serve(driver, clock, volts, 0.2)
        assert slow.is_lit()
        assert driver.restarts == 0


def test_stalls_with_the_laser_off_are_no_fault_however_many_there_are(slow, clock):
    with opened() as driver:
        for _ in range(15):
            serve(driver, clock, DARK, 0.1)
            clock.sleep(0.08)
        serve(driver, clock, LIT, 0.05)
        assert slow.is_lit()
        assert driver.restarts == 15


def test_a_host_that_is_too_busy_for_a_second_with_the_laser_off_is_no_fault(slow, clock):
    with opened() as driver:
        serve(driver, clock, DARK, 3)
        slow.call_s = 0.005
        serve(driver, clock, DARK, 1.5)
        slow.call_s = 0.0
        serve(driver, clock, DARK, 0.1)
        serve(driver, clock, LIT, 0.05)
        assert (slow.is_lit(), driver.restarts > 10) == (True, True)


@pytest.mark.parametrize("error", [-1e-2, 1e-2])
def test_the_lead_follows_the_cards_clock_and_not_the_hosts(slow, clock, error):
    with opened() as driver:
        driver.card.rate *= 1 + error  # a hundred times as wrong as a crystal
        serve(driver, clock, LIT, 1.5)
        assert (slow.underflows, slow.is_lit()) == (0, True)
        assert slow.longest_lead_s < 0.011


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:Task of name")
def test_if_the_watchdog_ends_with_its_process_the_next_start_ends_the_light(slow, clock):
    killed = feeder.Feeder(NiDaqSettings(**WIRES))
    serve(killed, clock, LIT, 0.05)
    slow.end_local_process()
    clock.sleep(1)
    assert slow.is_lit()
    slow.commit_s, began_s = 0.06, clock.now_s
    with opened():
        assert slow.last_lit_s() < began_s + 0.07 < clock.now_s
    del killed
    gc.collect()
