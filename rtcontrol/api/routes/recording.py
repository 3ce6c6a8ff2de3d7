"""Recordings and marks."""

import asyncio
import time
from typing import Any

from fastapi import APIRouter

from rtcontrol.api.service import Service
from rtcontrol.interfaces.errors import StateError
from rtcontrol.interfaces.status import RecordingStatus
from rtcontrol.interfaces.validation import as_given
from rtcontrol.recording.requests import MarkRequest, RecordingRequest

_TIMEOUT_S, _POLL_S = 10.0, 0.02


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["recording"])

    async def wait_while(state: str, status: dict[str, Any]) -> dict[str, Any]:
        """Poll the status until it leaves `state`, or until a timeout."""
        until_s = time.perf_counter() + _TIMEOUT_S
        while status["state"] == state and time.perf_counter() < until_s:
            await asyncio.sleep(_POLL_S)
            status = await service.ask_async("recording")
        return status

    @routes.get("/recording", response_model=RecordingStatus)
    def recording() -> Any:
        """The present recording, or the last."""
        return service.ask("recording")

    @routes.post("/recording", response_model=RecordingStatus)
    async def start(body: RecordingRequest | None = None) -> Any:
        """Answers once frames are being recorded. An existing folder is refused."""
        status = await service.ask_async("start_recording", as_given(body) if body else {})
        if (status := await wait_while("starting", status))["state"] == "failed":
            raise StateError(status["trouble"])
        return status

    @routes.delete("/recording", response_model=RecordingStatus)
    async def stop() -> Any:
        """Stops the recording, and answers once it is written. Nothing is deleted."""
        return await wait_while("finishing", await service.ask_async("stop_recording"))

    @routes.post("/marks", response_model=MarkRequest)
    def mark(body: MarkRequest) -> Any:
        """Refused unless something is being recorded."""
        return service.ask("mark", as_given(body))

    return routes
