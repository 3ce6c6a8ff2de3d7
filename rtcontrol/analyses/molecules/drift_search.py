"""Find the drift to the nearest bin, with its jumps. Cross-correlation proposes shifts, and Viterbi chooses them."""

import cv2
import numpy as np
from scipy import fft
from scipy.spatial import cKDTree

from rtcontrol.analyses.molecules.resolution import wrapped_histogram
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

BIN_UM = 0.025
_PER_SEGMENT, _MIN_SEGMENTS, _MAX_SEGMENTS = 600, 4, 32
_MAX_POINTS, _MAX_STEPS = 40_000, 1500
_SMOOTHING_BINS, _BROAD_BINS = 1.0, 12.0
_NEAR_BINS, _MIN_PEAK, _FAR_PEAK = 16, 6.0, 1.5  # a far peak must be clearly higher than the best near one
_REACH_BINS = 12  # shifts this near to any segment's are tried
_MOVE_COSTS, _JUMP_COST = np.array([0.0, 4.0, 7.0]), 20.0  # log likelihoods; the first is by the distance in bins


def search(table: Array) -> tuple[Array, Array]:
    """The shift (n, 2) of each row in µm, and the rows before which it jumps."""
    sample = table[:: 1 + len(table) // _MAX_POINTS]
    positions, frames = sample["position_um"].astype(float), sample["frame"]
    side = 512 if np.ptp(positions, axis=0).max() < 256 * BIN_UM else 1024  # the drift may be half of that
    count = int(np.clip(len(sample) // _PER_SEGMENT, _MIN_SEGMENTS, _MAX_SEGMENTS))
    segments = np.arange(len(sample)) * count // len(sample)
    proposed = _correlate([positions[segments == n] for n in range(count)], side)
    around = np.indices((2 * _REACH_BINS + 1,) * 2).reshape(2, -1).T - _REACH_BINS
    states = np.unique((proposed[:, None] + around).reshape(-1, 2), axis=0)
    distances, neighbours = cKDTree(states).query(states, 25, p=np.inf)
    costs = np.append(_MOVE_COSTS, _JUMP_COST)[np.minimum(distances, len(_MOVE_COSTS)).astype(int)]
    starts = np.unique(frames[:: 1 + len(frames) // _MAX_STEPS] if len(set(frames)) > _MAX_STEPS else frames)
    steps, bins = np.searchsorted(starts, frames, "right") - 1, np.floor(positions / BIN_UM).astype(int)
    shifts, blur_bins = proposed[segments], max(1.0, 1.4 * float(np.median(sample["error_um"])) / BIN_UM)
    for _ in range(2):
        scores, aligned = np.zeros((len(starts), len(states)), np.float32), positions - shifts * BIN_UM
        for n in range(count):  # each segment is compared with the others, since it always matches itself
            own = segments == n
            reference = log_density(wrapped_histogram(aligned[~own], BIN_UM, side), blur_bins)
            _add_scores(scores, reference, bins[own], steps[own], states)
        path = states[_viterbi(scores, neighbours, costs)]
        shifts = path[steps]
    sizes = np.abs(np.diff(path, axis=0)).max(axis=1)
    jumps = 1 + np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes > 1), _MAX_SEGMENTS)]
    at = (np.searchsorted(starts, table["frame"], "right") - 1).clip(0)
    return path[at] * BIN_UM, np.searchsorted(table["frame"], starts[jumps])


def log_density(histogram: Array, blur_bins: float) -> Array:
    """The log likelihood of a new localisation in each bin, relative to a place without structure."""
    density = cv2.GaussianBlur(histogram, (0, 0), blur_bins)
    return np.asarray(np.log1p(density / max(float(density.mean()), 0.1 / (2 * np.pi * blur_bins**2))), np.float32)


def peak_near(match: Array, previous: Array) -> Array:
    """The x and y in bins of a cross-correlation's peak. One near `previous` is preferred, as in a periodic sample."""
    side, offsets = len(match), np.arange(-_NEAR_BINS, _NEAR_BINS + 1)
    near = match[np.ix_((previous[1] + offsets) % side, (previous[0] + offsets) % side)]
    if match.max() > max(_MIN_PEAK * match.std(), _FAR_PEAK * near.max()):
        peak = np.array(np.unravel_index(match.argmax(), match.shape)[::-1])
        return np.asarray(previous + (peak - previous + side // 2) % side - side // 2)
    return np.asarray(previous + offsets[list(np.unravel_index(near.argmax(), near.shape)[::-1])])


def _correlate(segments: list[Array], side: int) -> Array:
    """Cross-correlate each segment with the sum of those already aligned. A band-pass removes the cell's outline."""
    down, across = fft.fftfreq(side)[:, None].astype(np.float32), fft.rfftfreq(side).astype(np.float32)
    squared = 2 * np.pi**2 * (down**2 + across**2)
    band = np.exp(-squared * _SMOOTHING_BINS**2) - np.exp(-squared * _BROAD_BINS**2)
    shifts, aligned = np.zeros((len(segments), 2), int), None
    for n, segment in enumerate(segments):
        # The square root keeps a few spots that are often on from dominating.
        spectrum = fft.rfft2(np.sqrt(wrapped_histogram(segment, BIN_UM, side)))
        if aligned is not None:
            shifts[n] = peak_near(fft.irfft2(spectrum * aligned.conj() * band), shifts[n - 1])
            spectrum *= np.exp(2j * np.pi * across * shifts[n, 0])
            spectrum *= np.exp(2j * np.pi * down * shifts[n, 1])
        aligned = spectrum if aligned is None else aligned + spectrum
    return shifts


@compiled
def _add_scores(scores: Array, reference: Array, bins: Array, steps: Array, states: Array) -> None:
    wrap = len(reference) - 1  # the side is a power of two
    for n in range(len(bins)):
        for k in range(len(states)):
            scores[steps[n], k] += reference[(bins[n, 1] - states[k, 1]) & wrap, (bins[n, 0] - states[k, 0]) & wrap]


@compiled
def _viterbi(scores: Array, neighbours: Array, costs: Array) -> Array:
    """The most likely state at each step. `scores` becomes the cumulative scores."""
    before = np.zeros(scores.shape, np.int32)
    for step in range(1, len(scores)):
        last = scores[step - 1]
        best = last.argmax()
        for k in range(len(last)):
            value, before[step, k] = -_JUMP_COST, best
            for n in range(neighbours.shape[1]):
                if last[neighbours[k, n]] - last[best] - costs[k, n] > value:
                    value, before[step, k] = last[neighbours[k, n]] - last[best] - costs[k, n], neighbours[k, n]
            scores[step, k] += value
    path, state = np.zeros(len(scores), np.int64), scores[-1].argmax()
    for step in range(len(scores) - 1, -1, -1):
        path[step], state = state, before[step, state]
    return path
