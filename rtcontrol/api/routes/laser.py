"""The laser's state."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from rtcontrol.api import responses
from rtcontrol.api.listener import SENT_AFTER_S, Listener
from rtcontrol.api.service import Service
from rtcontrol.interfaces.errors import StateError
from rtcontrol.interfaces.validation import Strict, as_given
from rtcontrol.laser.arming import AlignmentRequest, ArmRequest, RenewRequest
from rtcontrol.runtime.live import messages

_DISCONNECT_CHECK_S = 0.005


def router(service: Service, listener: Listener) -> APIRouter:
    routes = APIRouter(prefix="/laser", tags=["laser"])

    async def allow_light(action: str, request: Request, body: Strict | None) -> Any:
        """Refuse if the client has disconnected: its request may have timed out in the socket's queue."""
        await asyncio.sleep(_DISCONNECT_CHECK_S)
        if await request.is_disconnected():
            raise StateError("The client has disconnected.")
        given = as_given(body) if body else {}
        return await run_in_threadpool(messages.request, service.instance, action, given, request.scope[SENT_AFTER_S])

    async def end_light(action: str) -> Any:
        """Use asyncio's threads, which other requests cannot exhaust. Then catch up, so the next arm is accepted."""
        answer = await asyncio.to_thread(service.ask, action)
        await listener.catch_up()
        return answer

    @routes.post("/arm", response_model=responses.Armed, response_model_exclude_unset=True)
    async def arm(request: Request, body: ArmRequest | None = None) -> Any:
        """Allows light. Refused in fault, without a calibration, or while a stage is down or the interlock open."""
        return await allow_light("arm", request, body)

    @routes.post("/renew", response_model=responses.Laser)
    def renew(body: RenewRequest) -> Any:
        """Extends a lease. Refused once it has ended, so it never arms."""
        return service.ask("renew", as_given(body))

    @routes.post("/disarm", response_model=responses.Laser)
    async def disarm() -> Any:
        """Turns the light off, and cancels every arm and align that was sent before. Never refused; a fault stays."""
        return await end_light("disarm")

    @routes.post("/reset", response_model=responses.Laser)
    async def reset() -> Any:
        """Clears a fault, once every stage is running again. The laser is then disarmed."""
        return await end_light("reset")

    @routes.post("/align", response_model=responses.Laser)
    async def align(request: Request, body: AlignmentRequest | None = None) -> Any:
        """Turns on the uncalibrated beam at limited power, for a limited time."""
        return await allow_light("align", request, body)

    return routes
