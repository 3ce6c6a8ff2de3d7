"""`rtcontrol.track`: the command as a Python function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from rtcontrol.analyses.particles.file_job import Tracking
from rtcontrol.analyses.particles.opening import ModelSource
from rtcontrol.inference.providers import Provider
from rtcontrol.interfaces.particle_table import Contrast
from rtcontrol.runtime.python_calls import as_paths, keyword_errors, run_job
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
