"""Localise the molecules in a movie, frame by frame. The live analyzer and `rtcontrol localize` both use this."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rtcontrol.analyses.molecules import background
from rtcontrol.analyses.molecules import decode as d
from rtcontrol.analyses.molecules.calibration import CameraCalibration
from rtcontrol.analyses.molecules.counts import Conversion
from rtcontrol.analyses.molecules.detector import Detector
from rtcontrol.analyses.molecules.model_check import ModelCheck
from rtcontrol.analyses.molecules.prepare import Prepared, smooth_background
from rtcontrol.analyses.molecules.psf_shape import ShapeLearner
from rtcontrol.analyses.molecules.settings import FrameFormat, MoleculeSettings
from rtcontrol.analyses.molecules.spec import CHANNELS
from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.physics.psf.spline import Spline, draw, peaks
from rtcontrol.runtime.threads import parallel_map

_MOSTLY_POINTS, _MAX_STEADY_MISFIT, _CROWDED = 0.65, 0.03, 0.4
_CALIBRATION_PX, _MAX_CALIBRATION_FRAMES = 4_000_000, 200


class _Task(NamedTuple):
    """All that the fit of one frame needs, so that it can run in another thread."""

    frame: Array
    prepared: Prepared
    conversion: Conversion
    spline: Spline
    output: Array | None = None  # None if the network has yet to run


class _Fit(NamedTuple):
    task: _Task
    table: Array
    found: Array
    light: Array | None  # the image of the fitted molecules; None if no fit was needed


class Localiser:
    """Learns the camera's gain, the background and the PSF's shape from the frames that it is given."""

    remembers = StoredState(
        1, {"carried": "_previous"}, previous="_previous", camera="camera", background="_background", shape="_psf_shape"
    )

    def __init__(self, settings: MoleculeSettings, frames: FrameFormat) -> None:
        self.detector, self._settings, self._format = Detector(settings, frames), settings, frames
        self._shape, self._has_depth = frames.shape, self.detector.spec.psf.has_depth
        self.threshold: float | None = None
        self._cached: tuple[object, Spline] | None = None
        self.reset()

    def reset(self) -> None:
        """Forget all that was learnt."""
        self.camera = CameraCalibration(self._settings, self._format)
        self._background, self._psf_shape = background.RunningBackground(self._shape), ShapeLearner()
        self._previous: Array | None = None
        self._before: _Task | None = None
        self.check = ModelCheck(self.detector.name, self._has_depth, self._format.is_lossy)
        self._learns = True

    def warm_up(self, dtype: str) -> None:
        """Run every compiled function once, so that no live frame waits for the compiler."""
        frames = np.random.default_rng(0).poisson(50, (2, *self._shape)).astype(dtype)
        for frame in frames:
            self.localise(frame)
        self._steady_molecules(*[self.camera.to_photons(frames[0]).clip(1)] * 2)
        self.reset()

    def localise(self, frame: Array) -> Array | None:
        """The table of molecules. FD-DeepLoc needs the next frame too, so its table is that of the frame before.

        Raises `InputError` once it is clear that the PSF is not the 3D model's.
        """
        self._background.add(frame)
        task = self._prepare(frame)
        return task and self._learn(self._fit(task))

    def calibrate(self, frames: Iterable[Array]) -> bool:
        """Learn from some frames of a file before it is localised. Returns whether more frames would not help."""
        limit = int(np.clip(_CALIBRATION_PX // np.prod(self._shape), 8, _MAX_CALIBRATION_FRAMES))
        sample = [frame.copy() for frame in itertools.islice(frames, max(limit, self._background.lead))]
        if not (self.camera.values and self.camera.conversion.is_calibrated):
            self.camera.start(sample, is_file=True)
        self._learns = True
        for task in self._tasks(sample):
            self._learn(self._fit(task))
            if not self.camera.is_measuring and (self._has_depth or self._psf_shape.is_complete):
                break
        self.camera.finish()
        self._psf_shape.update(at_once=True)
        self._learns = False
        self.check.clear()
        return self.camera.conversion.is_calibrated and (self._has_depth or self._psf_shape.is_complete)

    def localise_all(self, frames: Iterable[Array], workers: int = 1) -> Iterator[Array]:
        """One table per frame, after `calibrate`. The background is also estimated from later frames."""
        for _, fit in parallel_map(self._fit, self._tasks(frames), workers):
            yield self._learn(fit)
        self.check.require_right_depths()

    def _tasks(self, frames: Iterable[Array]) -> Iterator[_Task]:
        self._background, self._before, self._previous = background.RunningBackground(self._shape), None, None
        waiting, frames = deque[Array](), iter(frames)
        while True:
            for frame in itertools.islice(frames, self._background.lead - len(waiting)):
                self._background.add(frame)
                waiting.append(frame.copy())
            if not waiting:
                break
            yield from filter(None, [self._prepare(waiting.popleft())])
        if self._before:  # the last frame stands in for the one after it
            yield from filter(None, [self._advance(self._before)])

    def _spline(self) -> Spline:
        if self._cached is None or self._cached[0] is not self._psf_shape.learnt:
            spline = self.detector.spline() if self._has_depth else self._psf_shape.spline(self.detector.spec.psf)
            self._cached = self._psf_shape.learnt, spline
        return self._cached[1]

    def _prepare(self, frame: Array) -> _Task | None:
        if not self.camera.values:
            self.camera.start([frame])
        self._background.update(self.camera.to_photons, self._steady_molecules)
        photons = self.camera.to_photons(frame)
        structure = self._background.of(photons)
        if (read_noise := self.camera.read_noise()) is not None:
            structure = smooth_background(photons, photons.shape[::-1]) if structure is None else structure
            read_noise = np.maximum(read_noise, 1 - structure)
            photons, structure = photons + read_noise, structure + read_noise
        prepared = self.detector.prepare(photons, structure)
        task = _Task(frame, prepared, self.camera.conversion, self._spline())
        return self._advance(task._replace(frame=frame.copy())) if self.detector.spec.filters else task

    def _advance(self, task: _Task) -> _Task | None:
        """Run FD-DeepLoc on one more frame. Each frame's features are computed once, and reused."""
        filters, (before, self._before) = self.detector.spec.filters, (self._before, task)
        output = self.detector.run(task.prepared, self._previous)
        older = self._previous[filters:] if before and self._previous is not None else output[-filters:]
        self._previous = np.concatenate([older, output[-filters:]])
        return before and before._replace(output=output[:CHANNELS])

    def _steady_molecules(self, image: Array, variance: Array) -> tuple[Array, Array]:
        """The molecules in a movie's low percentile, and their image. Other things in it are background."""
        spline, light = self._spline(), np.zeros_like(image)
        prepared, found, _ = self.detector.find(self.detector.prepare(image), spline)
        image = prepared.photons if prepared.structure is None else prepared.photons - prepared.structure
        is_point = background.are_points(image, variance, found, peaks(spline, found))
        # Before its shape is learnt, an ordinary PSF may fit badly, but it needs no close neighbours to explain it.
        is_point &= (found[:, d.MISFIT] < _MAX_STEADY_MISFIT) | (
            (found[:, d.CROWDING] < _CROWDED) & (not self._has_depth)
        )
        if self._psf_shape.widest_z is not None:
            is_point &= found[:, d.Z] < self._psf_shape.widest_z + np.minimum(found[:, d.ERROR + d.Z], 0.1) / 3
        if is_point.sum() < _MOSTLY_POINTS * len(found):  # otherwise the others are clusters of molecules
            found = found[is_point]
        draw(light, spline, found)
        return found, light

    def _fit(self, task: _Task) -> _Fit:
        detector, prepared = self.detector, task.prepared
        if self._settings.refine:
            prepared, found, light = detector.find(prepared, task.spline, task.output, self.threshold)
            return _Fit(task._replace(prepared=prepared), self._table(found, task.conversion), found, light)
        output = detector.output(prepared) if task.output is None else task.output
        found = detector.decode(prepared, output, False, self.threshold)
        needs_fit = (self._learns and self.camera.is_measuring) or self.check.needs_fits
        fitted = detector.fit(prepared, found, task.spline) if needs_fit else (found, None)
        return _Fit(task, self._table(found, task.conversion), *fitted)

    def _learn(self, fit: _Fit) -> Array:
        (frame, prepared, conversion, spline, _), table, found, light = fit
        if light is not None:
            self.check.add(prepared, found, light, spline.window)
        if self._learns and light is not None:
            has_measured = self.camera.add(frame, light / np.float32(conversion.scale))
            if not self._has_depth and self._settings.refine and not self._psf_shape.is_complete:
                self._psf_shape.add(prepared, found, light, spline, self._background.steady)
            if self._psf_shape.update() or has_measured:
                self._background.expire()
        return table

    def _table(self, found: Array, conversion: Conversion) -> Array:
        table, has_depth = np.empty(len(found), molecule_table.COLUMNS), self._has_depth
        pixel_um = np.array(self._format.pixel_size_nm) / 1000
        table["position_um"] = (found[:, :2] + self._format.origin_px) * pixel_um
        table["error_um"] = found[:, d.ERROR : d.ERROR + 2] * pixel_um
        table["z_um"] = found[:, d.Z] / 1000 if has_depth else np.nan
        table["error_z_um"] = found[:, d.ERROR + d.Z] / 1000 if has_depth else np.nan
        table["width_um"] = np.nan if has_depth else np.exp(found[:, d.Z]) * pixel_um.prod() ** 0.5
        table["photons"] = found[:, d.PHOTONS] / conversion.scale * conversion.gain
        counts = found[:, d.BACKGROUND] / conversion.scale + conversion.zero
        table["background"] = (counts - conversion.offset) * conversion.gain
        table["confidence"] = found[:, d.CONFIDENCE]
        return table
