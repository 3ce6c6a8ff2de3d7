"""A software frame clock, for replayed and simulated cameras."""

import time


class Pacer:
    def __init__(self, fps: float) -> None:
        self._period_s = 1 / fps
        self._due_s = time.perf_counter()

    def wait(self, timeout_s: float, then_s: float | None = None) -> bool:
        """Sleep until the next frame is due, but no longer than `timeout_s`. True if it is due.

        The frame after it is due `then_s` later, by default one period.
        """
        remaining_s = self._due_s - time.perf_counter()
        if remaining_s > timeout_s:
            time.sleep(timeout_s)
            return False
        if remaining_s > 0:
            time.sleep(remaining_s)
        # After a stall the timing starts again, because no camera delivers a burst to catch up.
        self._due_s = max(self._due_s, time.perf_counter() - self._period_s / 2) + (then_s or self._period_s)
        return True
