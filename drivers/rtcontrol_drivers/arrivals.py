"""Host timestamps for camera frames, so that a queued frame is not mistaken for a new one."""

import time


class Arrivals:
    def __init__(self) -> None:
        self._last_ns = self._empty_ns = time.perf_counter_ns()

    def saw_none(self) -> None:
        """The driver's queue is empty, so every later frame is newer than this moment."""
        self._empty_ns = time.perf_counter_ns()

    def stamp(self, was_waiting: bool, since_last_s: float) -> int:
        """Timestamp a frame. If it was queued, use the previous timestamp plus the frame interval."""
        now_ns = time.perf_counter_ns()
        earliest_ns = max(self._last_ns + max(1, round(since_last_s * 1e9)), self._empty_ns)
        self._last_ns = min(now_ns, earliest_ns) if was_waiting else now_ns
        return self._last_ns
