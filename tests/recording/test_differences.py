"""How closely a second run must match a recording."""

import numpy as np
import pytest

from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.messages import Result, Stamps
from rtcontrol.recording.differences import Differences
from rtcontrol.recording.rerun import Detected


@pytest.mark.parametrize(
    ("whole", "follows", "differs"), [(True, True, True), (False, False, True), (False, True, False)]
)
def test_a_tenth_of_a_pixel_passes_only_where_followed_frames_are_missing(whole, follows, differs):
    then, now = np.zeros((2, 1), particle_table.columns(["ring"]))
    now["position_um"] = 0.1, 0
    pair = Detected(0, *(Result(Stamps(0, 0), 1.0, {particle_table.NAME: table}) for table in (then, now)))
    assert (Differences(1.0, whole, follows).add(pair) is not None) == differs
