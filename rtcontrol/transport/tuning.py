"""Tune a process for fast start-up and accurate timing."""

import atexit
import contextlib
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


def raise_priority(pid: int | None) -> None:
    """Only Windows needs this. On other systems, children inherit the priority that the user chose."""
    if sys.platform == "win32":
        import psutil

        with contextlib.suppress(psutil.Error):  # it may have ended already
            psutil.Process(pid).nice(psutil.HIGH_PRIORITY_CLASS)


def tune_process() -> None:
    # Imports create many objects but no garbage. Scanning them costs a tenth of the start-up and exit time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    limit_thread_pools("OPENBLAS_NUM_THREADS")  # training needs OpenMP's threads
    if sys.platform == "win32":  # Windows otherwise rounds every wait on a socket or an event up to 15.6 ms
        ctypes.windll.winmm.timeBeginPeriod(1)
        # Windows 11 ignores that and throttles the process while its window is hidden, as by the dashboard.
        off = (ctypes.c_uint32 * 3)(_VERSION, _SLOW_EXECUTION | _IGNORE_TIMER_RESOLUTION, 0)
        ctypes.windll.kernel32.SetProcessInformation(_THIS_PROCESS, _POWER_THROTTLING, off, ctypes.sizeof(off))


def keep_freed_memory() -> None:
    """glibc returns freed blocks to the system unless it has seen a larger one. Refilling them slows every frame."""
    bytes(30 << 20)
