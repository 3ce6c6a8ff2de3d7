"""The API's listening socket. It records the earliest time at which each request can have arrived.

The time of reading is not enough: while this process is paused or busy, requests wait in the kernel, and are then read
in any order. But data must have arrived after its socket was last seen empty.
"""

import asyncio
import math
import select
import socket
import time
import weakref
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send

SENT_AFTER_S = "rtcontrol.sent_after_s"  # the key in a request's ASGI scope
_MAX_TRIES = 100


class _Connection(socket.socket):
    empty_s = sent_after_s = -math.inf
    requests = 0  # in progress

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        if not self.requests:  # otherwise a pipelined request may be waiting, which must keep its earlier time
            self.sent_after_s = self.empty_s
        return super().recv(size, flags)

    def is_empty(self) -> bool:
        try:
            super().recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


class Listener(socket.socket):
    """Takes over `bound`. `empty_s` is when an earlier process last saw it empty. Only for the event loop's thread."""

    def __init__(self, bound: socket.socket, empty_s: float) -> None:
        super().__init__(bound.family, bound.type, bound.proto, bound.detach())
        self.empty_s = empty_s
        self._connections = weakref.WeakValueDictionary[tuple[Any, ...], _Connection]()

    def accept(self) -> tuple[socket.socket, Any]:
        accepted, peer = super().accept()
        connection = _Connection(accepted.family, accepted.type, accepted.proto, accepted.detach())
        connection.setblocking(False)
        connection.empty_s = connection.sent_after_s = self.empty_s
        self._connections[peer[:2] + connection.getsockname()[:2]] = connection
        return connection, peer

    def note_empty_sockets(self) -> bool:
        """Record which sockets are empty now. Returns True if no new connection is waiting."""
        now_s = time.perf_counter()
        for connection in list(self._connections.values()):
            if connection.is_empty():
                connection.empty_s = now_s
        if is_empty := not select.select([self], [], [], 0)[0]:
            self.empty_s = now_s
        return is_empty

    async def catch_up(self) -> None:
        """Wait until no connection is queued, so that later requests are known to be sent after this call."""
        for _ in range(_MAX_TRIES):
            if self.note_empty_sockets():
                return
            await asyncio.sleep(0)

    def stamping(self, app: ASGIApp) -> ASGIApp:
        """Middleware that gives each request its `SENT_AFTER_S`."""

        async def stamp(scope: Scope, receive: Receive, send: Send) -> None:
            connection = self._connections.get((*(scope["client"] or ()), *(scope["server"] or ())))
            if connection is None:  # it has been closed already
                return await app({**scope, SENT_AFTER_S: -math.inf}, receive, send)
            connection.requests += 1
            try:
                return await app({**scope, SENT_AFTER_S: connection.sent_after_s}, receive, send)
            finally:
                connection.requests -= 1

        return stamp
