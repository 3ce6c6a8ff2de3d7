"""Make templates from a few marked particles, and improve them with the similar particles in the same frame."""

import math

import cv2
import numpy as np
from scipy.ndimage import gaussian_laplace

from rtcontrol.analyses.particles.normalise import measure_levels
from rtcontrol.analyses.particles.taught.examples import Examples
from rtcontrol.analyses.particles.taught.templates import (
    MARGIN,
    REACH,
    Matches,
    TemplateModel,
    Templates,
    reduced,
    sampled,
    turned,
)
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_Y, _X = (
    each.ravel()
    for each in np.mgrid[-REACH - MARGIN : REACH + MARGIN + 1, -REACH - MARGIN : REACH + MARGIN + 1].astype(np.float32)
)
_SIDE = 2 * (REACH + MARGIN) + 1
_MIDDLE = np.full((1, 2), REACH + MARGIN)
_TURNS = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_ROUND, _SYMMETRIC = 0.8, 0.7  # the share of the energy that is round; the correlation with a half turn
_MAX_AVERAGED = 25
_MIN_SCORE, _USUAL_SCORE, _CLEAR_GAP = 0.35, 0.6, 0.3
_MIN_SIGNIFICANCE = 4.0
_REACH_IN_RADII = 1.6
_HEIGHT_RATIO, _HEIGHT_GAP = 2.0, 1.25  # to the examples; and between two kinds of one shape
_CORE = np.exp(-((_X**2 + _Y**2) ** 2) / (0.7 * REACH) ** 4)


def teach(frame: Array, examples: Examples, origin_px: tuple[int, int] = (0, 0)) -> Templates:
    """A mark may be a few pixels off centre. `origin_px` is where a cropped frame lies in the marks' coordinates."""
    marks, name, radius_px = np.subtract(examples.marks, origin_px), examples.name, examples.radius_px
    for (x, y), mark in zip(examples.marks, marks, strict=True):
        if not ((mark >= 0) & (mark < frame.shape[::-1])).all():
            raise InputError(f"The mark {x:g},{y:g} is outside the frame of {frame.shape[1]}×{frame.shape[0]} px.")
    templates = _templates(frame, marks, name, radius_px or _blob_radius(frame, marks))
    for _ in range(0 if radius_px else 3):  # a long particle may not fit the first templates
        templates = _templates(frame, marks, name, _outline_radius(templates))
    return templates


def _templates(frame: Array, marks: Array, name: str, radius_px: float) -> Templates:
    step_px = max(_REACH_IN_RADII * radius_px / REACH, 0.5)
    image, noise = reduced(frame, step_px)
    places = (marks + 0.5) * np.divide(image.shape, frame.shape)[::-1] - 0.5
    examples = _aligned(image, centres := np.array([_centred(image, each) for each in places]))
    mean = examples.mean(axis=0)
    for _ in range(3):
        symmetry = _symmetry(mean)
        images = [_symmetric_part(each, symmetry) for each in (mean, *examples)]
        heights = np.array([np.linalg.norm(turned(each, _MIDDLE)) for each in images[1:]])
        if not heights.min() > 0:
            raise InputError("The frame is flat at a mark. Put each mark on the centre of a particle.")
        templates = Templates(
            name=name,
            step_px=step_px,
            radius_px=radius_px,
            spacing_px=radius_px * (0.8 if symmetry == 2 else 1.4),
            symmetry=symmetry,
            heights=(heights.min() / _HEIGHT_RATIO, heights.max() * _HEIGHT_RATIO),
            noise=noise,
            min_score=0,
            images=[((each - each.mean()) / np.ptp(each)).astype(float).round(4).tolist() for each in images],
        )
        similar = TemplateModel(templates).matches(image, noise, _USUAL_SCORE)
        limits = _height_limits(similar.heights, heights.min(), heights.max())
        model = TemplateModel(templates := templates.model_copy(update={"heights": limits}))
        found, decoys = (model.matches(sign * image, noise, _MIN_SCORE) for sign in (1, -1))
        is_marked = (np.hypot(*(found.centres[:, None] - centres).T) < REACH / 3).any(axis=0)
        threshold = _threshold(found.scores, decoys.scores, found.scores[is_marked].min(initial=np.inf))
        mean = _mean_of(image, found, threshold, mean)
    return templates.model_copy(update={"min_score": threshold})


