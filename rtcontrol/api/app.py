"""The HTTP application. It holds no state: each endpoint asks the supervisor, or reads the newest result."""

from functools import partial
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from rtcontrol.api import responses
from rtcontrol.api.access import AccessControl
from rtcontrol.api.listener import Listener
from rtcontrol.api.routes import goals, laser, metrics, pages, recording, rig, stream
from rtcontrol.api.service import Service
from rtcontrol.interfaces.discovery import load
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.validation import describe
from rtcontrol.runtime.rig import ApiSettings

_REFUSALS = {
    409: "The rig's state does not allow it",
    422: "Bad input; nothing has changed",
    503: "A stage does not answer",
}


def create_app(service: Service, listener: Listener, settings: ApiSettings, token: str | None) -> FastAPI:
    app = FastAPI(
        title="rtcontrol",
        version=version("rtcontrol"),
        description="Positions are in µm from the centre of pixel (0, 0), with x along columns and y along rows.",
        responses={code: {"model": responses.Problem, "description": text} for code, text in _REFUSALS.items()},
        redoc_url=None,
    )
    app.add_middleware(AccessControl, token=token, exposed=not settings.host.is_loopback, names=settings.names)
    app.add_middleware(listener.stamping)
    for error, code in ((InputError, 422), (RequestValidationError, 422), (StateError, 409), (TimeoutError, 503)):
        app.add_exception_handler(error, partial(_refuse, code))
    described = [Depends(HTTPBearer(auto_error=False))] if token else []  # for the schema; the guard enforces it
    for module in (goals, rig, recording, metrics):
        app.include_router(module.router(service), dependencies=described)
    if routes := load(service.rig.analyzer.analysis.routes):
        app.include_router(routes(service), dependencies=described)
    app.include_router(laser.router(service, listener), dependencies=described)
    app.include_router(stream.router(service))
    pages.add_to(app, service)
    return app


async def _refuse(code: int, _: Request, error: Exception) -> JSONResponse:
    message = str(error) or _REFUSALS[code]
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        message = describe({**each, "loc": each["loc"][1:] or ("body",)} for each in error.errors())
        if first["type"] == "json_invalid":
            message = f"the body is not valid JSON: {first['ctx']['error']} at character {first['loc'][-1]}"
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, code)
