"""The speckle analyzer: every set of frames becomes a flow map."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import cv2
import numpy as np
from pydantic import Field

from rtcontrol.analyses.speckle import colours
from rtcontrol.analyses.speckle.calibration import Calibration
from rtcontrol.analyses.speckle.contrast import WINDOW_PX, Noise
from rtcontrol.analyses.speckle.exposures import FrameSet, Gatherer
from rtcontrol.analyses.speckle.meter import DEFAULT_MODEL, FlowMeter, Method
from rtcontrol.inference.settings import NetworkSettings
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import Output, StoredState
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.frame_rate import next_frame_within_s
from rtcontrol.interfaces.messages import Frame, LiveSettings, Result, Sensor, Window
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.interfaces.rig_paths import NameOrPath, RigPath
from rtcontrol.interfaces.state import capture, restore
from rtcontrol.physics.speckle.model import Motion

IMAGE = "flow"
_OVERDUE_S = 0.2
_MOST_WAIT_S = 0.5  # for the sets that β and the noise are estimated from


class SpeckleSettings(NetworkSettings):
    model: NameOrPath = Field(DEFAULT_MODEL, description="flow, res3d, fit, or an ONNX file")
    exposures_ms: list[float] | None = Field(
        None,
        description="That the frames cycle through; unset, frames are summed",
        examples=[[1, 2, 5, 10, 15, 25, 50]],
    )
    frame_ms: float | None = Field(None, gt=0, description="Unset, the camera's own exposure", examples=[1.0])
    calibration: RigPath | None = Field(None, description="From `rtcontrol flow-calibrate`", examples=["flow.json"])
    beta: float | None = Field(None, gt=0, le=2, description="The window's K² on a still target", examples=[0.5])
    offset_adu: float | None = Field(None, description="The counts without light; estimated if unset", examples=[100.0])
    electrons_per_adu: float | None = Field(None, gt=0, description="Estimated if unset", examples=[0.5])
    corrects_noise: bool = Field(True, description="Take shot and read noise out of the contrast")
    window_px: int = Field(WINDOW_PX, ge=3, le=15, description="Odd; the networks take only 5")
    smooth_px: float | None = Field(None, ge=0, le=50, description="σ of the fit's averaging of K²", examples=[2.0])
    motion: Motion = Field("usual", description="For the fit; or ordered, or diffuse")

    def method(self) -> Method:
        if self.window_px % 2 == 0:
            raise InputError(f"The window must be odd, not {self.window_px} px.")
        if self.exposures_ms is not None and self.frame_ms is not None:
            raise InputError("Give either the exposures that the frames cycle through or one frame's, not both.")
        return Method(**self.model_dump(exclude={"exposures_ms", "frame_ms"}))


class SpeckleAnalyzer:
    """Maps the flow live. β and the noise are estimated only once, because a new estimate would shift baselines."""

    Settings: ClassVar[type[Strict]] = SpeckleSettings
    takes_every_frame = True
    classes: Sequence[str] = ()
    outputs, measures = (Output(IMAGE, "image", "1/s"),), (IMAGE,)
    remembers = StoredState(
        1,
        gatherer="_gatherer",
        gathered_ms="_gathered_ms",
        estimate="_estimate",
        waiting="_waiting",
        camera_gain="_camera_gain",
    )

    def __init__(self, settings: SpeckleSettings, sensor: Sensor) -> None:
        self._settings, self._sensor, self._shape = settings, sensor, (sensor.height_px, sensor.width_px)
        self._exposure_ms = self._gathered_ms = 1000 * sensor.exposure_s
        self._meter = self._meter_for(self._exposure_ms)
        if self._needs_period and not sensor.triggered:  # so that too much dead time is refused at the start
            self._meter.set_period(1000 / sensor.fps)
        self._gatherer = Gatherer(self._meter.schedule)
        self.provider = self._meter.network.model.provider if self._meter.network else "CPUExecutionProvider"
        self._estimate: tuple[Any, ...] = ()
        self._waiting: list[tuple[Any, ...]] = []
        self._camera_gain: float | None = None
        self._trouble: str | None = None
        self._refused, self._maps, self._masked = False, 0, 0.0
        self._flow, self._unit = np.full(self._shape, np.nan, np.float32), "1/s"
        self._range: tuple[float, float] | None = None
        self._warm_up()

    def _meter_for(self, exposure_ms: float) -> FlowMeter:
        settings, method = self._settings, self._settings.method()
        if settings.exposures_ms is not None:
            return FlowMeter(method, self._shape, settings.exposures_ms)
        sensor = self._sensor
        if sensor.is_replay:  # a replay has no exposure time, and may run at another rate than the camera
            period_ms = 1000 / (sensor.filmed_fps or (math.inf if settings.frame_ms else sensor.fps))
            frame_ms = settings.frame_ms or period_ms
            return FlowMeter(method, self._shape, None, frame_ms, max(frame_ms, period_ms))
        return FlowMeter(method, self._shape, None, settings.frame_ms or exposure_ms)

    @property
    def _needs_period(self) -> bool:
        """Whether the frame period is needed: dead time between summed frames would otherwise look like flow."""
        return self._meter.schedule.frame_ms is not None and not self._sensor.is_replay

    def _warm_up(self) -> None:
        count = self._meter.schedule.frames
        frame = np.random.default_rng(0).integers(20, 120, self._shape).astype(self._sensor.dtype)
        self._meter.map(
            FrameSet(0, [frame] * count, np.arange(count)), Calibration(Noise(), 0.5, self._settings.window_px)
        )

    @property
    def about(self) -> dict[str, Any]:
        calibration = self._calibration
        return {
            "view": "speckle",
            "summary": self._trouble or f"{self._maps} flow maps",
            "model": self._meter.name,
            "maps": self._maps,
            "unit": self._unit,
            "colour_range": self._range,
            "masked": self._masked,
            "beta": calibration and calibration.beta,
            "beta_from": calibration and calibration.beta_from,
            "trouble": self._trouble,
        }

    def analyse(self, frame: Frame, live: LiveSettings) -> Result | None:
        self._follow(live)
        period_s = frame.stamps.period_s
        if self._needs_period and not period_s:
            self._gatherer = Gatherer(self._meter.schedule)  # discard the earlier frames
        frames = None if self._refused else self._gatherer.add(frame.stamps.frame, frame.pixels.copy())
        if frames is None:
            return None
        schedule, frame_s = self._meter.schedule, next_frame_within_s(self._sensor, frame.stamps, live)
        set_s = max(schedule.frames * frame_s, 0 if schedule.frame_ms else sum(schedule.exposures_ms) / 1000)
        try:
            if self._needs_period and period_s:
                self._meter.set_period(1000 * period_s)
            if (calibration := self._calibration or self._calibrate(frames, set_s)) is None:
                return None
            rates = self._meter.map(frames, calibration).rates
        except InputError as error:  # without a result, the laser turns off
            self._trouble = str(error)
            return None
        self._unit, scale = self._meter.unit(calibration)
        self._flow, self._maps, self._trouble = rates * np.float32(scale), self._maps + 1, None
        self._masked, self._range = float(np.isnan(rates).mean()), self._range or colours.colour_range(self._flow)
        return Result(frame.stamps, set_s + _OVERDUE_S, images={IMAGE: self._flow})

    def picture(self, window: Window) -> Array:
        pixel_um, zoom = self._sensor.pixel_size_um, window.width_um / window.width_px / self._sensor.pixel_size_um
        matrix = np.array([[zoom, 0, window.x_um / pixel_um + zoom / 2], [0, zoom, window.y_um / pixel_um + zoom / 2]])
        whole, flags = colours.coloured(self._flow, *self._range or (1, 10)), cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        return cv2.warpAffine(whole, matrix, (window.width_px, window.height_px), None, flags, cv2.BORDER_REPLICATE)

    def clear(self) -> None:
        """Rescale the colours to the next map. Otherwise they stay fixed, so that a change of flow is visible."""
        self._range = None

    def _follow(self, live: LiveSettings) -> None:
        if live.gain != self._camera_gain:
            self._camera_gain, self._estimate, self._waiting = live.gain, (), []
            self._gatherer = Gatherer(self._meter.schedule)
        follows = not (self._settings.exposures_ms or self._settings.frame_ms)
        if follows and live.exposure_ms and not math.isclose(live.exposure_ms, self._exposure_ms, rel_tol=1e-3):
            self._exposure_ms = live.exposure_ms
            try:
                self._meter, self._refused = self._meter_for(live.exposure_ms), False
            except InputError as error:
                self._trouble, self._refused = str(error), True
            before, self._gatherer = self._gatherer, Gatherer(self._meter.schedule)
            if self._gathered_ms == live.exposure_ms:  # a rerun continues from a recording's saved state
                restore(capture(before), self._gatherer)
            else:
                self._gathered_ms, self._waiting = live.exposure_ms, []

    @property
    def _calibration(self) -> Calibration | None:
        return Calibration(Noise(*self._estimate[0]), *self._estimate[1]) if self._estimate else None

    def _calibrate(self, frames: FrameSet, set_s: float) -> Calibration | None:
        """Calibrate once there are enough sets. The result is stored as plain values, which a recording can hold."""
        self._waiting.append((frames.index, frames.frames, frames.numbers))
        if len(self._waiting) < min(self._meter.sets_needed, _MOST_WAIT_S / set_s):
            return None
        sets, self._waiting = [FrameSet(*each) for each in self._waiting], []
        found = self._meter.calibrate(sets)
        self._estimate = tuple(vars(found.noise).values()), tuple(vars(found).values())[1:]
        return found
