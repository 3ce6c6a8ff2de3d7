"""Raise the priority of a process of the loop."""

import contextlib
import sys

import psutil


def put_first(pid: int | None) -> None:
    """Windows does not hand a raised priority down to children. Elsewhere they inherit what the user has chosen."""
    with contextlib.suppress(psutil.Error):  # it may have ended already
        if sys.platform == "win32":
            psutil.Process(pid).nice(psutil.HIGH_PRIORITY_CLASS)
