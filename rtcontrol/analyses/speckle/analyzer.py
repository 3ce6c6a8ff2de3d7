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
from rtcontrol.analyses.speckle.estimator import DEFAULT_MODEL, FlowEstimator, Method
from rtcontrol.analyses.speckle.exposures import FrameGrouper, FrameSet
from rtcontrol.analyses.speckle.mapper import FlowMapper
from rtcontrol.analyses.speckle.texture import lossy_error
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
_STALE_MARGIN_S = 0.2
_MAX_WAIT_S = 0.5  # for the sets that β and the noise are estimated from


class SpeckleSettings(NetworkSettings):
    model: NameOrPath = Field(DEFAULT_MODEL, description="flow, res3d, fit, or the path of an ONNX file")
    exposures_ms: list[float] | None = Field(
        None, description="The cycle of exposures. Default: frames are summed", examples=[[1, 2, 5, 10, 15, 25, 50]]
    )
    frame_ms: float | None = Field(None, gt=0, description="The exposure. Default: the camera's", examples=[1.0])
    calibration: RigPath | None = Field(None, description="From `rtcontrol flow-calibrate`", examples=["flow.json"])
    beta: float | None = Field(None, gt=0, le=2, description="K² of static speckle. Default: estimated", examples=[0.5])
    offset_adu: float | None = Field(None, description="The dark level. Default: estimated", examples=[100.0])
    electrons_per_adu: float | None = Field(None, gt=0, description="The gain. Default: estimated", examples=[0.5])
    corrects_noise: bool = Field(True, description="Subtract shot noise and read noise from the contrast")
    window_px: int = Field(WINDOW_PX, ge=3, le=15, description="The contrast window. Odd; the networks need 5")
    smooth_px: float | None = Field(None, ge=0, le=50, description="The fit smooths K² with this σ", examples=[2.0])
    motion: Motion = Field("usual", description="The fit's motion model: usual, ordered or diffuse")

    def method(self) -> Method:
        if self.window_px % 2 == 0:
            raise InputError(f"The window must be odd, not {self.window_px} px.")
        if self.exposures_ms is not None and self.frame_ms is not None:
            raise InputError("Give either exposures_ms or frame_ms, not both.")
        return Method(**self.model_dump(exclude={"exposures_ms", "frame_ms"}))


