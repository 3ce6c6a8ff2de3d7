"""Ask the system for timeouts as fine as the loop needs."""

import ctypes
import sys

_THIS_PROCESS, _POWER_THROTTLING = ctypes.c_void_p(-1), 4
_VERSION, _SLOW_EXECUTION, _IGNORE_TIMER_RESOLUTION = 1, 0x1, 0x4


def sharpen_timers() -> None:
    """For this process. Windows otherwise rounds every wait on a socket or an event up to 15.6 ms."""
    if sys.platform == "win32":
        ctypes.windll.winmm.timeBeginPeriod(1)
        # Windows 11 ignores that, and slows the process, while its window is hidden, as by the dashboard.
        both_off = (ctypes.c_uint32 * 3)(_VERSION, _SLOW_EXECUTION | _IGNORE_TIMER_RESOLUTION, 0)
        ctypes.windll.kernel32.SetProcessInformation(
            _THIS_PROCESS, _POWER_THROTTLING, both_off, ctypes.sizeof(both_off)
        )
