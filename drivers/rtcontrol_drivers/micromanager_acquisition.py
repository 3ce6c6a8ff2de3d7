"""A Micro-Manager sequence acquisition. Lost frames leave gaps in the frame numbers."""

import time
from typing import Any

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Stamps
from rtcontrol_drivers.arrivals import Arrivals

_POLL_S = 0.0005  # the core has no call that waits for a frame
_SERIES_FRAMES = 100_000  # the Andor adapter's source warns that the SDK fails on an extremely long series
_MIN_TIMEOUT_S = 0.5  # an acquisition that ends sooner has failed; it is not a trigger timeout


class Acquisition:
    def __init__(self, core: Any, triggered: bool) -> None:
        self._core, self._triggered = core, triggered
        # The Andor adapter's continuous mode is a software-triggered preview that delivers only the newest frame. A
        # fixed-length series runs on the camera's clock and delivers every frame.
        self.is_andor: bool = core.getDeviceLibrary(core.getCameraDevice()) == "Andor"
        self._number = -1

    def start(self, period_s: float) -> None:
        """`period_s` is the minimum frame interval. Frame numbers continue after a `stop`."""
        self._period_s, self._arrivals, self._lost, self._last_s = period_s, Arrivals(), 0, time.perf_counter()
        self._begin()

    def _begin(self) -> None:
        core, self._in_series = self._core, 0
        if self.is_andor:
            camera, longest_ms = core.getCameraDevice(), round(2 * core.getExposure()) + 1000
            if int(core.getProperty(camera, "TimeOut")) < longest_ms:  # the adapter's wait for a frame
                core.setProperty(camera, "TimeOut", longest_ms)
            core.startSequenceAcquisition(_SERIES_FRAMES, 0, True)
        else:
            core.startContinuousSequenceAcquisition(0)
        self._began_s, self._image_number = time.perf_counter(), -1

    def read(self, timeout_s: float) -> tuple[Array, Stamps] | None:
        core, until_s = self._core, time.perf_counter() + timeout_s
        while True:
            has_ended = not core.isSequenceRunning()  # asked first, so that its last frames are counted
            if core.getRemainingImageCount():
                return self._pop()
            self._arrivals.saw_none()
            if has_ended or core.isBufferOverflowed():
                self._resume()
            if time.perf_counter() >= until_s:
                return None
            time.sleep(_POLL_S)

    def _pop(self) -> tuple[Array, Stamps]:
        pixels, tags = self._core.popNextImageAndMD(fix=False)
        image_number, now_s = int(tags["ImageNumber"]), time.perf_counter()
        if image_number <= self._image_number:  # the core's buffer overflowed and was cleared
            due = round((now_s - self._last_s) / self._period_s)
            self._lost += max(1, due - 1 - self._core.getRemainingImageCount())
        else:
            self._lost += image_number - self._image_number - 1
        passed, self._lost, self._image_number = 1 + self._lost * (self._number >= 0), 0, image_number
        self._number, self._in_series = self._number + passed, self._in_series + 1
        exposed_ns = self._arrivals.stamp(True, passed * self._period_s)
        self._last_s = exposed_ns / 1e9
        return pixels, Stamps(self._number, exposed_ns)

    def _resume(self) -> None:
        """Restart the acquisition here, since a fault would unload the camera and stop its cooler."""
        was_acquiring = self._core.isBufferOverflowed() or (self.is_andor and self._in_series >= _SERIES_FRAMES)
        timed_out = self._triggered and time.perf_counter() - self._began_s > _MIN_TIMEOUT_S
        if not (was_acquiring or timed_out):
            raise InputError("The Micro-Manager camera has stopped acquiring.")
        self._core.stopSequenceAcquisition()
        self._begin()
        if was_acquiring:
            self._lost += max(1, round((self._began_s - self._last_s) / self._period_s))
            self._last_s = self._began_s

    def stop(self) -> None:
        if self._core.isSequenceRunning():
            self._core.stopSequenceAcquisition()
