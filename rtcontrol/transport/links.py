"""Typed ZeroMQ links. No sender ever waits for a reader."""

import atexit
import contextlib
from typing import Generic, TypeVar

import zmq

from rtcontrol.transport.codec import decoder, encode
from rtcontrol.transport.curve import secure

Message = TypeVar("Message")
Socket = zmq.Socket[bytes]

_idle: dict[str, list[Socket]] = {}  # connections that `ask` may use again, by address


def open_socket(kind: int, address: str, *, bind: bool = False, newest: bool = False) -> Socket:
    """With `newest`, the socket holds one message and replaces it, so that no backlog can form."""
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.linger = 0
    socket.reconnect_ivl = 10
    socket.conflate = newest
    if kind == zmq.SUB:
        socket.subscribe(b"")
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(socket)
        endpoint = secure(socket, address, binds=bind) if address.startswith("tcp:") else address
        (socket.bind if bind else socket.connect)(endpoint)
        on_failure.pop_all()
    return socket


class Sender:
    def __init__(self, kind: int, address: str, *, bind: bool = False) -> None:
        self.socket = open_socket(kind, address, bind=bind)

    def send(self, message: object) -> None:
        """Drops the message if the reader is too far behind."""
        with contextlib.suppress(zmq.Again):
            self.socket.send(encode(message), zmq.NOBLOCK)

    def close(self) -> None:
        """Gives the last messages a moment to leave."""
        self.socket.close(linger=200)


class Broadcaster(Sender):
    """A publisher that knows whether it has subscribers, so that unread messages need not be encoded."""

    def __init__(self, address: str) -> None:
        super().__init__(zmq.XPUB, address, bind=True)
        self._has_readers = False

    @property
    def has_readers(self) -> bool:
        while self.socket.get(zmq.EVENTS) == zmq.POLLIN | zmq.POLLOUT:  # first subscriber came, or last one left
            self._has_readers = self.socket.recv()[0] == 1
        return self._has_readers


class Receiver(Generic[Message]):
    def __init__(
        self, message: type[Message], kind: int, address: str, *, bind: bool = False, newest: bool = False
    ) -> None:
        self.socket = open_socket(kind, address, bind=bind, newest=newest)
        self._decode = decoder(message)

    def receive(self) -> Message | None:
        """The next message if one is waiting."""
        try:
            return self._decode(self.socket.recv(zmq.NOBLOCK))
        except zmq.Again:
            return None

    def close(self) -> None:
        self.socket.close()


@atexit.register
def _close_idle() -> None:
    while _idle:
        for socket in _idle.popitem()[1]:
            socket.close()


def ask(address: str, question: object, answer: type[Message], timeout_s: float) -> Message:
    """Send one request on its own socket, so that any thread may call this. Raises `TimeoutError`."""
    try:
        socket = _idle[address].pop()
    except LookupError:
        socket = open_socket(zmq.REQ, address)
    with contextlib.ExitStack() as closing:
        closing.enter_context(socket)
        socket.send(encode(question))
        if not socket.poll(round(1000 * timeout_s)):
            raise TimeoutError
        reply = socket.recv()
        # Reuse TCP sockets. Windows has 16,384 ports, each blocked for two minutes after use, so they could run out.
        if address.startswith("tcp:"):
            closing.pop_all()
            _idle.setdefault(address, []).append(socket)
    return decoder(answer)(reply)
