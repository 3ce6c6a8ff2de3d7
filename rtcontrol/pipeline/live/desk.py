"""The supervisor's answers to requests from the API and from tools."""

from collections.abc import Callable
from typing import Any

import msgspec

from rtcontrol.control.console import Console
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.pipeline.live.orders import Answer, Request


class Desk:
    """`reads` are further actions that change nothing. `require_ready` raises unless every stage is up."""

    def __init__(
        self, console: Console, reads: dict[str, Callable[[], Any]], require_ready: Callable[[], None]
    ) -> None:
        self._console, self._require_ready = console, require_ready
        self._reads = reads | {
            "laser": lambda: {"laser": console.laser.state, "fault": console.laser.fault},
            "pattern": lambda: console.goal.pattern or {"targets_um": []},
            "rule": lambda: console.goal.rule,
            "rules": lambda: {name: rule.description for name, rule in (console.rules or {}).items()},
            "settings": lambda: msgspec.structs.asdict(console.live),
            "velocities": lambda: console.goal.velocities,
        }

    def answer(self, request: Request, now_s: float) -> Answer:
        try:
            read = request.action if request.action in self._reads else self._change(request, now_s)
            return Answer(self._reads[read]())
        except InputError as error:
            return Answer(bad_input=str(error))
        except StateError as error:
            return Answer(bad_state=str(error))

    def _change(self, request: Request, now_s: float) -> str:
        """Returns the read that shows the change."""
        console, body = self._console, request.body
        if now_s > request.expires_s and request.action != "disarm":
            # Its sender was told that it failed, and must not be surprised by light.
            raise StateError("The request waited too long, and was dropped.")
        match request.action:
            case "set_pattern":
                console.set_pattern(body, now_s)
                return "pattern"
            case "set_rule":
                console.set_rule(body, now_s)
                return "rule"
            case "set_velocities":
                console.set_velocities(body or {}, now_s)
                return "velocities"
            case "change_settings":
                console.change_settings(body or {})
                return "settings"
            case "disarm":
                console.disarm()
            case "reset":
                self._require_ready()
                console.laser.reset()
            case "arm":
                self._require_ready()
                console.arm()
            case "align":
                self._require_ready()
                console.align(body or {}, now_s)
            case unknown:
                raise InputError(f"There is no action {unknown!r}.")
        return "laser"
