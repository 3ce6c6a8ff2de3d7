"""`rtcontrol.diffusion`: the command as a Python function."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from rtcontrol.analyses.diffusion.file_job import FLOW_COLUMNS, Diffusometry
from rtcontrol.inference.providers import Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.runtime.python_calls import as_paths, keyword_errors, run_job
from rtcontrol.storage.videos.opening import VideoOptions, VideoSource, open_video


@dataclass(frozen=True, eq=False)
class DiffusionResult:
    """The values of `rtcontrol diffusion --json` under the same names, and the flow field."""

    diffusion_um2_s: float
    stderr_um2_s: float
    model: str
    guarded: bool  # the fit that is robust to motion blur and compression noise was used
    method: str
    frames: int
    frames_repeated: int
    frames_used: int
    pixel_size_um: float
    pixel_aspect: float
    fps: float
    exposure_ms: float | None
    mean_flow_um_s: list[float]  # x and y
    fastest_flow_um_s: float
    flow_field: pd.DataFrame = field(repr=False)  # x_um, y_um, vx_um_s and vy_um_s
    summary: str = field(repr=False)
    # At most one of the next three follows from D and the given properties of the sample.
    diameter_um: float | None = None
    viscosity_mpa_s: float | None = None
    temperature_c: float | None = None
    stderr_diameter_um: float | None = None
    stderr_viscosity_mpa_s: float | None = None
    stderr_temperature_c: float | None = None
    map_um2_s: Array | None = None  # (rows, columns) of cells; NaN where D could not be measured
    map_stderr_um2_s: Array | None = None


def diffusion(
    video: VideoSource,
    *,
    pixel_size_um: float | None = None,
    fps: float | None = None,
    model: str | Path = "spectral",
    map: int = 1,
    exposure_ms: float | None = None,
    diameter_um: float | None = None,
    temperature_c: float | None = None,
    viscosity_mpa_s: float | None = None,
    provider: Provider = "auto",
    plot: str | Path | None = None,
    flow: str | Path | None = None,
    overwrite: bool = False,
    **selection: Unpack[VideoOptions],
) -> DiffusionResult:
    """Measure the diffusion coefficient of the beads in an array, a file or a video.

    The keywords are the options of `rtcontrol diffusion`.
    """
    with keyword_errors():
        sample = {"diameter_um": diameter_um, "temperature_c": temperature_c, "viscosity_mpa_s": viscosity_mpa_s}
        job = Diffusometry.of(
            pixel_size_um, fps, exposure_ms, as_json=False, model=str(model), provider=provider, map_cells=map, **sample
        )
        opened, (picture, flow_file) = open_video(video, **selection), as_paths(plot, flow)
        job.check_outputs([opened.path], [picture], [flow_file], overwrite)
        (report, flow_rows), summary = run_job(job.measure, opened, picture, flow_file)
    values = {name: value for name, value in report.items() if name not in ("version", "video")}
    values |= {name: np.array(value, float) for name, value in values.items() if name.startswith("map_")}
    return DiffusionResult(**values, flow_field=pd.DataFrame(flow_rows, columns=FLOW_COLUMNS), summary=summary)
