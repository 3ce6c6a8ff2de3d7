"""Estimate the local flow from the steps of nearby particles, or by voting if no steps are known yet."""

import math

import numpy as np

from rtcontrol.analyses.particles.neighbours import Cells, cell_list, nearest, within
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_NEIGHBOURS, _MIN_STEPS = 10, 3
_NEAR_STEPS, _FAR_STEPS, _FAR_VOTERS = 12, 100, 8  # how many nearest detections are tried as a track's next position
_MAX_VOTERS = 300  # with more tracks, only every third votes


@compiled
def flow_at(places: Array, steps: Array, own: Array) -> Array:
    """The flow (n, 2) at `places`, from a robust plane fit to the nearest `steps`, with rows x, y, dx, dy.

    `own` is the row of `steps` that each place must leave out, or −1.
    """
    out, cells = np.zeros((len(places), 2)), cell_list(steps)
    near, work = np.empty(len(steps), np.int64), np.empty((5, _NEIGHBOURS + 1))
    for n in range(len(places) if len(steps) > _MIN_STEPS else 0):
        count = 0
        for m in near[: nearest(steps, cells, places[n, 0], places[n, 1], _NEIGHBOURS + 1, near)]:
            if m != own[n]:
                work[0, count], work[1, count] = steps[m, 0] - places[n, 0], steps[m, 1] - places[n, 1]
                work[2, count], work[3, count], count = steps[m, 2], steps[m, 3], count + 1
        out[n, 0], out[n, 1] = _plane(work, count)
    return out


@compiled
def _plane(work: Array, count: int) -> tuple[float, float]:
    """A robust plane fit's value at the origin. It starts from the medoid step, and uses Cauchy weights."""
    xs, ys, us, vs, misses = work[0], work[1], work[2], work[3], work[4]
    u0 = v0 = ux = uy = vx = vy = spread = 0.0
    least = np.inf
    for i in range(count):
        total = 0.0
        for j in range(count):
            total += abs(us[i] - us[j]) + abs(vs[i] - vs[j])
        if total < least:
            least, u0, v0 = total, us[i], vs[i]
        spread += (xs[i] ** 2 + ys[i] ** 2) / count
    for _ in range(3):
        typical = 0.0
        for i in range(count):
            misses[i] = (us[i] - u0 - ux * xs[i] - uy * ys[i]) ** 2 + (vs[i] - v0 - vx * xs[i] - vy * ys[i]) ** 2
            typical += math.sqrt(math.sqrt(misses[i])) / count
        w = x = y = u = v = xx = xy = yy = xu = yu = xv = yv = 0.0
        for i in range(count):
            weight = 1 / (1 + misses[i] / (2 * typical**4 + 0.01)) / (1 + (xs[i] ** 2 + ys[i] ** 2) / (spread + 1e-9))
            a, b = weight * xs[i], weight * ys[i]
            w, x, y, u, v = w + weight, x + a, y + b, u + weight * us[i], v + weight * vs[i]
            xx, xy, yy = xx + a * xs[i], xy + a * ys[i], yy + b * ys[i]
            xu, yu, xv, yv = xu + a * us[i], yu + b * us[i], xv + a * vs[i], yv + b * vs[i]
        x, y, u, v = x / w, y / w, u / w, v / w
        ridge = 0.03 * w * spread + 1e-9  # few neighbours, or all in a line, give no slope
        xx, xy, yy = xx - w * x * x + ridge, xy - w * x * y, yy - w * y * y + ridge
        xu, yu, xv, yv, inverse = (
            xu - w * x * u,
            yu - w * y * u,
            xv - w * x * v,
            yv - w * y * v,
            1 / (xx * yy - xy * xy),
        )
        ux, uy = (yy * xu - xy * yu) * inverse, (xx * yu - xy * xu) * inverse
        vx, vy = (yy * xv - xy * yv) * inverse, (xx * yv - xy * xv) * inverse
        u0, v0 = u - ux * x - uy * y, v - vx * x - vy * y
    return u0, v0


@compiled
def voted_flow(before: Array, after: Array) -> Array:
    """(n, 2): for each point of `before`, the displacement that best maps its neighbours onto points of `after`."""
    own, cells, room = cell_list(before), cell_list(after), np.empty(max(len(before), len(after)), np.int64)
    stride = 1 if len(before) <= _MAX_VOTERS else 3
    votes, far = np.empty((len(before[::stride]), 4)), np.zeros((_FAR_VOTERS, 2))
    for n in range(_FAR_VOTERS):  # a stage jump is the same everywhere, so a few voters are enough
        voter = n * len(before) // _FAR_VOTERS
        far[n, 0], far[n, 1] = _vote(before, own, after, cells, voter, _FAR_STEPS, far[:0], room)
    for n in range(len(votes)):
        dx, dy = _vote(before, own, after, cells, n * stride, _NEAR_STEPS, far, room)
        votes[n, 0], votes[n, 1], votes[n, 2], votes[n, 3] = before[n * stride, 0], before[n * stride, 1], dx, dy
    return flow_at(before, votes, np.full(len(before), -1))


@compiled
def _vote(
    before: Array, own: Cells, after: Array, cells: Cells, voter: int, tries: int, others: Array, room: Array
) -> tuple[float, float]:
    """The best displacement for one voter, among the steps to its `tries` nearest detections and the `others`."""
    x, y = before[voter, 0], before[voter, 1]
    group = room[1 : nearest(before, own, x, y, _NEIGHBOURS + 1, room)].copy()
    targets = room[: nearest(after, cells, x, y, tries, room)].copy()
    spacing = math.hypot(before[group[-1], 0] - x, before[group[-1], 1] - y) * math.sqrt(math.pi / len(group)) + 1e-3
    best, best_x, best_y = -np.inf, 0.0, 0.0
    for k in range(len(targets) + len(others)):
        dx = after[targets[k], 0] - x if k < len(targets) else others[k - len(targets), 0]
        dy = after[targets[k], 1] - y if k < len(targets) else others[k - len(targets), 1]
        tight = loose = -math.hypot(dx, dy) / spacing  # in a crystal, the shortest of equal steps
        for m in group:
            u, v, miss = before[m, 0] + dx, before[m, 1] + dy, 1.0
            for found in room[: within(after, cells, u, v, 0.7 * spacing, room)]:
                miss = min(miss, ((after[found, 0] - u) ** 2 + (after[found, 1] - v) ** 2) / spacing**2)
            apart = ((before[m, 0] - x) ** 2 + (before[m, 1] - y) ** 2) / spacing**2
            tight += _support(miss, 0.005 + 0.001 * apart)
            loose += _support(miss, 0.02 + 0.012 * apart)  # with shear, or Brownian motion
        if max(tight, loose) > best:
            best, best_x, best_y = max(tight, loose), dx, dy
    return best_x, best_y


@compiled
def _support(squared_miss: float, variance: float) -> float:
    """The log-likelihood ratio of a true match to a chance match. Lengths are in units of the particle spacing."""
    return math.log(0.2 + 0.8 * math.exp(-0.5 * squared_miss / variance) / (2 * math.pi * variance))
