"""`WS /stream`: every result, or pictures and status at display rate."""

import asyncio
import contextlib

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from rtcontrol.api.feeds import Feed, overviews, pictures, results
from rtcontrol.api.service import Service

MOST_VIEWERS = 32
_TRY_AGAIN_LATER = 1013
_RESULTS_KEPT = 500  # for a reader that is behind; older ones are dropped


def router(service: Service) -> APIRouter:
    routes, viewers = APIRouter(), set[int]()
    for_programs = [Feed(lambda: results(service), _RESULTS_KEPT)]
    for_people = [Feed(lambda: pictures(service), 1), Feed(lambda: overviews(service), 1)]

    @routes.websocket("/stream")
    async def stream(socket: WebSocket, display: bool = False) -> None:
        await socket.accept("bearer" if "bearer" in socket.scope["subprotocols"] else None)
        if len(viewers) >= MOST_VIEWERS:
            await socket.close(_TRY_AGAIN_LATER, f"There are already {MOST_VIEWERS} viewers.")
            return
        viewers.add(id(socket))
        tasks = [asyncio.create_task(_forward(feed, socket)) for feed in (for_people if display else for_programs)]
        try:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
        finally:
            viewers.discard(id(socket))
            for task in tasks:
                task.cancel()

    return routes


async def _forward(feed: Feed, socket: WebSocket) -> None:
    with contextlib.suppress(WebSocketDisconnect, RuntimeError), feed.subscription() as receive:
        while True:
            message = await receive()
            await (socket.send_bytes(message) if isinstance(message, bytes) else socket.send_text(message))
