"""The names that one running service owns: its ring, its sockets and its token."""

import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import psutil

LINKS = ("frames", "results", "orders", "reports", "requests", "light", "truth")
_FOLDER_NAME = re.compile(r"rtcontrol-(\d+)-\w{8}")
_ADDRESSES = "addresses.json"
_LONGEST_ROOT = 60  # a socket's whole path must fit in about a hundred bytes


@dataclass(frozen=True)
class Instance:
    folder: Path
    addresses: dict[str, str]

    @property
    def ring_name(self) -> str:
        return self.folder.name

    @property
    def token_file(self) -> Path:
        return self.folder / "token"

    @classmethod
    def create(cls) -> "Instance":
        """Also removes what dead instances have left."""
        for folder, alive in _folders():
            if not alive:
                cls(folder, {}).remove()
        # Only this user can enter the folder, and so only this user can reach the sockets and the token.
        folder = Path(tempfile.mkdtemp(prefix=f"rtcontrol-{os.getpid()}-", dir=_root()))
        addresses = _tcp_addresses() if sys.platform == "win32" else {link: f"ipc://{folder / link}" for link in LINKS}
        (folder / _ADDRESSES).write_text(json.dumps(addresses))
        instance = cls(folder, addresses)
        instance.token_file.write_text(secrets.token_urlsafe())
        return instance

    @classmethod
    def running(cls) -> list["Instance"]:
        """Those of this user."""
        found = []
        for folder, alive in _folders():
            with contextlib.suppress(OSError, ValueError):  # another user's, or just starting or ending
                if alive:
                    found.append(cls(folder, json.loads((folder / _ADDRESSES).read_text())))
        return found

    def remove(self) -> None:
        """Safe to call from several processes at once."""
        with contextlib.suppress(OSError):
            ring = SharedMemory(self.ring_name)
            ring.close()
            ring.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)


def _root() -> Path:
    root = Path(tempfile.gettempdir())
    return Path("/tmp") if sys.platform != "win32" and len(bytes(root)) > _LONGEST_ROOT else root


def _folders() -> list[tuple[Path, bool]]:
    """Every instance's folder, and whether its supervisor is alive."""
    owners = ((folder, _FOLDER_NAME.fullmatch(folder.name)) for folder in _root().glob("rtcontrol-*"))
    return [(folder, psutil.pid_exists(int(owner[1]))) for folder, owner in owners if owner]


def _tcp_addresses() -> dict[str, str]:
    with contextlib.ExitStack() as held:
        probes = {link: held.enter_context(socket.create_server(("127.0.0.1", 0))) for link in LINKS}
        return {link: f"tcp://127.0.0.1:{probe.getsockname()[1]}" for link, probe in probes.items()}
