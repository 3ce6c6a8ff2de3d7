"""Find how far a frame's background has moved, as the sample drifts, and move an image by that much."""

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array

_POINTS, _MAX_STEPS, _MAX_SHIFT_PX = 1500, 8, 6.0
_CONVERGED_PX, _MIN_SHIFT_PX, _SIGNIFICANT = 0.03, 0.04, 25.0  # the last is in χ²
_LOBES = 3


class Template:
    """The steepest points of a background, for registration by the Lucas–Kanade method."""

    def __init__(self, background: Array) -> None:
        slopes = np.array(np.gradient(background)[::-1]).reshape(2, -1)
        information = np.square(slopes).sum(axis=0) / background.ravel()
        steep = np.argpartition(information, -len(information) // 6)[-len(information) // 6 :]
        steep = np.sort(steep)[:: 1 + len(steep) // _POINTS]
        self._points = np.column_stack(np.unravel_index(steep, background.shape)[::-1]).astype(np.float32)[None]
        self._values, self._noise = background.ravel()[steep], np.sqrt(background.ravel()[steep])
        self._design = np.column_stack([slopes[:, steep].T, self._values]) / self._noise[:, None]

    def shift_px(self, photons: Array) -> Array:
        """The x and y by which the frame has moved; zeros unless that is significant. Molecules are outliers."""
        shift, scale = np.zeros(2, np.float32), 0.0
        for _ in range(_MAX_STEPS):
            seen = cv2.remap(photons, self._points + shift, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]
            scale = scale or max(float(np.median(seen / self._values)), 0.05)
            residuals = (seen / scale - self._values) / self._noise
            spread = max(1 / scale, 2.2 * float(np.median(residuals**2)))
            weighted = self._design.T / (spread + residuals**2 / 4)
            information = weighted @ self._design + np.eye(3)
            step = np.linalg.solve(information, weighted @ residuals)
            shift, scale = (shift - step[:2]).astype(np.float32), scale * max(1 + step[2], 0.5)
            if np.abs(step[:2]).max() < _CONVERGED_PX:
                break
        is_real = (
            _MIN_SHIFT_PX < np.abs(shift).max() < _MAX_SHIFT_PX and shift @ information[:2, :2] @ shift > _SIGNIFICANT
        )
        return np.asarray(shift * is_real)


def moved(image: Array, shift_px: Array) -> Array:
    """By Lanczos interpolation, which keeps fibres sharp."""
    if not shift_px.any():
        return image
    reach = _LOBES + int(np.abs(shift_px).max())
    distances = np.arange(-reach, reach + 1) + shift_px[:, None]
    kernels = np.sinc(distances) * np.sinc(distances / _LOBES) * (np.abs(distances) < _LOBES)
    across, down = (kernels / kernels.sum(axis=1, keepdims=True)).astype(np.float32)
    return cv2.sepFilter2D(image, -1, across, down, borderType=cv2.BORDER_REPLICATE)
