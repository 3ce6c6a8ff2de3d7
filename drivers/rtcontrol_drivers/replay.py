"""A recording as a camera."""

import time
from typing import ClassVar

from pydantic import Field

from rtcontrol.interfaces.messages import Frame, Sensor, Stamps
from rtcontrol.interfaces.protocols import Addresses, CameraSettings, Strict
from rtcontrol.interfaces.rig_paths import RigPath
from rtcontrol.storage.frames import Frames
from rtcontrol.storage.video import open_video
from rtcontrol_drivers.pacing import Pacer

_USUAL_FPS = 25.0


class ReplaySettings(CameraSettings):
    path: RigPath
    fps: float | None = Field(None, ge=0.1, le=10_000, description="By default the file's own, or 25")
    loop: bool = False
    pixel_size_um: float = Field(1.0, gt=0, description="Left at 1, positions are in pixels")


class ReplayCamera:
    Settings: ClassVar[type[Strict]] = ReplaySettings

    def __init__(self, settings: ReplaySettings, addresses: Addresses) -> None:
        self._video, self._loop = open_video(settings.path), settings.loop
        self._frames = self._play()
        self._pending = first = next(self._frames)
        self._count, self._delivered = 0, False
        fps = settings.fps or self._video.fps or _USUAL_FPS
        self.sensor = Sensor(
            "replay", first.shape[1], first.shape[0], first.dtype.name, settings.pixel_size_um, fps, 0.0
        )

    def _play(self) -> Frames:
        yield from self._video
        while self._loop:
            yield from self._video

    def start(self) -> None:
        self._pacer = Pacer(self.sensor.fps)

    def read(self, timeout_s: float) -> Frame | None:
        if self._delivered:  # decode before waiting, so that decoding is not counted as latency
            try:
                self._pending, self._delivered = next(self._frames), False
            except StopIteration:
                raise EOFError from None
        if not self._pacer.wait(timeout_s):
            return None
        self._count, self._delivered = self._count + 1, True
        return Frame(self._pending, Stamps(self._count - 1, time.perf_counter_ns()))

    def close(self) -> None:
        self._frames.close()
