"""Search a frame at one or more scales, and choose them: 1 unless the evidence is clear."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.spatial import KDTree

from rtcontrol.analyses.particles import rows
from rtcontrol.analyses.particles.normalise import finite, measure_levels
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

SearchFunction = Callable[[Array, float, float], Array]  # a `Search`
Scales = tuple[float, ...]  # the finest first; each further scale is for larger particles

SMALLEST_SIDE_PX, LARGEST_SIDE_PX = 16, 8192
CONFIDENT_LOGIT = 3.0  # the logit of a particle that may decide the scale
_STEP, _SMALLEST_REDUCED_PX = 3, 40
_LARGEST_PX, _HANDOVER_PX = 30.0, 24.0  # the largest radius in training; above the second, a coarser scale is better
_PROPOSED_PX = 0.8 * _HANDOVER_PX / _STEP
_ENLARGED, _TINY_PX, _CROWDED_PX2, _TRIAL_PX = 2.0, 2.3, 250, 112
_GLARE_PX, _FILLS_THE_FRAME = 66.0, 0.3  # the second is of its side
_SMALLEST_PX = 2.0  # a radius that a network still finds reliably
_OVERSAMPLED, _PROMINENT = 3.0, 0.25


def search_at(search: SearchFunction, frame: Array, scales: Scales, min_logit: float) -> Array:
    found = _search_one(search, frame, scales[0], min_logit)
    for scale in scales[1:]:
        coarse = _search_one(search, frame, scale, min_logit, _PROPOSED_PX)
        found = _merged(found, _large(coarse, found, scale, _HANDOVER_PX))
    return found


def choose(search: SearchFunction, frame: Array, min_logit: float) -> tuple[Scales, Array]:
    """The scales that this frame needs, and the particles at those."""
    scales, scale, found = [1.0], 1.0, _search_one(search, frame, 1.0, min_logit)
    if _is_undersampled(search, frame, found):
        return (_ENLARGED,), _search_one(search, frame, _ENLARGED, min_logit)
    while min(frame.shape) * (scale := scale / _STEP) >= _SMALLEST_REDUCED_PX:
        if len(scales) == 1 and _is_oversampled(frame, found, scales[0], scale):
            coarse = _search_one(search, frame, scale, min_logit)
            if _coarse_suffices(found, coarse, scale):
                scales, found = [scale], coarse
                continue
        coarse = _search_one(search, frame, scale, min_logit, _PROPOSED_PX)
        # Uneven light looks like a spot or a bead that fills the frame.
        coarse = coarse[(coarse[:, p.RADIUS] < _FILLS_THE_FRAME * min(frame.shape)) | (coarse[:, rows.KIND] == p.RING)]
        if _has_prominent(_large(coarse, found, scale, _LARGEST_PX), found):
            large = _large(coarse, found, scale, _HANDOVER_PX)
            scales, found = [*scales, scale], _merged(found, large)
            if (
                0 < found[: -len(large), rows.LOGIT].max(initial=0) < CONFIDENT_LOGIT
            ):  # the finer scales add nothing confident
                scales, found = [scale], _search_one(search, frame, scale, min_logit)
    return tuple(scales), found


def population(found: Array) -> Array:
    """The logarithms of the number and the mean radius of the confident particles; NaN if there are none."""
    radii = found[found[:, rows.LOGIT] > CONFIDENT_LOGIT, p.RADIUS]
    return np.log([len(radii), radii.mean()]) if len(radii) else np.full(2, np.nan)


def format_scales(scales: Scales | None) -> str:
    first, *others = (f"{scale:.3g}" for scale in scales or (1,))
    return f"{first}, and {' and '.join(others)} for larger particles" if others else first


def resized(frame: Array, scale: float) -> Array:
    if scale == 1:
        return frame
    method = cv2.INTER_AREA if scale < 0.75 else cv2.INTER_LINEAR
    # Once enlarged, a hot pixel would look like a particle.
    return cv2.resize(
        measure_levels(frame).image if scale > 1 else finite(frame), None, fx=scale, fy=scale, interpolation=method
    )


def _search_one(
    search: SearchFunction, frame: Array, scale: float, min_logit: float, smallest_px: float = 0.0
) -> Array:
    return rows.magnified(search(resized(frame, scale), min_logit, smallest_px), 1 / scale)


def _large(coarse: Array, fine: Array, scale: float, least_px: float) -> Array:
    """The particles of a reduced frame whose radius at the scale before exceeds `least_px`.

    Clusters and field stops are rejected, since they contain other particles. So is glare, which is one huge spot.
    """
    large = coarse[coarse[:, p.RADIUS] * scale * _STEP > least_px]
    if not len(large):
        return large
    confident = fine[fine[:, rows.LOGIT] > CONFIDENT_LOGIT]
    inside = KDTree(confident[:, :2]).query_ball_point(large[:, :2], large[:, p.RADIUS], return_length=True)
    large = large[inside < 3]
    glare = (large[:, rows.KIND] == p.SPOT) & (large[:, p.RADIUS] > _GLARE_PX)
    return np.asarray(large[~glare] if glare.sum() < 3 else large)


def _has_prominent(large: Array, fine: Array) -> bool:
    """Compare intensities, because a reduced frame has so little noise that any smudge gets a high logit."""
    heights = fine[fine[:, rows.LOGIT] > CONFIDENT_LOGIT, rows.INTENSITY]
    min_logit = _PROMINENT * np.percentile(heights, 75) if len(heights) else -np.inf
    return bool(((large[:, rows.LOGIT] > CONFIDENT_LOGIT) & (large[:, rows.INTENSITY] > min_logit)).any())


def _merged(fine: Array, large: Array) -> Array:
    """Add the large particles. Remove detections at their centres and rims, and uncertain ones inside them."""
    whole, tree = np.ones(len(fine), bool), KDTree(fine[:, :2])
    for each in large:
        inside = np.array(tree.query_ball_point(each[:2], each[p.MINOR]), int)
        radii = np.hypot(*(fine[inside, :2] - each[:2]).T) / each[p.MINOR]
        small = fine[inside, p.RADIUS] < 0.3 * each[p.MINOR]
        whole[inside] &= small & (fine[inside, rows.LOGIT] > CONFIDENT_LOGIT) & (radii > 0.15) & (radii < 0.8)
    return np.concatenate([fine[whole], large])


def _is_undersampled(search: SearchFunction, frame: Array, found: Array) -> bool:
    """Whether tiny particles lie closer than the search network's cells, which a trial on the frame's middle shows."""
    radii = found[found[:, rows.LOGIT] > CONFIDENT_LOGIT, p.RADIUS]
    crowded = len(radii) > frame.size / _CROWDED_PX2 and np.median(radii) < _TINY_PX
    if (len(radii) and not crowded) or max(frame.shape) * _ENLARGED > LARGEST_SIDE_PX:
        return False
    top, left = (max(0, (side - _TRIAL_PX) // 2) for side in frame.shape)
    middle = frame[top : top + _TRIAL_PX, left : left + _TRIAL_PX]
    plain, enlarged = (len(_search_one(search, middle, scale, CONFIDENT_LOGIT)) for scale in (1.0, _ENLARGED))
    return bool(enlarged > max(1.05 * plain + 8, middle.size / _CROWDED_PX2))


def _is_oversampled(frame: Array, found: Array, fine_scale: float, scale: float) -> bool:
    """Whether the frame has empty magnification: the noise is smooth, and the particles would survive a reduction."""
    sizes = found[found[:, rows.LOGIT] > CONFIDENT_LOGIT, p.MINOR]
    if not len(sizes) or np.median(sizes) * scale < _SMALLEST_PX:
        return False
    # White noise is as rough between neighbours as between pixels further apart.
    image = finite(resized(frame, fine_scale))
    near, far = (np.sqrt(np.abs(_mixed_difference(image, lag))).mean() ** 2 for lag in (1, _STEP))
    return bool(far > _OVERSAMPLED * near)


def _coarse_suffices(fine: Array, coarse: Array, scale: float) -> bool:
    """Whether the coarse scale finds nearly all confident particles, and its result differs from the fine one."""
    misses = KDTree(coarse[:, :2]).query(fine[fine[:, rows.LOGIT] > CONFIDENT_LOGIT, :2])[0] * scale > 1
    return bool(misses.mean() <= 0.1 and (len(coarse) != len(fine) or misses.any()))


def _mixed_difference(image: Array, lag: int) -> Array:
    across = image[:, lag:] - image[:, :-lag]
    return np.asarray(across[lag :: 2 * lag] - across[: -lag : 2 * lag])
