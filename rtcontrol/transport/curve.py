"""Authenticate links over TCP, which every user of the machine can reach, with CurveZMQ.

An instance has one key pair, and both ends of each link must prove that they hold it. The secret key travels as the
part of an address after `#`, so that whoever was given the address, a driver included, can use the link.
"""

import contextlib
import threading

import zmq
from zmq.utils import z85

from rtcontrol.interfaces.errors import InputError

_ZAP_ADDRESS = "inproc://zeromq.zap.01"  # where libzmq asks whether to admit a client (ZeroMQ RFC 27)
_starting = threading.Lock()
_authenticator: threading.Thread | None = None


def new_key() -> str:
    if not zmq.has("curve"):
        raise InputError("This pyzmq was built without CURVE, which the links need here. Install its wheel from PyPI.")
    return z85.decode(zmq.curve_keypair()[1]).hex()


def secure(socket: zmq.Socket[bytes], address: str, *, binds: bool) -> str:
    """Configure the socket with the address's key. Returns the address without the key."""
    endpoint, _, key = address.partition("#")
    if not key:
        raise ValueError(f"The link {endpoint} has no key.")
    secret = z85.encode(bytes.fromhex(key))
    public = zmq.curve_public(secret)
    socket.curve_secretkey, socket.curve_publickey = secret, public
    if binds:
        _start_authenticator()
        socket.curve_server, socket.zap_domain = True, public
    else:
        socket.curve_serverkey = public
    return endpoint


def _start_authenticator() -> None:
    global _authenticator
    with _starting:
        if _authenticator is None or not _authenticator.is_alive():
            # Use a shadow context, so that destroying the main context does not close this thread's socket.
            socket: zmq.Socket[bytes] = zmq.Context.shadow(zmq.Context.instance().underlying).socket(zmq.REP)
            socket.linger = 0
            socket.bind(_ZAP_ADDRESS)
            _authenticator = threading.Thread(target=_authenticate, args=(socket,), daemon=True)
            _authenticator.start()


def _authenticate(socket: zmq.Socket[bytes]) -> None:
    """A bound socket's ZAP domain is the one public key that it admits."""
    with socket, contextlib.suppress(zmq.ContextTerminated):
        while True:
            version, number, domain, _, _, mechanism, *credentials = socket.recv_multipart()
            admitted = mechanism == b"CURVE" and z85.encode(credentials[0]) == domain
            socket.send_multipart([version, number, b"200" if admitted else b"400", b"", b"", b""])
