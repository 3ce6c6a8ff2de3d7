"""The API's process."""

import contextlib
import os
import socket
from collections.abc import Generator

import uvicorn

from rtcontrol.api.app import create_app
from rtcontrol.api.listener import Listener
from rtcontrol.api.service import Service
from rtcontrol.runtime.live.stage import Stage
from rtcontrol.runtime.rig import Rig


class _Server(uvicorn.Server):
    stage: Stage
    listener: Listener

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Do nothing: the stage handles signals."""
        yield

    async def on_tick(self, counter: int) -> bool:
        self.listener.note_empty_sockets()
        self.stage.report(port_empty_s=self.listener.empty_s)
        return await super().on_tick(counter) or not self.stage.running


def work(stage: Stage, bound: socket.socket, rig: Rig) -> None:
    service = Service(stage.instance, stage.wait_for_camera(), rig)
    listener = Listener(bound, stage.heartbeat.port_empty_s)
    app = create_app(service, listener, rig.api, stage.instance.token if rig.needs_token else None)
    config = uvicorn.Config(
        app,
        # Windows' default loop binds the socket to one process for good, so a restarted API could not accept.
        loop="asyncio:SelectorEventLoop",
        log_level="error",
        lifespan="off",
        timeout_graceful_shutdown=1,
        proxy_headers=False,
        ws_max_size=1024,  # viewers send no data
        ws_per_message_deflate=False,
    )
    config.load()
    server = _Server(config)
    server.stage, server.listener = stage, listener
    # Clients wait in the socket's queue until the control loop runs.
    stage.wait_for(lambda heartbeat: heartbeat.serve, ready=stage.report)
    stage.heartbeats.close()
    if hasattr(os, "nice"):
        os.nice(10)  # clients must not take the CPU from the loop
    server.run([listener])
