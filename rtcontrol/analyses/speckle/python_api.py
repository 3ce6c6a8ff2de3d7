"""`rtcontrol.flow`: the command as a Python function."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from rtcontrol.analyses.speckle.file_job import FlowMapping
from rtcontrol.inference.providers import Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.runtime.python_calls import as_paths, keyword_errors, run_job
from rtcontrol.storage.videos.opening import VideoOptions, VideoSource, open_video


@dataclass(frozen=True, eq=False)
class FlowResult:
    """Flow in `unit`, which is 1/s or mm/s. Masked pixels are NaN."""

    maps: Array = field(repr=False)  # (maps, rows, columns): the pages of the command's TIFF
    mean: Array = field(repr=False)  # (rows, columns): over time
    times_s: Array = field(repr=False)  # the middle of each map
    region_flow: dict[str, Array] = field(repr=False)  # each region's mean flow in each map
    region_change_percent: dict[str, Array] = field(repr=False)  # from its baseline
    unit: str
    metadata: dict[str, Any]  # as in the TIFF's description: β, the exposures and so on
    summary: str = field(repr=False)


def flow(
    video: VideoSource,
    *,
    exposures_ms: str | float | Sequence[float] | None = None,
    frame_ms: float | None = None,
    fps: float | None = None,
    model: str | Path = "flow",
    region: str | Sequence[str] | None = None,
    baseline_s: float | None = None,
    calibration: str | Path | None = None,
    beta: float | None = None,
    offset: float | None = None,
    gain: float | None = None,
    raw: bool = False,
    window: int = 5,
    smooth_px: float | None = None,
    motion: str = "usual",
    provider: Provider = "auto",
    output: str | Path | None = None,
    image: str | Path | None = None,
    courses: str | Path | None = None,
    contrast: str | Path | None = None,
    overwrite: bool = False,
    **selection: Unpack[VideoOptions],
) -> FlowResult:
    """Map blood flow from the multi-exposure speckle in an array, a file or a video.

    The keywords are the options of `rtcontrol flow`. `region` is one or more texts, such as "vessel=120,80,10".
    """
    with keyword_errors():
        values: dict[str, Any] = {"exposures_ms": exposures_ms, "frame_ms": frame_ms, "model": str(model)}
        values |= {"calibration": calibration, "beta": beta, "offset": offset, "gain": gain, "provider": provider}
        regions = [region] if isinstance(region, str) else region or ()
        job = FlowMapping.of(
            fps, regions, baseline_s, raw, window_px=window, smooth_px=smooth_px, motion=motion, **values
        )
        opened, files, maps = open_video(video, **selection), as_paths(output, image, courses, contrast), list[Array]()
        job.check_outputs([opened.path], [[each] for each in files], overwrite)
        found, summary = run_job(partial(job.measure, keep=maps.append), opened, *files)
    flows, changes = (dict(zip(found.names, each.T, strict=True)) for each in (found.flows, 100 * found.changes))
    stack, unit = np.array(maps, np.float32), found.metadata["unit"]
    return FlowResult(stack, found.mean, found.times_s, flows, changes, unit, found.metadata, summary)
