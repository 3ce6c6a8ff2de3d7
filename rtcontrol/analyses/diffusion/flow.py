"""Find the flow in a clip: the smoothest field that its frames support, and any shaking or pulsing."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.legendre import legvander
from scipy import fft, linalg, ndimage

from rtcontrol.analyses.diffusion.flow_warp import CELL_PX, NODES, Flow, groups
from rtcontrol.analyses.diffusion.pyramid import FilteredFrames
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.compiled import compiled

_TILE_PX, _FIRST_FRAMES, _PEAK_SIGMAS, _OUTLIER_PX = 48, 9, 5.0, 3.0
_MIN_TILES = 0.15  # the fraction of tiles that need a clear peak; with fewer, all tiles are summed
_MAX_DEGREE = 14
_PENALTY = 3.0  # a further term must explain this many times what noise would
_DAMPING = 3e-3  # regularises the field where there are no beads
_MAX_PASSES, _CONVERGED_PX, _MAX_SHIFT_PX = 6, 0.04, 2.0
_MIN_CELLS = 12  # with beads in fewer cells, vibration cannot be told from diffusion


def find_flow(detail: FilteredFrames) -> Flow:
    """Estimate the flow. Slow flows are overestimated; `flow_bias` corrects that."""
    count = len(detail.moving)
    flow = Flow.steady(_from_peaks(detail.moving[:_FIRST_FRAMES], detail.level, detail.shape), count - 1)
    for _ in range(_MAX_PASSES):
        flow, change_px = _refined(flow, detail)
        if change_px < _CONVERGED_PX:
            break
    return flow


def _from_peaks(detail: Array, level: int, shape: tuple[int, ...]) -> Array:
    """An initial flow field from each tile's cross-correlation peak (PIV), where odd and even steps agree."""
    side = min(_TILE_PX, *detail.shape[1:])
    rows, columns = (
        np.linspace(0, size - side, max(1, round(1.5 * size / side - 0.5))).astype(int) for size in detail.shape[1:]
    )
    taper = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side)
    tiles = sliding_window_view(detail, (side, side), (1, 2))[:, rows[:, None], columns]
    spectra = fft.rfft2(tiles * np.outer(taper, taper))
    cross = spectra[1:] * spectra[:-1].conj()
    planes = fft.irfft2(np.stack([cross[::2].sum(axis=0), cross[1::2].sum(axis=0)]), (side, side))
    (even, odd), (peaks, heights) = _peaks(planes)[0], _peaks(planes.sum(axis=0))
    clear = (heights > _PEAK_SIGMAS) & (np.abs(even - odd).max(axis=-1) < _OUTLIER_PX)
    padded = np.pad(np.where(clear[..., None], peaks, np.nan), ((1, 1), (1, 1), (0, 0)), constant_values=np.nan)
    around = sliding_window_view(padded, (3, 3), (0, 1))[clear].reshape(-1, 2, 9)
    weights = np.zeros(clear.shape)
    weights[clear] = np.isfinite(around[:, 0]).sum(axis=1) > 2
    weights[clear] *= np.abs(peaks[clear] - np.nanmedian(around, axis=2)).max(axis=1) < _OUTLIER_PX
    if weights.mean() < _MIN_TILES:
        return np.full((NODES, NODES, 2), 2.0**level * _peaks(planes.sum(axis=(0, 1, 2)))[0])
    typical = np.broadcast_to(np.median(peaks[weights > 0], axis=0), peaks.shape)
    places = [(starts + side / 2) * 2**level for starts in (rows, columns)]
    moments = weights[..., None] * peaks
    return np.asarray(2**level * _smooth(places, shape, weights, moments, weights, typical, min(4, len(rows) // 2))[0])


def _peaks(planes: Array) -> tuple[Array, Array]:
    """The shift of the peak of each correlation plane (…, side, side), and its height in standard deviations."""
    side, flat = planes.shape[-1], planes.reshape(*planes.shape[:-2], -1)
    shifts = (np.stack(np.divmod(flat.argmax(axis=-1), side)[::-1], axis=-1) + side // 2) % side - side // 2
    return shifts, flat.max(axis=-1) / (flat.std(axis=-1) + 1e-30)


def _refined(flow: Flow, detail: FilteredFrames) -> tuple[Flow, float]:
    """One Lucas–Kanade pass. Also returns how far it moved the flow, in the level's pixels."""
    steps, scale, shape = len(detail.moving) - 1, 2**detail.level, detail.shape
    cells = [-(-side // CELL_PX) for side in detail.fixed.shape]
    moments, gradient_power = np.zeros((steps, *cells, 2)), np.zeros((steps, *cells))
    done = 0
    for group in groups(detail, flow):
        for step in range(done, group.first + len(group.frames) - 1):
            before, after = group.frames[step - group.first : step - group.first + 2]
            _compare(before, after, moments[step], gradient_power[step])
            done += 1
    weights = np.maximum(gradient_power.sum(axis=0), 0)
    if not weights.any():
        return flow, 0.0
    moments *= scale
    places = [
        (np.minimum(np.arange(count) * CELL_PX + CELL_PX, side) + np.arange(count) * CELL_PX - 1) / 2 * scale
        for count, side in zip(cells, detail.fixed.shape, strict=True)
    ]
    current = _at(flow.field, places, shape)
    total = moments.sum(axis=0)
    scatter = moments - total / steps
    variances = (scatter**2).mean(axis=-1).sum(axis=0) * steps / (steps - 1)
    # Limit the shifts, which flicker causes where the weight is low. Empty regions follow the nearest beads.
    limit = _MAX_SHIFT_PX * scale * weights[..., None]
    advected, width = weights[..., None] * current, (max(cells) / 8, max(cells) / 8, 0)
    nearby = ndimage.gaussian_filter(np.dstack([advected, weights]), width, truncate=8)
    fallback = nearby[..., :2] / (nearby[..., 2:] + 1e-100)
    field, loss = _smooth(places, shape, weights, advected + np.clip(total, -limit, limit), variances, fallback)
    gains, shifts, unsteady_loss = _unsteady(flow, current, weights / steps, scatter, variances / steps, scale)
    moved = _at(field, places, shape) - current
    change = np.average((moved**2).sum(axis=-1), weights=weights) + np.mean((shifts - flow.shifts) ** 2)
    return Flow(field, gains, shifts, loss, unsteady_loss), float(np.sqrt(change)) / scale


def _unsteady(
    flow: Flow, current: Array, weights: Array, moments: Array, variances: Array, scale: int
) -> tuple[Array, Array, float]:
    """The shift and the flow's gain for each step, if they differ by more than diffusion explains."""
    steps, total = len(moments), weights.sum()
    gains, shifts, loss = np.ones(steps), np.zeros((steps, 2)), 0.0
    if total**2 < _MIN_CELLS * np.sum(weights**2):
        return gains, shifts, loss
    mean = np.tensordot(weights, current) / total
    # Subtracting the mean frame makes a steady flow look slower at the ends of a block, by up to this fraction.
    end_bias = 1 / (1 + np.average(np.linalg.norm(current, axis=2), weights=weights) / scale * steps / 4)
    shear = current - mean
    strength = np.sum(weights[..., None] * shear**2) + 1e-30
    pulses = flow.gains - 1 + np.tensordot(moments, shear, 3) / strength
    noise = np.sum(variances[..., None] * shear**2) / strength**2
    if pulses.var() > _PENALTY * noise + end_bias**2 and np.abs(pulses).max() < 3:
        gains, loss = 1 + pulses - pulses.mean(), noise * strength / total / 2
    jitter = flow.shifts + np.outer(flow.gains - 1, mean) + moments.sum(axis=(1, 2)) / total
    noise = variances.sum() / total**2
    if jitter.var(axis=0).mean() > _PENALTY * noise + end_bias**2 * (mean @ mean):
        shifts, loss = jitter - jitter.mean(axis=0), loss + noise
    return gains, shifts - np.outer(gains - 1, mean), float(loss)


def _smooth(
    places: list[Array],
    shape: tuple[int, ...],
    weights: Array,
    moments: Array,
    variances: Array,
    fallback: Array,
    highest: int = _MAX_DEGREE,
) -> tuple[Array, float]:
    """The polynomial field whose degree has the least expected error (Mallows's Cp), and the variance of its noise.

    `moments` are the velocities at the places, times their weights, and `variances` are those of the moments.
    """
    effective_cells = weights.sum() ** 2 / np.sum(weights**2)
    highest = min(highest, *(3 * len(each) // 4 for each in places), max(1, int(np.sqrt(effective_cells))))
    # A polynomial diverges beyond its last data points, so add points at the edges of the frame.
    places = [np.array([0, *at, side - 1]) for at, side in zip(places, shape, strict=True)]
    weights, variances, border = np.pad(weights, 1), np.pad(variances, 1), ((1, 1), (1, 1), (0, 0))
    moments, fallback = np.pad(moments, border), np.pad(fallback, border, "edge")
    down, across = _terms(highest)
    rows, columns = (legvander(2 * at / (side - 1) - 1, highest) for at, side in zip(places, shape, strict=True))
    basis = (rows[:, None, down] * columns[None, :, across]).reshape(-1, len(down))
    damping = _DAMPING * weights.mean()
    roots = np.sqrt(weights.ravel() + damping)[:, None]
    # Terms that are orthogonal under the weights give the fits of every degree at once.
    orthogonal, triangle = linalg.qr(roots * basis, mode="economic")
    orthogonal /= roots
    moments = (moments + damping * fallback).reshape(-1, 2)
    amounts, noises = orthogonal.T @ moments, variances.ravel() @ orthogonal**2
    # The residual of the highest degree counts as noise too, such as from beads that sink or swim.
    left = np.sum((moments / roots - roots * orthogonal @ amounts) ** 2) / 2
    excess = max(1.0, left / max(np.sum(variances.ravel() / roots[:, 0] ** 2) - noises.sum(), 1e-100))
    ends = np.cumsum(np.arange(1, highest + 2))
    count = ends[np.cumsum((amounts**2).mean(axis=1) - _PENALTY * excess * noises)[ends - 1].argmax()]
    factors = np.zeros((2, highest + 1, highest + 1))
    factors[:, down[:count], across[:count]] = linalg.solve_triangular(triangle[:count, :count], amounts[:count]).T
    nodes = legvander(np.linspace(-1, 1, NODES), highest)
    return np.moveaxis(nodes @ factors @ nodes.T, 0, -1), float(noises[:count].sum() / weights.sum())


@cache
def _terms(highest: int) -> Array:
    return np.array([(n, degree - n) for degree in range(highest + 1) for n in range(degree + 1)]).T


def _at(field: Array, places: list[Array], shape: tuple[int, ...]) -> Array:
    """Interpolate a flow field onto the grid of rows and columns in `places`, in camera pixels."""
    rows, columns = (
        np.maximum(0, 1 - np.abs(np.clip(at / (side - 1), 0, 1)[:, None] * (NODES - 1) - np.arange(NODES)))
        for at, side in zip(places, shape, strict=True)
    )
    return np.asarray(np.moveaxis(rows @ np.moveaxis(field, -1, 0) @ columns.T, 0, -1))


@compiled
def _compare(before: Array, after: Array, moments: Array, gradient_power: Array) -> None:
    """For each cell, the shift between two frames times its weight, and that weight.

    The weight multiplies the gradients of different frames, so that noise adds nothing to it.
    """
    rows, columns = before.shape
    near, far, half = np.float32(2 / 3), np.float32(1 / 12), np.float32(0.5)
    sums = np.zeros((3, columns), np.float32)
    for r in range(2, rows - 2):
        for left in range(columns - 4):
            c = left + 2
            ax = near * (before[r, c + 1] - before[r, left + 1]) - far * (before[r, c + 2] - before[r, left])
            bx = near * (after[r, c + 1] - after[r, left + 1]) - far * (after[r, c + 2] - after[r, left])
            ay = near * (before[r + 1, c] - before[r - 1, c]) - far * (before[r + 2, c] - before[r - 2, c])
            by = near * (after[r + 1, c] - after[r - 1, c]) - far * (after[r + 2, c] - after[r - 2, c])
            change = half * (before[r, c] - after[r, c])
            sums[0, c] += change * (ax + bx)
            sums[1, c] += change * (ay + by)
            sums[2, c] += half * (ax * bx + ay * by)
        if (r + 1) % CELL_PX == 0 or r == rows - 3:
            for c in range(columns):
                moments[r // CELL_PX, c // CELL_PX, 0] += sums[0, c]
                moments[r // CELL_PX, c // CELL_PX, 1] += sums[1, c]
                gradient_power[r // CELL_PX, c // CELL_PX] += sums[2, c]
            sums[:] = 0
