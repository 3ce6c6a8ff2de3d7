"""Update the tracks with their matched detections, and learn the sample's statistics from their steps."""

import math

import numpy as np

from rtcontrol.analyses.particles import motion_model as m
from rtcontrol.analyses.particles.local_flow import flow_at
from rtcontrol.analyses.particles.neighbours import cell_list, within
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_VOTE_MEMORY, _APPEARANCE_GAIN, _VELOCITY_GAIN = 0.9, 0.3, 0.5
_HIDDEN = 0.125  # a frame counts only this much against a track's memory while another particle covers it
_STUCK_PX = 0.3
_MIN_THRESHOLD = 3e-7  # in 1/px²
_CHANCE = 0.4  # fraction of the detection density; a less likely link may be a chance match

# Columns of `rates`: running sums for the whole sample. Each group ends with its count.
ESTABLISHED, NEW, WAITING, FLICKERED = 0, 2, 4, 6  # how often such tracks were found again
BIRTHS, APPEARANCE = 8, 10  # new tracks per frame; the appearance variances for `motion_model`
RATES = 15


def first_rates() -> Array:
    return np.array([9.5, 10, 1.5, 2, 1, 3, 0.5, 3, 0.2, 1, 0.02, 0.06, 0.02, 0.1, 2])


@compiled
def _track_group(track: Array) -> int:
    return (ESTABLISHED if track[m.STEPS] else NEW) + (WAITING if track[m.MISSED] else 0)


@compiled
def link_thresholds(tracks: Array, rates: Array, area: float) -> Array:
    """Each track's link threshold: the density of new particles, divided by its odds of being found again."""
    thresholds, births = np.empty(len(tracks)), (rates[BIRTHS] / rates[BIRTHS + 1] + 0.01) / area
    for t, track in enumerate(tracks):
        again = min(max(rates[_track_group(track)] / rates[_track_group(track) + 1], 0.05), 0.995)
        thresholds[t] = max(births * (1 - again) / again, _MIN_THRESHOLD)
    return thresholds


@compiled
def learn_rates(rates: Array, tracks: Array, found: Array, partners: Array, gains: Array, area: float) -> None:
    """Update `rates`. Each sum decays over about ten frames, or over 200 events if that takes longer.

    A link that chance could explain counts only in part. Otherwise wrong links would reinforce themselves.
    """
    thresholds = link_thresholds(tracks, rates, area)
    fresh, means = np.zeros(RATES), np.zeros(2)
    fresh[BIRTHS], fresh[BIRTHS + 1] = len(found), 1
    for row in found:
        means[0], means[1] = means[0] + row[m.LOG_RADIUS] / len(found), means[1] + row[m.LOG_INTENSITY] / len(found)
    for t, track in enumerate(tracks):
        fresh[_track_group(track) + 1] += 1
        if partners[t] >= 0:
            real = min(math.exp(gains[t]) * thresholds[t] * area / (_CHANCE * len(found)), 1.0)
            fresh[_track_group(track)] += real
            fresh[BIRTHS], fresh[RATES - 1] = fresh[BIRTHS] - real, fresh[RATES - 1] + 1
            for n in range(2):
                value = found[partners[t], m.LOG_RADIUS + n]
                usual = rates[APPEARANCE + n] / rates[RATES - 1]
                fresh[APPEARANCE + n] += min((value - track[m.LOG_RADIUS + n]) ** 2, 6 * usual) + 2e-4
                fresh[APPEARANCE + 2 + n] += (value - means[n]) ** 2
    for first in range(0, APPEARANCE + 1, 2):
        last = RATES if first == APPEARANCE else first + 2
        keep = 0.9 if first == BIRTHS else max(0.9, 1 - fresh[last - 1] / 200)
        for n in range(first, last):
            rates[n] = keep * rates[n] + fresh[n]


@compiled
def pooled(sums: Array, tracks: Array, beliefs: Array) -> Array:
    """Add `beliefs` to the sample's running sums. A track's first step is not used for the velocity model."""
    fresh, count = np.zeros(m.BELIEFS), 0
    for t, belief in enumerate(beliefs):
        count += belief[0] > 0
        for n in range(0 if tracks[t, m.STEPS] else 3, m.BELIEFS if tracks[t, m.STEPS] else 3 + 2 * m.SIZES):
            fresh[n] += belief[n]
    out: Array = max(0.5, 1 - count / 300) * sums + fresh
    return out


@compiled
def normalised(sums: Array) -> Array:
    out = sums + 1e-12
    for kind in range(4):
        part = out[3 + kind * m.SIZES : 3 + (kind + 1) * m.SIZES] if kind < 3 else out[:3]
        part /= part.sum()
    return out


