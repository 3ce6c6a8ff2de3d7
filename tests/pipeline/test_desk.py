"""The supervisor's handling of requests."""

import pytest

from rtcontrol.pipeline.live.desk import Desk
from rtcontrol.pipeline.live.orders import Request
from rtcontrol.pipeline.outfit import calibration_for, console_for
from rtcontrol.pipeline.rig import make_rig


def test_a_request_that_has_timed_out_may_disarm_but_not_arm():
    console = console_for(make_rig({"camera": {"type": "simulated"}, "deflector": {"type": "none"}}), None)
    desk = Desk(console, {}, lambda: None)
    assert desk.answer(Request("arm", None, expires_s=1), now_s=2).bad_state
    assert console.laser.state == "disarmed"
    assert desk.answer(Request("arm", None, expires_s=3), now_s=2).body["laser"] == "armed"
    assert desk.answer(Request("disarm", None, expires_s=1), now_s=2).body["laser"] == "disarmed"


@pytest.mark.parametrize("action", ["arm", "align"])
@pytest.mark.parametrize("end", ["disarm", "fault"])
def test_a_request_for_light_that_was_sent_before_a_disarm_is_refused_however_late_it_comes(action, end):
    rig = make_rig({"camera": {"type": "simulated"}})
    console = console_for(rig, calibration_for(rig))
    desk = Desk(console, {}, lambda: None)
    if end == "fault":
        console.trip("the camera died", 1.5)
    desk.answer(Request("reset" if end == "fault" else "disarm", None, 9), now_s=2)
    assert "disarmed while" in desk.answer(Request(action, None, 9, sent_after_s=1.9), now_s=3).bad_state
    assert "disarmed while" in desk.answer(Request(action, {"unless_disarmed_since_s": 1}, 9, 2.5), 3).bad_state
    assert "future" in desk.answer(Request(action, {"unless_disarmed_since_s": 1.8e9}, 9, 2.5), 3).bad_input
    assert console.laser.state == "disarmed"
    assert desk.answer(Request(action, {"unless_disarmed_since_s": 2.1}, 9, 2.5), 3).body["laser"] == "armed"
