"""The molecule analyzer: each frame becomes a table of molecules, and adds to a reconstruction."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from rtcontrol.analyses.molecules import counts, rendering
from rtcontrol.analyses.molecules.localiser import Localiser
from rtcontrol.analyses.molecules.resolution import RingCorrelation
from rtcontrol.geometry.measurement import measures_of
from rtcontrol.inference.settings import NetworkSettings
from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import Output, StoredState
from rtcontrol.interfaces.frame_rate import next_frame_within_s
from rtcontrol.interfaces.messages import Frame, LiveSettings, Result, Sensor, Window
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.interfaces.rig_paths import NameOrPath

_MAX_ROWS = 2_000_000  # molecules kept for the picture; when full, every second one is dropped
_NOISE_FROM_PX, _NOISE_FROM_FRAMES = 300_000, 20
_UPDATE_EVERY_S, _STALE_AFTER_S = 2.0, 0.2
_FRC_BIN_UM, _FRC_SIDE, _FRC_BLOCK_FRAMES = 0.008, 512, 50


class MoleculeSettings(NetworkSettings):
    model: NameOrPath = Field("deeploc-2d", description="The name of a built-in model, or an ONNX file")
    refine: bool = Field(True, description="Fit each molecule by maximum likelihood")
    offset_adu: float | None = Field(None, description="Camera offset. Default: measured", examples=[100.0])
    electrons_per_adu: float | None = Field(
        None, gt=0, description="Photoelectrons per count, including EM gain. Default: measured", examples=[0.5]
    )

    def localiser(self, shape: tuple[int, ...], pixel_size_nm: float, corner_px: tuple[int, int] | None) -> Localiser:
        return Localiser(
            self.model,
            shape,
            pixel_size_nm,
            corner_px=corner_px,
            refine=self.refine,
            provider=self.provider,
            threads=self.threads,
        )

    def conversion(self, frames: Sequence[Array]) -> counts.Conversion:
        return counts.measure(frames, self.offset_adu, self.electrons_per_adu)


class MoleculeAnalyzer:
    Settings: ClassVar[type[Strict]] = MoleculeSettings
    takes_every_frame = True
    classes: Sequence[str] = ()
    outputs, measures = (Output(molecule_table.NAME, "table"),), measures_of(molecule_table.COLUMNS)
    remembers = StoredState(
        1,
        noise="_noise",
        samples="_samples",
        camera_gain="_camera_gain",
        measure_at="_measure_at",
        localiser="_localiser",
    )

    def __init__(self, settings: MoleculeSettings, sensor: Sensor) -> None:
        self._settings, self._sensor, shape = settings, sensor, (sensor.height_px, sensor.width_px)
        self._localiser = settings.localiser(shape, 1000 * sensor.pixel_size_um, sensor.known_corner_px)
        self.provider = self._localiser.model.provider
        self._samples_needed = int(np.clip(_NOISE_FROM_PX // (shape[0] * shape[1]), 1, _NOISE_FROM_FRAMES))
        self._noise: tuple[Any, ...] = ()
        self._samples: list[Array] = []
        self._camera_gain: float | None = None
        self._measure_at = 0
        self._rows = np.zeros(_MAX_ROWS, molecule_table.WITH_FRAMES)
        self._correlation = RingCorrelation(_FRC_BIN_UM, _FRC_SIDE, _FRC_BLOCK_FRAMES)
        self._warm_up(shape)
        self.clear()

    def _warm_up(self, shape: tuple[int, int]) -> None:
        frames = np.random.default_rng(0).poisson(50, (2, *shape)).astype(self._sensor.dtype)
        conversion = self._settings.conversion(list(frames))
        for proposal in self._localiser.proposals(frames, conversion):
            self._localiser.finish(proposal, conversion)
        rendering.render(self._rows[:1], (0.0, 0.0), 1.0, (1, 1), None)

    def clear(self) -> None:
        """Begin a new reconstruction."""
        self._count = self._row_count = self._frames = 0
        self._stride, self._since_update_s = 1, 0.0
        self._resolution_nm: float | None = None
        self._depths_um: tuple[float, float] | None = None
        self._correlation.halves[:] = 0

    @property
    def about(self) -> dict[str, Any]:
        model, conversion = self._localiser.model, self._noise and counts.Conversion(*self._noise)
        resolved = f", resolved to {self._resolution_nm:.0f} nm" if self._resolution_nm else ""
        return {
            "view": "molecules",
            "summary": f"{self._count} molecules{resolved}",
            "model": model.path.stem,
            "cuda_graph": model.uses_cuda_graph,
            "molecules": self._count,
            "resolution_nm": self._resolution_nm,
            "depths_um": self._depths_um,
            "electrons_per_adu": conversion.gain if conversion else None,
        }

    def analyse(self, frame: Frame, live: LiveSettings) -> Result | None:
        frame_s = next_frame_within_s(self._sensor, frame.stamps, live)
        conversion, self._localiser.threshold = self._conversion(frame, live, frame_s), live.threshold
        if conversion is None or (proposal := self._localiser.propose(frame.pixels, conversion)) is None:
            return None
        table = self._localiser.finish(proposal, conversion)
        self._add(molecule_table.with_frames(table, frame.stamps.frame), frame_s)
        return Result(frame.stamps, frame_s + _STALE_AFTER_S, {molecule_table.NAME: table})

    def picture(self, window: Window) -> Array:
        pixel_um = window.width_um / window.width_px
        corner_um, shape = (window.x_um, window.y_um), (window.height_px, window.width_px)
        return rendering.render(self._rows[: self._row_count], corner_um, pixel_um, shape, self._depths_um)

    def _conversion(self, frame: Frame, live: LiveSettings, frame_s: float) -> counts.Conversion | None:
        """The conversion is measured again until there is enough signal, and after a change of the camera's gain."""
        if live.gain != self._camera_gain:
            self._camera_gain, self._noise, self._samples = live.gain, (), []
        conversion = counts.Conversion(*self._noise) if self._noise else None
        if conversion is None or (not conversion.is_certain and frame.stamps.frame >= self._measure_at):
            self._samples.append(frame.pixels[:1024, :1024].copy())
            if conversion is None or len(self._samples) >= self._samples_needed:
                conversion = self._settings.conversion(self._samples)
                complete = len(self._samples) >= self._samples_needed
                self._noise = (*astuple(conversion)[:4], conversion.is_certain and complete)
                if complete:
                    self._samples, self._measure_at = [], frame.stamps.frame + round(_UPDATE_EVERY_S / frame_s)
        return conversion

    def _add(self, table: Array, frame_s: float) -> None:
        self._correlation.add(table)
        self._count, self._frames = self._count + len(table), self._frames + 1
        if self._row_count + len(table) > _MAX_ROWS:
            self._rows[: self._row_count // 2] = self._rows[1 : self._row_count : 2].copy()
            self._row_count, self._stride = self._row_count // 2, 2 * self._stride
        if self._frames % self._stride == 0:
            self._rows[self._row_count : self._row_count + len(table)] = table
            self._row_count += len(table)
        self._since_update_s += frame_s
        if self._since_update_s >= _UPDATE_EVERY_S or self._frames == 20:
            self._since_update_s %= _UPDATE_EVERY_S
            self._resolution_nm = self._correlation.resolution_nm() if self._frames > _FRC_BLOCK_FRAMES else None
            self._depths_um = rendering.depth_range_um(self._rows[: self._row_count])
