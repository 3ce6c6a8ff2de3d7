"""The diffusion analyzer: a running estimate of D and of the flow, from the last few seconds of frames."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from rtcontrol.analyses.diffusion.diffusometer import Estimate, Scale
from rtcontrol.analyses.diffusion.errors import UnmeasurableError, unknown_scale
from rtcontrol.analyses.diffusion.flow_warp import NODES
from rtcontrol.analyses.diffusion.measurement import Measurement, measure_clip
from rtcontrol.analyses.diffusion.sample import QUANTITIES
from rtcontrol.analyses.diffusion.settings import SPECTRAL, DiffusionSettings
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import Output, StoredState
from rtcontrol.interfaces.frame_rate import next_frame_within_s
from rtcontrol.interfaces.messages import Frame, LiveSettings, Result, Sensor
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.physics.diffusion_clips import Clip

_ARROWS = slice(4, None, 8)  # the flow grid nodes that get an arrow
_FLOW = np.dtype([("position_um", np.float32, 2), ("velocity_um_s", np.float32, 2)])
_OVERDUE_S = 1.0  # the last frame of a block takes as long to analyse as the whole block
_MAX_INTERRUPTED = 2  # consecutive blocks cut short by a gap; after more, the estimate is withdrawn


class LiveDiffusionSettings(DiffusionSettings):
    block_frames: int = Field(16, ge=8, le=64, description="Frames in a block. Consecutive blocks share two")
    blocks: int = Field(3, ge=1, le=1000, description="The estimate uses this many of the newest blocks")


class DiffusionAnalyzer:
    Settings: ClassVar[type[Strict]] = LiveDiffusionSettings
    takes_every_frame = True
    classes: Sequence[str] = ()
    outputs = (Output("flow", "table"), *(Output(name, "image", unit) for name, (_, unit) in QUANTITIES.items()))
    remembers = StoredState(
        1,
        {"spoilt": "_interrupted", "times_ns": None},
        measurement="_measurement",
        meter="_meter",
        cells="_cells",
        expected="_expected",
        broken_blocks="_interrupted",
        controls="_controls",
    )

    def __init__(self, settings: LiveDiffusionSettings, sensor: Sensor) -> None:
        if sensor.assumed:
            raise unknown_scale(sensor.assumed)
        self._settings, self._sensor, shape = settings, sensor, (sensor.height_px, sensor.width_px)
        network = settings.network(shape)
        scale = Scale(sensor.pixel_size_um, sensor.fps, pixel_aspect=sensor.pixel_aspect)
        self.provider = network.model.provider if network else "CPU"
        self._model = network.model.path.stem if network else SPECTRAL
        self._measurement = Measurement(
            shape, scale, network, settings.map_cells, settings.block_frames, settings.blocks
        )
        self._meter, self._cells = self._measurement.meter, self._measurement.cells
        self._expected, self._interrupted, self._is_published = 0, 0, False
        self._controls: tuple[float | None, ...] = ()
        with contextlib.suppress(UnmeasurableError):  # compile the code before the first real frame
            clip = Clip(1.0, particles=3000, size_px=(256, 256), frames=8)
            measure_clip(clip.film(np.random.default_rng(0)), scale, network)
        self._publish(None, "Starting.")
        self.measures = tuple(self._images)

    def analyse(self, frame: Frame, live: LiveSettings) -> Result:
        measurement, stamps = self._measurement, frame.stamps
        if stamps.frame != self._expected or (live.exposure_ms, live.gain) != self._controls or not stamps.period_s:
            measurement.interrupt()
        self._interrupted += stamps.frame != self._expected
        self._expected, self._controls = stamps.frame + 1, (live.exposure_ms, live.gain)
        exposure_s = live.exposure_ms / 1000 if live.exposure_ms else self._sensor.exposure_s
        if stamps.period_s:  # D is proportional to the frame rate
            measurement.scale = replace(measurement.scale, fps=1 / stamps.period_s, exposure_s=exposure_s)
            if measurement.add(frame.pixels):
                self._interrupted, self._is_published = 0, False
        if self._interrupted > _MAX_INTERRUPTED:
            self._publish(None, "Frames are being lost, and too few are consecutive.")
        elif not self._is_published:
            self._is_published = True
            try:
                self._publish(measurement.estimate(), None)
            except UnmeasurableError as error:
                self._publish(None, str(error))
        return Result(stamps, next_frame_within_s(self._sensor, stamps, live) + _OVERDUE_S, self._tables, self._images)

    def _publish(self, estimate: Estimate | None, reason: str | None) -> None:
        """Set the outputs. Without an estimate the images are NaN, so a regulator turns the laser off."""
        diffusion, stderr = (estimate.diffusion_um2_s, estimate.stderr_um2_s) if estimate else (math.nan, math.nan)
        cells = self._cells.map_um2_s()[0] if estimate and self._cells.meters else np.array([[diffusion]])
        self._images, self._tables = {"diffusion_um2_s": cells.astype(np.float32)}, {"flow": self._arrows(estimate)}
        status: dict[str, Any] = {"diffusion_um2_s": _or_none(diffusion), "stderr_um2_s": _or_none(stderr)}
        if derived := self._settings.derived(diffusion, stderr):
            name, value, error = derived
            status["derived"] = {"name": name, "value": _or_none(value), "stderr": _or_none(error)}
            each_cell = [(self._settings.derived(each, 0) or derived)[1] for each in cells.ravel().tolist()]
            self._images[name] = np.array(each_cell, np.float32).reshape(cells.shape)
        self.about = status | {
            "view": "diffusion",
            "summary": reason or f"D = {diffusion:.3g} ± {stderr:.2g} µm²/s",
            "model": self._model,
            "reason": reason,
            "map_um2_s": [list(map(_or_none, row)) for row in cells.tolist()],
        }

    def _arrows(self, estimate: Estimate | None) -> Array:
        if estimate is None:
            return np.zeros(0, _FLOW)
        sensor, fractions = self._sensor, np.linspace(0, 1, NODES)[_ARROWS]
        places = np.meshgrid(*(fractions * (side - 1) for side in (sensor.width_px, sensor.height_px)))
        table = np.zeros(len(fractions) ** 2, _FLOW)
        table["position_um"] = np.stack(places, axis=-1).reshape(-1, 2) * sensor.pixel_size_um
        table["velocity_um_s"] = estimate.flow_um_s[_ARROWS, _ARROWS].reshape(-1, 2)
        return table


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value
