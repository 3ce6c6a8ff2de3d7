"""Interaction rules, in the closed loop and against their definitions."""

import numpy as np
import pytest

from rtcontrol import InputError, Simulation, Swarm
from rtcontrol.interfaces import particle_table
from rtcontrol.policies.steer import rules


def swarm_at(*positions_um):
    swarm = Swarm((30.0, 30.0), 0)
    advance(swarm, 0.0, range(len(positions_um)), positions_um)
    return swarm


def advance(swarm, time_s, ids, positions_um):
    table = np.ones(len(positions_um), particle_table.columns(["ring"]))
    table["id"] = ids
    swarm.advance(time_s, table, np.array(positions_um, float))


def test_vicsek_order_falls_with_noise():
    def order(noise):
        simulation = Simulation(frame_ms=50, camera={"swimmers": 12, "tracers": 0})
        simulation.set_rule(name="vicsek", parameters={"noise": noise, "radius_um": 40, "speed_um_s": 2.5})
        steps = np.diff(simulation.run(15).positions_um[20::4], axis=0)
        return np.linalg.norm((steps / np.linalg.norm(steps, axis=2, keepdims=True)).mean(axis=1), axis=1).mean()

    calm, noisy = order(0), order(1.0)
    assert calm > 0.7
    assert noisy < 0.35


@pytest.mark.parametrize(("delay_s", "orbits"), [(0.3, False), (1.7, True)])
def test_delayed_attraction_orbits_past_its_threshold(small, delay_s, orbits):
    simulation = small(40)
    simulation.set_rule(name="delayed_attraction", parameters={"delay_s": delay_s})  # the threshold is 1.1 s
    simulation.run(15)
    x, y = (simulation.run(15).positions_um[:, 0] - 6.82).T
    turned = np.unwrap(np.arctan2(y, x))
    assert (abs(turned[-1] - turned[0]) / 15 > 0.6) if orbits else (abs(turned[-1] - turned[0]) / 15 < 0.15)


@pytest.mark.parametrize("swimmers", [1, 9])
def test_a_constant_speed_does_not_depend_on_the_number_of_particles(swimmers):
    simulation = Simulation(
        frame_ms=40, camera={"swimmers": swimmers, "tracers": 0, "speed_spread": 0.2, "diffusion_um2_s": 0.01},
        policy={"rules": {"right": lambda swarm: np.tile([7.0, 0], (len(swarm), 1))}},
    )  # fmt: skip
    simulation.world.sample.positions_um[:] = [[3, 2 + 2.9 * n] for n in range(swimmers)]
    simulation.set_rule(name="right", constant_speed_um_s=2.5)
    simulation.run(3)
    path = simulation.run(4).positions_um
    np.testing.assert_allclose((path[-1, :, 0] - path[0, :, 0]) / 3.96, 2.5, rtol=0.12)


def test_a_reflecting_boundary_keeps_particles_moving_inside(small):
    simulation = small(40)
    simulation.set_rule(name="vicsek", parameters={"noise": 0, "speed_um_s": 5})
    path = simulation.run(20).positions_um[:, 0]
    assert 1.4 < path[50:].min() < path[50:].max() < 13.64 - 1.4
    assert np.median(np.hypot(*np.diff(path[::5], axis=0).T)) / 0.2 == pytest.approx(5, rel=0.15)


def test_outside_velocities_expire(small):
    simulation = small()
    simulation.world.sample.positions_um[0] = 3, 7
    simulation.run(0.2)
    simulation.set_velocities({int(simulation.particles["id"][0]): np.array([6, 0])}, expires_s=1)
    trace = simulation.run(1.5)
    assert trace.positions_um[-1, 0, 0] - trace.positions_um[0, 0, 0] == pytest.approx(6, abs=1.2)
    assert trace.power_mw[53:].max() == 0


def test_perception_counts_only_what_lies_in_the_cone():
    swarm = swarm_at([10, 10], [12, 10])
    swarm.headings_rad[:] = 0
    just_below, just_above = (
        rules.visual_perception(swarm, threshold_per_um=factor / (4 * np.pi)) for factor in (0.99, 1.01)
    )
    assert just_below.tolist() == [[2, 0], [0, 0]]
    assert not just_above.any()


def test_quorum_sensing_stops_crowded_particles_but_not_isolated_ones():
    velocities = rules.quorum_sensing(swarm_at([5, 5], [7, 5], [6, 6.8], [25, 25]))
    np.testing.assert_allclose(np.hypot(*velocities.T), [0, 0, 0, 2])


def test_state_and_history_follow_each_particle_as_others_come_and_go():
    swarm = swarm_at([1, 1], [2, 2])
    swarm.state("count")[:] = 5, 6
    advance(swarm, 0.5, [1, 7], [[3, 3], [9, 9]])
    assert swarm.state("count", -1).tolist() == [6, -1]
    assert swarm.past_positions_um(0.5).tolist() == [[2, 2], [9, 9]]
    advance(swarm, 0.6, [0, 1], [[1, 1], [3, 3]])
    assert swarm.state("count").tolist() == [5, 6]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [(lambda swarm: 1 / 0, "ZeroDivisionError"), (lambda swarm: None, "None"), (lambda swarm: [1, 2, 3], "shape (3,)")],
)
def test_a_broken_rule_blanks_the_beam_and_is_reported(small, rule, cause):
    simulation = small(policy={"rules": {"mine": rule}})
    simulation.set_pattern(targets_um=[[7, 7]])
    assert simulation.run(0.2).power_mw[-1] > 0
    simulation.set_rule(name="mine")
    assert simulation.run(0.2).power_mw[1:].max() == 0
    assert cause in simulation.status()["policy"]["last_failure"]


def test_a_rules_parameters_are_checked_against_its_signature(small):
    simulation = small(
        policy={
            "rules": {
                "mine": lambda swarm, gain=1: 0 * swarm.positions_um,
                "first": lambda swarm, count=3: swarm.positions_um[:count],
            }
        }
    )
    simulation.set_rule(name="mine", parameters={"gain": 0.5})
    simulation.set_rule(name="first", parameters={"count": 1})
    assert simulation.run(0.2).power_mw.max() > 0
    for parameters in ({"gian": 1}, {"gain": "high"}):
        with pytest.raises(InputError, match=r"parameters\.g"):
            simulation.set_rule(name="mine", parameters=parameters)
