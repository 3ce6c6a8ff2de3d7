"""The resources of one running service: ring buffer, sockets, token and device claims."""

import contextlib
import json
import os
import re
import secrets
import shutil
import socket
import sys
import tempfile
import time
from functools import cached_property
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from typing import Self

import psutil

from rtcontrol.interfaces.errors import InputError
from rtcontrol.transport.claims import claims_of, scratch_root
from rtcontrol.transport.curve import new_key

_CONTROL_LINKS = ("frames", "results", "pushes", "heartbeat", "reports", "requests")
LINKS = (*_CONTROL_LINKS, "journal", "views", "pictures", "light", "truth")  # only the simulator uses the last two
_FOLDER_NAME = re.compile(r"rtcontrol-(\d+)-\w{8}")
_DEFAULT_URL = "http://127.0.0.1:8000"
_TOUCH_EVERY_S = 3600
_ADDRESSES = "addresses.json"


class Instance:
    def __init__(self, folder: Path, addresses: dict[str, str]) -> None:
        self.folder, self.addresses, self._touched_s = folder, addresses, time.time()
        self.pid, self.ring_name = int(folder.name.split("-")[1]), folder.name
        self.token_file = folder / "token"
        self.url_file = folder / "url"  # exists if the service has an API

    @cached_property
    def token(self) -> str:
        return self.token_file.read_text()

    @classmethod
    def create(cls, token: str | None = None) -> "Instance":
        """Generates a token unless one is given. Also removes the files of dead instances."""
        for folder, alive in _folders():
            if not alive:
                cls(folder, {}).remove()
        tcp = _tcp_addresses() if _transport() == "tcp" else None
        # Only this user can enter the folder, and so only this user can reach the sockets, their key and the token.
        folder = Path(tempfile.mkdtemp(prefix=f"rtcontrol-{os.getpid()}-", dir=scratch_root()))
        addresses = tcp or {link: f"ipc://{folder / link}" for link in LINKS}
        (folder / _ADDRESSES).write_text(json.dumps(addresses))
        instance = cls(folder, addresses)
        instance.token_file.touch(0o600)
        instance.token_file.write_text(token or secrets.token_urlsafe())
        return instance

    @classmethod
    def running(cls) -> list["Instance"]:
        """This user's running instances."""
        found = []
        for folder, alive in _folders():
            with contextlib.suppress(OSError, ValueError):  # another user's, or just starting or ending
                if alive and (sys.platform == "win32" or folder.stat().st_uid == os.getuid()):
                    found.append(cls(folder, json.loads((folder / _ADDRESSES).read_text())))
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def touch_files(self) -> None:
        """Touch the instance's files. Call it often: systems delete temporary files that are days old."""
        if time.time() - self._touched_s > _TOUCH_EVERY_S:
            self._touched_s = time.time()
            for path in (self.folder, *self.folder.glob("*"), *claims_of(self.pid)):
                with contextlib.suppress(OSError):
                    os.utime(path)

    def remove(self) -> None:
        """Safe to call from several processes at once."""
        with contextlib.suppress(OSError):
            ring = SharedMemory(self.ring_name)
            ring.close()
            ring.unlink()
        for claim in claims_of(self.pid):
            with contextlib.suppress(OSError):
                claim.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)


def find_service(url: str | None) -> tuple[str, str | None]:
    """A service's address, and its token if this user runs it here. With no `url`, find the only running service."""
    own = {}
    for instance in Instance.running():
        with contextlib.suppress(OSError):  # it has no API, or not yet
            own[instance.url_file.read_text()] = instance.token
    if url is None:
        if len(own) > 1:
            raise InputError(f"Several services are running. Name one: {', '.join(sorted(own))}.")
        url = next(iter(own), _DEFAULT_URL)
    url = (url if "://" in url else f"http://{url}").rstrip("/")
    # Send the token only to the exact address of its service.
    address = url.replace("//localhost:", "//127.0.0.1:")
    return (address, own[address]) if address in own else (url, None)


def _folders() -> list[tuple[Path, bool]]:
    """Every instance's folder, and whether its supervisor is alive."""
    owners = ((folder, _FOLDER_NAME.fullmatch(folder.name)) for folder in scratch_root().glob("rtcontrol-*"))
    return [(folder, _is_owner(int(owner[1]), folder)) for folder, owner in owners if owner]


def _is_owner(pid: int, folder: Path) -> bool:
    """Windows soon reuses process ids, so check the start time there. On Linux, start times shift with the clock."""
    try:
        process = psutil.Process(pid)
        return sys.platform != "win32" or process.create_time() < folder.stat().st_mtime + 2
    except (psutil.NoSuchProcess, FileNotFoundError):
        return False


def _transport() -> str:
    offered = ("tcp",) if sys.platform == "win32" else ("ipc", "tcp")
    chosen = os.environ.get("RTCONTROL_TRANSPORT") or offered[0]
    if chosen not in offered:
        raise InputError(f"RTCONTROL_TRANSPORT is {chosen!r}. On this system it may be {' or '.join(offered)}.")
    return chosen


def _tcp_addresses() -> dict[str, str]:
    key = new_key()
    with contextlib.ExitStack() as held:
        probes = {link: held.enter_context(socket.create_server(("127.0.0.1", 0))) for link in LINKS}
        return {link: f"tcp://127.0.0.1:{probe.getsockname()[1]}#{key}" for link, probe in probes.items()}
