"""Check that the spots in a movie are those that the model expects."""

from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from rtcontrol.analyses.molecules import decode as d
from rtcontrol.analyses.molecules.detector import REMEDY
from rtcontrol.analyses.molecules.prepare import Prepared
from rtcontrol.analyses.molecules.refine import ISOLATED
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_CHECKED_3D, _MAX_MISFIT_3D, _BRIGHT_3D = 30, 0.018, 10.0
_MIN_SPOTS, _FIRST_SPOTS, _MAX_SPOTS, _SPOTS_PER_FRAME, _BRIGHT_SNR = 8, 200, 2000, 40, 5.0
_REACH_PX, _MAX_SIGMA_PX = 8, 2.6
_EVERY_FRAMES = 25  # after the first spots
_MAX_MISFIT = 0.05
_NO_NOISE, _MIN_NOISE, _MAX_NOISE = 0.1, 0.5, 2.5  # the residual's variance over that of shot noise


class ModelCheck:
    def __init__(self, model: str, has_depth: bool, is_lossy: bool) -> None:
        self._model, self._has_depth, self._is_lossy = model, has_depth, is_lossy
        self.clear()

    def clear(self) -> None:
        self._isolated, self._frames = list[float](), 0
        self._spots = deque[tuple[float, float, float]](maxlen=_MAX_SPOTS)  # the misfit, the noise and the z of each

    @property
    def needs_fits(self) -> bool:
        return len(self._isolated) < _CHECKED_3D if self._has_depth else len(self._spots) < _FIRST_SPOTS

    def add(self, prepared: Prepared, found: Array, light: Array, window_px: int) -> None:
        """Add a frame's fitted molecules. Raises `InputError` once it is clear that the PSF is not the 3D model's."""
        self._frames += 1
        if len(self._spots) < _FIRST_SPOTS or self._frames % _EVERY_FRAMES == 0:
            snr = found[:, d.PHOTONS] / found[:, d.ERROR + d.PHOTONS]
            bright = found[snr >= min(_BRIGHT_SNR, snr.max(initial=0))]
            self._spots.extend(_misfits(prepared, light, bright[:: 1 + len(bright) // _SPOTS_PER_FRAME]))
        if self._has_depth and self.needs_fits:
            is_bright = found[:, d.PHOTONS] > _BRIGHT_3D * window_px * np.sqrt(found[:, d.BACKGROUND])
            self._isolated += found[is_bright & (found[:, d.CROWDING] < ISOLATED), d.MISFIT].tolist()
            if not self.needs_fits:
                self.require_right_depths()

    def require_right_depths(self) -> None:
        """Call it at the end too, for a movie with few bright, isolated molecules."""
        if len(self._isolated) >= 3 and (misfit := np.median(self._isolated)) > _MAX_MISFIT_3D:
            raise InputError(
                f"These molecules do not look like the PSF that {self._model} was made for: {misfit:.0%} of their "
                f"image does not fit it, so the depths would be wrong. {REMEDY}"
            )

    def problem(self) -> str | None:
        """Why the localisations are not those of single molecules; None if they are."""
        if len(self._spots) < _MIN_SPOTS:
            return None
        misfit, noise, z = np.median(spots := np.array(self._spots), axis=0)
        error = 1.86 * np.median(np.abs(spots[:, 0] - misfit)) / len(spots) ** 0.5  # of the median
        if self._is_lossy and noise < _MIN_NOISE:
            return "Lossy compression has replaced the camera's noise with artefacts, which look like molecules."
        if misfit > _MAX_MISFIT + 2 * error:
            cause = f"{min(misfit, 1):.0%} of their image is left unexplained"
        elif noise > _MAX_NOISE:
            cause = f"the image around them varies {noise:.0f} times as much as shot noise"
        elif noise < _NO_NOISE:
            cause = "the image around them has no shot noise"
        elif not self._has_depth and np.exp(z) > _MAX_SIGMA_PX:
            cause = f"their σ is over {_MAX_SIGMA_PX} px"
        else:
            return None
        return f"The spots do not fit the model {self._model}: {cause}. Their PSF differs, or they are not molecules."


def _misfits(prepared: Prepared, light: Array, spots: Array) -> Iterator[tuple[float, float, float]]:
    """For each spot, the share of the fitted image around it that the fit leaves, the noise there, and its z."""
    level = prepared.background if prepared.structure is None else prepared.structure
    level, (height, width) = cv2.resize(level, light.shape[::-1]) if len(spots) else level, light.shape
    pixels = np.rint(spots[:, :2]).astype(int).clip(0, (width - 1, height - 1))
    for (x, y), z in zip(pixels, spots[:, d.Z], strict=True):
        around = slice(max(0, y - _REACH_PX), y + _REACH_PX + 1), slice(max(0, x - _REACH_PX), x + _REACH_PX + 1)
        model, photons = light[around] + level[around], prepared.photons[around]
        residual = np.where(photons < prepared.saturation, photons - model, 0)
        residual, signal = residual - residual.mean(), light[around] - light[around].mean()
        noise = np.median(np.square(np.diff(residual)) / np.maximum(model[:, 1:] + model[:, :-1], 1)) / 0.4549
        yield _neighbour_products(residual) / (abs(_neighbour_products(signal)) + 1e-9), float(noise), z


def _neighbour_products(image: Array) -> float:
    """Like a sum of squares, but noise adds nothing to it."""
    return float((image[1:] * image[:-1]).sum() + (image[:, 1:] * image[:, :-1]).sum())
