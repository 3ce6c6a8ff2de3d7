"""Crops of a lab's own particles, to paste into training scenes."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics import profiles as p
from rtcontrol.storage.images import read_image

_SIDE_PX = (7, 128)


class Crop(NamedTuple):
    stamp: Array  # float32, zero at its border, with a peak of ±1
    centre_px: tuple[float, float]
    radius_px: float


def load_crop(path: Path) -> Crop:
    """One particle near the middle of a small image, with some background around it."""
    image = read_image(path).astype(np.float32)
    if min(image.shape) < _SIDE_PX[0] or max(image.shape) > _SIDE_PX[1]:
        raise InputError(
            f"{path} is {image.shape[1]}×{image.shape[0]} px. A crop shows one particle and has sides of "
            f"{_SIDE_PX[0]} to {_SIDE_PX[1]} px."
        )
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    image -= np.median(border)
    # Without smoothing, the network would learn the crop's own noise as a feature of the particle.
    smooth = cv2.GaussianBlur(image, (0, 0), 0.7)
    noise = float(np.std(border))
    weights = np.maximum(np.abs(smooth) - max(noise, 0.1 * float(np.abs(smooth).max())), 0)
    if np.abs(smooth).max() <= 2 * noise or not weights.any():
        raise InputError(f"{path} shows no particle that stands out from the crop's border. Crop it wider.")
    # Use the centre of the outline, since an asymmetric particle biases the centroid.
    outline = np.argwhere(weights > 0.2 * weights.max())[:, ::-1].astype(np.float32)
    (x, y), radius = cv2.minEnclosingCircle(outline)
    rows, columns = np.indices(image.shape)
    fade = np.clip((1.3 * radius + 4 - np.hypot(columns - x, rows - y)) / 3, 0, 1)
    stamp = smooth * fade / np.abs(smooth).max()
    return Crop(stamp.astype(np.float32), (x, y), max(radius, 2.0))


def paste(rng: np.random.Generator, light: Array, crop: Crop, shape: Array, peak: float) -> None:
    """Add the crop at the shape's position, radius and angle. Its +x axis is its heading."""
    zoom = shape[p.RADIUS] / crop.radius_px
    cos, sin = np.cos(shape[p.ANGLE]), np.sin(shape[p.ANGLE])
    linear = zoom * np.array([[cos, -sin], [sin, cos]]) @ np.diag(rng.uniform(0.95, 1.05, 2) * (1, rng.choice((-1, 1))))
    far = zoom * max(crop.stamp.shape)
    left, top = np.clip(shape[:2] - far, 0, len(light)).astype(int)
    right, bottom = np.clip(shape[:2] + far + 1, 0, len(light)).astype(int)
    if left < right and top < bottom:
        transform = np.column_stack([linear, shape[:2] - (left, top) - linear @ crop.centre_px])
        size = (right - left, bottom - top)
        light[top:bottom, left:right] += peak * cv2.warpAffine(crop.stamp, transform, size, flags=cv2.INTER_CUBIC)
