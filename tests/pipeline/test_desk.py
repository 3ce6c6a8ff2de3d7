"""The supervisor's handling of requests."""

from rtcontrol.pipeline.live.desk import Desk
from rtcontrol.pipeline.live.orders import Request
from rtcontrol.pipeline.outfit import console_for
from rtcontrol.pipeline.rig import make_rig


def test_a_request_that_has_timed_out_may_disarm_but_not_arm():
    console = console_for(make_rig({"camera": {"type": "simulated"}, "deflector": {"type": "none"}}), None)
    desk = Desk(console, {}, lambda: None)
    assert desk.answer(Request("arm", None, expires_s=1), now_s=2).bad_state
    assert console.laser.state == "disarmed"
    assert desk.answer(Request("arm", None, expires_s=3), now_s=2).body["laser"] == "armed"
    assert desk.answer(Request("disarm", None, expires_s=1), now_s=2).body["laser"] == "disarmed"
