"""Streams for viewers. Each message is built once for all, and only while a viewer is connected."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any

import msgspec
import zmq

from rtcontrol.api.jpeg import JpegEncoder
from rtcontrol.api.service import Service
from rtcontrol.geometry.pattern import Pattern
from rtcontrol.geometry.pattern_request import pattern_of
from rtcontrol.laser.desired_state import DesiredState
from rtcontrol.runtime.live.messages import Heartbeat, View
from rtcontrol.transport.codec import Decoder
from rtcontrol.transport.links import Receiver

Message = str | bytes

_PICTURES_EVERY_S, _STATUS_EVERY_S, _RESULTS_EVERY_S = 0.05, 0.2, 0.002
_MOST_BUSY = 0.15  # the fraction of one core for pictures; large frames get a lower rate


class Feed:
    """A reader more than `kept` messages behind loses the oldest, and blocks no other reader."""

    def __init__(self, source: Callable[[], AsyncGenerator[Message, None]], kept: int) -> None:
        self._source, self._kept = source, kept
        self._queues: list[asyncio.Queue[Message]] = []

    @contextlib.contextmanager
    def subscription(self) -> Iterator[Callable[[], Awaitable[Message]]]:
        self._queues.append(queue := asyncio.Queue[Message](self._kept))
        if len(self._queues) == 1:
            self._task = asyncio.create_task(self._spread())
        try:
            yield queue.get
        finally:
            self._queues.remove(queue)
            if not self._queues:
                self._task.cancel()

    async def _spread(self) -> None:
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
            await asyncio.sleep(max(_PICTURES_EVERY_S, (time.thread_time() - began_s) / _MOST_BUSY))


async def overviews(service: Service) -> AsyncGenerator[Message, None]:
    """The status, the settings and the goal. Nothing is sent while the supervisor does not answer."""
    while True:
        with contextlib.suppress(TimeoutError):
            yield msgspec.json.encode(await service.ask_soon("overview")).decode()
        await asyncio.sleep(_STATUS_EVERY_S)


class _Scenes:
    def __init__(self, service: Service, newest: bool) -> None:
        addresses, self._sensor = service.instance.addresses, service.sensor
        self.views = Receiver(View, zmq.SUB, addresses["views"], newest=newest)
        self._heartbeat, self._decode = (
            Receiver(Heartbeat, zmq.SUB, addresses["heartbeat"], newest=True),
            Decoder(DesiredState),
        )
        self._revision, self._since_s = -1, 0.0
        self._pattern: Pattern | None = None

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
            goal = self._decode(heartbeat.desired).goal
            self._revision, self._since_s = heartbeat.revision, goal.since_s
            self._pattern = pattern_of(goal.pattern, self._sensor) if goal.pattern else None
        return self._pattern.targets(max(0.0, time_s - self._since_s)).tolist() if self._pattern else []

    def close(self) -> None:
        self.views.close()
        self._heartbeat.close()
