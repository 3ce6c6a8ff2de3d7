"""Frame counts, measured frame rate and latency."""

from collections import deque

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.status import FrameStatus, Latency
from rtcontrol.runtime.live.messages import Timing

_LATENCY_WINDOW_S = 10.0
_RATE_WINDOW_S = 2.0
_SPANS = ("waiting", "analysis", "control", "deflector")


class FrameStats:
    def __init__(self) -> None:
        self.processed, self.newest_processed = 0, -1
        self._timings: deque[tuple[float, Array]] = deque()
        self._lost: dict[int, int] = {}  # by camera process id
        self._marks: deque[tuple[int, float]] = deque()

    def add_timings(self, timings: list[Timing], now_s: float) -> None:
        if timings:
            self.processed += sum(timing[1] for timing in timings)
            self.newest_processed = timings[-1][0]
            self._timings.append((now_s, np.array(timings)[:, 2:]))
            while self._timings[0][0] < now_s - _LATENCY_WINDOW_S:
                self._timings.popleft()

    def add_mark(self, frame: int, exposed_s: float, lost: int, pid: int) -> None:
        """Note a delivered frame, its time, and how many frames this camera process has lost."""
        self._lost[pid] = lost
        if not self._marks or frame > self._marks[-1][0]:
            self._marks.append((frame, exposed_s))
        while len(self._marks) > 2 and self._marks[1][1] < exposed_s - _RATE_WINDOW_S:
            self._marks.popleft()

    def status(self, numbered: int, now_s: float) -> FrameStatus:
        """`numbered` counts the camera's frames, including lost ones."""
        batches = [batch for at_s, batch in self._timings if at_s >= now_s - _LATENCY_WINDOW_S]
        spans, lost = np.concatenate([np.zeros((0, len(_SPANS))), *batches]), sum(self._lost.values())
        total, *by_stage = _percentiles(np.vstack([spans.sum(axis=1), spans.T]))
        return {
            "fps": self._fps(now_s),
            "frames": {
                "acquired": numbered - lost,
                "processed": self.processed,
                "skipped": max(0, self.newest_processed + 1 - self.processed - lost),
                "lost": lost,
            },
            "latency_ms": total,
            "latency_by_stage_ms": dict(zip(_SPANS, by_stage, strict=True)),
        }

    def _fps(self, now_s: float) -> float:
        if len(self._marks) < 2:
            return 0.0
        (first, first_s), (last, last_s) = self._marks[0], self._marks[-1]
        fps = (last - first) / (last_s - first_s)
        return round(fps, 2) if now_s - last_s < _RATE_WINDOW_S + 2 / fps else 0.0


def _percentiles(rows: Array) -> list[Latency]:
    found = np.percentile(rows, (50, 99), axis=1).T.round(3).tolist() if rows.size else [(None, None)] * len(rows)
    return [{"p50": p50, "p99": p99} for p50, p99 in found]
