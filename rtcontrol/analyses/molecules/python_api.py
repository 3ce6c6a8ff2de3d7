"""`rtcontrol.localize`: the command as a Python function."""

from pathlib import Path
from typing import Unpack

import pandas as pd
from pydantic import Field

from rtcontrol.analyses.molecules.file_job import LocalizeJob, settings_of
from rtcontrol.analyses.molecules.reconstruction import Reconstruction
from rtcontrol.inference.providers import Provider
from rtcontrol.interfaces.validation import Strict, validated
from rtcontrol.runtime.python_calls import as_paths, keyword_errors, run_job
from rtcontrol.storage.localisations import thunderstorm_columns
from rtcontrol.storage.videos.opening import VideoOptions, VideoSource, open_video


class _Keywords(Strict):
    """The keywords whose types and ranges the command line checks by itself."""

    pixel_size_nm: float | None = Field(ge=10, le=1000)
    corner_px: tuple[int, int] | None
    drift: bool
    merge: bool
    min_photons: float | None = Field(ge=0)
    max_uncertainty_nm: float | None = Field(ge=0)
    sigma_nm: tuple[float, float] | None
    z_nm: tuple[float, float] | None
    image_pixel_nm: float | None = Field(ge=0.5, le=1000)


def localize(
    video: VideoSource,
    *,
    pixel_size_nm: float | None = None,
    model: str | Path = "deeploc-2d",
    offset: float | None = None,
    gain: float | None = None,
    dark: str | Path | None = None,
    drift: bool = False,
    merge: bool = False,
    min_photons: float | None = None,
    max_uncertainty_nm: float | None = None,
    sigma_nm: tuple[float, float] | None = None,
    z_nm: tuple[float, float] | None = None,
    corner_px: tuple[int, int] | None = None,
    refine: bool = True,
    provider: Provider = "auto",
    output: str | Path | None = None,
    image: str | Path | None = None,
    image_pixel_nm: float | None = None,
    overwrite: bool = False,
    **selection: Unpack[VideoOptions],
) -> pd.DataFrame:
    """Localise the single molecules in an array, a file or a video. Returns the table of `rtcontrol localize`.

    The keywords are the command's options. The columns are ThunderSTORM's, so frames count from 1. The table's `attrs`
    hold the `summary`, `resolution_nm` and `precision_nm`.
    """
    given = {name: value for name, value in locals().items() if name in _Keywords.model_fields}
    with keyword_errors():
        steps, settings = dict(validated(_Keywords, given)), settings_of(model, provider, refine, offset, gain, dark)
        place, chosen = (steps.pop("pixel_size_nm"), steps.pop("corner_px")), {k: str(v) for k, v in selection.items()}
        job = LocalizeJob(settings, *place, Reconstruction(**steps), chosen)
        opened, (table_file, picture) = open_video(video, **selection), as_paths(output, image)
        job.check_outputs([opened.path], [table_file], [picture], overwrite)
        (found, movie), summary = run_job(job.measure, opened, table_file, picture)
    table = pd.DataFrame(thunderstorm_columns(found.table, movie.pixel_size_nm, movie.has_depth))
    table = table.astype({name: int if kind.kind == "i" else float for name, kind in table.dtypes.items()})
    table.attrs.update(found.figures, summary=summary)
    return table
