"""A lab's own phantoms as training examples: TIFF stacks, with the flow that a flowmeter gave."""

import contextlib
import itertools
from pathlib import Path

import numpy as np

from rtcontrol.analyses.speckle.contrast import measure
from rtcontrol.analyses.speckle.estimator import FIT, FlowEstimator, Method
from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.analyses.speckle.mapper import FlowMapper
from rtcontrol.analyses.speckle.masks import unusable
from rtcontrol.analyses.speckle.spec import FlowSpec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, error_prefix
from rtcontrol.physics.speckle import vessels
from rtcontrol.physics.speckle.model import RATE_PER_MM_S
from rtcontrol.storage.images import read_image
from rtcontrol.storage.unreadable import read_errors
from rtcontrol.storage.videos.axes import Choice
from rtcontrol.storage.videos.tiff import open_tiff
from rtcontrol_models.speckle.dataset import example
from rtcontrol_models.speckle.recipe import MeasuredPhantom

_MAX_SETS = 8  # of each stack
_MAX_MASKED = 0.05


def examples(phantom: MeasuredPhantom, folder: Path, spec: FlowSpec, patch_px: int) -> list[Array]:
    """Each stack is calibrated as `rtcontrol flow` would calibrate it."""
    with read_errors(path := folder / str(phantom.stack)):
        video = open_tiff(path, Choice())
    shape, frame_ms = video.first().shape, phantom.frame_ms
    with error_prefix(video.path):
        if min(shape) < patch_px:
            raise InputError(f"Its frames are smaller than the recipe's patch_px of {patch_px}.")
        rates = RATE_PER_MM_S * _speeds_mm_s(phantom, folder, shape)
        method = Method(FIT, calibration=folder / phantom.calibration if phantom.calibration else None)
        estimator = FlowEstimator(method, shape, spec.exposures_ms, frame_ms)
        if frame_ms:
            estimator.schedule = Schedule.summing(frame_ms, None, spec.exposures_ms)
        if not spec.was_trained_for(estimator.schedule):
            raise InputError(f"Frames of {frame_ms:g} ms do not add up to the recipe's exposures_ms.")
        mapper = FlowMapper(estimator)
        with contextlib.closing(iter(video)) as frames:
            validate_recipe = (
                mapper.checked_set(number, np.array(pixels), None) for number, pixels in enumerate(frames)
            )
            sets = list(itertools.islice(filter(None, validate_recipe), _MAX_SETS))
        if not sets:
            raise InputError(mapper.problem or f"It has fewer than the {estimator.schedule.frames} frames of one set.")
        calibration, found = estimator.calibrate(sets), []
        for each in sets:
            with np.errstate(all="ignore"):
                contrast = measure(each, estimator.schedule, calibration.noise)
                if unusable(each, contrast, calibration.noise).mean() > _MAX_MASKED:
                    raise InputError("Too much of it is saturated or dark to learn from. Crop it.")
                found.append(example(spec.tensor(each, contrast, calibration.noise, calibration.beta), rates))
    return found


def _speeds_mm_s(phantom: MeasuredPhantom, folder: Path, shape: tuple[int, ...]) -> Array:
    if phantom.speeds_mm_s:
        speeds = read_image(folder / phantom.speeds_mm_s).astype(np.float32)
        if speeds.shape != shape or not ((speeds >= 0) & (speeds < 1000)).all():
            raise InputError(f"{phantom.speeds_mm_s} must have the frames' size, and speeds from 0 to 1000 mm/s.")
        return speeds
    assert phantom.axis_px and phantom.width_um and phantom.pixel_size_um and phantom.flow_ul_min is not None
    x, y, to_x, to_y = phantom.axis_px
    profile = vessels.channel(shape, (x, y), np.arctan2(to_y - y, to_x - x), phantom.width_um / phantom.pixel_size_um)
    if (x, y) == (to_x, to_y) or not profile.any():
        raise InputError("axis_px must be two different points on a channel that crosses the frames.")
    return profile * vessels.mean_speed_mm_s(phantom.flow_ul_min, phantom.width_um, phantom.depth_um)
