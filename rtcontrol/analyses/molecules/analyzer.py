"""The molecule analyzer: each frame becomes a table of molecules, and adds to a reconstruction."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from rtcontrol.analyses.molecules.dark_frames import with_maps
from rtcontrol.analyses.molecules.live_picture import LivePicture
from rtcontrol.analyses.molecules.localiser import Localiser
from rtcontrol.analyses.molecules.repeats import RepeatFilter
from rtcontrol.analyses.molecules.settings import FrameFormat, MoleculeSettings
from rtcontrol.geometry.measurement import measures_of
from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import Output, StoredState
from rtcontrol.interfaces.frame_rate import next_frame_within_s
from rtcontrol.interfaces.messages import Frame, LiveSettings, Result, Sensor, Window
from rtcontrol.interfaces.protocols import Strict

_STALE_AFTER_S = 0.2


class MoleculeAnalyzer:
    Settings: ClassVar[type[Strict]] = MoleculeSettings
    takes_every_frame = True
    classes: Sequence[str] = ()
    outputs, measures = (Output(molecule_table.NAME, "table"),), measures_of(molecule_table.COLUMNS)
    remembers = StoredState(
        1,
        {"noise": "_conversion", "samples": None, "measure_at": None},
        camera_gain="_camera_gain",
        localiser="_localiser",
    )

    def __init__(self, settings: MoleculeSettings, sensor: Sensor) -> None:
        self._sensor, shape, pixel_nm = sensor, (sensor.height_px, sensor.width_px), 1000 * sensor.pixel_size_um
        frames = FrameFormat(shape, (pixel_nm, pixel_nm), sensor.known_corner_px)
        self._localiser = Localiser(settings, with_maps(frames, settings.dark_frames))
        self.provider = self._localiser.detector.model.provider
        self._camera_gain: float | None = None
        self._picture = LivePicture()
        self._localiser.warm_up(sensor.dtype)
        self._picture.render(Window(x_um=0.0, y_um=0.0, width_um=1.0, width_px=1, height_px=1))
        self.clear()

    @property
    def _conversion(self) -> tuple[float | bool, ...]:
        """Release 0.2 stored the conversion here."""
        return self._localiser.camera.values

    @_conversion.setter
    def _conversion(self, values: tuple[float | bool, ...]) -> None:
        self._localiser.camera.values = values

    def clear(self) -> None:
        """Begin a new reconstruction."""
        self._repeats = RepeatFilter()
        self._picture.clear()

    @property
    def about(self) -> dict[str, Any]:
        picture, model, problem = self._picture, self._localiser.detector.model, self._localiser.check.problem()
        conversion = self._localiser.camera.conversion if self._conversion else None
        resolution_nm = None if problem else picture.resolution_nm
        resolved = f", resolved to {resolution_nm:.0f} nm" if resolution_nm else f". {problem}" if problem else ""
        return {
            "view": "molecules",
            "summary": f"{picture.count} molecules{resolved}",
            "model": model.path.stem,
            "molecules": picture.count,
            "resolution_nm": resolution_nm,
            "precision_nm": None if problem else picture.precision_nm,
            "reason": problem,
            "drift_nm": np.rint(1000 * picture.drift.shift_um).tolist(),
            "depths_um": picture.depths_um,
            "electrons_per_adu": conversion.gain if conversion else None,
            "photons_calibrated": bool(conversion and conversion.is_calibrated),
        }

    def analyse(self, frame: Frame, live: LiveSettings) -> Result | None:
        if live.gain != self._camera_gain:
            self._camera_gain = live.gain
            self._localiser.reset()
        frame_s, self._localiser.threshold = next_frame_within_s(self._sensor, frame.stamps, live), live.threshold
        if (table := self._localiser.localise(frame.pixels)) is None:
            return None
        if not self._repeats.has_seen(frame.pixels):
            self._picture.add(table, frame_s)
        return Result(frame.stamps, frame_s + _STALE_AFTER_S, {molecule_table.NAME: table})

    def picture(self, window: Window) -> Array:
        return self._picture.render(window)
