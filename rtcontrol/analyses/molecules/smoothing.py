"""Smooth an image as much as its noise requires: flat regions become flat, while edges and fibres stay sharp."""

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array

_WINDOW = (5, 5)  # the region over which the signal's variance is estimated
_NOISE_MARGIN = 2.0  # detail is kept only where its variance exceeds this multiple of the noise's


def denoise(image: Array, variance: Array, bias: Array) -> Array:
    """A multiscale Wiener filter. `variance` is each pixel's noise. `bias` is an error that averaging does not reduce.

    Pixels with a large `bias` are filled in from their surroundings.
    """
    weight = 1 / (variance + bias * bias)
    levels = [(image * weight, weight, variance * weight)]
    while max(levels[-1][1].shape) > 2:
        levels.append((cv2.pyrDown(levels[-1][0]), cv2.pyrDown(levels[-1][1]), cv2.pyrDown(levels[-1][2])))
    estimate = levels[-1][0] / levels[-1][1]
    for level, (weighted, weight, noise_share) in reversed(list(enumerate(levels[:-1]))):
        estimate = cv2.pyrUp(estimate, dstsize=weight.shape[::-1])
        samples = 1 if level == 0 else 3.3 * 4**level  # the pixels that `pyrDown` has averaged
        error = (1.0001 - noise_share * np.float32(1 - 1 / samples)) / weight
        detail = weighted / weight - estimate
        signal = (cv2.blur(detail * detail / error, _WINDOW) - _NOISE_MARGIN).clip(0) / cv2.blur(1 / error, _WINDOW)
        estimate += detail * signal / (signal + error)
    return np.asarray(estimate)
