"""The job of `rtcontrol localize`: localise the molecules in every frame of a movie, and save the results."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.analyses.molecules.dark_frames import with_maps
from rtcontrol.analyses.molecules.localiser import Localiser
from rtcontrol.analyses.molecules.reconstruction import Movie, Processed, Reconstruction
from rtcontrol.analyses.molecules.repeats import RepeatFilter
from rtcontrol.analyses.molecules.settings import FrameFormat, MoleculeSettings
from rtcontrol.inference.shipped import model_path
from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.validation import validated
from rtcontrol.runtime.file_runner import FileRun, WarningLine, require_positive
from rtcontrol.storage.overwriting import check_outputs
from rtcontrol.storage.videos.repeats import RepeatDetector
from rtcontrol.storage.videos.video import Video

_CHUNK_FRAMES = 1000
_LONG_MOVIE = 200  # frames; the middle of such a movie is also used for calibration


def settings_of(
    model: str | Path, provider: str, refine: bool, offset: float | None, gain: float | None, dark: str | Path | None
) -> MoleculeSettings:
    require_positive(gain=gain)
    camera = {"offset_adu": offset, "electrons_per_adu": gain, "dark_frames": dark}
    return validated(MoleculeSettings, {"model": str(model), "provider": provider, "refine": refine} | camera)


@dataclass(frozen=True)
class LocalizeJob:
    settings: MoleculeSettings
    pixel_size_nm: float | None
    corner_px: tuple[int, int] | None
    reconstruction: Reconstruction
    selection: Mapping[str, str]  # the options that chose the frames, for the YAML

    def check_outputs(
        self, movies: Sequence[Path], tables: Sequence[Path | None], pictures: Sequence[Path | None], overwrite: bool
    ) -> None:
        inputs = [*movies, model_path(self.settings.model), self.settings.dark_frames]
        check_outputs(self.reconstruction.outputs(tables, pictures), inputs, overwrite)

    def __call__(self, run: FileRun, output: Path, picture: Path | None) -> str:
        (found, _), _ = self.measure(run, output, picture)
        return found.summary()

    def measure(
        self, run: FileRun, output: Path | None, picture: Path | None
    ) -> tuple[tuple[Processed, Movie], list[str]]:
        """Also returns the summary, in which a drift that could not be corrected is a warning."""
        video = run.video
        localiser = Localiser(self.settings, frames := with_maps(self._format(video), self.settings.dark_frames))
        self.reconstruction.check((psf := localiser.detector.spec.psf).has_depth)
        for start in (0, video.count // 2) if video.count and video.count > _LONG_MOVIE else (0,):
            with contextlib.closing(video.frames(start)) as sample:
                if localiser.calibrate(sample):
                    break
        table, repeats = _localise(run, localiser)
        pixel_nm, (rows, columns) = np.array(frames.pixel_size_nm), frames.whole_shape or frames.shape

        def widths_px(rows: Array) -> Array:
            if psf.has_depth:
                return psf.widths_px(1000 * rows["z_um"])
            return np.outer(1000 * rows["width_um"] / pixel_nm[0], (1, 1))

        region_um = np.array([np.subtract(frames.origin_px, 0.5), frames.shape[::-1]]) * pixel_nm / 1000
        problem = localiser.check.problem()
        movie = Movie(pixel_nm, (columns, rows), region_um, len(repeats), psf.has_depth, widths_px, repeats, problem)
        found = self.reconstruction.run(table, movie, "localize", self._about(video, localiser), output, picture)
        found.lines[1:1] = _summary(self.settings, localiser)
        return (found, movie), [*found.lines, *([WarningLine(found.failure)] if found.failure else [])]

    def _format(self, video: Video) -> FrameFormat:
        if not (width_nm := self.pixel_size_nm or 1000 * (video.pixel_size_um or 0)):
            raise InputError(f"{video.path} does not state its pixel size. Give --pixel-size-nm.")
        (x, y), pixel_nm = video.origin_px, (width_nm, width_nm / video.pixel_aspect)
        corner_px = (self.corner_px[0] + x, self.corner_px[1] + y) if self.corner_px else video.corner_px
        return FrameFormat(
            video.first().shape, pixel_nm, corner_px, (x, y), video.whole_shape, video.camera, bool(video.lossy_codec)
        )

    def _about(self, video: Video, localiser: Localiser) -> dict[str, Any]:
        conversion = localiser.camera.conversion
        camera = {"electrons_per_adu": conversion.gain, "offset_adu": conversion.offset, "emccd": conversion.is_emccd}
        settings = self.settings.model_dump(mode="json") | {"corner_px": list(localiser.detector.corner_px)}
        return {
            "version": version("rtcontrol"),
            "source": str(video.path.absolute()),
            "selection": dict(self.selection),
            "settings": settings,
            "camera": camera | {"photons": "calibrated" if conversion.is_calibrated else "uncalibrated"},
        }


def _localise(run: FileRun, localiser: Localiser) -> tuple[Array, Array]:
    """The table, and for each frame number whether it repeats an earlier frame."""
    exact, seen = RepeatFilter(), list[bool]()
    lossy = RepeatDetector() if run.video.lossy_codec else None

    def frames() -> Iterator[Array]:
        for frame in run.video:
            seen.append(exact.has_seen(frame))
            if lossy:
                lossy.add(frame)
            yield frame

    chunks, recent, numbers = list[Array](), [np.zeros(0, molecule_table.WITH_FRAMES)], list[int]()
    for table, number in zip(run.counted(localiser.localise_all(frames(), run.cores)), run.numbers(), strict=False):
        recent.append(molecule_table.with_frames(table, number))
        numbers.append(number)
        if len(recent) > _CHUNK_FRAMES:
            chunks, recent = [*chunks, np.concatenate(recent)], []
    repeats = np.zeros(numbers[-1] + 1, bool)
    repeats[numbers] = np.array(seen) | (lossy.repeats() if lossy else False)
    return np.concatenate(chunks + recent), repeats


def _summary(settings: MoleculeSettings, localiser: Localiser) -> list[str]:
    detector, conversion = localiser.detector, localiser.camera.conversion
    lines, kind = [f"Provider: {detector.model.provider}"], " of an EMCCD" * conversion.is_emccd
    if not conversion.is_calibrated:
        rough = f"the noise{kind} gives only a rough gain, of {conversion.gain:.3g} photons per count"
        lines.append(WarningLine(f"Photons are uncalibrated: {rough}. Give --gain."))
    elif settings.electrons_per_adu is None:
        lines.append(f"Gain: {conversion.gain:.3g} photons per count, from the noise{kind} or the file's metadata.")
    elif (measured := conversion.scale * (1 + conversion.is_emccd)) != conversion.gain:
        conflict = f"The noise{kind} gives {measured:.3g} photons per count, not {conversion.gain:g}"
        lines.append(WarningLine(f"{conflict}. The uncertainties use that."))
    if detector.spec.psf.varies:
        x, y = detector.corner_px
        lines.append(f"The frames are assumed to start at {x}, {y} on the sensor; --corner-px changes that.")
    return lines
