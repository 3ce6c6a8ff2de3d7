"""`rtcontrol.track` and `rtcontrol.export_tracks`: the command as Python functions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from rtcontrol.analyses.particles.file_job import Tracking
from rtcontrol.analyses.particles.opening import ModelSource
from rtcontrol.inference.providers import Provider
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.particle_table import Contrast
from rtcontrol.runtime.python_calls import as_paths, keyword_errors, run_job
from rtcontrol.storage import output_formats as formats
from rtcontrol.storage.overwriting import check_outputs
from rtcontrol.storage.track_files import write_tracks
from rtcontrol.storage.videos.opening import VideoOptions, VideoSource, open_video


def track(
    video: VideoSource,
    *,
    model: ModelSource = "particles",
    arguments: Mapping[str, Any] = {},
    refine: bool = False,
    invert: bool = False,
    contrast: Contrast | None = None,
    scale: float | None = None,
    threshold: float | None = None,
    max_step_px: float | None = None,
    memory: int = 3,
    pixel_size_um: float | None = None,
    fps: float | None = None,
    provider: Provider = "auto",
    output: str | Path | None = None,
    overlay: str | Path | None = None,
    overwrite: bool = False,
    **selection: Unpack[VideoOptions],
) -> pd.DataFrame:
    """Detect and link the particles in an array, a file or a video. Returns the table of `rtcontrol track`.

    The keywords are the command's options. `model` may also be a function, which gets the keywords in `arguments`.
    The command's summary is in the table's `attrs["summary"]`.
    """
    with keyword_errors():
        settings = {"refine": refine, "invert": invert, "contrast": contrast, "scale": scale, "provider": provider}
        job = Tracking.of(model, threshold, memory, pixel_size_um, fps, arguments, max_step_px=max_step_px, **settings)
        opened, (table_file, film) = open_video(video, **selection), as_paths(output, overlay)
        job.check_outputs([opened.path], [table_file], [film], overwrite)
        table, summary = run_job(job.table, opened, table_file, film)
    table.attrs["summary"] = summary
    return table


def export_tracks(tracks: pd.DataFrame, output: str | Path, *, overwrite: bool = False) -> None:
    """Save a table with the columns frame, particle, x and y as TrackMate's `.xml`, or as `.geff`.

    Lengths are in µm if the table has `x_um` and `y_um`, and times in seconds if it has `time_s`.
    """
    if (path := Path(output)).suffix.lower() not in formats.TRACK_FILES:
        raise InputError(f"{path} must end in .xml for TrackMate, or in .geff.")
    with keyword_errors():
        check_outputs([(formats.track_format(path), [path])], [], overwrite)
    write_tracks(path, tracks)
