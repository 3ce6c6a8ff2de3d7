"""The API's links to the rest of the service."""

from typing import Any

import zmq
from starlette.concurrency import run_in_threadpool

from rtcontrol.interfaces.discovery import built_in_policies
from rtcontrol.interfaces.messages import Result
from rtcontrol.runtime.live.messages import RingLayout, request
from rtcontrol.runtime.rig import Rig
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver


class Service:
    def __init__(self, instance: Instance, layout: RingLayout, rig: Rig) -> None:
        self.instance, self.sensor, self.rig, self.ring = instance, layout.sensor, rig, layout.open()
        self._results = Receiver(Result, zmq.SUB, instance.addresses["results"], newest=True)
        self._newest: Result | None = None
        # Every rig has the built-in policies' routes, so that it can explain a refusal.
        self.policies = (*built_in_policies().values(), rig.policy.kind)

    def ask(self, action: str, body: dict[str, Any] | None = None) -> Any:
        return request(self.instance, action, body)

    async def ask_async(self, action: str, body: dict[str, Any] | None = None) -> Any:
        return await run_in_threadpool(self.ask, action, body)

    def newest_result(self) -> Result | None:
        """Call only on the event loop: ZeroMQ sockets are not thread-safe."""
        self._newest = self._results.receive() or self._newest
        return self._newest
