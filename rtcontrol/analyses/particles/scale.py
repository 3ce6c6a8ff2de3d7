"""Search a frame at one or more scales, and choose them: 1 unless the evidence is clear."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from rtcontrol.analyses.particles import rows
from rtcontrol.analyses.particles.normalise import finite, measure_levels
from rtcontrol.analyses.particles.search import Search
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

Scales = tuple[float, ...]  # the finest first; each further one is for the particles too large for the one before

SMALLEST_SIDE_PX, LARGEST_SIDE_PX = 16, 8192
SURE = 3.0  # the logit of a particle that may decide the scale
_STEP, _SMALLEST_REDUCED_PX = 3, 40
_LARGEST_PX, _HANDOVER_PX = 30.0, 24.0  # the radius that a network knows, and from which the next scale sees it better
_PROPOSED_PX = 0.8 * _HANDOVER_PX / _STEP
_ENLARGED, _TINY_PX, _CROWDED_PX2, _TRIAL_PX = 2.0, 2.3, 250, 112
_GLARE_PX, _FILLS_THE_FRAME = 66.0, 0.3  # the second is of its side
_SMALLEST_PX = 2.0  # a radius that a network still finds reliably
_OVERSAMPLED, _PROMINENT = 3.0, 0.25


def search_at(search: Search, frame: Array, scales: Scales, least: float) -> Array:
    found = _search_one(search, frame, scales[0], least)
    for scale in scales[1:]:
        coarse = _search_one(search, frame, scale, least, _PROPOSED_PX)
        found = _joined(found, _large(coarse, found, scale, _HANDOVER_PX))
    return found


def choose(search: Search, frame: Array, least: float) -> tuple[Scales, Array]:
    """The scales that this frame needs, and the particles at those."""
    scales, scale, found = [1.0], 1.0, _search_one(search, frame, 1.0, least)
    if _is_undersampled(search, frame, found):
        return (_ENLARGED,), _search_one(search, frame, _ENLARGED, least)
    while min(frame.shape) * (scale := scale / _STEP) >= _SMALLEST_REDUCED_PX:
        if len(scales) == 1 and _is_oversampled(frame, found, scales[0], scale):
            coarse = _search_one(search, frame, scale, least)
            if _adds_nothing(found, coarse, scale):
                scales, found = [scale], coarse
                continue
        coarse = _search_one(search, frame, scale, least, _PROPOSED_PX)
        # Uneven light looks like a spot or a bead that fills the frame.
        coarse = coarse[(coarse[:, p.RADIUS] < _FILLS_THE_FRAME * min(frame.shape)) | (coarse[:, rows.KIND] == p.RING)]
        if _has_prominent(_large(coarse, found, scale, _LARGEST_PX), found):
            large = _large(coarse, found, scale, _HANDOVER_PX)
            scales, found = [*scales, scale], _joined(found, large)
            if 0 < found[: -len(large), rows.LOGIT].max(initial=0) < SURE:  # the finer scales add only doubt
                scales, found = [scale], _search_one(search, frame, scale, least)
    return tuple(scales), found


def population(found: Array) -> Array:
    """The logarithms of the number and the mean radius of the sure particles; NaN if there are none."""
    radii = found[found[:, rows.LOGIT] > SURE, p.RADIUS]
    return np.log([len(radii), radii.mean()]) if len(radii) else np.full(2, np.nan)


def described(scales: Scales | None) -> str:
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


def _search_one(search: Search, frame: Array, scale: float, least: float, smallest_px: float = 0.0) -> Array:
    return rows.magnified(search(resized(frame, scale), least, smallest_px), 1 / scale)


def _large(coarse: Array, fine: Array, scale: float, least_px: float) -> Array:
    """The particles of a reduced frame whose radius at the scale before exceeds `least_px`.

    A cluster or a field stop can look like one, but holds other particles. So can glare, but it is a lone spot.
    """
    large = coarse[coarse[:, p.RADIUS] * scale * _STEP > least_px]
    if not len(large):
        return large
    sure = fine[fine[:, rows.LOGIT] > SURE]
    inside = KDTree(sure[:, :2]).query_ball_point(large[:, :2], large[:, p.RADIUS], return_length=True)
    large = large[inside < 3]
    glare = (large[:, rows.KIND] == p.SPOT) & (large[:, p.RADIUS] > _GLARE_PX)
    return np.asarray(large[~glare] if glare.sum() < 3 else large)


def _has_prominent(large: Array, fine: Array) -> bool:
    """Reducing a frame takes its noise away, so that any smudge looks clear."""
    heights = fine[fine[:, rows.LOGIT] > SURE, rows.INTENSITY]
    least = _PROMINENT * np.percentile(heights, 75) if len(heights) else -np.inf
    return bool(((large[:, rows.LOGIT] > SURE) & (large[:, rows.INTENSITY] > least)).any())


def _joined(fine: Array, large: Array) -> Array:
    """What was found at the centre or the rim of a large particle is a part of it, as is anything doubtful within."""
    whole, tree = np.ones(len(fine), bool), KDTree(fine[:, :2])
    for each in large:
        inside = np.array(tree.query_ball_point(each[:2], each[p.MINOR]), int)
        radii = np.hypot(*(fine[inside, :2] - each[:2]).T) / each[p.MINOR]
        small = fine[inside, p.RADIUS] < 0.3 * each[p.MINOR]
        whole[inside] &= small & (fine[inside, rows.LOGIT] > SURE) & (radii > 0.15) & (radii < 0.8)
    return np.concatenate([fine[whole], large])


def _is_undersampled(search: Search, frame: Array, found: Array) -> bool:
    """Whether tiny particles lie closer than the search network's cells, which a trial on the frame's middle shows."""
    radii = found[found[:, rows.LOGIT] > SURE, p.RADIUS]
    crowded = len(radii) > frame.size / _CROWDED_PX2 and np.median(radii) < _TINY_PX
    if (len(radii) and not crowded) or max(frame.shape) * _ENLARGED > LARGEST_SIDE_PX:
        return False
    top, left = (max(0, (side - _TRIAL_PX) // 2) for side in frame.shape)
    middle = frame[top : top + _TRIAL_PX, left : left + _TRIAL_PX]
    plain, enlarged = (len(_search_one(search, middle, scale, SURE)) for scale in (1.0, _ENLARGED))
    return bool(enlarged > max(1.05 * plain + 8, middle.size / _CROWDED_PX2))


def _is_oversampled(frame: Array, found: Array, fine_scale: float, scale: float) -> bool:
    """Whether it has empty magnification: the noise is smooth, and the particles would survive a reduction."""
    sizes = found[found[:, rows.LOGIT] > SURE, p.MINOR]
    if not len(sizes) or np.median(sizes) * scale < _SMALLEST_PX:
        return False
    # White noise is as rough between neighbours as between pixels further apart.
    image = finite(resized(frame, fine_scale))
    near, far = (np.sqrt(np.abs(_twist(image, lag))).mean() ** 2 for lag in (1, _STEP))
    return bool(far > _OVERSAMPLED * near)


def _adds_nothing(fine: Array, coarse: Array, scale: float) -> bool:
    """Whether the finer scale has few sure particles of its own. Where both find the same, nothing need change."""
    misses = KDTree(coarse[:, :2]).query(fine[fine[:, rows.LOGIT] > SURE, :2])[0] * scale > 1
    return bool(misses.mean() <= 0.1 and (len(coarse) != len(fine) or misses.any()))


def _twist(image: Array, lag: int) -> Array:
    across = image[:, lag:] - image[:, :-lag]
    return np.asarray(across[lag :: 2 * lag] - across[: -lag : 2 * lag])
