"""The particle analyzer: each frame becomes a table of tracked particles in micrometres."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from rtcontrol.analysis.particles.detector import Detections, Detector
from rtcontrol.analysis.particles.follower import follower_for
from rtcontrol.analysis.particles.linking import Linker, Links
from rtcontrol.inference.session import Provider
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Frame, LiveSettings, Result, Sensor
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.interfaces.rig_paths import NameOrPath
from rtcontrol.physics import profiles

_MEMORY_S = 0.1
_OVERDUE_MS = 50.0


class ParticleSettings(Strict):
    model: NameOrPath = Field("particles", description="A shipped model's name, or an ONNX file")
    provider: Provider = Field("auto", description="cpu, cuda, or auto for CUDA where it works")
    threads: int = Field(1, ge=1, le=256, description="For the network; more help only where cores are spare")
    invert: bool = Field(False, description="For dark particles on a bright background")
    scale: float | None = Field(None, ge=0.05, le=8, description="Resizes frames for the network")
    max_step_px: float | None = Field(None, gt=0, description="Furthest move in a frame; learnt if unset")
    follow: bool = Field(True, description="With a fast camera, fit known particles and search the rest in turns")
    stale_after_ms: float | None = Field(
        None, gt=0, le=5000, description="No light rests on an older frame; by default a frame time and 50"
    )

    def detector(self, threshold: float | None = None) -> Detector:
        return Detector(
            self.model,
            provider=self.provider,
            threads=self.threads,
            threshold=threshold,
            invert=self.invert,
            scale=self.scale,
        )


class ParticleAnalyzer:
    Settings: ClassVar[type[Strict]] = ParticleSettings
    takes_every_frame = False
    measures = ("density", "error_um", "radius_um", "confidence", "age")
    remembers = ("_linker", "_last_frame", "_follower")

    def __init__(self, settings: ParticleSettings, sensor: Sensor) -> None:
        self._detector = settings.detector()
        self.provider = self._detector.model.provider
        self.classes: Sequence[str] = self._detector.classes
        self._classes = np.array(self._detector.classes)
        self._columns = particle_table.columns(self._detector.classes)
        self._pixel_size_um = sensor.pixel_size_um
        self._stale_after_ms, self._frame_ms = settings.stale_after_ms, 1000 / sensor.fps
        self._linker = Linker(len(self._classes), settings.max_step_px, max(3, round(_MEMORY_S * sensor.fps)))
        self._last_frame = -1
        shape = (sensor.height_px, sensor.width_px)
        self._follower = follower_for(self._detector, shape, sensor.fps) if settings.follow else None
        self._warm_up(sensor)
        model = self._detector.model
        self.about = {"view": "particles", "model": model.path.stem, "cuda_graph": model.uses_cuda_graph}

    def _warm_up(self, sensor: Sensor) -> None:
        """Compile, load and allocate now. Two spots, linked with a set and a learnt step limit."""
        frame = np.random.default_rng(0).normal(20, 2, (sensor.height_px, sensor.width_px)).astype(np.float32)
        spots = profiles.round_shapes(np.array([[8.0, 8.0], [20.0, 8.0]]), 4)
        profiles.draw(frame, np.full(2, profiles.SPOT), spots, np.full(2, 80, np.float32))
        linker = Linker(len(self._classes), max_step_px=20)
        for each in (linker, linker, Linker(len(self._classes))):
            each.link(self._detector(frame.astype(sensor.dtype)))
        if self._follower:
            self._follower.warm_up(frame.astype(sensor.dtype))

    def analyse(self, frame: Frame, live: LiveSettings) -> Result:
        self._detector.threshold = live.threshold
        found = self._follower(frame.pixels, frame.stamps.frame) if self._follower else self._detector(frame.pixels)
        links = self._linker.link(found, max(1, frame.stamps.frame - self._last_frame))
        self._last_frame = frame.stamps.frame
        stale_ms = self._stale_after_ms or max(self._frame_ms, live.exposure_ms or 0) + _OVERDUE_MS
        return Result(frame.stamps, stale_ms / 1000, {particle_table.NAME: self._table(found, links)})

    def afterwards(self, frame: Frame) -> None:
        if self._follower:
            self._follower.sweep(frame.pixels, frame.stamps.frame)

    def _table(self, found: Detections, links: Links) -> Array:
        table = np.empty(len(links.ids), self._columns)
        table["id"], table["age"], table["class"] = links.ids, links.ages, self._classes[links.labels]
        table["position_um"] = found.centres * self._pixel_size_um
        table["error_um"] = found.errors * self._pixel_size_um
        table["radius_um"] = found.radii * self._pixel_size_um
        table["angle_rad"], table["confidence"] = found.angles, found.confidence
        return table
