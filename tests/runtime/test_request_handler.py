"""The supervisor's handling of requests."""

import pytest

from rtcontrol.runtime.calibration.for_rig import calibration_for
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.live.messages import Request
from rtcontrol.runtime.live.request_handler import RequestHandler
from rtcontrol.runtime.rig import make_rig


def test_a_request_that_has_timed_out_may_disarm_but_not_arm():
    control = ControlState(make_rig({"camera": {"type": "simulated"}, "deflector": {"type": "none"}}), None)
    handler = RequestHandler(control, {}, lambda: None)
    assert handler.answer(Request("arm", None, expires_s=1), now_s=2).bad_state
    assert control.arming.laser.state == "disarmed"
    assert handler.answer(Request("arm", None, expires_s=3), now_s=2).body["laser"] == "armed"
    assert handler.answer(Request("disarm", None, expires_s=1), now_s=2).body["laser"] == "disarmed"


@pytest.mark.parametrize("action", ["arm", "align"])
@pytest.mark.parametrize("end", ["disarm", "fault"])
def test_a_request_for_light_that_was_sent_before_a_disarm_is_refused_however_late_it_comes(action, end):
    rig = make_rig({"camera": {"type": "simulated"}})
    control = ControlState(rig, calibration_for(rig))
    handler = RequestHandler(control, {}, lambda: None)
    if end == "fault":
        control.arming.trip("the camera died", 1.5)
    handler.answer(Request("reset" if end == "fault" else "disarm", None, 9), now_s=2)
    assert "disarmed while" in handler.answer(Request(action, None, 9, sent_after_s=1.9), now_s=3).bad_state
    assert "disarmed while" in handler.answer(Request(action, {"unless_disarmed_since_s": 1}, 9, 2.5), 3).bad_state
    assert "future" in handler.answer(Request(action, {"unless_disarmed_since_s": 1.8e9}, 9, 2.5), 3).bad_input
    assert control.arming.laser.state == "disarmed"
    assert handler.answer(Request(action, {"unless_disarmed_since_s": 2.1}, 9, 2.5), 3).body["laser"] == "armed"
