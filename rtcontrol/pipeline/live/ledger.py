"""The count of frames, and the measured rate and latency."""

from collections import deque
from typing import Any

import numpy as np

_LATENCY_WINDOW_S = 10.0
_RATE_WINDOW_S = 2.0
_SPANS = ("waiting", "analysis", "control")


class Ledger:
    def __init__(self) -> None:
        self.processed, self.newest_processed = 0, -1
        self._timings: deque[tuple[float, list[tuple[int, float, float, float]]]] = deque()
        self._marks: deque[tuple[int, float]] = deque()

    def add_timings(self, timings: list[tuple[int, float, float, float]], now_s: float) -> None:
        if timings:
            self.processed, self.newest_processed = self.processed + len(timings), timings[-1][0]
            self._timings.append((now_s, timings))
            while self._timings[0][0] < now_s - _LATENCY_WINDOW_S:
                self._timings.popleft()

    def add_mark(self, frame: int, exposed_s: float) -> None:
        """A frame that the camera delivered, and when."""
        if not self._marks or frame > self._marks[-1][0]:
            self._marks.append((frame, exposed_s))
        while len(self._marks) > 2 and self._marks[1][1] < exposed_s - _RATE_WINDOW_S:
            self._marks.popleft()

    def status(self, acquired: int, now_s: float) -> dict[str, Any]:
        rows = [row for at_s, batch in self._timings if at_s >= now_s - _LATENCY_WINDOW_S for row in batch]
        spans = np.array(rows).reshape(-1, 4)[:, 1:]
        return {
            "fps": self._fps(now_s),
            "frames": {
                "acquired": acquired,
                "processed": self.processed,
                "skipped": self.newest_processed + 1 - self.processed,
            },
            "latency_ms": _percentiles(spans.sum(axis=1)),
            "latency_by_stage_ms": {name: _percentiles(column) for name, column in zip(_SPANS, spans.T, strict=True)},
        }

    def _fps(self, now_s: float) -> float:
        if len(self._marks) < 2:
            return 0.0
        (first, first_s), (last, last_s) = self._marks[0], self._marks[-1]
        fps = (last - first) / (last_s - first_s)
        return round(fps, 2) if now_s - last_s < _RATE_WINDOW_S + 2 / fps else 0.0


def _percentiles(values: Any) -> dict[str, float | None]:
    p50, p99 = np.percentile(values, (50, 99)).round(3).tolist() if len(values) else (None, None)
    return {"p50": p50, "p99": p99}
