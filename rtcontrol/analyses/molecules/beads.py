"""Measure a PSF from a z stack of beads: find the beads, align them, and average those that agree."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.psf.kinds import Psf, default_window_px

_MIN_SNR = 15.0  # the least signal-to-noise ratio of a bead's peak, after smoothing
_MAX_BEADS, _MIN_CORRELATION = 60, 0.9
_SMOOTHING_NM, _MARGIN_NM = 40.0, 150.0
_MIN_ASYMMETRY = 0.3  # of the elongation, which runs from −1 to 1


class Beads(NamedTuple):
    psf: Psf
    positions_px: Array  # (n, 3): x, y and plane of the beads that were used
    crops: Array  # (n, z, y, x), aligned and background-subtracted
    rejected: dict[str, int]


def calibrate(stack: Array, pixel_size_nm: float, step_nm: float, z_range_nm: float) -> Beads:
    """Measure the PSF. `step_nm` is the bead's rise above the focal plane per plane, and may be negative."""
    window, step = default_window_px(pixel_size_nm), abs(step_nm)
    half = np.array([int(np.ceil((z_range_nm + _MARGIN_NM) / step)), window // 2 + 4, window // 2 + 4])
    if len(stack) < 2 * half[0] + 1:
        raise InputError(
            f"{len(stack)} planes of {step:g} nm do not cover ± {z_range_nm:g} nm plus {_MARGIN_NM:g} nm. "
            "Take a deeper stack, or lower --z-range-nm."
        )
    volume = np.nan_to_num(stack[:: 1 if step_nm > 0 else -1].astype(np.float32))
    positions, rejected = _find(volume, stack, half, step)
    for _ in range(2):
        crops = np.array([_crop(volume, position, half) for position in positions])
        mean = crops.mean(axis=0) if len(crops) else None
        positions = np.array([position + _offset(crop, mean) for position, crop in zip(positions, crops, strict=True)])
    if not len(positions):
        reasons = ", ".join(f"{count} {why}" for why, count in rejected.items()) or "nothing is brighter than the noise"
        raise InputError(
            f"There is no usable bead: {reasons}. A bead needs {half[1]} px and ± {half[0] * step:g} nm around it."
        )
    crops = np.array([_crop(volume, position, half) for position in positions])
    correlation = np.array(
        [np.corrcoef(_smooth(crop).ravel(), _smooth(np.median(crops, axis=0)).ravel())[0, 1] for crop in crops]
    )
    good = correlation >= _MIN_CORRELATION * correlation.max()
    rejected["different from the others"] = int((~good).sum())
    samples = ndimage.gaussian_filter1d(crops[good].mean(axis=0), _SMOOTHING_NM / step, axis=0, mode="nearest")
    _require_depth(samples)
    psf = Psf(pixel_size_nm, (-z_range_nm, z_range_nm), window, stack=samples / samples[half[0]].sum(), step_nm=step)
    return Beads(psf, positions[good, ::-1], crops[good], rejected)


def _smooth(volume: Array) -> Array:
    return np.asarray(ndimage.gaussian_filter(volume, (1, 1, 1)))


def _find(volume: Array, raw: Array, half: Array, step_nm: float) -> tuple[Array, dict[str, int]]:
    """The plane, row and column of each usable bead, and the number of rejected beads for each reason."""
    projection = ndimage.gaussian_filter(
        ndimage.uniform_filter1d(volume, max(1, round(300 / step_nm)), axis=0).max(axis=0), 1.5
    )
    contrast = (
        projection
        - ndimage.median_filter(projection[::4, ::4], half[1])
        .repeat(4, 0)
        .repeat(4, 1)[: len(projection), : projection.shape[1]]
    )
    noise = 1.48 * np.median(np.abs(contrast - np.median(contrast)))
    peaks = np.argwhere(
        (contrast == ndimage.maximum_filter(contrast, 9)) & (contrast > max(_MIN_SNR * noise, 0.05 * contrast.max(), 0))
    )
    peaks = peaks[np.argsort(-contrast[tuple(peaks.T)])][: 10 * _MAX_BEADS]
    rejected, positions = Counter[str](), []
    for peak in peaks:
        if (peak < half[1:]).any() or (peak + half[1:] >= volume.shape[1:]).any():
            rejected["at the edge"] += 1
            continue
        around = tuple(slice(at - 3, at + 4) for at in peak)
        core = volume[:, around[0], around[1]]
        sharpness = ndimage.gaussian_filter1d(core.var(axis=(1, 2)), 100 / step_nm)
        plane = int(sharpness.argmax())
        brightest = np.sort(core[plane] - np.median(volume[plane]), axis=None)
        reasons = {
            "too close to another": (np.abs(peaks - peak).max(axis=1) < 1.3 * half[1]).sum() > 1,
            "saturated": raw.dtype.kind == "u" and (core == raw.max()).sum() > 4,
            "a hot pixel": brightest[-2] < 0.2 * brightest[-1],
            "too near an end of the stack": not half[0] <= plane < len(volume) - half[0],
        }
        if reason := next((why for why, holds in reasons.items() if holds), None):
            rejected[reason] += 1
        else:
            positions.append((plane, *peak))
    return np.array(positions[:_MAX_BEADS], float), rejected


def _crop(volume: Array, position: Array, half: Array) -> Array:
    """Crop a bead with subvoxel centring, and subtract the median of the crop's border."""
    whole = np.rint(position).astype(int)
    indices = [
        np.clip(np.arange(at - reach - 2, at + reach + 3), 0, size - 1)
        for at, reach, size in zip(whole, half, volume.shape, strict=True)
    ]
    crop = ndimage.shift(volume[np.ix_(*indices)], whole - position, mode="nearest")[2:-2, 2:-2, 2:-2]
    focus = crop[3 * len(crop) // 8 : 5 * len(crop) // 8 + 1]  # where least of the bead's own light reaches the rim
    return np.asarray(crop - np.median([focus[:, 0], focus[:, -1], focus[:, :, 0], focus[:, :, -1]]))


def _offset(crop: Array, mean: Array | None) -> Array:
    """A bead's offset from the mean bead, by one least-squares step on the mean's gradient."""
    assert mean is not None
    reference = _smooth(mean)
    design = np.column_stack([each.ravel() for each in (*np.gradient(reference), reference, np.ones_like(reference))])
    *slopes, brightness, _ = np.linalg.lstsq(design, _smooth(crop).ravel())[0]
    return np.asarray(np.clip(-np.array(slopes) / brightness, -3, 3))


def _require_depth(samples: Array) -> None:
    """Raise unless the PSF's shape differs above and below the focus. Brightness and size cannot give a depth."""
    smooth, reach = ndimage.gaussian_filter(samples, (1, 0.7, 0.7)), len(samples) // 2
    y, x = np.indices(samples.shape[1:]) - samples.shape[1] // 2
    weights = np.maximum(smooth - 0.3 * smooth.max(axis=(1, 2), keepdims=True), 0) ** 2
    elongation = (weights * (x + 1j * y) ** 2).sum(axis=(1, 2)) / (weights * (x * x + y * y + 0.1)).sum(axis=(1, 2))
    if np.abs(elongation[:reach] - elongation[:reach:-1]).max() < _MIN_ASYMMETRY:
        raise InputError(
            "These beads look alike above and below the focus, so their shape cannot give a depth. "
            "Put in the cylindrical lens or the phase plate, or use deeploc-2d."
        )
