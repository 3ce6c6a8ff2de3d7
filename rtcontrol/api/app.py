"""The HTTP endpoints. They hold no state: each asks the supervisor, or reads the newest result."""

import math
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse

from rtcontrol.api import answers
from rtcontrol.api.access import Guard
from rtcontrol.control.requests import AlignmentRequest, PatternRequest, RuleRequest, VelocityRequest, as_given
from rtcontrol.control.settings import Settings
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Result
from rtcontrol.interfaces.protocols import Addresses
from rtcontrol.interfaces.validation import describe
from rtcontrol.pipeline.live.orders import request
from rtcontrol.transport.links import ask

_REFUSALS = {
    409: "The rig's state does not allow it",
    422: "Bad input; nothing has changed",
    503: "A stage does not answer",
}


def create_app(
    addresses: Addresses, simulated: bool, token: str | None, newest_result: Callable[[], Result | None]
) -> FastAPI:
    app = FastAPI(
        title="rtcontrol",
        version=version("rtcontrol"),
        description="Positions are in µm from the centre of pixel (0, 0), with x along columns and y along rows.",
        responses={code: {"model": answers.Problem, "description": text} for code, text in _REFUSALS.items()},
        redoc_url=None,
    )
    app.add_middleware(Guard, token=token)
    for error, code in ((InputError, 422), (RequestValidationError, 422), (StateError, 409), (TimeoutError, 503)):
        app.add_exception_handler(error, _refuse_with(code))
    _add_views(app, addresses, simulated, newest_result)
    _add_goals(app, addresses)
    _add_laser(app, addresses)
    return app


def _refuse_with(code: int) -> Callable[[Request, Exception], Awaitable[JSONResponse]]:
    async def refuse(_: Request, error: Exception) -> JSONResponse:
        message = str(error) or _REFUSALS[code]
        if isinstance(error, RequestValidationError):
            first = error.errors()[0]
            message = describe({**each, "loc": each["loc"][1:] or ("body",)} for each in error.errors())
            if first["type"] == "json_invalid":
                message = f"the body is not valid JSON: {first['ctx']['error']} at character {first['loc'][-1]}"
        return JSONResponse({"detail": message.encode(errors="replace").decode()}, code)

    return refuse


def _add_views(app: FastAPI, addresses: Addresses, simulated: bool, newest_result: Callable[[], Result | None]) -> None:
    @app.get("/", include_in_schema=False)
    def home() -> RedirectResponse:
        return RedirectResponse("/docs")

    @app.get("/status", response_model=answers.Status, tags=["rig"])
    def status() -> Any:
        """The laser, the loop's measured rate and latency, and the progress towards the pattern."""
        return request(addresses, "status")

    @app.get("/particles", response_model=answers.Particles, tags=["rig"])
    async def particles() -> Any:  # on the event loop, because a ZeroMQ socket belongs to one thread
        """The newest tracks."""
        result = newest_result()
        if result is None or particle_table.NAME not in result.tables:
            raise HTTPException(503, "No particles have been reported yet.")
        table, exposed_s = result.tables[particle_table.NAME], result.stamps.exposed_ns / 1e9
        columns = (
            table[name].tolist() for name in ("id", "class", "position_um", "radius_um", "angle_rad", "confidence")
        )
        rows = [
            {"id": track, "class": kind, "x_um": x, "y_um": y, "radius_um": radius, "confidence": confidence}
            | {"angle_rad": None if math.isnan(angle) else angle}
            for track, kind, (x, y), radius, angle, confidence in zip(*columns, strict=True)
        ]
        return {
            "frame": result.stamps.frame,
            "time_s": exposed_s,
            "age_s": time.perf_counter() - exposed_s,
            "particles": rows,
        }

    @app.get("/sim/truth", response_model=answers.Truth, responses={404: {"model": answers.Problem}}, tags=["rig"])
    def truth() -> Any:
        """Where the simulated particles really are. For scoring: the controller never sees it."""
        if not simulated:
            raise HTTPException(404, "Only a simulated rig knows the truth.")
        return ask(addresses["truth"], "truth", dict, 2.0)

    @app.get("/settings", response_model=Settings, tags=["rig"])
    def settings() -> Any:
        return request(addresses, "settings")

    @app.patch("/settings", response_model=Settings, tags=["rig"])
    def change_settings(body: Settings) -> Any:
        """Changes only the fields that are given."""
        return request(addresses, "change_settings", as_given(body))


def _add_goals(app: FastAPI, addresses: Addresses) -> None:
    as_set: dict[str, Any] = {"response_model_exclude_unset": True, "tags": ["goals"]}

    @app.get("/pattern", response_model=PatternRequest, **as_set)
    def pattern() -> Any:
        """The pattern as it was set."""
        return request(addresses, "pattern")

    @app.put("/pattern", response_model=PatternRequest, **as_set)
    def set_pattern(body: PatternRequest) -> Any:
        """Takes the place of the present pattern or rule. A refused pattern leaves that in force."""
        return request(addresses, "set_pattern", as_given(body))

    @app.delete("/pattern", response_model=PatternRequest, **as_set)
    def clear_pattern() -> Any:
        return request(addresses, "set_pattern")

    @app.get("/rules", tags=["goals"])
    def rules() -> dict[str, Any]:
        """The rules that this rig offers, and their parameters."""
        return dict(request(addresses, "rules"))

    @app.get("/rule", response_model=RuleRequest | None, **as_set)
    def rule() -> Any:
        return request(addresses, "rule")

    @app.put("/rule", response_model=RuleRequest, **as_set)
    def set_rule(body: RuleRequest) -> Any:
        """Takes the place of the present pattern or rule. The same name with new parameters keeps the rule's state."""
        return request(addresses, "set_rule", as_given(body))

    @app.delete("/rule", tags=["goals"])
    def clear_rule() -> None:
        request(addresses, "set_rule")

    @app.put("/velocities", response_model=VelocityRequest, **as_set)
    def set_velocities(body: VelocityRequest) -> Any:
        """Drives the named tracks until it expires or is replaced, ahead of any pattern or rule."""
        return request(addresses, "set_velocities", as_given(body))


def _add_laser(app: FastAPI, addresses: Addresses) -> None:
    laser: dict[str, Any] = {"response_model": answers.Laser, "tags": ["laser"]}

    @app.post("/laser/arm", **laser)
    def arm() -> Any:
        """Allows light. Refused in fault, without a calibration, or while a stage is down."""
        return request(addresses, "arm")

    @app.post("/laser/disarm", **laser)
    def disarm() -> Any:
        """Turns the light off. Never refused; a fault stays latched."""
        return request(addresses, "disarm")

    @app.post("/laser/reset", **laser)
    def reset() -> Any:
        """Clears a fault, once every stage is running again. The laser is then disarmed."""
        return request(addresses, "reset")

    @app.post("/laser/align", **laser)
    def align(body: AlignmentRequest | None = None) -> Any:
        """First light: the uncalibrated beam at capped power, for a limited time."""
        return request(addresses, "align", as_given(body) if body else {})
