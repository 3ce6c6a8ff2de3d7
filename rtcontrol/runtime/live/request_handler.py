"""The supervisor's handler for requests from the API and from tools."""

from collections.abc import Callable
from typing import Any

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import GOAL_SLOTS
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.live.messages import Answer, Request

Action = Callable[[Any], Any]


class RequestHandler:
    """`others` are extra actions, which take a body. `require_ready` raises if the laser must stay off."""

    def __init__(self, control: ControlState, others: dict[str, Action], require_ready: Callable[[], None]) -> None:
        self._control, self._others, self._require_ready = control, others, require_ready

    def answer(self, request: Request, now_s: float) -> Answer:
        try:
            return Answer(self._carry_out(request, now_s))
        except InputError as error:
            return Answer(bad_input=str(error))
        except StateError as error:
            return Answer(bad_state=str(error))

    def _carry_out(self, request: Request, now_s: float) -> Any:
        # The sender has already timed out, and does not expect light.
        if request.action != "disarm" and now_s > request.expires_s:
            raise StateError("The request waited too long, and was dropped.")
        if request.action in self._others:
            return self._others[request.action](request.body or {})
        control, slot = self._control, request.action.removeprefix("set_")
        if slot in GOAL_SLOTS:
            if slot != request.action:
                control.set_goal(slot, request.body, now_s)
            return getattr(control.goal, slot)
        match request.action:
            case "settings" | "change_settings":
                if request.body:
                    control.settings.change(request.body)
                return control.settings.live.to_dict()
            case "new_sample":
                control.new_sample()
                return {"sample": control.goal.sample}
            case "measures":
                return control.measures
        return self._switch_laser(request, now_s)

    def _switch_laser(self, request: Request, now_s: float) -> dict[str, Any]:
        arming, body, lease = self._control.arming, request.body or {}, None
        if request.action in ("arm", "align", "reset"):
            self._require_ready()
        match request.action:
            case "arm":
                lease = arming.arm(body, now_s, request.sent_after_s)
            case "align":
                arming.align(body, now_s, request.sent_after_s)
            case "renew":
                arming.renew(body, now_s)
            case "disarm":
                arming.disarm(now_s)
            case "reset":
                arming.reset(now_s)
            case unknown:
                raise InputError(f"There is no action {unknown!r}.")
        return {"laser": arming.laser.state, "fault": arming.laser.fault} | ({"lease": lease} if lease else {})
