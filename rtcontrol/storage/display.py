"""Scale a frame to 8 bits for display, and choose the colours of marks on it."""

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array

# Okabe and Ito's colours, which stay distinct with colour blindness, as BGR.
_COLOURS = ((233, 180, 86), (66, 228, 240), (167, 121, 204), (115, 200, 0), (0, 110, 240), (0, 170, 255))


def class_colour(label: int) -> tuple[int, int, int]:
    return _COLOURS[label % len(_COLOURS)]


def display_range(frame: Array) -> tuple[float, float]:
    low, high = np.percentile(frame[np.isfinite(frame)] if np.isfinite(frame).any() else [0], (0.02, 99.98))
    return float(low), float(max(high, low + 1e-9))


def to_picture(frame: Array, levels: tuple[float, float], zoom: int = 1) -> Array:
    """A BGR uint8 picture, `zoom` times the frame's size."""
    scaled = np.nan_to_num((frame.astype(np.float32) - levels[0]) * (255 / (levels[1] - levels[0])))
    grey = cv2.resize(np.clip(scaled, 0, 255).astype(np.uint8), None, fx=zoom, fy=zoom)
    return np.asarray(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR))
