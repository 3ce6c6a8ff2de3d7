"""Make a flow calibration from stacks of dark frames, of a static target and of a known flow."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from rtcontrol.analyses.speckle import calibration as calibrations
from rtcontrol.analyses.speckle.analyzer import SpeckleSettings
from rtcontrol.analyses.speckle.calibration import Calibration
from rtcontrol.analyses.speckle.noise import estimate_noise
from rtcontrol.analyses.speckle.stacks import Stack
from rtcontrol.analyses.speckle.texture import lossy_error
from rtcontrol.analyses.speckle.time_courses import Region, mean_flow
from rtcontrol.interfaces.errors import InputError, error_prefix
from rtcontrol.storage.videos.opening import open_video

_MAX_DARK_FRAMES, _MAX_SETS = 1000, 20
_MIN_RATE = 0.02  # in 1/ms


def calibrate_flow(
    settings: SpeckleSettings,
    fps: float | None,
    dark: Path | None,
    still: Path | None,
    known: tuple[Path, Region, float] | None,
    choice: Mapping[str, str],
) -> Calibration:
    """`known` is a stack, a region of it, and the mean speed there in mm/s. It gives β if there is no still target."""
    if (source := still or (known and known[0])) is None:
        raise InputError("Give --still, or --known with its --speed-mm-s and --region, or both.")
    timing = settings.exposures_ms, settings.frame_ms, fps
    stack = Stack(open_video(source, **choice), replace(settings.method(), model="fit"), *timing)
    schedule, has_gain = stack.estimator.schedule, settings.electrons_per_adu is not None
    with error_prefix(stack.video.path):
        sets = list(itertools.islice(stack.checked_sets(), max(2, stack.estimator.sets_needed)))
    if dark:
        video = open_video(dark, **choice)
        if video.lossy_codec:
            raise InputError(f"{dark}: {lossy_error(video.lossy_codec)}")
        if (shape := video.first().shape) != stack.shape:
            raise InputError(f"{dark} has frames of {shape[1]}×{shape[0]} px, unlike {source}.")
        with error_prefix(dark):
            noise = calibrations.from_dark(itertools.islice(video, _MAX_DARK_FRAMES))
        if np.mean(noise.dark) > 0.9 * np.mean(sets[0].frames[int(np.argmax(schedule.exposures_ms))]):
            raise InputError(f"{dark} is about as bright as {source}. Take it with no light.")
        if settings.electrons_per_adu:
            noise = replace(noise, counts_per_electron=1 / settings.electrons_per_adu)
        elif not still:
            noise = estimate_noise(sets, schedule, noise.dark)
    else:
        noise = stack.estimator.noise(sets)
    with error_prefix(stack.video.path):
        if still:
            found = calibrations.from_still(sets, schedule, settings.window_px, noise, has_gain)
        else:
            found = stack.estimator.calibrate(sets, noise)
    if known is None:
        return found
    path, region, speed_mm_s = known
    flowing = Stack(open_video(path, **choice), settings.method(), *timing)
    with error_prefix(flowing.video.path):
        if flowing.shape != stack.shape:
            raise InputError("Its frame size differs from that of the static target.")
        inside = region.pixels(stack.shape, flowing.video.origin_px)
        maps = (flowing.estimator.map(frames, found) for frames in itertools.islice(flowing.checked_sets(), _MAX_SETS))
        rate = mean_flow(np.array([each.rates.take(inside) for each in maps]))
        if not rate > _MIN_RATE:
            raise InputError("Nothing flows in the region, or most of it is masked.")
    return replace(found, mm_s_per_rate=speed_mm_s / rate)
