"""A bounded least-squares fit of the rate 1/τc and the dynamic fraction ρ at every pixel, with β known."""

import math
from functools import lru_cache

import cv2
import numpy as np

from rtcontrol.analyses.speckle.contrast import Contrast
from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_MIN_TIMES, _MAX_TIMES = 0.02, 2000.0  # correlation times, in the longest exposure and in the shortest
_NODES, _SCAN_EVERY, _STEPS = 385, 16, 3
_MIN_DYNAMIC = 0.2
_EDGE_RATIO = 10.0  # of K², between a vessel and the tissue beside it
_GRAIN_PX2 = 5.0  # the usual area of a speckle, for the number of independent samples in a window
_MIN_STATIC, _SIGNIFICANT, _MIN_DECAY = 0.3, 4.0, 0.04  # of K²/β; of χ²; and of K²


@lru_cache(maxsize=8)
def blur_table(schedule: Schedule, numbers: tuple[int, ...], power: float) -> tuple[Array, Array]:
    """Log-spaced rates, and the model's two blur functions at them: (2, rates, exposures)."""
    rates = np.geomspace(_MIN_TIMES / max(schedule.exposures_ms), _MAX_TIMES / min(schedule.exposures_ms), _NODES)
    blurs = [schedule.blurs(factor * rates, np.array(numbers), power) for factor in (2 ** (1 / power), 1)]
    return rates, np.array(blurs, np.float32)


def fit(contrast: Contrast, beta: float, power: float = 1.0, smooth_px: float = 0.0) -> Array:
    """Rates in 1/ms: 0 where the speckle is still, and NaN where the fit ends at its upper bound.

    `smooth_px` is the σ over which K² is averaged first.
    """
    schedule = contrast.schedule
    rates, blurs = blur_table(schedule, tuple(contrast.numbers - contrast.numbers[0]), power)
    samples = (contrast.window_px**2 + 4 * math.pi * smooth_px**2) / _GRAIN_PX2
    counts = tuple(np.float32(samples * len(each)) for each in schedule.repeats())
    squared = _averaged(contrast, smooth_px) if smooth_px else contrast.squared
    positions = np.empty(squared.shape[1:], np.float32)
    times_ms, heterodyne = schedule.sorted_ms.astype(np.float32), np.float32(0 if schedule.frame_ms else 4)
    _fit(squared, contrast.noise, np.float32(1 / beta), times_ms, counts, heterodyne, blurs, positions)
    return np.asarray(np.exp(positions * math.log(rates[1] / rates[0]) + math.log(rates[0])))


def _averaged(contrast: Contrast, sigma_px: float) -> Array:
    """K² from the averaged variance and mean, as β is. The average of each window's own K² is lower at high contrast.

    Pixels beside much faster flow are left out and keep their own K², since they would outweigh a small vessel's.
    """
    size, box_px = (2 * round(2.5 * sigma_px) + 1,) * 2, 2 * round(1.5 * sigma_px) + 1
    own = cv2.GaussianBlur(contrast.squared[0] + contrast.noise[0], (5, 5), 1)
    is_used = (own <= _EDGE_RATIO * cv2.erode(own, np.ones((11, 11), np.uint8))).view(np.uint8)
    weights = is_used.astype(np.float32)
    total: Array = cv2.GaussianBlur(weights, size, sigma_px) + np.float32(1e-9)
    result, box = contrast.squared.copy(), np.full(box_px, 1 / box_px, np.float32)
    for squared, mean in zip(result, contrast.mean, strict=True):
        variance, level = squared.clip(-1, 4), np.asarray(cv2.sepFilter2D(mean, -1, box, box), np.float32)
        for factor in (mean, mean, weights):
            variance *= factor
        cv2.GaussianBlur(variance, size, sigma_px, variance)
        level *= level
        level *= total
        cv2.copyTo(np.divide(variance, level, out=variance), is_used, squared)
    return result


def smoothed(squared: Array, sigma_px: float) -> Array:
    """Smooth K² with a Gaussian. It is clipped first, so that a dark pixel's extreme value does not spread."""
    return cv2.GaussianBlur(squared.clip(-1, 4), (0, 0), sigma_px) if sigma_px else squared


