"""Predict a track's next position, and the likelihood that a detection continues it.

A track has three motion models: it stays still, follows its neighbours' flow, or keeps its own velocity. Each has a
weight and a distribution of the remaining random step size. Bayes' rule updates both at every step. Both also relax
towards the average of the whole sample, so that a particle may stick, start moving or tumble.
"""

import math

import numpy as np
from numpy import float32 as f32

from rtcontrol.analyses.particles.neighbours import cell_list, nearest
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled
from rtcontrol.physics.profiles import gauss

STILL, WITH_FLOW, OWN_VELOCITY = range(3)
SIZES = 12
_VARIANCES = (0.08 * 1.63 ** np.arange(SIZES)) ** 2  # of a step along one axis, in px² a frame

# Columns of a detection. A track starts with the same columns, with running means for the appearance.
X, Y, ERROR, LOG_RADIUS, LOG_INTENSITY, CONTRAST, LABEL = range(7)
ID, AGE, STEPS, MISSED, WAITED = range(7, 12)  # MISSED: frames unseen; WAITED: those that count against `memory`
FLOW, VELOCITY, PUSH = 12, 14, 16  # x and y, in px per frame; PUSH is the total since the track was last seen
BELIEF = 18  # the weights of the three motion models, then the step size distribution of each
BELIEFS = 3 + 3 * SIZES
VOTES = BELIEF + BELIEFS  # one for each class

CANDIDATES = 8
_LEAK_OF_WEIGHTS, _LEAK_OF_SIZES = 0.3, 0.03
_SIGMAS = 5.5
_OUTLIER, _MAX_OUTLIER_PX = 1e-3, 60.0  # an outlier step; its density falls as 1/r²
_OVERLAP = 1e-3  # probability that a particle moves to anywhere within its own radius
_MIN_OUTLIER_ODDS = 30.0  # the odds that an outlier step needs to keep the track's id
_APPEARANCE_CHANGE = 0.02  # probability that a particle looks like a different one in the next frame


def flat_belief() -> Array:
    return np.concatenate([np.full(3, 1 / 3), np.full(3 * SIZES, 1 / SIZES)])


@compiled
def predicted(track: Array, kind: int, frames: float, shift: Array) -> tuple[float, float]:
    """The x and y that model `kind` predicts. `shift` is a jump of the sample or, for a new track, the flow."""
    if kind == STILL:
        share = 1.0 if track[STEPS] else 0.0
        return track[X] + share * shift[0], track[Y] + share * shift[1]
    at = FLOW if kind == WITH_FLOW else VELOCITY
    x, y = track[X] + frames * track[at] + track[PUSH], track[Y] + frames * track[at + 1] + track[PUSH + 1]
    return x + shift[0], y + shift[1]


@compiled
def best_predictions(tracks: Array, frames_passed: int) -> Array:
    """(n, 2): each track's best prediction."""
    out, no_shift = np.empty((len(tracks), 2)), np.zeros(2)
    for t, track in enumerate(tracks):
        kind = int(np.argmax(track[BELIEF : BELIEF + 3])) if track[STEPS] else WITH_FLOW
        out[t, 0], out[t, 1] = predicted(track, kind, track[MISSED] + frames_passed, no_shift)
    return out


@compiled
def _prepare(track: Array, sample: Array, frames: float, error: float, model: Array) -> None:
    """Fill `model` (3, 3, SIZES): each prediction's prior over the sizes, 1/variance, and that prior's density at 0.

    `error` is that of the next detection.
    """
    leak, total = (_LEAK_OF_WEIGHTS if track[STEPS] > 1 else 1.0), 0.0
    for kind in range(3):
        weight = (1 - leak) * track[BELIEF + kind] + leak * (sample[kind] + 0.05)
        weight *= kind != OWN_VELOCITY or track[STEPS] > 0
        own = 1 - _LEAK_OF_SIZES if track[STEPS] > (kind == OWN_VELOCITY) else 0.0
        extra_variance = (
            track[ERROR] ** 2 + error**2 + (0.25 * (track[PUSH] ** 2 + track[PUSH + 1] ** 2) if kind != STILL else 0.0)
        )
        growth, at = frames * math.sqrt(frames) if kind == OWN_VELOCITY else frames, 3 + kind * SIZES
        for size in range(SIZES):
            model[0, kind, size] = own * track[BELIEF + at + size] + (1 - own) * sample[at + size]
            model[1, kind, size] = 1 / (_VARIANCES[size] * growth + extra_variance)
            model[2, kind, size] = weight * model[0, kind, size] * model[1, kind, size]
        total += weight
    for kind in range(3):
        for size in range(SIZES):
            model[2, kind, size] *= f32(1 / (2 * math.pi * total))


@compiled
def _density(model: Array, kind: int, squared: float) -> float:
    total, r2 = f32(0), f32(squared)
    for size in range(SIZES):
        z2 = r2 * model[1, kind, size]
        total += model[2, kind, size] * gauss(z2) if z2 < f32(_SIGMAS**2) else f32(0)
    return float(total)


