"""Linking, on detections whose identities are known."""

import numpy as np
import pytest

from rtcontrol.analysis.particles.detector import Detections
from rtcontrol.analysis.particles.linking import Linker


def found(centres, labels=0):
    centres = np.array(centres, float).reshape(-1, 2)
    ones = np.ones(len(centres))
    return Detections(centres, labels * ones.astype(int), 4 * ones, ones, ones, ones)


@pytest.mark.parametrize("step_px", [0.3, 2, 5])
def test_brownian_particles_keep_their_ids_whatever_their_speed(step_px):
    rng, linker = np.random.default_rng(0), Linker(2)
    positions, ids = 200.0 * np.indices((5, 5)).reshape(2, -1).T, []
    for _ in range(60):
        positions = positions + rng.normal(0, step_px, positions.shape)
        order = rng.permutation(25)
        ids.append(linker.link(found(positions[order])).ids[order.argsort()])
    assert (np.array(ids) == ids[0]).all()


def test_a_crowd_is_linked_by_least_squares_rather_than_greedily():
    linker = Linker(1, max_step_px=5)
    linker.link(found([[0, 0], [4, 0], [8, 0]]))
    assert linker.link(found([[3, 0], [7, 0], [11, 0]])).ids.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("gap", "expected"), [(3, 0), (4, 1)])
def test_a_track_survives_a_short_gap(gap, expected):
    linker = Linker(1, memory=3)
    for centres in [[5, 5]] * 2 + [[]] * gap:
        linker.link(found(centres))
    assert linker.link(found([6, 5])).ids.tolist() == [expected]


def test_one_odd_frame_does_not_change_a_tracks_class():
    linker = Linker(2)
    assert [linker.link(found([5, 5], label)).labels[0] for label in (1, 1, 1, 0, 1)] == [1] * 5
