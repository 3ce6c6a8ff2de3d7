"""The dose belongs to the sample: no request and no restart gets more light onto it than the limit."""

import shutil

import numpy as np
import pytest
from controller_bench import Bench, inside

from rtcontrol import Recording
from rtcontrol.interfaces.state import capture, restore

LEFT, RIGHT = {"corners_um": [[1, 1], [6, 6]]}, {"corners_um": [[20, 1], [25, 6]]}
HOLD = {"set_point": 1, "response_s": 0.05, "max_dose_mj": 1, "regions": [LEFT]}
REACH = {"set_point": 0.5, "relative": True, "mode": "reach", "light": "lowers", "baseline_s": 0.1, "response_s": 0.05}


def edit_another_region(bench, n):
    bench.regulate(**HOLD | {"regions": [LEFT, {"center_um": [20, 20], "radius_um": 2 + n / 100}]})


def stop_then_hold(bench, n):
    if n % 15 == 0:
        bench.regulate()
        bench.regulate(**HOLD)


def change_the_value(bench, n):
    bench.regulate(**HOLD, value=("level", "other")[n // 15 % 2])


def list_it_twice(bench, n):
    bench.regulate(**HOLD | {"regions": [LEFT, LEFT]})


def draw_it_again(bench, n):
    bench.regulate(**HOLD | {"regions": [{"corners_um": [[6 + n // 15 / 100, 6], [1, 1]]}]})


def restart(bench, n):
    if n % 15 == 14:
        bench.now_s += 0.3  # the last table shines on until the dead-man timer ends it
        bench.restart()


@pytest.mark.parametrize(
    "meddle", [edit_another_region, stop_then_hold, change_the_value, list_it_twice, draw_it_again, restart]
)
def test_the_limit_holds_and_the_reported_dose_equals_the_delivered_dose(sensor, meddle):
    bench = Bench(sensor)
    bench.regulate(**HOLD)
    for n in range(105):
        meddle(bench, n)
        bench.run(0.04)
    assert 0.93 < bench.meter.dose_mj(LEFT) < 1.01
    assert bench.regions[0]["dose_mj"] == pytest.approx(bench.meter.dose_mj(LEFT), rel=0.01)


def test_a_regions_dose_limit_also_stops_an_overlapping_region(sensor):
    bench, wide = Bench(sensor), {"corners_um": [[1, 1], [25, 6]]}
    bench.regulate(**HOLD)
    bench.run(1.5)
    bench.regulate(**HOLD | {"regions": [LEFT, wide], "max_dose_mj": 0.9})
    assert [each["state"] for each in bench.regions] == ["dose spent"] * 2
    bench.regulate(**HOLD | {"regions": [RIGHT, wide], "max_dose_mj": 2})
    bench.run(3)
    assert 1.9 < bench.meter.dose_mj(wide) < 2.02


def test_time_left_is_accurate_and_a_reached_limit_is_reported_until_a_new_sample(sensor):
    bench = Bench(sensor)
    bench.regulate(**HOLD, max_power_mw=0.5)
    bench.run(0.5)
    left_s = bench.regions[0]["time_left_s"]
    assert (len(bench.run(left_s - 0.08)) > 0, bench.controller.status()["trouble"]) == (True, None)
    assert len(bench.run(0.08)) == 0
    bench.regulate(**HOLD | {"regions": [RIGHT, LEFT]})
    assert "1 mJ is spent in regions[1]," in bench.controller.status()["trouble"]
    bench.regulate(**HOLD)
    bench.run(0.1)
    status = bench.controller.status()
    assert (status["beam"]["dark_because"], bench.regions[0]["time_left_s"]) == ("the dose limit is spent", 0)
    bench.control.new_sample()
    bench.apply()
    assert (bench.regions[0]["dose_mj"], bench.controller.status()["trouble"]) == (0, None)
    assert len(bench.run(0.2)) > 0


def test_a_lowered_limit_holds_before_the_next_result_and_a_stop_does_not_lift_it(sensor):
    bench = Bench(sensor)
    bench.regulate(**HOLD)
    bench.run(0.8)
    bench.regulate(**HOLD | {"max_dose_mj": 0.1})
    assert len(bench.meter.foci) == 0
    bench.regulate(**HOLD)
    while bench.regions[0]["dose_mj"] < 0.935:
        bench.step(0)
    bench.regulate()
    assert len(bench.controller.table(bench.now_s + 0.03).volts) == 0


def test_a_beam_that_is_not_deflected_has_one_dose_wherever_the_region_is(sensor):
    bench = Bench(sensor, deflects=False)
    for region in (LEFT, RIGHT):
        bench.regulate(**HOLD | {"regions": [region]})
        bench.run(1.5)
    assert 0.93 < bench.meter.dose_mj() < 1.01


def test_the_light_of_an_alignment_counts_where_it_falls(sensor):
    bench = Bench(sensor)
    bench.control.arming.disarm(0)
    bench.control.arming.align({"raster_v": 1, "raster_points": 7}, 0)
    bench.regulate(**HOLD | {"regions": [half := {"corners_um": [[0, 0], [12, 27]]}]})
    bench.run(1)
    assert bench.regions[0]["dose_mj"] == pytest.approx(bench.meter.dose_mj(half), rel=0.25)
    assert 0 < bench.regions[0]["dose_mj"] < 0.05


def test_other_policies_are_counted_and_have_no_limit(small):
    simulation = small()
    simulation.set_pattern(spots_um=[[3, 3]], spot_power_mw=0.2)
    fallen_mj = simulation.run(1).power_mw.sum() * 0.02
    assert simulation.status()["beam"]["dose_mj"] == pytest.approx(fallen_mj, abs=0.005)
    assert (fallen_mj > 0.18, simulation.controller.dose_limits) == (True, None)
    simulation.new_sample()
    assert simulation.status()["beam"]["dose_mj"] == 0


def clotted(sensor):
    bench = Bench(sensor)
    bench.regulate(**REACH, regions=[LEFT])
    assert (len(bench.run(0.3, 10)) > 0, len(bench.run(0.3, 4))) == (True, 0)
    return bench


@pytest.mark.parametrize(
    "change",
    [
        {"set_point": 0.2},
        {"value": "other"},
        {"relative": False},
        {"regions": [{"corners_um": [[0.8, 1.1], [6.1, 6]]}]},
        {"regions": [{"corners_um": [[1, 1], [26, 6]]}]},
    ],
)
def test_a_vessel_that_has_reached_its_set_point_is_not_lit_again(sensor, change):
    bench = clotted(sensor)
    dose_mj = bench.meter.dose_mj(LEFT)
    for between in (lambda: None, bench.regulate, bench.restart):
        between()
        bench.regulate(**REACH | {"regions": [LEFT]} | change)
        bench.run(0.4, 9)
    assert bench.meter.dose_mj(LEFT) == dose_mj
    bench.control.new_sample()
    bench.apply()
    assert inside(bench.run(0.4, 9), LEFT).any()


def test_a_set_point_that_was_met_without_light_can_be_corrected(sensor):
    bench = Bench(sensor)
    bench.regulate(**REACH | {"set_point": 3}, regions=[LEFT])
    assert (len(bench.run(0.3, 10)), bench.regions[0]["state"]) == (0, "reached")
    bench.regulate(**REACH, regions=[LEFT])
    assert len(bench.run(0.1, 10)) > 0


def test_the_baseline_is_that_of_the_untreated_sample(sensor):
    bench = Bench(sensor)
    bench.regulate(**REACH, regions=[LEFT])
    bench.run(0.3, 10)
    bench.regulate()
    bench.restart()
    bench.regulate(**REACH, regions=[RIGHT, {"corners_um": LEFT["corners_um"][::-1]}])
    bench.run(0.3, 7)
    assert [each["baseline"] for each in bench.regions] == pytest.approx([7, 10])
    bench.control.new_sample()
    bench.apply()
    bench.run(0.3, 6)
    assert [each["baseline"] for each in bench.regions] == pytest.approx([6, 6])


def test_the_controllers_stored_state_includes_the_sample_history(sensor):
    first, second = clotted(sensor), Bench(sensor)
    first.regulate(**HOLD | {"regions": [RIGHT]})
    first.run(0.6)
    second.now_s = first.now_s
    second.regulate(**HOLD | {"regions": [RIGHT]})
    restore(capture(first.controller), second.controller)
    for _ in range(80):
        np.testing.assert_array_equal(first.step(0), second.step(0))
    np.testing.assert_array_equal(first.memory, second.memory)


def test_a_recording_from_before_the_dose_map_runs_again_with_its_doses(root, cli, tmp_path):
    path = shutil.copytree(root / "tests/stored/recording-1-regulated", tmp_path / "recording")
    assert Recording(path).commands()["x_um"].min() > 3
    # It was stopped 20 µJ short of its limit, which now pays for two more tables. Without its dose, all steps differ.
    assert "Commands:   2 of 34 steps differ" in cli("compare", path).stdout
