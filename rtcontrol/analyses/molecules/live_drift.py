"""Follow the drift while frames arrive, by matching each batch of localisations to those before it."""

import cv2
import numpy as np
from scipy import fft, ndimage

from rtcontrol.analyses.molecules.drift import halves, significance
from rtcontrol.analyses.molecules.drift_curve import Drift
from rtcontrol.analyses.molecules.drift_search import log_density, peak_near
from rtcontrol.analyses.molecules.resolution import wrapped_histogram
from rtcontrol.interfaces.arrays import Array

_BIN_UM, _SIDE = 0.016, 512
_SIGNIFICANT = 3.0  # in standard errors


class DriftFollower:
    def __init__(self) -> None:
        self.shift_um = np.zeros(3)
        self._counts, self._depths = np.zeros((2, _SIDE, _SIDE), np.float32)  # the second is the sum of z

    def corrected(self, table: Array) -> Array:
        return Drift(np.zeros(1), self.shift_um[None]).removed_from(table)

    def add(self, table: Array) -> None:
        """Update the shift from a batch of blinks, if each half's shift also sharpens the other half."""
        if not len(table):
            return
        blur_bins, has_depth = (
            max(1.0, 1.4 * float(np.median(table["error_um"])) / _BIN_UM),
            not np.isnan(table["z_um"][0]),
        )
        if self._counts.any():
            reference, positions = log_density(self._counts, blur_bins), self.corrected(table)["position_um"]
            spectrum, black = fft.rfft2(reference - reference.mean()).conj(), halves(table)
            parts = positions[black], positions[~black]
            matches = [fft.irfft2(fft.rfft2(wrapped_histogram(part, _BIN_UM, _SIDE)) * spectrum) for part in parts]
            gains = [
                _values_at(reference, part - _peak_um(match)) - _values_at(reference, part)
                for part, match in zip(parts, matches[::-1], strict=True)
            ]
            if significance(np.concatenate(gains)) > _SIGNIFICANT:
                self.shift_um[:2] += _peak_um(matches[0] + matches[1])
            if has_depth:
                self._follow_depth(self.corrected(table), blur_bins)
        table = self.corrected(table)
        wrapped_histogram(table["position_um"], _BIN_UM, _SIDE, self._counts)
        if has_depth:
            wrapped_histogram(table["position_um"], _BIN_UM, _SIDE, self._depths, table["z_um"])

    def _follow_depth(self, table: Array, blur_bins: float) -> None:
        counts, depths = (
            _values_at(cv2.GaussianBlur(each, (0, 0), blur_bins), table["position_um"])
            for each in (self._counts, self._depths)
        )
        is_known = counts * 2 * np.pi * blur_bins**2 > 0.5
        rises = table["z_um"][is_known] - depths[is_known] / counts[is_known]
        if abs(significance(rises)) > 2 * _SIGNIFICANT:
            self.shift_um[2] += np.median(rises)


def _values_at(image: Array, positions_um: Array) -> Array:
    return np.asarray(ndimage.map_coordinates(image, positions_um.T[::-1] / _BIN_UM - 0.5, order=1, mode="grid-wrap"))


def _peak_um(match: Array) -> Array:
    """The peak's position, interpolated by a parabola along each axis."""
    x, y = peak = peak_near(match, np.zeros(2, int))
    near = match[np.ix_((y + np.arange(-1, 2)) % _SIDE, (x + np.arange(-1, 2)) % _SIDE)]
    before, at, after = np.array([near[1], near[:, 1]]).T
    return np.asarray(_BIN_UM * (peak + ((after - before) / (2 * (2 * at - before - after) + 1e-9)).clip(-1, 1)))
