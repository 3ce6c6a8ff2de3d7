"""The supervisor's handler for requests from the API and from tools."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from pydantic import Field, StrictBool, StrictInt

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Playback
from rtcontrol.interfaces.validation import Strict
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.live.messages import Answer, Request

Action = Callable[[Any], Any]


class RequestHandler:
    """`others` are extra actions, which take a body. `require_ready` raises if the laser must stay off."""

    def __init__(self, control: ControlState, others: dict[str, Action], require_ready: Callable[[], None]) -> None:
        self._control, self._others, self._require_ready = control, others, require_ready

    def answer(self, request: Request, now_s: float) -> Answer:
        try:
            return Answer(self._execute(request, now_s))
        except InputError as error:
            return Answer(bad_input=str(error))
        except StateError as error:
            return Answer(bad_state=str(error))

    def _execute(self, request: Request, now_s: float) -> Any:
        # The sender has already timed out, and does not expect light.
        if request.action != "disarm" and now_s > request.expires_s:
            raise StateError("The request waited too long, and was dropped.")
        if request.action in self._others:
            return self._others[request.action](request.body or {})
        control, arming, body, lease = self._control, self._control.arming, request.body or {}, None
        if request.action in ("arm", "align", "reset"):
            self._require_ready()
        match request.action:
            case "goals":
                for slot, goal in body.items():
                    control.set_goal(slot, goal, now_s)
                return control.goal.requests
            case "settings":
                if body:
                    control.settings.change(body)
                return control.settings.live.to_dict()
            case "new_sample":
                control.new_sample()
                return {"sample": control.goal.sample}
            case "measures":
                return control.measures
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


class ReplayRequest(Strict):
    paused: StrictBool | None = None
    frame: StrictInt | None = Field(None, ge=0, lt=2**62, description="Jump to this frame, counted from 0")


def changed_playback(playback: Playback, request: ReplayRequest, progress: dict[str, Any] | None) -> Playback:
    """`progress` is the camera's report on its replay."""
    if progress is None:
        raise StateError("This rig's camera is not a replay.")
    if request.frame is not None:
        if progress["frames"] is None:
            raise StateError("This file does not say how long it is, so you cannot jump to a frame.")
        if request.frame >= progress["frames"]:
            raise InputError(f"frame: the last one is {progress['frames'] - 1}")
        playback = replace(playback, frame=request.frame, seeks=playback.seeks + 1)
    return playback if request.paused is None else replace(playback, paused=request.paused)
