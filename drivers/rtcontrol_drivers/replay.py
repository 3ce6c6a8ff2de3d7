"""A camera that replays a video or a recording."""

import time
from typing import Any

from pydantic import Field, StrictInt

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import REPLAY, Frame, Playback, Sensor, Stamps
from rtcontrol.interfaces.protocols import Addresses, Strict
from rtcontrol.interfaces.rig_paths import RigPath
from rtcontrol.storage.videos.video import Video
from rtcontrol_drivers.pacing import Pacer

_DEFAULT_FPS, _MAX_FPS = 25.0, 10_000.0


class ReplaySettings(Strict):
    path: RigPath = Field(description="A video, a folder of images or a recording", examples=["movie.tif"])
    fps: float | None = Field(None, ge=0.1, le=_MAX_FPS, description="Default: the file's rate, or 25", examples=[25.0])
    every_frame: bool = Field(False, description="Drop no frame. Without fps, run as fast as the analyzer can")
    loop: bool = Field(False, description="Start again at the end")
    pixel_size_um: float | None = Field(
        None, gt=0, description="Default: the file's value, or 1, which gives positions in pixels", examples=[0.065]
    )
    channel: StrictInt | str | None = Field(None, description="Number or name, if there are several", examples=[0])
    position: StrictInt | str | None = Field(None, examples=[0])
    plane: StrictInt | str | None = Field(None, examples=[0])
    dataset: StrictInt | str | None = Field(None, examples=["images"])
    frames: str | None = Field(None, description="Play only the frames START:STOP", examples=["0:100"])
    crop: str | None = Field(None, description="Play only the pixels X,Y,WIDTH,HEIGHT", examples=["0,0,256,256"])


def sensor_of(video: Video, frame: Array, pixel_size_um: float | None, fps: float | None) -> Sensor:
    """Describe the video as a sensor. Given values override the video's own."""
    pixel_size_um, fps = pixel_size_um or video.pixel_size_um, fps or video.fps
    assumed = ("pixel_size_um",) * (not pixel_size_um) + ("fps",) * (not fps)
    (height, width), corner = frame.shape, video.corner_px or (0, 0)
    scale = pixel_size_um or 1.0, fps or _DEFAULT_FPS, (video.exposure_ms or 0) / 1000
    stated: dict[str, Any] = {"assumed": assumed, "filmed_fps": video.fps, "lossy_codec": video.lossy_codec}
    return Sensor(REPLAY, width, height, frame.dtype.name, *scale, corner, pixel_aspect=video.pixel_aspect, **stated)


class ReplayCamera:
    Settings = ReplaySettings

    def __init__(self, settings: ReplaySettings, addresses: Addresses) -> None:
        from rtcontrol.storage.videos.opening import open_video  # only the camera's process needs the decoders

        choice = settings.model_dump(include={"channel", "position", "plane", "dataset", "frames", "crop"})
        self._settings, self._video = settings, open_video(settings.path, **choice)
        self._frames = self._video.frames()
        first = next(self._frames)
        self._pending: Array | None = first
        self._next, self._shown, self._count = 0, 0, 0  # frame indices in the file, and frames delivered
        self._playback, self._show_next_frame = Playback(), False
        self.sensor = sensor_of(self._video, first, settings.pixel_size_um, settings.fps)

    def start(self) -> None:
        self._pacer = Pacer(self.sensor.fps)

    def play(self, playback: Playback) -> None:
        if playback.seeks != self._playback.seeks:
            self._go_to(playback.frame)
            self._show_next_frame = True  # a paused replay shows the new frame
            self.start()
        self._playback = playback

    def progress(self) -> dict[str, Any]:
        return {"frame": self._shown, "frames": self._video.count}

    def read(self, timeout_s: float) -> Frame | None:
        if self._playback.paused and not self._show_next_frame:
            time.sleep(timeout_s)
            return None
        if self._pending is None:  # decode before waiting, so that decoding is not counted as latency
            self._pending = next(self._frames, None)
        if self._pending is None:
            if not self._settings.loop:
                raise EOFError
            self._go_to(0)
            return None
        if not self._pacer.wait(timeout_s, self._pause_after_s()):
            return None
        frame = Frame(self._pending, Stamps(self._count, time.perf_counter_ns()))
        self._pending, self._show_next_frame = None, False
        self._shown, self._next, self._count = self._next, self._next + 1, self._count + 1
        return frame

    def close(self) -> None:
        self._frames.close()

    def _go_to(self, place: int) -> None:
        self._frames.close()
        self._frames, self._pending, self._next = self._video.frames(place), None, place

    def _pause_after_s(self) -> float | None:
        """The time to the next frame, or None for the steady rate."""
        times_s = self._video.times_s
        if self._settings.fps is None and self._settings.every_frame:
            return 1 / _MAX_FPS
        if self._settings.fps is None and times_s is not None and self._next + 1 < len(times_s):
            return float(times_s[self._next + 1] - times_s[self._next])
        return None
