"""Reconstruct from a saved table of localisations, with what its YAML says about the movie."""

import zlib
from pathlib import Path

import numpy as np

from rtcontrol.analyses.molecules.reconstruction import Movie, Reconstruction, unpacked_repeats
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage import localisations
from rtcontrol.storage.unreadable import read_errors

_MAX_FRAMES = 100_000_000


def reconstruct_saved(
    path: Path, pixel_size_nm: float | None, steps: Reconstruction, output: Path | None, picture: Path | None
) -> str:
    known = {key: value for each in localisations.read_yaml(path) for key, value in each.items() if value is not None}
    with read_errors(localisations.yaml_beside(path), TypeError, zlib.error):
        pixel_nm = np.ones(2) * (pixel_size_nm or known.get("pixel_size_nm") or known.get("Pixelsize", 0))
        repeats = (
            unpacked_repeats(known["repeated_frames_packed"]) if known.get("repeated_frames") else np.zeros(0, bool)
        )
        width, height, frames = (int(known.get(name, 0)) for name in ("Width", "Height", "Frames"))
        region_um = np.reshape(known.get("region_um", [-pixel_nm / 2000, pixel_nm * (width, height) / 1000]), (2, 2))
    if not pixel_nm.all() and any(each and localisations.is_picasso(each) for each in (path, output)):
        raise InputError("Picasso's tables are in pixels, and no YAML states their size. Give --pixel-size-nm.")
    table = localisations.read_table(path, pixel_nm)
    if not 0 <= table["frame"][0] <= table["frame"][-1] < _MAX_FRAMES:
        raise InputError(f"Its frame numbers must be from {int(not localisations.is_picasso(path))} to {_MAX_FRAMES}.")
    if not region_um[1].all():
        region_um[1] = table["position_um"].max(axis=0) - region_um[0] + 0.1
    if pixel_nm.all():  # the YAML's height is in pixel widths
        width, height = np.ceil(
            np.maximum((width, height * pixel_nm[0] / pixel_nm[1]), 1000 * region_um[1] / pixel_nm) - 1e-3
        )
    steps.check(has_depth := not np.isnan(table["z_um"]).all())
    movie = Movie(
        pixel_nm,
        (int(width), int(height)),
        region_um,
        max(frames, int(table["frame"][-1]) + 1),
        has_depth,
        lambda rows: 1000 * rows["widths_um"] / pixel_nm[0],
        repeats,
        known.get("problem"),
    )
    kept = {name: known[name] for name in ("source", "selection", "settings", "camera") if name in known}
    return steps.run(table, movie, "reconstruct", kept | {"table": str(path.absolute())}, output, picture).summary()
