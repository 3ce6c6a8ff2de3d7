"""Shapes and moving patterns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from rtcontrol import InputError
from rtcontrol.geometry.pattern import Pattern, PatternRequest
from rtcontrol.interfaces.validation import validated


@pytest.fixture(scope="module")
def pattern(sensor):
    return lambda **body: Pattern(validated(PatternRequest, body), sensor)


@given(shape=st.sampled_from(["grid", "hexagon", "circle", "line"]), count=st.integers(2, 40))
def test_shapes_have_their_count_and_spacing(pattern, shape, count):
    targets = pattern(shape=shape, count=count, spacing_um=0.5).targets(0)
    assert len(targets) == count
    assert pdist(targets).min() == pytest.approx(0.5)


def test_a_grid_is_centred_in_the_field(pattern):
    targets = pattern(shape="grid", count=9, spacing_um=5).targets(0)
    np.testing.assert_allclose(targets[[0, 4, 5]], [[8.645, 8.645], [13.645, 13.645], [18.645, 13.645]], atol=1e-3)


def test_text_reads_the_right_way_up(pattern):
    targets = pattern(shape="text", text="l", spacing_um=1, center_um=[1, 2]).targets(0)
    assert targets.tolist() == [[0, 0], [0, 1], [0, 2], [0, 3], [0, 4], [1, 4], [2, 4]]


def test_rotation_runs_from_x_towards_y(pattern):
    turning = pattern(targets_um=[[15, 10]], center_um=[10, 10], rotation_deg_s=45)
    np.testing.assert_allclose(turning.targets(2), [[10, 15]])


def test_waypoints_are_followed_at_their_speed(pattern):
    route = {"waypoints_um": [[2, 2], [6, 2], [6, 5]], "speed_um_s": 2}
    np.testing.assert_allclose(
        [pattern(**route).targets(t)[0] for t in (0, 1, 3, 99)], [[2, 2], [4, 2], [6, 4], [6, 5]]
    )
    np.testing.assert_allclose(pattern(**route, loop=True).targets(7), [[4, 2]])


@given(vx=st.floats(-9, 9), vy=st.floats(-9, 9), turning=st.sampled_from([0, 30]), time=st.floats(0, 1e4))
def test_a_moving_pattern_never_leaves_the_field(pattern, sensor, vx, vy, turning, time):
    moving = pattern(shape="hexagon", spacing_um=4, velocity_um_s=[vx, vy], rotation_deg_s=turning)
    assert sensor.contains(moving.targets(time)).all()
    np.testing.assert_allclose(moving.targets(1).mean(axis=0) - 13.6448, [vx, vy], atol=1e-3)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"targets_um": [[1, 13], [13, 13]], "center_um": [20, 13], "rotation_deg_s": 5}, "as it moves"),
        ({"shape": "grid", "count": 4, "spacing_um": 4, "waypoints_um": [[1, 1]]}, "as it moves"),
        ({"shape": "grid", "count": 4, "spacing_um": 4, "targets_um": [[1, 1]]}, "targets_um cannot be used"),
        ({"targets_um": [[1, 1]], "loop": True}, "loop cannot be used"),
        ({"shape": "text", "text": "µ?", "spacing_um": 1}, "letters A to Z"),
        ({"spots_um": [[1, 1]]}, "needs spot_power_mw"),
    ],
)
def test_a_contradiction_is_refused(pattern, body, cause):
    with pytest.raises(InputError, match=cause):
        pattern(**body)
