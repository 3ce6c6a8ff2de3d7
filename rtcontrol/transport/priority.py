"""Raise the priority of a control loop process."""

import contextlib
import sys

import psutil


def put_first(pid: int | None) -> None:
    """Only Windows needs this. On other systems, children inherit the priority that the user chose."""
    with contextlib.suppress(psutil.Error):  # it may have ended already
        if sys.platform == "win32":
            psutil.Process(pid).nice(psutil.HIGH_PRIORITY_CLASS)
