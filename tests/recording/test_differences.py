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
def test_the_looser_tolerance_applies_only_to_followed_tracks_with_missing_frames(whole, follows, differs):
    then, now = np.zeros((2, 1), particle_table.columns(["ring"]))
    now["position_um"] = 0.1, 0
    pair = Detected(0, *(Result(Stamps(0, 0), 1.0, {particle_table.NAME: table}) for table in (then, now)))
    assert (Differences(1.0, whole, follows).add(pair) is not None) == differs
