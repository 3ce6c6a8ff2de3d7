"""Ask the system for timeouts as fine as the loop needs."""

import ctypes
import sys


def sharpen_timers() -> None:
    """For this process. Windows otherwise rounds every wait on a socket or an event up to 15.6 ms."""
    if sys.platform == "win32":
        ctypes.windll.winmm.timeBeginPeriod(1)
