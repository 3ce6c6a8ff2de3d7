"""Tune a process for fast start-up and accurate timing."""

import atexit
import ctypes
import gc
import os
import sys

_THIS_PROCESS, _POWER_THROTTLING = ctypes.c_void_p(-1), 4
_VERSION, _SLOW_EXECUTION, _IGNORE_TIMER_RESOLUTION = 1, 0x1, 0x4


def limit_thread_pools(*variables: str) -> None:
    """Limit libraries and processes that start later to one thread, since their pools would compete."""
    for name in variables or ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")


def keep_opencv_to_one_thread() -> None:
    """Work is already parallel by stage or by frame, so OpenCV's thread pool would only compete."""
    import cv2

    cv2.setNumThreads(1)


def tune_process() -> None:
    # Imports create many objects but no garbage. Scanning them costs a tenth of the start-up and exit time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    limit_thread_pools("OPENBLAS_NUM_THREADS")  # training needs OpenMP's threads
    if sys.platform == "win32":  # Windows otherwise rounds every wait on a socket or an event up to 15.6 ms
        ctypes.windll.winmm.timeBeginPeriod(1)
        # Windows 11 ignores that and throttles the process while its window is hidden, as by the dashboard.
        both_off = (ctypes.c_uint32 * 3)(_VERSION, _SLOW_EXECUTION | _IGNORE_TIMER_RESOLUTION, 0)
        ctypes.windll.kernel32.SetProcessInformation(
            _THIS_PROCESS, _POWER_THROTTLING, both_off, ctypes.sizeof(both_off)
        )
