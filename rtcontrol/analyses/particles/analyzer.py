"""The particle analyzer: each frame becomes a table of tracked particles in micrometres."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from rtcontrol.analyses.particles.detector import Detections, Detector
from rtcontrol.analyses.particles.external.function import MAX_CLASS_NAME, FunctionModel, is_function
from rtcontrol.analyses.particles.external.search import ExternalSearch
from rtcontrol.analyses.particles.follower import follower_for
from rtcontrol.analyses.particles.linking import Linker, Links
from rtcontrol.analyses.particles.push import PushResponse
from rtcontrol.geometry.measurement import measures_of
from rtcontrol.inference.settings import NetworkSettings
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import Output, StoredState
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.frame_rate import next_frame_within_s
from rtcontrol.interfaces.messages import Frame, LiveSettings, Result, Sensor
from rtcontrol.interfaces.particle_table import Contrast
from rtcontrol.interfaces.protocols import SLOW_ANALYSIS_S, Strict
from rtcontrol.interfaces.rig_paths import NameOrPath
from rtcontrol.physics import profiles

_MEMORY_S = 0.1
_OVERDUE_MS = 50.0
_SCALE_SEARCH_S_PER_PX = 4e-6  # interval between searches of an empty field at all scales: one second at 512²


class ParticleSettings(NetworkSettings):
    model: NameOrPath = Field("particles", description="A shipped model's name, an ONNX file, or FILE.py:FUNCTION")
    refine: bool = Field(False, description="Move the particles of your own detector to their centres of symmetry")
    invert: bool = Field(False, description="For dark particles: only they are found, unless `contrast` is both")
    contrast: Contrast | None = Field(None, description="Which particles are kept: both, bright or dark")
    scale: float | None = Field(None, ge=0.05, le=8, description="Resizes frames; by default chosen from the first")
    max_step_px: float | None = Field(None, gt=0, description="Furthest move in a frame; learnt if unset")
    swimmers: list[str] | None = Field(
        None, description="The classes that are steered. Default: ring and janus, or all of your own detector's"
    )
    follow: bool = Field(True, description="With a fast camera, follow known particles and search the rest in turns")
    stale_after_ms: float | None = Field(
        None, gt=0, le=5000, description="The beam turns off on an older result. Default: one frame time plus 50 ms"
    )

    @cached_property
    def LiveSettings(self) -> type[Strict] | None:
        return FunctionModel(self.model).Arguments if is_function(self.model) else None

    def detector(self, threshold: float | None = None, arguments: Mapping[str, Any] = {}) -> Detector:
        return Detector(
            self.model,
            provider=self.provider,
            threads=self.threads,
            threshold=threshold,
            invert=self.invert,
            scale=self.scale,
            contrast=self.contrast,
            refine=self.refine,
            arguments=arguments,
        )


class ParticleAnalyzer:
    Settings: ClassVar[type[Strict]] = ParticleSettings
    takes_every_frame = False
    outputs = (Output(particle_table.NAME, "table"),)
    measures = measures_of(particle_table.columns(["ring"]), but=("id", "angle_rad"))
    remembers = StoredState(
        1,
        detector="_detector",
        linker="_linker",
        response="_response",
        last_frame="_last_frame",
        survey_due="_scale_search_due",
        follower="_follower",
    )

    def __init__(self, settings: ParticleSettings, sensor: Sensor) -> None:
        self._detector = detector = settings.detector()
        self.provider = detector.model.provider
        self._columns = particle_table.columns(detector.classes or [" " * MAX_CLASS_NAME])
        # A lab's own detector finds only what the lab wants, so both contrasts count.
        is_external = isinstance(detector.search, ExternalSearch)
        self._eligible = -1 if settings.invert or detector.contrast == "dark" else 0 if is_external else 1
        self._swimmers = settings.swimmers or (None if is_external else particle_table.SWIMMER_CLASSES)
        if detector.classes and (unknown := set(settings.swimmers or ()) - set(detector.classes)):
            known = ", ".join(detector.classes)
            raise InputError(f"analyzer.swimmers: there is no class {min(unknown)!r}. The classes are {known}")
        self.max_analysis_s = SLOW_ANALYSIS_S if is_external else 0.0
        self._sensor, self._stale_after_ms = sensor, settings.stale_after_ms
        self._shape = shape = (sensor.height_px, sensor.width_px)
        self._linker = Linker(
            detector.search.max_classes, shape, settings.max_step_px, max(3, round(_MEMORY_S * sensor.fps))
        )
        self._response, self._last_frame, self._scale_search_due = PushResponse(), -1, 0.0
        self._follower = follower_for(detector, shape, sensor.fps) if settings.follow else None
        self._warm_up()

    @property
    def classes(self) -> Sequence[str]:
        return self._detector.classes

    @property
    def about(self) -> dict[str, Any]:
        scales = self._detector.scales_for(self._shape)
        return {
            "view": "particles",
            "model": self._detector.search.name,
            "contrast": self._detector.contrast,
            "follows": self._follower is not None,
            "scales": scales and list(scales),
        }

    def _warm_up(self) -> None:
        """Compile, load and allocate before the first frame arrives."""
        frame = np.random.default_rng(0).normal(20, 2, self._shape).astype(np.float32)
        spots = profiles.round_shapes(np.array([[8.0, 8.0], [20.0, 8.0]]), 4)
        profiles.draw(frame, np.full(2, profiles.SPOT), spots, np.full(2, 80, np.float32))
        search = self._detector.search
        (search.warm_up if isinstance(search, ExternalSearch) else self._detector)(frame.astype(self._sensor.dtype))
        Linker.warm_up()
        if self._follower:
            self._follower.warm_up(frame.astype(self._sensor.dtype))

    def analyse(self, frame: Frame, live: LiveSettings) -> Result:
        self._apply(live)
        found, passed = self._find(frame), max(1, frame.stamps.frame - self._last_frame)
        if frame.pushes is not None:
            self._linker.push(frame.pushes.ids, self._response.expected_px(frame.pushes, passed))
        links, self._last_frame = self._linker.link(found, passed), frame.stamps.frame
        self._response.learn(frame.pushes, passed, links.ids, found.centres)
        stale_ms = self._stale_after_ms or 1000 * next_frame_within_s(self._sensor, frame.stamps, live) + _OVERDUE_MS
        return Result(frame.stamps, stale_ms / 1000, {particle_table.NAME: self._table(found, links)})

    def afterwards(self, frame: Frame) -> None:
        if self._follower and self._detector.scales in (None, (1.0,)):
            self._follower.sweep(frame.pixels, frame.stamps.frame)

    def _apply(self, live: LiveSettings) -> None:
        """A function's parameters are live settings. One named `threshold` replaces the usual setting."""
        self._detector.threshold = live.threshold
        if function := self._detector.function:
            values = live.to_dict()
            function.arguments = {name: values[name] for name in function.arguments}
            self._detector.threshold = None if "threshold" in function.arguments else live.threshold

    def _find(self, frame: Frame) -> Detections:
        """Detect particles. The scales are chosen before arming, or from the first frame if the start is armed."""
        detector, number = self._detector, frame.stamps.frame
        if detector.scales is None and frame.armed and self._last_frame >= 0:
            detector.fix_scales()
        if detector.scales is None and (self._follower is None or number >= self._scale_search_due):
            found = detector.settle(frame.pixels)
            wait_s = 0 if detector.is_voting else _SCALE_SEARCH_S_PER_PX * frame.pixels.size
            self._scale_search_due = number + wait_s * self._sensor.fps
            return found
        if self._follower and detector.scales in (None, (1.0,)):
            return self._follower(frame.pixels, number)
        return detector(frame.pixels)

    def _table(self, found: Detections, links: Links) -> Array:
        table = np.empty(len(links.ids), self._columns)
        table["id"], table["age"], table["class"] = links.ids, links.ages, np.array(self.classes, str)[links.labels]
        table["position_um"] = found.centres * self._sensor.pixel_size_um
        table["error_um"] = found.errors * self._sensor.pixel_size_um
        table["radius_um"] = found.radii * self._sensor.pixel_size_um
        table["angle_rad"], table["confidence"] = found.angles, found.confidence
        table["contrast"], table["intensity"] = np.where(links.contrasts > 0, "bright", "dark"), found.intensities
        table["eligible"] = links.contrasts * self._eligible >= 0
        is_swimmer = [self._swimmers is None or name in self._swimmers for name in self.classes]
        table["swimmer"] = np.array(is_swimmer, bool)[links.labels]
        return table