class SpeckleAnalyzer(FlowMapper):
    """Maps the flow live, and follows changes of the camera's exposure and gain."""

    Settings: ClassVar[type[Strict]] = SpeckleSettings
    takes_every_frame = True
    classes: Sequence[str] = ()
    outputs, measures = (Output(IMAGE, "image", "1/s"),), (IMAGE,)
    remembers = StoredState(
        1,
        gatherer="grouper",
        gathered_ms="_grouped_ms",
        estimate="_estimate",
        waiting="_waiting",
        camera_gain="_camera_gain",
        checked="_checked",
        cycle="_cycle",
        repeat_factor="repeat_factor",
    )

    def __init__(self, settings: SpeckleSettings, sensor: Sensor) -> None:
        if sensor.lossy_codec:
            raise lossy_error(sensor.lossy_codec)
        self._settings, self._sensor, self._shape = settings, sensor, (sensor.height_px, sensor.width_px)
        self._exposure_ms = self._grouped_ms = 1000 * sensor.exposure_s
        frame_ms, self._replay_period_ms = settings.frame_ms or self._exposure_ms, 0.0
        if sensor.is_replay:  # it may state no exposure, and may run at another rate than the camera
            self._replay_period_ms = 1000 / (sensor.filmed_fps or (math.inf if frame_ms else sensor.fps))
            frame_ms = frame_ms or self._replay_period_ms
        timing = (frame_ms, max(frame_ms, self._replay_period_ms)) if settings.exposures_ms is None else (None, None)
        super().__init__(FlowEstimator(settings.method(), self._shape, settings.exposures_ms, *timing))
        if self._needs_period and not sensor.triggered:  # so that too much dead time is refused at the start
            self.estimator.set_period(1000 / sensor.fps)
        self.provider = self.estimator.network.model.provider if self.estimator.network else "CPUExecutionProvider"
        self._camera_gain: float | None = None
        self._refused, self._maps, self._masked = False, 0, 0.0
        self._flow, self._unit = np.full(self._shape, np.nan, np.float32), "1/s"
        self._range: tuple[float, float] | None = None
        self._warm_up()

    @property
    def _needs_period(self) -> bool:
        """Whether the frame period is needed: dead time between summed frames would otherwise look like flow."""
        return self.estimator.schedule.frame_ms is not None and not self._sensor.is_replay

    def _warm_up(self) -> None:
        count = self.estimator.schedule.frames
        frame = np.random.default_rng(0).integers(20, 120, self._shape).astype(self._sensor.dtype)
        calibration = Calibration(Noise(), 0.5, self._settings.window_px)
        self.estimator.map(FrameSet(0, [frame] * count, np.arange(count)), calibration)
        if (network := self.estimator.loaded_network) and not self.estimator.network:  # a shorter exposure will need it
            network.warm_up(self._shape)

    @property
    def about(self) -> dict[str, Any]:
        calibration = self.calibration
        return {
            "view": "speckle",
            "summary": self.problem or f"{self._maps} flow maps",
            "model": self.estimator.name,
            "maps": self._maps,
            "unit": self._unit,
            "colour_range": self._range,
            "masked": self._masked,
            "beta": calibration and calibration.beta,
            "beta_from": calibration and calibration.beta_from,
            "trouble": self.problem,
        }

    def analyse(self, frame: Frame, live: LiveSettings) -> Result | None:
        self._apply_settings(live)
        period_ms = 1000 * (frame.stamps.period_s or 0) if self._needs_period else self._replay_period_ms
        if self._needs_period and not period_ms:
            self.grouper = FrameGrouper(self.estimator.schedule)  # discard the earlier frames
        if self._refused:
            return None
        schedule, frame_s = self.estimator.schedule, next_frame_within_s(self._sensor, frame.stamps, live)
        exposed_s = 0 if schedule.frame_ms else sum(schedule.exposures_ms) / 1000
        set_s = max(self.repeat_factor * schedule.frames * frame_s, exposed_s)
        try:
            sets = self.add(frame.stamps.frame, frame.pixels.copy(), period_ms, _MAX_WAIT_S / set_s)
        except InputError as error:
            self.problem, sets = str(error), []
        if not sets or not (calibration := self.calibration):  # without a result, the laser turns off
            return None
        rates = self.map(sets[-1]).rates
        self._unit, scale = self.estimator.unit(calibration)
        self._flow, self._maps = rates * np.float32(scale), self._maps + 1
        self._masked, self._range = float(np.isnan(rates).mean()), self._range or colours.colour_range(self._flow)
        return Result(frame.stamps, set_s + _STALE_MARGIN_S, images={IMAGE: self._flow})

    def picture(self, window: Window) -> Array:
        pixel_um, zoom = self._sensor.pixel_size_um, window.width_um / window.width_px / self._sensor.pixel_size_um
        matrix = np.array([[zoom, 0, window.x_um / pixel_um + zoom / 2], [0, zoom, window.y_um / pixel_um + zoom / 2]])
        whole, flags = colours.coloured(self._flow, *self._range or (1, 10)), cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        return cv2.warpAffine(whole, matrix, (window.width_px, window.height_px), None, flags, cv2.BORDER_REPLICATE)

    def clear(self) -> None:
        """Rescale the colours to the next map. Otherwise they stay fixed, so that a change of flow is visible."""
        self._range = None

    def _apply_settings(self, live: LiveSettings) -> None:
        if live.gain != self._camera_gain:
            self._camera_gain, self._estimate, self._waiting = live.gain, (), []
            self.grouper = FrameGrouper(self.estimator.schedule)
        is_fixed = self._settings.exposures_ms or self._settings.frame_ms
        if not is_fixed and live.exposure_ms and not math.isclose(live.exposure_ms, self._exposure_ms, rel_tol=1e-3):
            self._exposure_ms = live.exposure_ms
            try:
                self.estimator.set_exposures(None, live.exposure_ms)
                self._refused = False
            except InputError as error:
                self.problem, self._refused = str(error), True
            before, self.grouper = self.grouper, FrameGrouper(self.estimator.schedule)
            if self._grouped_ms == live.exposure_ms:  # a rerun continues from a recording's saved state
                restore(capture(before), self.grouper)
            else:
                self._grouped_ms, self._waiting = live.exposure_ms, []
