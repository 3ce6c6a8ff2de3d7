"""Measure the frame period. The camera stage gives it to all analyses as `Stamps.period_s`."""

from collections import deque

from rtcontrol.interfaces.messages import LiveSettings, Sensor, Stamps

_WINDOW_NS, _WINDOW_FRAMES = 500_000_000, 15  # whichever is longer
_MIN_NS, _MIN_FRAMES = 100_000_000, 3  # so that the host's jitter does not matter
_FRAMES_IN_FLIGHT = 2  # frames that may still have the old exposure after a change
_PAUSE_PERIODS = 3  # an interval of more periods than this is a trigger pause


class PeriodMeter:
    """A camera may be slower than its nominal rate, and a free-running one depends on its exposure time."""

    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor
        self.restart(0)

    def restart(self, skip: int = _FRAMES_IN_FLIGHT) -> None:
        """After a change of the camera's settings, the period is unknown until it has been measured again."""
        self._intervals_ns, self._total_ns, self._last_interval_ns, self._skip = deque[int](), 0, 0, skip
        self._last: tuple[int, int] | None = None  # a frame, and its time

    def add(self, stamps: Stamps) -> float | None:
        """Returns the period in seconds, or None while it is unknown and just after a trigger pause."""
        if period_s := self._sensor.filmed_period_s:
            return period_s
        if self._skip:
            self._skip -= 1
            return None
        time_ns = stamps.exposed_ns if stamps.camera_ns is None else stamps.camera_ns
        last, self._last, intervals = self._last, (stamps.frame, time_ns), self._intervals_ns
        # A driver may only estimate the frames in a gap, and a camera's clock may reset.
        if last and stamps.frame == last[0] + 1 and time_ns >= last[1]:
            mean_ns = self._total_ns / len(intervals) if intervals else 1e9 / self._sensor.fps
            expected_ns = max(self._last_interval_ns, mean_ns)
            interval_ns = self._last_interval_ns = time_ns - last[1]
            if self._sensor.triggered and interval_ns > _PAUSE_PERIODS * expected_ns:
                return None
            intervals.append(interval_ns)
            self._total_ns += interval_ns
            while len(intervals) > _WINDOW_FRAMES and self._total_ns - intervals[0] >= _WINDOW_NS:
                self._total_ns -= intervals.popleft()
        is_known = len(intervals) >= _MIN_FRAMES and self._total_ns >= _MIN_NS
        return self._total_ns / len(intervals) / 1e9 if is_known else None


def next_frame_within_s(sensor: Sensor, stamps: Stamps, live: LiveSettings) -> float:
    """The wait for the next frame, for `stale_after_s`. Bounded, so a stall or slow trigger cannot keep light on."""
    stated_s, exposure_s = 1 / sensor.fps, (live.exposure_ms or 0) / 1000
    if stamps.period_s is None or sensor.is_replay:
        return max(stated_s, exposure_s)
    return min(max(stamps.period_s, exposure_s), stated_s + exposure_s)
