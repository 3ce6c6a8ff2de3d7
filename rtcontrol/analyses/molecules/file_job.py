"""Localise the molecules in every frame of a movie, and write the outputs."""

import contextlib
import itertools
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rtcontrol.analyses.molecules import blinks, drift, rendering
from rtcontrol.analyses.molecules.analyzer import MoleculeSettings
from rtcontrol.analyses.molecules.counts import Conversion
from rtcontrol.analyses.molecules.localiser import Localiser
from rtcontrol.analyses.molecules.resolution import resolution_nm
from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.runtime.file_runner import FileRun
from rtcontrol.runtime.threads import in_order
from rtcontrol.storage import localisations
from rtcontrol.storage.images import write_png
from rtcontrol.storage.outputs import replacing

_NOISE_FROM_PX, _NOISE_FROM_FRAMES = 1_500_000, 200
_FINEST_UM, _LONGEST_SIDE_PX = 0.005, 4096
_CHUNK_FRAMES = 1000


@dataclass(frozen=True)
class LocalizeJob:
    settings: MoleculeSettings
    pixel_size_nm: float | None
    corner_px: tuple[int, int] | None
    corrects_drift: bool
    merges: bool

    def __call__(self, run: FileRun, output: Path, picture: Path | None) -> str:
        video = run.video
        pixel_nm = self.pixel_size_nm or 1000 * (video.pixel_size_um or 0)
        if not pixel_nm:
            raise InputError(f"{video.path} does not state its pixel size. Give --pixel-size-nm.")
        shape = video.first().shape
        localiser = self.settings.localiser(shape, pixel_nm, self.corner_px or video.corner_px)
        with contextlib.closing(iter(video)) as frames:
            first = itertools.islice(frames, int(np.clip(_NOISE_FROM_PX // math.prod(shape), 1, _NOISE_FROM_FRAMES)))
            conversion = self.settings.conversion(list(first))
        table, count = _localise(run, localiser, conversion)
        lines, failure = _summary(self.settings, localiser, conversion), None
        if self.corrects_drift:
            try:
                found = drift.estimate(blinks.merge(table))
            except InputError as error:  # still save the localisations, which may have taken hours
                failure = f"{error} {output} is saved without drift correction."
            else:
                table = found.removed_from(table)
                lines.append(f"Drift: up to {1000 * np.linalg.norm(found.shifts_um, axis=1).max():.0f} nm, removed.")
        resolution = resolution_nm(table)
        lines.append(
            f"Resolution: {resolution:.0f} nm by FRC."
            if resolution
            else "Resolution: too few repeated localisations for FRC."
        )
        table = blinks.merge(table) if self.merges else table
        _write(output, table, localiser, pixel_nm, {"Width": shape[1], "Height": shape[0], "Frames": count})
        if picture:
            _draw(picture, table, shape, pixel_nm / 1000)
        if failure:
            raise InputError(failure)
        return "\n".join([f"Saved {output}: {len(table)} localisations in {count} frames.", *lines])


def _localise(run: FileRun, localiser: Localiser, conversion: Conversion) -> tuple[Array, int]:
    """The table, and the number of frames."""
    chunks, recent, number = list[Array](), [np.zeros(0, molecule_table.WITH_FRAMES)], -1
    results = in_order(
        partial(localiser.finish, conversion=conversion), localiser.proposals(run.video, conversion), run.cores
    )
    for (_, table), number in zip(run.counted(results), run.numbers(), strict=False):
        recent.append(molecule_table.with_frames(table, number))
        if len(recent) > _CHUNK_FRAMES:
            chunks, recent = [*chunks, np.concatenate(recent)], []
    localiser.check_psf()
    return np.concatenate(chunks + recent), int(number) + 1


def _summary(settings: MoleculeSettings, localiser: Localiser, conversion: Conversion) -> list[str]:
    lines = [f"Provider: {localiser.model.provider}"]
    if settings.electrons_per_adu is None:
        how = (
            "measured from the noise"
            if conversion.is_certain
            else "a guess, since there is too little signal to measure it"
        )
        lines.append(
            f"Gain: {conversion.gain:.3g} photons per count, {how}. With --gain, photons are the camera's own."
        )
    elif conversion.scale != conversion.gain:
        lines.append(
            f"The noise is that of {conversion.scale:.3g} photons per count, not {conversion.gain:g}, "
            "and the uncertainties follow it. Half is usual for an EMCCD."
        )
    if localiser.spec.psf.varies:
        lines.append(
            "The frames are assumed to start at {}, {} on the sensor; --corner-px changes that.".format(
                *localiser.corner_px
            )
        )
    return lines


def _write(path: Path, table: Array, localiser: Localiser, pixel_nm: float, movie: dict[str, int]) -> None:
    psf = localiser.spec.psf
    if path.suffix.lower() == ".csv":
        localisations.write_thunderstorm(path, table, pixel_nm, psf.has_depth)
    else:
        widths = (
            psf.widths_px(1000 * table["z_um"])
            if psf.has_depth
            else np.outer(1000 * table["width_um"] / pixel_nm, (1, 1))
        )
        localisations.write_picasso(path, table, pixel_nm, widths, movie)


def _draw(path: Path, table: Array, shape: tuple[int, ...], camera_pixel_um: float) -> None:
    pixel_um, depths = max(_FINEST_UM, max(shape) * camera_pixel_um / _LONGEST_SIDE_PX), rendering.depth_range_um(table)
    rows, columns = (round(side * camera_pixel_um / pixel_um) for side in shape)
    picture = rendering.render(table, (-camera_pixel_um / 2,) * 2, pixel_um, (rows, columns), depths)
    with replacing(path) as file:
        write_png(file, rendering.with_scales(picture, pixel_um, depths))