def _blob_radius(frame: Array, marks: Array) -> float:
    """A first estimate, from the scale at which a Laplacian of Gaussian responds most."""
    levels = measure_levels(frame)
    sigmas = 1.2 ** np.arange(math.log(max(min(frame.shape) / 8, 3), 1.2))
    responses = np.array([[_blob_response(levels.image, mark, sigma) for mark in marks] for sigma in sigmas])
    # White noise gives a response that falls as 1/σ.
    chance = 0.4 * np.median(levels.noise) / sigmas
    strength = np.abs(responses).mean(axis=1) - 2 * chance
    is_peak = (strength >= np.append(strength[1:], np.inf)) & (strength >= np.append(-np.inf, strength[:-1]))
    is_peak &= strength > (_MIN_SIGNIFICANCE - 2) * chance
    if not is_peak.any():
        raise InputError("No particle stands out at the marks. Put each on a particle's centre, or give the radius.")
    return 2 * float(sigmas[np.argmax(is_peak & (strength > 0.6 * strength[is_peak].max()))])


def _outline_radius(templates: Templates) -> float:
    """The radius of the mean particle's rim if it has one, or else that at which it has faded to 2σ."""
    radii = np.arange(0, REACH + MARGIN, 0.25, dtype=np.float32)
    mean = np.array(templates.images[0], np.float32)
    if templates.symmetry == 2:  # half the length, at a third of the height
        along = np.abs(sampled(mean, _MIDDLE, radii, 0 * radii)[0] - np.median(mean))
        return (
            float(radii[np.argmax(np.append(along[:-1], 0) < along[0] / 3)]) * templates.step_px or templates.radius_px
        )
    profile = sampled(_round_part(mean), _MIDDLE, radii, 0 * radii)[0]
    profile = (profile[0] - profile) * np.sign(profile[0] - profile[: len(radii) * 2 // 3].mean())
    rim = int(np.argmax(profile[: -4 * MARGIN]))
    has_rim = profile[rim:].min() < 0.7 * profile[rim]
    edge = radii[rim if has_rim else np.argmax(profile > (1 - math.exp(-2)) * profile[rim])]
    return max(float(edge) * templates.step_px, 1.0)


def _blob_response(image: Array, mark: Array, sigma: float) -> float:
    """The strongest scale-normalised Laplacian near the mark."""
    step = max(1.0, sigma / 3)
    reach, slack = math.ceil(4 * sigma / step) + 3, round(min(sigma / step, 2))
    crop = cv2.getRectSubPix(image, (round((2 * reach + 1) * step),) * 2, tuple(map(float, mark)))
    crop = cv2.resize(crop - crop.mean(), (2 * reach + 1,) * 2, interpolation=cv2.INTER_AREA)
    near = gaussian_laplace(crop, sigma / step)[reach - slack : reach + slack + 1, reach - slack : reach + slack + 1]
    return float(np.abs(near).max() * (sigma / step) ** 2)


def _centred(image: Array, mark: Array) -> Array:
    """The nearby point about which the particle is most symmetric, or else the mark itself."""
    places = mark + np.mgrid[-3:3.1:0.25, -3:3.1:0.25].reshape(2, -1).T
    patches, halves = turned(image, places), turned(image, places, np.pi)
    best = np.argmax(symmetric := np.einsum("ij,ij->i", patches, halves))
    is_clear = symmetric[best] > 0.3 * patches[best] @ patches[best] and np.hypot(*(places[best] - mark)) < 3
    return np.asarray(places[best] if is_clear else mark)


def _crops(image: Array, centres: Array, angles: Array | float) -> Array:
    crops = sampled(image, centres, _X, _Y, angles)
    return np.asarray(crops - crops.mean(axis=1, keepdims=True)).reshape(-1, _SIDE, _SIDE)


def _aligned(image: Array, centres: Array) -> Array:
    """The first example with its long axis or bright side along x, and the others turned to match it."""
    first = _crops(image, centres[:1], 0.0)[0]
    rotations = turned(first, _MIDDLE.repeat(len(_TURNS), axis=0), _TURNS)
    sign = np.sign(first.max() + first.min())
    lopsided = _symmetry(first) == 1
    probe = (_X if lopsided else _X**2 - _Y**2) * np.exp(-(_X**2 + _Y**2) / REACH**2 * 2) * sign
    reference = rotations[
        np.argmax(_crops(first, _MIDDLE.repeat(len(_TURNS), axis=0), _TURNS).reshape(len(_TURNS), -1) @ probe)
    ]
    angles = [_TURNS[np.argmax(turned(image, np.tile(each, (len(_TURNS), 1)), _TURNS) @ reference)] for each in centres]
    return _crops(image, centres, np.array(angles))


def _round_part(image: Array) -> Array:
    return np.asarray(_crops(image, _MIDDLE.repeat(len(_TURNS), axis=0), _TURNS).mean(axis=0))


def _symmetric_part(image: Array, symmetry: int) -> Array:
    """It has less noise, and its centre is exact."""
    return _round_part(image) if not symmetry else image if symmetry == 1 else (image + image[::-1, ::-1]) / 2


def _symmetry(image: Array) -> int:
    """Judged by the particle's own pixels, since a few examples also share some neighbours by chance."""
    parts = np.array([image, _round_part(image), image[::-1, ::-1]]).reshape(3, -1)
    own, round_, half = (parts - (parts @ _CORE / _CORE.sum())[:, None]) * np.sqrt(_CORE)
    return 0 if round_ @ round_ > _ROUND * (own @ own) else 2 if own @ half > _SYMMETRIC * (own @ own) else 1


def _height_limits(heights: Array, lowest: float, highest: float) -> tuple[float, float]:
    """A range around the examples' heights. It ends at a gap with several matches beyond it, or at the outliers."""
    limits, logs = [], np.log(np.append(heights, (lowest, highest)))
    middle = float(np.median(logs))
    spread = max(
        3.5 * float(np.median(np.abs(logs - middle))), math.log(_HEIGHT_RATIO) * (0.6 if len(logs) > 20 else 1)
    )
    for sign, start in ((-1, lowest), (1, highest)):
        beyond = np.sort(np.append(sign * np.log(heights / start), 0))
        beyond = beyond[beyond >= 0]
        gaps = np.flatnonzero(np.diff(beyond[:-2]) > math.log(_HEIGHT_GAP))
        reach = min(beyond[gaps[0] : gaps[0] + 2] @ (0.8, 0.2) if len(gaps) else np.inf, math.log(_HEIGHT_RATIO))
        reach = min(reach, max(spread + sign * (middle - math.log(start)), 0.1))
        limits.append(float(start * math.exp(sign * reach)))
    return limits[0], limits[1]


def _mean_of(image: Array, found: Matches, threshold: float, before: Array) -> Array:
    best = np.flatnonzero(found.scores > threshold)[:_MAX_AVERAGED]
    if not len(best):
        return before
    return np.asarray(
        (_crops(image, found.centres[best], found.angles[best]) / found.heights[best, None, None]).mean(axis=0),
        np.float32,
    )


def _threshold(scores: Array, decoys: Array, marked: float) -> float:
    """The middle of a clear gap below the `marked` score, or else the level with the fewest expected errors.

    `decoys` are the scores in the frame's negative. They show how often the background matches by chance.
    """
    scores = np.sort(np.append(scores, _MIN_SCORE))[::-1]
    for rank, gap in enumerate(-np.diff(scores)):
        # The gap below a few lucky matches is no border between two kinds.
        if rank >= 2 and gap > max(_CLEAR_GAP, 0.5 * (scores[0] - scores[rank])) and scores[rank + 1] < marked:
            return float(min(scores[rank], marked) + scores[rank + 1]) / 2
    levels = np.linspace(min(_USUAL_SCORE, 0.8 * marked), 0.8 * min(marked, scores[0]), 30)
    real, chance = ((each[:, None] > levels).sum(axis=0) for each in (scores, decoys))
    return float(levels[np.argmax(real - 2 * chance)])