@compiled
def _fit(
    squared: Array,
    noise: Array,
    per_beta: np.float32,
    times_ms: Array,
    samples: tuple[np.float32, ...],
    heterodyne: np.float32,
    blurs: Array,
    positions: Array,
) -> None:
    """Fit each pixel, and write its position in the blur table to `positions`.

    The data are the longest exposure's K², and each other K² minus it. Static speckle adds the same error to all
    exposures, and this way that error counts once.
    """
    count, last, columns = len(samples), len(samples) - 1, positions.shape[1]
    zero, one, two, least = np.float32(0), np.float32(1), np.float32(2), np.float32(_MIN_DYNAMIC)
    # The model is ρ²·first + 2ρ(1 − ρ)·second, plus (1 − ρ)² for the longest exposure.
    first, second = blurs[0].copy(), blurs[1].copy()
    for n in range(last):
        first[:, n] -= first[:, last]
        second[:, n] -= second[:, last]
    data, weights = np.empty((count, columns), np.float32), np.empty((count, columns), np.float32)
    largest, time_ms = np.empty(columns, np.float32), np.empty(columns, np.float32)
    best, best_at = np.empty(columns, np.float32), np.empty(columns, np.float32)
    best_share, shares, misfit = np.empty(columns, np.float32), np.empty(columns, np.float32), np.empty_like(best)
    for r in range(positions.shape[0]):
        largest[:], time_ms[:], best[:], best_at[:], best_share[:] = 0, 0, np.inf, 0, 1
        for c in range(columns):
            data[last, c] = per_beta * squared[last, r, c]
        for n in range(last):
            for c in range(columns):
                data[n, c] = per_beta * squared[n, r, c] - data[last, c]
                largest[c] = max(largest[c], data[n, c])
                time_ms[c] += max(data[n, c], zero) * times_ms[n] / np.float32(last)
        # The weights follow a smooth curve through the data, since their own scatter would bias the fit.
        for n in range(count):
            for c in range(columns):
                still = max(data[last, c], zero)
                moving = min(largest[c], time_ms[c] / times_ms[n]) + per_beta * noise[n, r, c] + np.float32(1e-7)
                variance = two * (moving + still) ** 2 if n == last else moving * (two * moving + heterodyne * still)
                weights[n, c] = samples[n] / variance
        # A coarse scan of the rate finds the right minimum. ρ is chosen to match the longest exposure.
        for position in range(0, len(first), _SCAN_EVERY):
            linear, square = one - second[position, last], one + first[position, last] - two * second[position, last]
            for c in range(columns):
                fall = one - data[last, c]
                root = np.sqrt(max(linear * linear - square * fall, zero))
                shares[c] = min(max(fall / (linear + root), least), one)
            for c in range(columns):
                share, total = shares[c], zero
                own, mixed = share * share, two * share * (one - share)
                for n in range(count):
                    off = own * first[position, n] + mixed * second[position, n] - data[n, c]
                    off += (one - share) * (one - share) if n == last else zero
                    total += weights[n, c] * off * off
                misfit[c] = total
            for c in range(columns):
                better = misfit[c] < best[c]
                best_at[c] = np.float32(position) if better else best_at[c]
                best_share[c] = shares[c] if better else best_share[c]
                best[c] = min(misfit[c], best[c])
        # Gauss–Newton steps. Each sweeps the row, so that the processor works on several pixels at once.
        top, reach = np.float32(len(first) - 1.001), np.float32(_SCAN_EVERY)
        for _ in range(_STEPS):
            for c in range(columns):
                at, share = min(best_at[c], top), best_share[c]
                node = np.uint32(at)
                part, own, mixed = at - np.float32(node), share * share, two * share * (one - share)
                pp = ps = ss = po = so = total = zero
                for n in range(count):
                    a, b = first[node, n], second[node, n]
                    da, db = first[node + 1, n] - a, second[node + 1, n] - b
                    a, b, rest = a + part * da, b + part * db, one - share if n == last else zero
                    off = data[n, c] - own * a - mixed * b - rest * rest
                    by_rate, by_share = own * da + mixed * db, two * (share * a + (one - two * share) * b - rest)
                    weight = weights[n, c]
                    pp, ps, ss = (pp + weight * by_rate**2, ps + weight * by_rate * by_share, ss + weight * by_share**2)
                    po, so = po + weight * by_rate * off, so + weight * by_share * off
                    total += zero if n == last else weight * off * off
                # Damped, because in slow flow a larger ρ and a faster rate look alike.
                step = (so - ps * po / pp) / (ss - ps * ps / pp + np.float32(0.02) * ss + one)
                best_share[c] = min(max(share + step, least), one)
                move = (po - ps * (best_share[c] - share)) / pp
                best_at[c], best[c] = (max(at + min(max(move, -reach), reach), zero) if move == move else top, total)
        for c in range(columns):
            flat = zero
            for n in range(last):
                flat += weights[n, c] * data[n, c] * data[n, c]
            still = data[last, c]
            if still > _MIN_STATIC and (flat < best[c] + _SIGNIFICANT or largest[c] < _MIN_DECAY * still):
                positions[r, c] = -np.inf
            else:
                positions[r, c] = best_at[c] if best_at[c] < top else np.nan
