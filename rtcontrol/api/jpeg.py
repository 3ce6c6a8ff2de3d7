"""Encode a frame as a JPEG for display."""

import math

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.transport.tuning import keep_opencv_to_one_thread

_MAX_SIDE_PX, _SAMPLES, _QUALITY = 1024, 30_000, 82
_SMOOTHING = 0.8  # smooths the display range between pictures, against flicker


class JpegEncoder:
    def __init__(self) -> None:
        self._levels: Array | None = None

    def encode(self, frame: Array) -> tuple[bytes, list[float]]:
        """Return the JPEG, and the black and white levels in counts."""
        import cv2  # a service that nobody watches never needs it

        from rtcontrol.storage.display import display_range

        keep_opencv_to_one_thread()
        if frame.dtype not in (np.uint8, np.uint16):
            frame = frame.astype(np.float32)
        if (binning := math.ceil(max(frame.shape) / _MAX_SIDE_PX)) > 1:
            frame = cv2.resize(frame, None, fx=1 / binning, fy=1 / binning, interpolation=cv2.INTER_AREA)
        step = max(1, round(math.sqrt(frame.size / _SAMPLES)))
        now = np.array(display_range(frame[::step, ::step]))
        # A sudden change, as of the exposure, is followed at once.
        steady = self._levels is not None and np.abs(now - self._levels).max() < 0.5 * np.ptp(now)
        self._levels = levels = now + _SMOOTHING * (self._levels - now) if steady and self._levels is not None else now
        gain = 255 / (levels[1] - levels[0])
        grey = cv2.addWeighted(frame, gain, frame, 0, -gain * levels[0], dtype=cv2.CV_8U)
        return cv2.imencode(".jpg", grey, (cv2.IMWRITE_JPEG_QUALITY, _QUALITY))[1].tobytes(), levels.tolist()
