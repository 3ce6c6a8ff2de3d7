"""The supervisor's answers to requests from the API and from tools."""

from collections.abc import Callable
from typing import Any

import msgspec

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.live.messages import Answer, Request

Action = Callable[[Any], Any]


class RequestHandler:
    """`others` are further actions, which take a body. `require_ready` raises unless light may be allowed."""

    def __init__(self, control: ControlState, others: dict[str, Action], require_ready: Callable[[], None]) -> None:
        self._control, self._others, self._require_ready = control, others, require_ready
        self._reads: dict[str, Callable[[], Any]] = {
            "laser": lambda: {"laser": control.laser.state, "fault": control.laser.fault},
            "pattern": lambda: control.goal.pattern or {"targets_um": []},
            "rule": lambda: control.goal.rule,
            "rules": lambda: {name: rule.description for name, rule in (control.rules or {}).items()},
            "settings": lambda: msgspec.structs.asdict(control.live),
            "regulation": lambda: control.goal.regulation,
            "sample": lambda: {"sample": control.goal.sample},
            "velocities": lambda: control.goal.velocities,
        }

    def answer(self, request: Request, now_s: float) -> Answer:
        try:
            return Answer(self._carry_out(request, now_s))
        except InputError as error:
            return Answer(bad_input=str(error))
        except StateError as error:
            return Answer(bad_state=str(error))

    def _carry_out(self, request: Request, now_s: float) -> Any:
        # Its sender was told that it failed, and must not be surprised by light.
        if request.action != "disarm" and now_s > request.expires_s:
            raise StateError("The request waited too long, and was dropped.")
        if request.action in self._others:
            return self._others[request.action](request.body or {})
        if request.action == "arm":
            self._require_ready()
            lease = self._control.arm(request.body, now_s, request.sent_after_s)
            return self._reads["laser"]() | ({"lease": lease} if lease else {})
        return self._reads[request.action if request.action in self._reads else self._change(request, now_s)]()

    def _change(self, request: Request, now_s: float) -> str:
        """Returns the read that shows the change."""
        control, body = self._control, request.body
        match request.action:
            case "set_pattern":
                control.set_pattern(body, now_s)
                return "pattern"
            case "set_rule":
                control.set_rule(body, now_s)
                return "rule"
            case "set_velocities":
                control.set_velocities(body or {}, now_s)
                return "velocities"
            case "set_regulation":
                control.set_regulation(body)
                return "regulation"
            case "new_sample":
                control.new_sample()
                return "sample"
            case "change_settings":
                control.change_settings(body or {})
                return "settings"
            case "disarm":
                control.disarm(now_s)
            case "reset":
                self._require_ready()
                control.reset(now_s)
            case "renew":
                control.renew(body or {}, now_s)
            case "align":
                self._require_ready()
                control.align(body or {}, now_s, request.sent_after_s)
            case unknown:
                raise InputError(f"There is no action {unknown!r}.")
        return "laser"
