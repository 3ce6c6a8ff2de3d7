"""The names that one running service owns: its ring and its sockets."""

import contextlib
import os
import re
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
_LONGEST_ROOT = 60  # a socket's whole path must fit in about a hundred bytes


@dataclass(frozen=True)
class Instance:
    folder: Path
    addresses: dict[str, str]

    @property
    def ring_name(self) -> str:
        return self.folder.name

    @classmethod
    def create(cls) -> "Instance":
        """Also removes what dead instances have left."""
        root = Path(tempfile.gettempdir())
        if sys.platform != "win32" and len(bytes(root)) > _LONGEST_ROOT:
            root = Path("/tmp")
        for folder in root.glob("rtcontrol-*"):
            owner = _FOLDER_NAME.fullmatch(folder.name)
            if owner and not psutil.pid_exists(int(owner[1])):
                cls(folder, {}).remove()
        # Only this user can enter the folder, and so only this user can reach the sockets.
        folder = Path(tempfile.mkdtemp(prefix=f"rtcontrol-{os.getpid()}-", dir=root))
        return cls(
            folder, _tcp_addresses() if sys.platform == "win32" else {link: f"ipc://{folder / link}" for link in LINKS}
        )

    def remove(self) -> None:
        """Safe to call from several processes at once."""
        with contextlib.suppress(OSError):
            ring = SharedMemory(self.ring_name)
            ring.close()
            ring.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)


def _tcp_addresses() -> dict[str, str]:
    with contextlib.ExitStack() as held:
        probes = {link: held.enter_context(socket.create_server(("127.0.0.1", 0))) for link in LINKS}
        return {link: f"tcp://127.0.0.1:{probe.getsockname()[1]}" for link, probe in probes.items()}
