"""Linking, on detections whose identities are known."""

import motions
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from rtcontrol.analyses.particles.assignment import best_matching
from rtcontrol.analyses.particles.linking import Linker
from rtcontrol.analyses.particles.push import PushResponse
from rtcontrol.interfaces.messages import Pushes

FIELD = (512, 512)


def found(centres, labels=0, radii=4.0):
    detections = motions.as_detections(np.array(centres, float).reshape(-1, 2), np.array(radii, float))
    return detections._replace(labels=detections.labels + labels)


def ids_of(frames, **keywords):
    """Each frame lists its particles in their true order, and the linker gets them shuffled."""
    rng, linker, ids = np.random.default_rng(0), Linker(1, FIELD, **keywords), []
    for centres in frames:
        order = rng.permutation(len(centres))
        ids.append(linker.link(found(np.array(centres).reshape(-1, 2)[order])).ids[order.argsort()].tolist())
    return ids


@settings(max_examples=100)
@given(st.integers(0, 2**32), st.integers(1, 15), st.integers(4, 15))
def test_the_matching_is_the_best_one(seed, rows, count):
    rng = np.random.default_rng(seed)
    columns, gains = np.array([rng.permutation(count)[:4] for _ in range(rows)]), rng.normal(1, 1.5, (rows, 4))
    choice, dense = best_matching(columns, gains, count), np.zeros((rows, count))
    np.put_along_axis(dense, columns, np.maximum(gains, 0), 1)
    taken = choice >= 0
    assert len(set(columns[taken, choice[taken]])) == taken.sum()
    assert gains[taken, choice[taken]].sum() == pytest.approx(dense[linear_sum_assignment(dense, maximize=True)].sum())


@pytest.mark.parametrize("step_px", [0.3, 2, 5])
def test_brownian_particles_keep_their_ids_whatever_their_speed(step_px):
    steps = np.random.default_rng(0).normal(0, step_px, (60, 25, 2))
    ids = ids_of(200.0 * np.indices((5, 5)).reshape(2, -1).T + steps.cumsum(axis=0))
    assert ids == ids[:1] * 60


@pytest.mark.parametrize("name", [name for name in motions.MOTIONS if "quarter" not in name])
def test_flows_mixtures_and_swimmers_are_linked(name):
    truth, places = zip(*motions.simulate(motions.MOTIONS[name], seed=7), strict=True)
    assert motions.linked_share(truth, motions.link(places)) >= 0.995


def test_a_jump_of_the_stage_loses_no_track():
    truth, places = zip(*motions.simulate(motions.Motion((1,)), seed=1, frames=20), strict=True)
    jumped = [each + (n >= 10) * np.array([47.0, -31.0]) for n, each in enumerate(places)]
    assert motions.linked_share(truth, motions.link(jumped)) == 1


def test_a_stuck_particle_that_comes_loose_keeps_its_id():
    steps = np.random.default_rng(0).normal(0, 2.5, (60, 16, 2))
    steps[:30, :8] *= 0.02
    ids = ids_of(100.0 * np.indices((4, 4)).reshape(2, -1).T + steps.cumsum(axis=0))
    assert ids == ids[:1] * 60


def test_a_particle_that_vanishes_does_not_take_a_distant_newcomer():
    rng, grid = np.random.default_rng(0), 60.0 * np.indices((6, 6)).reshape(2, -1).T
    frames = grid + rng.normal(0, 0.5, (60, *grid.shape))
    for particle in range(4):
        frames[30 + 7 * particle :, particle] += rng.choice([-12, 12], 2)
    ids = np.array(ids_of([[*frame, *rng.uniform(320, 512, (2, 2))] for frame in frames]))
    assert (ids[-1, :36] != ids[0, :36]).tolist() == [True] * 4 + [False] * 32


def test_identities_survive_a_touch_that_is_longer_than_the_memory():
    rng, linker, ids = np.random.default_rng(0), Linker(1, FIELD), []
    for number in range(60):
        pair = np.array([[100 + 0.5 * number, 100], [130 - 0.5 * number, 101]]) + rng.normal(0, 0.05, (2, 2))
        merged = abs(pair[0, 0] - pair[1, 0]) < 5
        ids.append(linker.link(found(pair.mean(axis=0), radii=5) if merged else found(pair)).ids.tolist())
    assert (sum(len(each) == 1 for each in ids) > 8, ids[-1]) == (True, ids[0])


def test_size_decides_between_equal_distances():
    rng, linker = np.random.default_rng(0), Linker(1, FIELD)
    for _ in range(10):
        linker.link(found([[100, 100], [106, 106]] + rng.normal(0, 1.5, (2, 2)), radii=[3, 5]))
    assert linker.link(found([[100, 106], [106, 100]], radii=[5, 3])).ids.tolist() == [1, 0]


def test_a_commanded_push_is_part_of_the_prediction():
    rng, linker, response = np.random.default_rng(0), Linker(1, FIELD), PushResponse()
    places = np.array([[100.0, 100.0], [112.0, 100.0]])
    for number in range(30):
        # In the end the two change places in one frame, which nothing but the push can tell.
        aimed = (places[::-1] - places) / 20 if number == 29 else np.tile(rng.normal(0, 0.05, 2), (2, 1))
        pushes, places = Pushes(np.arange(2), aimed), places + 20 * aimed + rng.normal(0, 0.2, (2, 2))
        linker.push(pushes.ids, response.expected_px(pushes, 1))
        ids = linker.link(found(places)).ids
        response.learn(pushes, 1, ids, places)
        assert ids.tolist() == [0, 1]


def test_a_step_limit_allows_every_step_within_it_and_none_beyond():
    still = [[[0, 0], [40, 0], [80, 0]] + np.random.default_rng(n).normal(0, 0.05, (3, 2)) for n in range(10)]
    first, *_, last = ids_of([*still, [[14, 0], [56, 0], [80, 0]]], max_step_px=15)
    assert [a == b for a, b in zip(first, last, strict=True)] == [True, False, True]


def test_a_crowd_is_linked_as_a_whole_rather_than_greedily():
    first, second = ids_of([[[0, 0], [4, 0], [8, 0]], [[3, 0], [7, 0], [11, 0]]], max_step_px=5)
    assert first == second


@pytest.mark.parametrize(("gap", "expected"), [(3, 0), (4, 1)])
def test_a_track_survives_a_short_gap(gap, expected):
    assert ids_of([[[5, 5]], [[5.5, 5]], *[[]] * gap, [[6, 5]]], memory=3)[-1] == [expected]


def test_a_flickering_class_changes_neither_the_id_nor_the_tracks_class():
    linker = Linker(2, FIELD)
    links = [linker.link(found([5 + 4 * n, 5], label)) for n, label in enumerate((1, 1, 1, 0, 1))]
    assert [(each.ids[0], each.labels[0]) for each in links] == [(0, 1)] * 5
