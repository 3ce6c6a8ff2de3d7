"""Check that an image is raw laser speckle.

Speckle covers the lit area evenly, has no preferred direction, never repeats, and differs from camera noise.
"""

import numpy as np
from scipy import fft

from rtcontrol.analyses.speckle.contrast import Noise
from rtcontrol.analyses.speckle.masks import clipped
from rtcontrol.analyses.speckle.noise import TILE_PX, band_powers, sampled_tiles
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_MAX_TILES, _MAX_SATURATED = 144, 0.1
_MAX_SPARSITY = 2.2  # the mean of the local gradient energy over its median; speckle has 1.1 to 1.7
_MAX_ANISOTROPY, _MAX_SCALED_ANISOTROPY = 0.28, 0.19  # scaled for the grain size, speckle has about 0.14
_MAX_SKEW = 15  # in units of K; speckle has 2 to 9, and a few bright spots in noise have more
_MIN_CONTRAST, _STRONG_CONTRAST = 0.025, 0.07
_MIN_GRAIN, _STRONG_GRAIN = 1.7, 10.0  # coarse power over fine power; white noise has 1
_MIN_SHARE, _MIN_STRONG_SHARE = 0.4, 0.08  # of the tiles
_MAX_REPETITION, _MAX_MOSAIC, _MAX_BLOCKINESS = 0.45, 0.2, 0.06


def check_speckle(image: Array, other: Array | None, noise: Noise) -> None:
    """Raise `InputError` unless `image` is speckle. `other` is a second frame, and `noise` is what is already known."""
    tiles, saturated = sampled_tiles(image, TILE_PX, _MAX_TILES), sampled_tiles(clipped([image]), TILE_PX, _MAX_TILES)
    dark = sampled_tiles(np.broadcast_to(noise.dark, image.shape), TILE_PX, _MAX_TILES)
    with np.errstate(all="ignore"):  # a comparison with NaN is false, so broken tiles never count as speckle
        usable = (_mean(saturated) < _MAX_SATURATED) & (_mean(tiles - dark) > 0) & (tiles.var((1, 2)) > 0)
        if not usable.any():
            raise InputError("There is no speckle to measure: the frames are dark, saturated or smooth.")
        tiles = (tiles - dark)[usable]
        _check_mosaic(tiles)
        _check_blocks(tiles)
        others = None if other is None else (sampled_tiles(other, TILE_PX, _MAX_TILES) - dark)[usable]
        if cause := _why_not_speckle(tiles, others, noise):
            raise InputError(f"There is no speckle to measure: {cause}")


def _why_not_speckle(tiles: Array, others: Array | None, noise: Noise) -> str | None:
    fine, _, coarse, _ = band_powers(tiles).T
    level, detail, grain = _mean(tiles), _detail(tiles), coarse / fine
    variances = _blocks(tiles, 4).var(axis=(2, 4))
    sparsity, anisotropy, own_anisotropy = _gradient_statistics(tiles)
    at_vessel = _is_partly_blurred(tiles, variances) & (own_anisotropy < 2 * _MAX_ANISOTROPY)
    variance = np.where(at_vessel, _mean(variances), np.median(variances, axis=(1, 2)))
    skew = _mean(detail**3)
    contrast = np.sqrt(variance) / level
    # A few large grains have a direction by chance. This factor is 1 for fine grains and 0.3 for those of 10 px.
    fineness = _mean(variances) / _mean(_blocks(tiles, 8).var(axis=(2, 4)))

    fineness /= np.where(at_vessel, 1.5, 1) * (1 + 0.5 / len(tiles) ** 2)  # less area makes that more likely

    # Speckle that is finer than a pixel has no grain. It differs from noise in one of these ways.
    lasts = others is not None and _mean(detail * _detail(others)) > 0.3
    exceeds_others = ((level >= 0.9 * level[:, None]) & (2.5 * variance < variance[:, None])).any(axis=1)
    # The skew of shot noise is K, and that of speckle 2K. Noise this strong would need very few photons.
    usual_skew = np.percentile(skew, 25)
    is_skewed = (contrast > _STRONG_CONTRAST) & (usual_skew > 1.2 * contrast)
    is_skewed &= (usual_skew > 0.5) | (variance > 20 * level)
    is_signal = (contrast > _MIN_CONTRAST) & ((grain > _MIN_GRAIN) | lasts | exceeds_others | is_skewed)
    if noise.counts_per_electron:
        is_signal |= _mean(detail * tiles) ** 2 > 1.1 * (noise.counts_per_electron * level + noise.floor)

    is_even = is_signal & ((sparsity < _MAX_SPARSITY) | at_vessel)
    is_strong = is_even & (contrast > _STRONG_CONTRAST) & ((grain > _STRONG_GRAIN) | lasts)
    is_strong &= fineness * own_anisotropy < _MAX_SCALED_ANISOTROPY
    is_isotropic = (anisotropy < _MAX_ANISOTROPY) | (grain > _STRONG_GRAIN)
    is_isotropic &= fineness * anisotropy < _MAX_SCALED_ANISOTROPY
    is_speckle = is_strong | (is_even & is_isotropic & (skew < _MAX_SKEW * contrast))
    # Bright tiles count most, since a laser spot may fill only part of the frame.
    weights = np.minimum(level, np.percentile(level, 98)) - 0.9 * level.min() * (level.max() > 1.5 * level.min())
    min_count = min(3, len(tiles) * (0.25 if at_vessel.any() else 0.6))
    covers = np.average(is_speckle, weights=weights) >= _MIN_SHARE and is_speckle.sum() >= min_count
    # Very fast flow looks like noise, but then the static parts beside it show strong speckle.
    if covers or is_strong.sum() >= max(3, _MIN_STRONG_SHARE * len(tiles), is_signal.sum() / 3):
        return "the frames show a regular pattern." if _repetition(detail[is_speckle]) > _MAX_REPETITION else None
    if (sparsity > _MAX_SPARSITY).any() or (is_signal & ~is_speckle).any():
        return "the frames show separate objects or edges, and not a fine grain that covers the lit area."
    return (
        f"the contrast of {np.median(contrast):.2g} cannot be told from camera noise. "
        "If it is speckle, use more light or a shorter exposure, or give a calibration."
    )