@compiled
def _appearance_ratio(track: Array, found: Array, appearance: Array) -> float:
    """The likelihood ratio of this appearance for the track's own particle against a different particle.

    `appearance` has the variances of log radius and log intensity within a track, and then between particles.
    """
    ratio = 1.0
    for n in range(2):
        squared, within = (found[LOG_RADIUS + n] - track[LOG_RADIUS + n]) ** 2, appearance[n]
        between = within + 2 * appearance[2 + n]
        same = math.sqrt(between / within) * ((3 + squared / between) / (3 + squared / within)) ** 2  # Student's t
        ratio *= same
    ratio *= 1.0 if found[LABEL] == track[LABEL] else 0.5
    ratio *= 1.0 if found[CONTRAST] * track[CONTRAST] > 0 else 0.1
    return _APPEARANCE_CHANGE + ratio


@compiled
def candidates(
    tracks: Array,
    found: Array,
    sample: Array,
    appearance: Array,
    thresholds: Array,
    frames_passed: int,
    shifts: Array,
    limit: float,
) -> tuple[Array, Array, Array]:
    """Three arrays (tracks, CANDIDATES): detections, the log-odds of linking each, and whether that keeps the id.

    `thresholds` has for each track the density at which a link is as likely as a miss and a new particle. Within a
    finite `limit` on the step every link is allowed, and beyond it none.
    """
    columns, gains = np.zeros((len(tracks), CANDIDATES), np.int64), np.zeros((len(tracks), CANDIDATES))
    keeps_id, cells, near = np.zeros(gains.shape, np.bool_), cell_list(found), np.empty(len(found), np.int64)
    model, places, tried = np.empty((3, 3, SIZES), f32), np.empty((3, 2)), np.full(len(found), -1)
    for t, track in enumerate(tracks):
        frames, error = track[MISSED] + frames_passed, track[ERROR]
        _prepare(track, sample, frames, error, model)
        for kind in range(3):
            places[kind, 0], places[kind, 1] = predicted(track, kind, frames, shifts[t])
        body = math.exp(2 * track[LOG_RADIUS])
        for around in range(3 if track[STEPS] else 2):
            x, y = places[around, 0], places[around, 1]
            if around and math.hypot(x - places[around - 1, 0], y - places[around - 1, 1]) < 0.2 * cells[4]:
                continue
            for d in near[: nearest(found, cells, x, y, CANDIDATES - 2, near)]:
                if tried[d] == t:
                    continue
                tried[d], density, least = t, 0.0, np.inf
                if abs(found[d, ERROR] ** 2 - error**2) > 0.05 and math.hypot(found[d, X] - x, found[d, Y] - y) < 20:
                    error = found[d, ERROR]
                    _prepare(track, sample, frames, error, model)
                for kind in range(3):
                    squared = (found[d, X] - places[kind, 0]) ** 2 + (found[d, Y] - places[kind, 1]) ** 2
                    density, least = density + _density(model, kind, squared), min(least, squared)
                density += _OVERLAP / body if least < body and not track[MISSED] else 0.0
                outlier_density = _OUTLIER / (least + 4) if least < _MAX_OUTLIER_PX**2 and not track[MISSED] else 0.0
                odds = (
                    _appearance_ratio(track, found[d], appearance) / thresholds[t]
                    if density + outlier_density > 0
                    else 0.0
                )
                gain, keeps = (
                    math.log((density + outlier_density) * odds + 1e-300),
                    (density + outlier_density / _MIN_OUTLIER_ODDS) * odds > 1,
                )
                if limit < np.inf:
                    step = ((found[d, X] - track[X]) ** 2 + (found[d, Y] - track[Y]) ** 2) / (limit**2 * frames)
                    gain, keeps = max(gain, 0.0) + 2 - step if step <= 1 else 0.0, True
                worst = np.argmin(gains[t])
                if gain > gains[t, worst]:
                    columns[t, worst], gains[t, worst], keeps_id[t, worst] = d, gain, keeps
    return columns, gains, keeps_id


@compiled
def posteriors(tracks: Array, found: Array, partners: Array, sample: Array, frames_passed: int, shifts: Array) -> Array:
    """(tracks, BELIEFS): each track's posterior after the step to its detection. Unmatched rows are zero."""
    out, model = np.zeros((len(tracks), BELIEFS)), np.empty((3, 3, SIZES), f32)
    for t, track in enumerate(tracks):
        if partners[t] < 0:
            continue
        frames, belief, all_kinds = track[MISSED] + frames_passed, out[t], 0.0
        _prepare(track, sample, frames, found[partners[t], ERROR], model)
        for kind in range(3):
            x, y = predicted(track, kind, frames, shifts[t])
            squared, total = (found[partners[t], X] - x) ** 2 + (found[partners[t], Y] - y) ** 2, 0.0
            sizes = belief[3 + kind * SIZES :]
            for size in range(SIZES):
                z2 = f32(squared) * model[1, kind, size]
                likelihood = model[1, kind, size] * gauss(z2) if z2 < 39 or size == SIZES - 1 else 0.0
                sizes[size] = (model[0, kind, size] + 1e-5) * likelihood
                total += sizes[size]
            for size in range(SIZES):
                sizes[size] /= total
            belief[kind] = _density(model, kind, squared) + 1e-12
            all_kinds += belief[kind]
        for kind in range(3):
            belief[kind] /= all_kinds
    return out
