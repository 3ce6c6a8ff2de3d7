"""The API's links to the rest of the service."""

from typing import Any

import zmq
from starlette.concurrency import run_in_threadpool

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Result
from rtcontrol.runtime.live.messages import RingLayout, request
from rtcontrol.runtime.rig import Rig
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver
from rtcontrol.transport.ring import Ring


class Service:
    def __init__(self, instance: Instance, layout: RingLayout, rig: Rig, simulated: bool) -> None:
        self.instance, self.sensor, self.rig, self.simulated = instance, layout.sensor, rig, simulated
        self.ring = Ring(instance.ring_name, layout.sensor, layout.slots)
        self._results = Receiver(Result, zmq.SUB, instance.addresses["results"], newest=True)
        self._newest: Result | None = None

    def ask(self, action: str, body: dict[str, Any] | None = None) -> Any:
        return request(self.instance, action, body)

    async def ask_soon(self, action: str, body: dict[str, Any] | None = None) -> Any:
        return await run_in_threadpool(self.ask, action, body)

    def newest_result(self) -> Result | None:
        """Call only on the event loop: ZeroMQ sockets are not thread-safe."""
        self._newest = self._results.receive() or self._newest
        return self._newest

    def newest_frame(self) -> tuple[int, Array | None]:
        number = self.ring.newest
        return number, self.ring.read(number) if number >= 0 else None
