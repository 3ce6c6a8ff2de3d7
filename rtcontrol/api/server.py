"""The API's process."""

import contextlib
import os
import socket
from collections.abc import Generator

import uvicorn
import zmq

from rtcontrol.api.app import create_app
from rtcontrol.interfaces.messages import Result
from rtcontrol.pipeline.live.stage import Stage
from rtcontrol.transport.links import Receiver


class _Server(uvicorn.Server):
    stage: Stage

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """The stage handles signals."""
        yield

    async def on_tick(self, counter: int) -> bool:
        self.stage.report()
        return await super().on_tick(counter) or not self.stage.running


def work(stage: Stage, listener: socket.socket, simulated: bool, needs_token: bool) -> None:
    results = Receiver(Result, zmq.SUB, stage.addresses["results"], newest=True)
    newest: Result | None = None

    def newest_result() -> Result | None:
        nonlocal newest
        newest = results.receive() or newest
        return newest

    token = stage.instance.token_file.read_text() if needs_token else None
    app = create_app(stage.addresses, simulated, token, newest_result)
    config = uvicorn.Config(app, log_level="error", lifespan="off", timeout_graceful_shutdown=1)
    config.load()
    server = _Server(config)
    server.stage = stage
    # Until then, clients wait in the listener's queue, so their first answer is from a running loop.
    stage.wait_for(lambda orders: orders.serve, ready=stage.report)
    stage.orders.close()
    if hasattr(os, "nice"):
        os.nice(5)  # clients must not take the CPU from the loop
    server.run([listener])
