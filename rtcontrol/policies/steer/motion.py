"""Estimate each particle's current position, and how fast the laser makes it swim.

A frame shows a past position. Adding the pushes sent since its exposure gives the current one. Comparing earlier pushes
with the steps that followed gives each particle's speed per milliwatt.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.messages import Command, Sensor
from rtcontrol.physics.compiled import compiled
from rtcontrol.policies.steer.track_state import TrackState

_X, _Y, _VARIANCE, _TIME, _SPEED, _SPEED_VARIANCE, _DIFFUSION, _RETRY_AT = range(8)
_SHORT_X, _SHORT_Y, _BLOCKED_UNTIL, _COLUMNS = range(8, 12)
_FIRST_DIFFUSION_UM2_S = 0.1
_SPEED_SIGMA = 0.5  # of a new particle's speed, relative to the typical speed
_SPEED_DRIFT = 0.03  # in a second, relative to the typical speed
_STUCK_BELOW = 0.12  # of the expected speed
_RETRY_AFTER_S = 5.0
_CONTACT_UM = 0.15
_BLOCKED_AFTER_UM, _SHORTFALL_MEMORY_S = 6.0, 5.0  # this much futile pushing means blocked; decay time of that sum


class Estimate(NamedTuple):
    """One row per row of `TrackState`, so recently lost particles are included."""

    positions_um: Array  # predicted for now
    speeds_um_s_per_mw: Array
    stuck: Array  # does not respond to light
    blocked: Array  # has been pushed without effect against a wall or another particle


class Motion:
    remembers = StoredState(1, typical="_typical", time_s="_time_s")

    def __init__(self, tracks: TrackState, sensor: Sensor, speed_um_s_per_mw: float) -> None:
        self._tracks, self._field_um = tracks, sensor.field_um
        self._expected = self._typical = speed_um_s_per_mw
        self._time_s = -math.inf

    def update(self, particles: Array, exposed_s: float, now_s: float, sent: Sequence[Command]) -> Estimate:
        """Update the estimate. `particles` are the tracks seen at `exposed_s`, sorted by id."""
        state = self._tracks.rows("motion", (_COLUMNS,))
        ids = self._tracks.ids[: len(particles)]
        # Pushes in mW·s: between the last exposure and this one, and from this one until now.
        pushes = np.zeros((2, len(ids), 2))
        until_s = now_s
        for command in reversed(sent):
            before_s = min(until_s, exposed_s) - max(command.time_s, self._time_s)
            after_s = until_s - max(command.time_s, exposed_s)
            spots = command.spots
            _add_pushes(pushes, ids, spots.owners, spots.aims, spots.power_mw, max(before_s, 0.0), max(after_s, 0.0))
            until_s = command.time_s
            if until_s <= self._time_s:
                break
        seen = np.column_stack([particles["position_um"], particles["error_um"], particles["radius_um"]])
        self._typical = _filter(
            state, seen, pushes[0], self._time_s, exposed_s, self._typical, self._expected, self._field_um
        )
        self._time_s = exposed_s
        speeds = np.maximum(state[:, _SPEED], _STUCK_BELOW * self._expected)
        positions = state[:, :2].copy()
        positions[: len(ids)] += pushes[1] * speeds[: len(ids), None]
        return Estimate(positions, speeds, state[:, _RETRY_AT] > exposed_s, state[:, _BLOCKED_UNTIL] > exposed_s)

    def unblock(self) -> None:
        """Clear the blocked state, because a new goal may lie in another direction."""
        self._tracks.rows("motion", (_COLUMNS,))[:, _SHORT_X:] = 0


@compiled
def _add_pushes(
    pushes: Array, ids: Array, owners: Array, aims: Array, power: Array, before_s: float, after_s: float
) -> None:
    for spot in range(len(owners)):
        row = np.searchsorted(ids, owners[spot])
        if row < len(ids) and ids[row] == owners[spot]:
            for axis in range(2):
                pushes[0, row, axis] += before_s * power[spot] * aims[spot, axis]
                pushes[1, row, axis] += after_s * power[spot] * aims[spot, axis]


@compiled
def _filter(
    state: Array,
    seen: Array,
    pushes: Array,
    last_s: float,
    time_s: float,
    typical: float,
    expected: float,
    field: tuple[float, float],
) -> float:
    """Two Kalman filters for each particle, one for position and one for speed. Returns the new typical speed."""
    step_s, total, known = time_s - last_s, 0.0, 0
    for n in range(len(seen)):
        row, x, y, noise = state[n], seen[n, 0], seen[n, 1], seen[n, 2] ** 2
        if math.isnan(row[_SPEED]) or row[_RETRY_AT] <= time_s:
            row[_SPEED], row[_SPEED_VARIANCE] = typical, (_SPEED_SIGMA * typical) ** 2
            row[_DIFFUSION], row[_RETRY_AT], row[_SHORT_X], row[_SHORT_Y] = _FIRST_DIFFUSION_UM2_S, np.nan, 0.0, 0.0
        if row[_TIME] != last_s or step_s > 1.0:
            row[_X], row[_Y], row[_VARIANCE], row[_TIME] = x, y, noise, time_s
            continue
        px, py = pushes[n, 0], pushes[n, 1]
        dx, dy = x - row[_X] - row[_SPEED] * px, y - row[_Y] - row[_SPEED] * py
        spread = row[_VARIANCE] + 2 * row[_DIFFUSION] * step_s
        push2, residual2 = px * px + py * py, dx * dx + dy * dy
        free = _is_free(seen, n, field)
        _note_shortfall(row, 0.0 if free else dx, 0.0 if free else dy, step_s, time_s)
        # A particle that touches another, or that a bad link has moved, says nothing about its speed.
        if residual2 < 25 * (spread + noise + row[_SPEED_VARIANCE] * push2) and free:
            row[_SPEED_VARIANCE] += (_SPEED_DRIFT * typical) ** 2 * step_s
            gain = row[_SPEED_VARIANCE] / (spread + noise + row[_SPEED_VARIANCE] * push2)
            row[_SPEED] += gain * (px * dx + py * dy)
            row[_SPEED_VARIANCE] *= 1 - gain * push2
            fastest = row[_SPEED] + 2 * math.sqrt(row[_SPEED_VARIANCE])
            if fastest < _STUCK_BELOW * min(typical, expected) and math.isnan(row[_RETRY_AT]):
                row[_RETRY_AT] = time_s + _RETRY_AFTER_S
        sample = (min(residual2, 25 * (spread + noise)) / 2 - noise - row[_VARIANCE]) / (2 * step_s)
        row[_DIFFUSION] = max(row[_DIFFUSION] + 0.02 * (sample - row[_DIFFUSION]), 0.01)
        noise_share = noise / (spread + noise)
        row[_X], row[_Y] = x - noise_share * dx, y - noise_share * dy
        row[_VARIANCE], row[_TIME] = noise_share * spread, time_s
        if row[_SPEED] > 4 * math.sqrt(row[_SPEED_VARIANCE]):
            total, known = total + row[_SPEED], known + 1
    return total / known if known else typical


@compiled
def _note_shortfall(row: Array, dx: float, dy: float, step_s: float, time_s: float) -> None:
    fade = math.exp(-step_s / _SHORTFALL_MEMORY_S)
    row[_SHORT_X], row[_SHORT_Y] = fade * row[_SHORT_X] + dx, fade * row[_SHORT_Y] + dy
    if math.hypot(row[_SHORT_X], row[_SHORT_Y]) > _BLOCKED_AFTER_UM:
        row[_SHORT_X], row[_SHORT_Y], row[_BLOCKED_UNTIL] = 0.0, 0.0, time_s + _RETRY_AFTER_S


@compiled
def _is_free(seen: Array, n: int, field: tuple[float, float]) -> bool:
    x, y, reach = seen[n, 0], seen[n, 1], seen[n, 3] + _CONTACT_UM
    if min(x, y, field[0] - x, field[1] - y) < reach:
        return False
    for m in range(len(seen)):
        touches = (seen[m, 0] - x) ** 2 + (seen[m, 1] - y) ** 2 < (reach + seen[m, 3]) ** 2
        if touches and m != n and seen[m, 3] > reach / 2:  # much smaller particles are pushed aside and do not slow it
            return False
    return True
