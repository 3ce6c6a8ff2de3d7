"""Estimate the sample's drift from the localisations, assuming that the structure itself does not change.

Cross-correlation finds it to a bin. Then the distances between nearby localisations from different times are minimised.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, sparse
from scipy.spatial import cKDTree

from rtcontrol.analyses.molecules.resolution import wrapped_histogram
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_PER_SEGMENT, _MIN_PER_SEGMENT, _MIN_SEGMENTS, _MAX_SEGMENTS = 2500, 30, 4, 40
_BIN_UM, _SIDE = 0.025, 1024  # so the drift may be up to ± 12 µm
_SMOOTHING_BINS, _BROAD_BINS, _MIN_PEAK = 1.0, 12.0, 6.0
_MAX_POINTS, _NEIGHBOURS, _ROUNDS = 150_000, 24, 40


class Drift(NamedTuple):
    frames: Array  # the knots; the drift is interpolated and extrapolated linearly
    shifts_um: Array  # (knots, 3), relative to the first knot

    def at(self, frames: Array) -> Array:
        return np.asarray(_interpolation(self.frames, frames) @ self.shifts_um)

    def removed_from(self, table: Array) -> Array:
        corrected, shifts = table.copy(), self.at(table["frame"])
        corrected["position_um"] -= shifts[:, :2]
        corrected["z_um"] -= shifts[:, 2]
        return corrected


def estimate(table: Array) -> Drift:
    """Estimate the drift from a table of merged blinks. Raises `InputError` if no structure recurs."""
    table = table[:: 1 + len(table) // _MAX_POINTS]
    count = int(np.clip(len(table) // _PER_SEGMENT, _MIN_SEGMENTS, _MAX_SEGMENTS))
    segments = np.array_split(table, count)
    if len(table) < count * _MIN_PER_SEGMENT or len(np.unique(table["frame"])) < 2 * count:
        raise InputError(
            f"The drift cannot be found from {len(table)} blinks in {len(np.unique(table['frame']))} frames."
        )
    middles = np.array([each["frame"].mean() for each in segments]) + 1e-6 * np.arange(count)
    knots = np.linspace(0, 1, count + 1)
    knots = np.quantile(table["frame"], knots) + 1e-6 * knots
    drift = Drift(knots, Drift(middles, np.pad(_by_correlation(segments), ((0, 0), (0, 1)))).at(knots))
    for _ in range(2):
        drift = _minimise_distances(table, drift)
    return Drift(knots, drift.shifts_um - drift.shifts_um[0])


def _by_correlation(segments: list[Array]) -> Array:
    """Cross-correlate each segment with the sum of those already aligned. A band-pass removes the cell's outline."""
    down, across = fft.fftfreq(_SIDE)[:, None].astype(np.float32), fft.rfftfreq(_SIDE).astype(np.float32)
    squared = 2 * np.pi**2 * (down**2 + across**2)
    band = np.exp(-squared * _SMOOTHING_BINS**2) - np.exp(-squared * _BROAD_BINS**2)
    shifts, aligned = np.zeros((len(segments), 2)), None
    for n, segment in enumerate(segments):
        # The square root keeps a few spots that are always on from dominating.
        spectrum = fft.rfft2(np.sqrt(wrapped_histogram(segment["position_um"], _BIN_UM, _SIDE)))
        if aligned is not None:
            match = fft.irfft2(spectrum * aligned.conj() * band)
            if match.max() < _MIN_PEAK * match.std():
                raise InputError(
                    f"The drift cannot be found: frames {segment['frame'][0]} to {segment['frame'][-1]} have no "
                    "structure in common with those before them."
                )
            shifts[n] = (
                np.array(np.unravel_index(match.argmax(), match.shape)[::-1]) + _SIDE // 2
            ) % _SIDE - _SIDE // 2
            spectrum *= np.exp(2j * np.pi * across * shifts[n, 0]) * np.exp(2j * np.pi * down * shifts[n, 1])
        aligned = spectrum if aligned is None else aligned + spectrum
    return shifts * _BIN_UM


def _minimise_distances(table: Array, drift: Drift) -> Drift:
    """Refine the drift by least squares on pair distances, with Gaussian weights that narrow to the precision."""
    aligned = drift.removed_from(table)
    lateral_um = max(0.01, 1.5 * float(np.median(table["error_um"])))
    axial_um = max(0.02, 1.5 * float(np.median(np.nan_to_num(table["error_z_um"]))))
    distances, partners = cKDTree(aligned["position_um"]).query(
        aligned["position_um"], _NEIGHBOURS, distance_upper_bound=2 * lateral_um + 2 * _BIN_UM
    )
    first, second = np.nonzero(np.isfinite(distances))[0], partners[np.isfinite(distances)]
    # Pairs from the same stretch of time carry no drift, and would only bias it to zero.
    useful = first - second > len(table) // len(drift.frames)
    first, second = first[useful], second[useful]
    places = np.nan_to_num(np.column_stack([aligned["position_um"], aligned["z_um"]]))
    weights = _interpolation(drift.frames, table["frame"])
    design, gaps, change = (
        weights[first] - weights[second],
        places[first] - places[second],
        np.zeros_like(drift.shifts_um),
    )
    for wider in np.linspace(1.5, -1, _ROUNDS).clip(0):
        left = gaps - design @ change
        widths = np.array([lateral_um + wider * _BIN_UM / 2] * 2 + [axial_um + wider * 0.1])
        weights = np.exp(-((left / widths) ** 2).sum(axis=1) / 2)
        normal = (design.T @ design.multiply(weights[:, None])).toarray()
        # Over-relax: plain steps fall short by at least half, because the weights favour the current estimate.
        change += 1.8 * np.linalg.lstsq(normal, design.T @ (left * weights[:, None]), 1e-6)[0]
    return Drift(drift.frames, drift.shifts_um + change)


def _interpolation(knots: Array, frames: Array) -> "sparse.csr_array":
    """(frames, knots): the weights of linear interpolation."""
    before = np.clip(np.searchsorted(knots, frames, "right") - 1, 0, len(knots) - 2)
    share, rows = (frames - knots[before]) / np.diff(knots)[before], np.arange(len(frames))
    return sparse.csr_array(
        (np.append(1 - share, share), (np.tile(rows, 2), np.append(before, before + 1))), (len(frames), len(knots))
    )
