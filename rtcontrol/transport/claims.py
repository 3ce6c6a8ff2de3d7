"""Device locks: one service per device. A claim is an empty file whose name holds the device and the process id."""

import contextlib
import hashlib
import multiprocessing
import os
import sys
from pathlib import Path

import psutil

from rtcontrol.interfaces.errors import InputError

_PREFIX = "rtcontrol-claim"


def claim(device: str) -> None:
    """`device` begins the error message. A stage claims with its supervisor's id, so the claim survives a restart."""
    parent = multiprocessing.parent_process()
    pid = (parent and parent.pid) or os.getpid()
    stem = f"{_PREFIX}-{hashlib.sha256(device.encode()).hexdigest()[:16]}"
    mine = scratch_root() / f"{stem}-{pid}"
    # Claim before checking, so that two simultaneous claims cannot miss each other.
    mine.touch()
    for other in scratch_root().glob(f"{stem}-*"):
        if other == mine:
            continue
        try:
            holder = psutil.Process(int(other.name.rpartition("-")[2]))
            # A process newer than the file has only reused a dead holder's id.
            if holder.status() != psutil.STATUS_ZOMBIE and holder.create_time() < other.stat().st_mtime + 2:
                mine.unlink()
                raise InputError(f"{device} is in use by {_describe(holder)}. Stop that first.")
        except (psutil.NoSuchProcess, FileNotFoundError):
            with contextlib.suppress(OSError):  # it may be another user's
                other.unlink()


def claims_of(pid: int) -> list[Path]:
    return list(scratch_root().glob(f"{_PREFIX}-*-{pid}"))


def _describe(holder: psutil.Process) -> str:
    known = holder.as_dict(["username", "cmdline"], ad_value="")
    return f"process {holder.pid} of {known['username'] or 'another user'} ({' '.join(known['cmdline'][1:])})"


def scratch_root() -> Path:
    """The folder for claims and sockets. Not `TMPDIR` or `TEMP`, since `rtcontrol disarm` must work from any shell."""
    if named := os.environ.get("RTCONTROL_RUNTIME_DIR"):
        Path(named).mkdir(0o700, parents=True, exist_ok=True)
        return Path(named)
    if sys.platform == "win32":  # the user profile's permissions protect the token from other users
        (root := Path.home() / "AppData" / "Local" / "Temp").mkdir(parents=True, exist_ok=True)
        return root
    return Path("/tmp")
