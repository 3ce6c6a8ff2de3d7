"""The regulate policy, on a plain plant and on the simulated pores."""

import numpy as np
import pytest
from controller_bench import Bench
from scipy.optimize import minimize
from scipy.spatial import cKDTree

from rtcontrol import InputError, Simulation, StateError
from rtcontrol.policies.regulate.request import RegulationRequest


def drive(sensor, request, plant, seconds):
    """The power at each step, when the image `level` is a function of the time and the last power."""
    bench, powers = Bench(sensor), [0.0]
    bench.regulate(**request)
    while bench.now_s < seconds - 0.015:
        powers.append(bench.step(plant(bench.now_s + 0.01, powers[-1]))[:, 2].sum())
    return np.array(powers), bench.regions[0]


def test_there_is_no_integrator_windup_at_the_limit(sensor):
    powers, _ = drive(
        sensor, {"set_point": 1, "max_power_mw": 0.5}, lambda t, power: power * (0.1 if t < 20 else 4), 22
    )
    assert (powers.max(), powers[1990], powers[-1]) == pytest.approx((0.5, 0.5, 0.25), rel=0.03)


def test_the_dose_is_bounded_and_a_missing_measurement_is_dark(sensor):
    powers, region = drive(sensor, {"set_point": 1, "max_dose_mj": 2}, lambda t, power: np.nan if 2 < t < 3 else 0, 8)
    assert (powers[190] > 0, powers[205:295].max(), powers[310] > 0) == (True, 0, True)
    assert 1.9 < powers.sum() * 0.01 <= 2
    assert region["state"] == "dose spent"


def test_light_that_lowers_a_value_brings_it_down_to_its_set_point(sensor):
    powers, _ = drive(sensor, {"set_point": 0.5, "light": "lowers"}, lambda t, power: 1 / (1 + 5 * power), 15)
    assert powers[-1] == pytest.approx(0.2, rel=0.02)


REACH = {"value": "level", "set_point": 0.5, "relative": True, "mode": "reach", "light": "lowers", "baseline_s": 1}
LEFT, RIGHT = {"corners_um": [[0, 0], [5, 5]]}, {"corners_um": [[20, 0], [25, 5]]}


def test_a_fraction_of_the_baseline_is_reached_once_and_the_light_stays_off(sensor):
    dose = [0.0]

    def clot(t, power):
        dose[0] += 0.01 * power
        return 80 * np.exp(-dose[0] / 2) if t < 7 else 80  # and then it dissolves

    powers, region = drive(sensor, REACH | {"regions": [LEFT]}, clot, 9)
    assert (powers[:100].max(), powers[110], powers[650:].max()) == (0, pytest.approx(0.9, abs=0.1), 0)
    assert (region["state"], region["baseline"]) == ("reached", pytest.approx(80))
    assert np.exp(-dose[0] / 2) == pytest.approx(0.5, abs=0.02)


def test_adding_a_region_does_not_light_one_that_is_done(sensor):
    bench = Bench(sensor)

    def run(regions, left):
        bench.regulate(**REACH, regions=regions)
        return bench.run(2, [[left, 10.0]])[:, 0]

    assert (len(run([LEFT], 10)) > 0, len(run([LEFT], 4))) == (True, 0)
    assert run([RIGHT, LEFT], 4).min() > 20
    assert [each["baseline"] for each in bench.regions] == pytest.approx([10, 10])


def test_no_light_without_a_baseline_a_region_or_a_direction(sensor):
    powers, region = drive(sensor, REACH | {"regions": [LEFT]}, lambda t, power: 0, 3)
    assert (powers.max(), region["state"]) == (0, "no baseline")
    for request, cause in ((REACH, "must be aimed"), ({"value": "flow", "set_point": 0.5}, "lowers")):
        with pytest.raises(ValueError, match=cause):
            RegulationRequest.model_validate(request)


def pores(**camera):
    return Simulation(camera={"type": "simulated-molecules", "width_px": 96, "height_px": 96} | camera)


def densities(simulation, seconds, half=None):
    """The true density in each second."""
    counts = []
    for _ in range(100 * seconds):
        simulation.step()
        x_um = simulation.world.emitting[:, 0]
        counts.append(
            len(x_um) / 9.6**2 if half is None else np.histogram(x_um, [0, 3.2, 6.4, 9.6])[0][::2] / (3.2 * 9.6)
        )
    return np.reshape(counts, (seconds, 100, -1)).mean(axis=1).squeeze()


def test_the_density_holds_while_the_unregulated_control_decays():
    sample = {"blinks": 1.5, "pores_per_um2": 10, "labelling": 1, "spontaneous_per_s": 0.002}
    held = pores(**sample)
    held.set_regulation(set_point=0.3)
    assert np.abs(densities(held, 22)[4:].reshape(-1, 2).mean(axis=1) / 0.3 - 1).max() < 0.15
    free = pores(**sample | {"spontaneous_per_s": 0.055})
    for _ in range(2):
        free.world.advance(free.world.time_s + 0.05)
    first = len(free.world.sample.emitting(0.01))
    for _ in range(220):
        free.world.advance(free.world.time_s + 0.1)
    assert len(free.world.sample.emitting(0.01)) < 0.7 * first


def test_only_the_chosen_region_is_lit_and_bad_requests_are_refused(small):
    simulation = pores(spontaneous_per_s=0.001)
    simulation.set_regulation(set_point=0.2, regions=[{"corners_um": [[0, 0], [3.2, 9.6]]}])
    inside, outside = densities(simulation, 6, half=True)[3:].mean(axis=0)
    assert (inside, outside) == (pytest.approx(0.2, rel=0.25), pytest.approx(0, abs=0.02))
    with pytest.raises(InputError, match=r"regions\[0\] does not cover"):
        simulation.set_regulation(set_point=1, regions=[{"center_um": [50, 50], "radius_um": 1}])
    with pytest.raises(StateError, match="takes no pattern"):
        simulation.set_pattern(targets_um=[[1, 1]])
    with pytest.raises(StateError, match="steer, takes no regulation"):
        small().set_regulation(set_point=1)


def test_the_pores_measure_107_nm_across_with_their_layers_50_nm_apart():
    simulation, tables = pores(spontaneous_per_s=0.03), []
    for _ in range(800):
        simulation.step()
        tables.append(simulation.result.tables["molecules"])
    found, centres = np.concatenate(tables), simulation.world.sample.centres_um
    found = found[found["error_z_um"] < 0.02]
    offsets_nm = 1000 * (
        np.column_stack([found["position_um"], found["z_um"]])
        - centres[cKDTree(centres[:, :2]).query(found["position_um"])[1]]
    )

    def surprise(guess):
        layers = (
            np.exp(-0.5 * ((offsets_nm[:, 2:] - guess[1] - [guess[0] / 2, -guess[0] / 2]) / guess[2]) ** 2) / guess[2]
        )
        return -np.log(layers.sum(axis=1) + 1e-4).sum()

    measured = 2 * np.median(np.hypot(*offsets_nm[:, :2].T)), minimize(surprise, [30, 0, 25], method="Nelder-Mead").x[0]
    print(measured, len(found))
    assert measured == pytest.approx((107, 50), abs=5)