def _is_partly_blurred(tiles: Array, variances: Array) -> Array:
    """Whether each tile has a smooth part and a large grainy part of about the same mean, as at a vessel's wall.

    Objects on a background are only brighter than the smooth part, or only darker.
    """
    blocks, (low, high) = _blocks(tiles, 4), np.percentile(variances, (20, 90), axis=(1, 2), keepdims=True)
    smooth, grainy = variances <= low, variances > np.maximum(6 * low, 0.1 * high)
    level = _mean(blocks.mean(axis=(2, 4)) * smooth) / _mean(smooth)
    darker = _mean((blocks < level[:, None, None, None, None]).mean(axis=(2, 4)) * grainy) / _mean(grainy)
    return np.asarray((_mean(grainy) > 0.25) & (darker > 0.25) & (darker < 0.75))


def _check_mosaic(tiles: Array) -> None:
    """A colour filter gives the four pixels of each 2 × 2 cell their own means, which adds to every contrast."""
    relative = tiles / _mean(tiles)[:, None, None]
    added = np.median(_blocks(relative, 2).mean(axis=(1, 3)), axis=0).var()
    squared = _blocks(relative, 4).var(axis=(2, 4)).mean(axis=(1, 2))
    by_chance = 50 * squared.mean() / tiles.size
    if added > max(_MAX_MOSAIC * np.percentile(squared, 10), by_chance, _MIN_CONTRAST**2 / 10):
        raise InputError(
            "The frames show a colour mosaic (a Bayer pattern), which looks like speckle that never blurs. "
            "Use a monochrome camera, or only the pixels of the laser's colour."
        )


def _check_blocks(tiles: Array) -> None:
    """JPEG and video codecs leave a step every 8 px along both axes, and it stays when the frames are converted."""
    for image in (tiles, tiles.swapaxes(1, 2)):
        squares = np.square(np.diff(image))
        squares /= squares + np.maximum(squares.mean(axis=(1, 2), keepdims=True), 1e-30)  # limits bright speckles
        steps = np.column_stack([_mean(squares[:, :, phase::8]) for phase in range(8)])
        excess = steps[:, steps.mean(axis=0).argmax()] / np.median(steps, axis=1) - 1
        if len(excess) < 8 or not np.median(excess) > max(_MAX_BLOCKINESS, 4 * excess.std() / np.sqrt(len(excess))):
            return
    raise lossy_error("an earlier codec, whose 8 px blocks they still show")


def lossy_error(codec: str) -> InputError:
    return InputError(
        f"The frames were compressed by {codec}. Lossy compression changes the speckle contrast, so use raw frames."
    )


def _gradient_statistics(tiles: Array) -> tuple[Array, Array, Array]:
    """For each tile, how unevenly its gradients are spread, and the coherence of their structure tensor.

    The second coherence leaves out the direction that all tiles share, as oval grains do.
    """
    smooth = tiles[:, 1:, 1:] + tiles[:, :-1, 1:] + tiles[:, 1:, :-1] + tiles[:, :-1, :-1]
    x, y = smooth[:, 1:29, 2:30] - smooth[:, 1:29, :28], smooth[:, 2:30, 1:29] - smooth[:, :28, 1:29]
    energy = _blocks(x * x + y * y, 4).mean(axis=(2, 4))
    total, direction = (_blocks(each, 14).mean(axis=(2, 4)) for each in (x * x + y * y, (x + 1j * y) ** 2))
    shared = np.sum(direction / np.maximum(total, 1e-30)) / (total.size + 12)  # less sure from few tiles
    coherences = [_mean(np.abs(each)) / _mean(total) for each in (direction, direction - shared * total)]
    return _mean(energy) / np.median(energy, axis=(1, 2)), coherences[0], coherences[1]


def _repetition(detail: Array) -> float:
    """The highest autocorrelation at a distance of more than 5 px."""
    correlation = fft.irfft2(np.mean(np.abs(fft.rfft2(detail)) ** 2, axis=0))
    lags = np.abs(fft.fftfreq(TILE_PX, 1 / TILE_PX))
    return float(correlation[np.hypot(lags[:, None], lags) > 5].max() / correlation[0, 0])


def _detail(tiles: Array) -> Array:
    """The tiles without their variation over more than 8 px, scaled to a variance of 1."""
    blocks = _blocks(tiles, 8)
    detail = (blocks - blocks.mean(axis=(2, 4), keepdims=True)).reshape(tiles.shape)
    return np.asarray(detail / detail.std(axis=(1, 2), keepdims=True))


def _blocks(tiles: Array, side_px: int) -> Array:
    count = tiles.shape[1] // side_px
    return tiles.reshape(len(tiles), count, side_px, count, side_px)


def _mean(tiles: Array) -> Array:
    return np.asarray(tiles.mean(axis=(1, 2)))