@compiled
def flow_steps(tracks: Array, found: Array, partners: Array, frames_passed: int) -> tuple[Array, Array]:
    """Rows of x, y (the step's midpoint), dx and dy per frame; and each track's row, or −1.

    Stuck particles say nothing about the flow, unless nearly all are stuck.
    """
    steps, own, count, moving = np.empty((len(tracks), 4)), np.full(len(tracks), -1), 0, 0
    for all_of_them in (False, True):
        if all_of_them and moving >= max(4, len(found) // 10):
            break
        count = 0
        for t, track in enumerate(tracks):
            if partners[t] >= 0 and not track[m.MISSED]:
                dx, dy = found[partners[t], m.X] - track[m.X], found[partners[t], m.Y] - track[m.Y]
                if all_of_them or math.hypot(dx, dy) > _STUCK_PX + 2 * track[m.ERROR]:
                    step, own[t], count = steps[count], count, count + 1
                    step[0], step[1] = track[m.X] + dx / 2, track[m.Y] + dy / 2
                    step[2], step[3] = (dx - track[m.PUSH]) / frames_passed, (dy - track[m.PUSH + 1]) / frames_passed
        moving = count
    return steps[:count], own


@compiled
def advance(
    tracks: Array,
    found: Array,
    partners: Array,
    keeps_id: Array,
    beliefs: Array,
    elapsed: int,
    memory: int,
    next_id: int,
) -> tuple[Array, int]:
    """The updated tracks (one per detection, in order, then the unmatched ones still kept), and the next id."""
    out, count = np.zeros((len(found) + len(tracks), tracks.shape[1])), len(found)
    merged, cells, near = np.zeros(len(found), np.bool_), cell_list(found), np.empty(len(found), np.int64)
    places, taken = m.best_predictions(tracks, elapsed), np.zeros(len(found), np.bool_)
    for t, track in enumerate(tracks):
        if partners[t] >= 0:
            continue
        x, y, radius, hidden = places[t, 0], places[t, 1], math.exp(track[m.LOG_RADIUS]), False
        for d in near[: within(found, cells, x, y, 3 * radius + 30, near) if track[m.STEPS] > 1 else 0]:
            # Similar particles merge into one detection, and a large particle hides a small one beside it.
            other = math.exp(found[d, m.LOG_RADIUS])
            if math.hypot(found[d, m.X] - x, found[d, m.Y] - y) < other + radius * (
                2.0 if other > 1.6 * radius else 0.5
            ):
                hidden = merged[d] = True
        # Skipped frames count too, but one miss must not end a track where most frames are skipped.
        waited = track[m.WAITED] + min(elapsed, max(memory / 3, 1.0)) * (_HIDDEN if hidden else 1.0)
        if waited <= memory:
            for column in range(len(track)):
                out[count, column] = track[column]
            out[count, m.MISSED], out[count, m.WAITED], count = track[m.MISSED] + elapsed, waited, count + 1
    for t, d in enumerate(partners):
        if d >= 0:
            taken[d] = keeps_id[t]
            _continue(out[d], tracks[t], found[d], beliefs[t], elapsed, merged[d])
    for d, row in enumerate(found):
        track = out[d]
        if not taken[d]:
            for column in range(m.ID):
                track[column] = row[column]
            track[m.ID], track[m.AGE], next_id = next_id, 0, next_id + 1
            track[m.VOTES :] = 0
        track[m.AGE] += 1
        track[m.VOTES + int(row[m.LABEL])] += 1
        track[m.LABEL] = np.argmax(track[m.VOTES :])
    ahead = np.empty((count, 2))  # the flow is wanted at the middle of the next step
    for n, track in enumerate(out[:count]):
        for axis in range(2):
            ahead[n, axis] = track[axis] + track[m.VELOCITY + axis] * (track[m.MISSED] + 1) / 2
    flows = flow_at(ahead, flow_steps(tracks, found, partners, elapsed)[0], np.full(count, -1))
    for n, flow in enumerate(flows):
        out[n, m.FLOW], out[n, m.FLOW + 1] = flow[0], flow[1]
    return out[:count], next_id


@compiled
def _continue(track: Array, before: Array, found: Array, belief: Array, elapsed: int, merged: bool) -> None:
    """Update a track from its detection. A `merged` detection holds two particles, so it gets less weight."""
    for column in range(len(track)):
        track[column] = before[column] * (_VOTE_MEMORY if column >= m.VOTES else 1.0)
    frames, steps = before[m.MISSED] + elapsed, before[m.STEPS] + 1
    gain = max(_VELOCITY_GAIN, 1 / steps) * (0.2 if merged and steps > 3 else 1.0)
    for axis in range(2):
        velocity = (found[axis] - before[axis] - before[m.PUSH + axis]) / frames
        track[axis], track[m.PUSH + axis] = found[axis], 0.0
        track[m.VELOCITY + axis] += gain * (velocity - track[m.VELOCITY + axis])
    for column in (m.LOG_RADIUS, m.LOG_INTENSITY, m.CONTRAST):
        gain = max(_APPEARANCE_GAIN if column != m.CONTRAST else 1 - _VOTE_MEMORY, 1 / (steps + 1)) * (
            0.1 if merged else 1.0
        )
        track[column] += gain * (found[column] - track[column])
    for n in range(m.BELIEFS):
        track[m.BELIEF + n] = belief[n]
    track[m.ERROR], track[m.STEPS], track[m.MISSED], track[m.WAITED] = found[m.ERROR], steps, 0, 0
