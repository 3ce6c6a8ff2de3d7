"""Draw particles on their frame, for people to look at."""

from collections.abc import Sequence

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.display import class_colour

_SUBPIXEL_BITS = 4


def mark(
    picture: Array, labels: Array, centres: Array, radii: Array, angles: Array, zoom: int = 1, dark: Array | None = None
) -> None:
    """A circle for each particle in its class's colour, dashed if it is dark, with a line along any angle."""
    unit = 1 << _SUBPIXEL_BITS
    dashed = np.zeros(len(labels), bool) if dark is None else dark
    for label, centre, radius, angle, dashes in zip(
        labels, (centres + 0.5) * zoom - 0.5, radii * zoom + 2, angles, dashed, strict=True
    ):
        colour, middle = class_colour(label), np.round(centre * unit).astype(int).tolist()
        for start in (20, 110, 200, 290) if dashes else (0,):
            end, axes = start + (50 if dashes else 360), (round(radius * unit),) * 2
            cv2.ellipse(picture, middle, axes, 0, start, end, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        if np.isfinite(angle):
            tip = np.round((centre + (radius + 4) * np.array([np.cos(angle), np.sin(angle)])) * unit).astype(int)
            cv2.line(picture, middle, tip.tolist(), colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)


def write(picture: Array, text: str, label: int, corner: Sequence[float], size: float = 0.45) -> None:
    """Text in the colour of class `label`."""
    at, colour = (round(corner[0]), round(corner[1])), class_colour(label)
    cv2.putText(picture, text, at, cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)


def with_legend(picture: Array, names: Sequence[str]) -> Array:
    """The picture under a black strip that names the classes."""
    strip = np.zeros((20, picture.shape[1], 3), np.uint8)
    left = 6
    for label, name in enumerate(names):
        write(strip, name, label, (left, 14))
        left += 14 + cv2.getTextSize(name, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)[0][0]
    return np.vstack([strip, picture])
