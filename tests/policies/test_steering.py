"""The policies in lock step, with the real detector, judged on the simulator's truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtcontrol import InputError, Simulation
from rtcontrol.policies.steer.assignment import optimal
from rtcontrol.policies.steer.budget import share_by_need

SQUARE = {"shape": "grid", "count": 4, "spacing_um": 4}


def place(simulation, *positions_um):
    simulation.world.sample.positions_um[: len(positions_um)] = positions_um
    simulation.run(0.3)


def test_nine_swimmers_are_held_to_seventy_nanometres():
    simulation = Simulation(seed=3, latency_ms=4.5)
    simulation.set_pattern(shape="grid", count=9, spacing_um=5)
    assert not simulation.run(0.2).errors_um().max(axis=1).min() < 1
    assert not simulation.status()["pattern"]["settled"]
    simulation.run(4)
    assert simulation.status()["pattern"]["settled"]
    assert 0.047 < simulation.run(1.5).rms_error_um() < 0.07  # the lower figure is the floor


@pytest.mark.parametrize("latency_ms", [10, 40])
def test_the_default_holds_tighter_than_the_papers_rule_at_any_power(small, latency_ms):
    def error(policy, power):
        simulation = small(40, latency_ms=latency_ms, policy={"type": policy}, settings={"particle_power_mw": power})
        place(simulation, [7, 7])
        simulation.set_pattern(targets_um=[[7, 7]])
        simulation.run(2)
        return simulation.run(30).rms_error_um()

    baseline, power = min((error("nearest", power), power) for power in (0.03, 0.06, 0.12))
    assert error("steer", power) < baseline


def test_the_same_seed_gives_the_same_run(small):
    def run(seed):
        simulation = small(seed=seed, camera={"swimmers": 3})
        simulation.set_rule(name="vicsek")
        return simulation.run(0.5).positions_um

    assert (run(1) == run(1)).all()
    assert (run(1) != run(2)).all()


def test_each_particles_speed_is_learnt(small):
    simulation = small(camera={"swimmers": 4, "speed_spread": 0.4}, settings={"focus_offset_um": 0.93})
    simulation.set_pattern(SQUARE)
    simulation.run(12)
    sample, learnt = simulation.world.sample, simulation.status()["policy"]["speeds_um_s_per_mw"]
    for track in simulation.particles:
        true = np.hypot(*(sample.positions_um - track["position_um"]).T).argmin()
        assert learnt[str(track["id"])] == pytest.approx(sample.speeds[true], rel=0.2)


@pytest.mark.parametrize("swimmers", [2, 7])
def test_too_few_or_too_many_particles(small, swimmers):
    simulation = small(camera={"swimmers": swimmers})
    simulation.set_pattern(SQUARE)
    simulation.run(4)
    progress, held = simulation.status()["pattern"], simulation.run(1).errors_um().mean(axis=0) < 0.2
    assert held.sum() == sum(each["particle"] is not None for each in progress["targets"]) == min(swimmers, 4)
    assert progress["settled"] == (swimmers >= 4)
    assert simulation.status()["beam"]["spots"] <= min(swimmers, 4)


def test_a_stuck_particle_gives_its_target_to_another(small):
    simulation = small(camera={"swimmers": 2, "stuck": 1})
    place(simulation, [4, 4], [11, 11])
    simulation.set_pattern(targets_um=[[7, 3]])
    simulation.run(2.5)
    assert len(simulation.status()["policy"]["stuck"]) == 1
    assert simulation.run(8).rms_error_um() < 0.15  # and trying it again does not disturb the pattern


def test_a_particle_that_is_lost_and_returns_is_steered_again(small):
    simulation = small(camera={"swimmers": 4})
    simulation.set_pattern(SQUARE)
    simulation.run(3)
    simulation.world.sample.positions_um[0] = 1.2, 12.4
    simulation.run(3)
    assert simulation.status()["pattern"]["settled"]


def test_a_swimmer_avoids_obstacles(small):
    simulation = small(camera={"swimmers": 2})
    place(simulation, [2, 7], [7, 7])
    mover = simulation.particles["id"][simulation.particles["position_um"][:, 0].argmin()]
    simulation.set_pattern(targets_um=[[12, 7]], ids=[mover])
    trace = simulation.run(1.5)
    assert np.hypot(*(trace.positions_um[-1, 0] - [12, 7])) < 0.3
    assert np.hypot(*(trace.positions_um[-1, 1] - trace.positions_um[0, 1])) < 1.2


def test_a_rotating_pattern_is_followed(small):
    simulation = small(camera={"swimmers": 3})
    simulation.set_pattern(shape="circle", count=3, radius_um=4, rotation_deg_s=45)
    simulation.run(3)
    assert simulation.run(3).rms_error_um() < 0.13


@pytest.mark.parametrize("policy", ["steer", "nearest"])
def test_losing_eight_swimmers_never_heats_the_ninth(small, policy):
    simulation = small(policy={"type": policy}, settings={"particle_power_mw": 0.15})
    simulation.set_pattern(shape="grid", count=9, spacing_um=4)
    assert 0.1 < simulation.run(2).power_mw.max() < 1.02 * (0.15 if policy == "steer" else 1 / 9)


def test_fixed_spots_are_at_the_requested_positions(small):
    simulation = small()
    simulation.set_pattern(spots_um=[[3, 3], [10, 4]], spot_power_mw=0.1)
    simulation.run(0.1)
    np.testing.assert_allclose(sorted(simulation.world.foci.tolist()), [[3, 3, 0.1], [10, 4, 0.1]], atol=0.004)
    simulation.disarm()
    assert simulation.run(0.1).power_mw.max() == 0


def test_janus_particles_are_nudged_to_their_target(small):
    simulation = small(camera={"swimmers": 0, "janus": 1})
    place(simulation, [2, 2])
    simulation.set_pattern(targets_um=[[9, 9]])
    trace = simulation.run(30)
    # It starts 10 µm away, and diffuses 1.2 µm in the 2 s that it takes to turn round.
    assert np.median(trace.errors_um("janus")[750:]) < 2.5
    assert 0.02 < np.mean(trace.power_mw > 0) < 0.6


def test_assignment_does_not_flip_between_equal_choices():
    rng, targets, assigned = np.random.default_rng(0), np.array([[0.0, -2], [0, 2]]), np.array([0, 1])
    for _ in range(200):
        assigned = optimal(np.array([[-5, 0], [5, 0]]) + rng.normal(0, 0.1, (2, 2)), targets, assigned)
        assert assigned.tolist() == [0, 1]


@given(st.lists(st.floats(0, 10), min_size=1, max_size=20), st.floats(0, 2))
def test_the_budget_is_kept_and_the_furthest_come_first(distances, budget):
    distances = np.sort(distances)
    power = share_by_need(distances, np.full(len(distances), 4.0), np.full(len(distances), 0.4), budget)
    assert power.sum() == pytest.approx(min(budget, np.minimum(4 * distances, 0.4).sum()), abs=1e-3)
    assert power.sum() <= budget + 1e-12
    assert (np.diff(power) >= 0).all()


@pytest.mark.parametrize("frame_ms", [40, 100])
def test_a_hard_push_does_not_break_the_track_that_it_steers(frame_ms):
    simulation = Simulation(frame_ms=frame_ms, camera={"swimmers": 1, "tracers": 0})
    place(simulation, [3, 3])
    simulation.run(1)
    simulation.set_pattern(targets_um=[[22, 22]], ids=simulation.particles["id"])
    assert simulation.run(7).errors_um()[-1, 0] < 0.6


@pytest.mark.parametrize("targets", [[[0.2, 7]], [[7, 7], [7, 7.5]]])
def test_a_target_that_cannot_be_reached_does_not_get_full_power_indefinitely(small, targets):
    simulation = small(camera={"swimmers": len(targets)})
    simulation.set_pattern(targets_um=targets)
    simulation.run(3)
    assert simulation.run(12).power_mw.mean() < 0.17 * len(targets)  # the cap is 0.4 each


def test_a_target_beyond_the_deflectors_reach_is_refused(small):
    simulation = small(laser={"max_deflection_v": 0.3})
    simulation.set_pattern(targets_um=[[7, 7]])
    with pytest.raises(InputError, match="beyond the deflector's reach"):
        simulation.set_pattern(targets_um=[[12.5, 7]])
