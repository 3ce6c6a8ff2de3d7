"""`WS /stream`: every result, or pictures and status at display rate. Each message is built once for all viewers."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

import msgspec
import zmq
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from rtcontrol.api.jpeg import JpegEncoder
from rtcontrol.api.service import Service
from rtcontrol.geometry.pattern import pattern_of
from rtcontrol.interfaces.messages import Goal
from rtcontrol.runtime.live.messages import Heartbeat, View, decode_desired
from rtcontrol.runtime.pairing import goal_models
from rtcontrol.transport.links import Receiver

MAX_VIEWERS = 32
_TRY_AGAIN_LATER = 1013
_RESULTS_KEPT = 500  # for a reader that is behind; older ones are dropped
Message = str | bytes

_PICTURES_EVERY_S, _STATUS_EVERY_S, _RESULTS_EVERY_S = 0.05, 0.2, 0.002
_MAX_CPU_FRACTION = 0.15  # the fraction of one core for pictures; large frames get a lower rate


def router(service: Service) -> APIRouter:
    routes, viewers = APIRouter(), set[int]()
    data_feeds = [Feed(lambda: results(service), _RESULTS_KEPT)]
    display_feeds = [Feed(lambda: pictures(service), 1), Feed(lambda: overviews(service), 1)]

    @routes.websocket("/stream")
    async def stream(socket: WebSocket, display: bool = False) -> None:
        await socket.accept("bearer" if "bearer" in socket.scope["subprotocols"] else None)
        if len(viewers) >= MAX_VIEWERS:
            await socket.close(_TRY_AGAIN_LATER, f"There are already {MAX_VIEWERS} viewers.")
            return
        viewers.add(id(socket))
        tasks = [asyncio.create_task(feed.forward(socket)) for feed in (display_feeds if display else data_feeds)]
        try:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
        finally:
            viewers.discard(id(socket))
            for task in tasks:
                task.cancel()

    return routes


class Feed:
    """A reader more than `queue_size` messages behind loses the oldest, and blocks no other reader."""

    def __init__(self, source: Callable[[], AsyncGenerator[Message, None]], queue_size: int) -> None:
        self._source, self._queue_size = source, queue_size
        self._queues: list[asyncio.Queue[Message]] = []

    async def forward(self, socket: WebSocket) -> None:
        """Send every message to this viewer. The source runs only while there is a viewer."""
        self._queues.append(queue := asyncio.Queue[Message](self._queue_size))
        if len(self._queues) == 1:
            self._task = asyncio.create_task(self._broadcast())
        try:
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                while True:
                    message = await queue.get()
                    await (socket.send_bytes(message) if isinstance(message, bytes) else socket.send_text(message))
        finally:
            self._queues.remove(queue)
            if not self._queues:
                self._task.cancel()

    async def _broadcast(self) -> None:
        async with contextlib.aclosing(self._source()) as messages:
            async for message in messages:
                for queue in self._queues:
                    if queue.full():
                        queue.get_nowait()
                    queue.put_nowait(message)
                await asyncio.sleep(0)


async def results(service: Service) -> AsyncGenerator[Message, None]:
    """Each result that reached the controller, as JSON."""
    with contextlib.closing(_Scenes(service, newest=False)) as scenes:
        last = -1
        while True:
            view = scenes.views.receive()
            if view is None:
                await asyncio.sleep(_RESULTS_EVERY_S)
            elif view.result.stamps.frame != last:
                last = view.result.stamps.frame
                yield msgspec.json.encode(scenes.describe(view)).decode()


async def pictures(service: Service) -> AsyncGenerator[Message, None]:
    """Each message is the JSON's length in four bytes, the JSON, and the JPEG of the same frame."""
    encoder = JpegEncoder()
    with contextlib.closing(_Scenes(service, newest=True)) as scenes:
        while True:
            began_s = time.thread_time()
            if (view := scenes.views.receive()) and (pixels := service.ring.read(view.result.stamps.frame)) is not None:
                jpeg, levels = encoder.encode(pixels)
                scene = msgspec.json.encode(scenes.describe(view) | {"levels": levels})
                yield len(scene).to_bytes(4, "little") + scene + jpeg
            await asyncio.sleep(max(_PICTURES_EVERY_S, (time.thread_time() - began_s) / _MAX_CPU_FRACTION))


async def overviews(service: Service) -> AsyncGenerator[Message, None]:
    """The status, the settings and the goal. Nothing is sent while the supervisor does not answer."""
    while True:
        with contextlib.suppress(TimeoutError):
            overview = await service.ask_async("overview")
            overview["goal"] = dict.fromkeys(goal_models(*service.policies)) | overview["goal"]
            yield msgspec.json.encode(overview).decode()
        await asyncio.sleep(_STATUS_EVERY_S)


class _Scenes:
    def __init__(self, service: Service, newest: bool) -> None:
        addresses, self._sensor = service.instance.addresses, service.sensor
        self.views = Receiver(View, zmq.SUB, addresses["views"], newest=newest)
        self._heartbeat = Receiver(Heartbeat, zmq.SUB, addresses["heartbeat"], newest=True)
        self._revision, self._pattern = -1, pattern_of(Goal(), self._sensor)

    def describe(self, view: View) -> dict[str, Any]:
        stamps, lit = view.result.stamps, view.spots.power_mw > 0
        tables = {
            name: {column: table[column].tolist() for column in table.dtype.names or ()}
            for name, table in view.result.tables.items()
        }
        return {
            "frame": stamps.frame,
            "time_s": stamps.exposed_ns / 1e9,
            "tables": tables,
            "spots_um": view.spots.positions_um[lit].tolist(),
            "power_mw": view.spots.power_mw[lit].tolist(),
            "targets_um": self._targets(stamps.exposed_ns / 1e9),
        }

    def _targets(self, time_s: float) -> list[Any]:
        if self._revision < 0:
            self._heartbeat.socket.poll(50)
        if (heartbeat := self._heartbeat.receive()) and heartbeat.revision != self._revision:
            self._revision = heartbeat.revision
            self._pattern = pattern_of(decode_desired(heartbeat.desired).goal, self._sensor)
        return list(self._pattern.targets(time_s).tolist())

    def close(self) -> None:
        self.views.close()
        self._heartbeat.close()
