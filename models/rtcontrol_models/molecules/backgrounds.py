"""The backgrounds that a cell gives: haze, the cell's outline, fibres and granules. Each peaks at about 1."""

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array


def _random_field(rng: np.random.Generator, side: int, scale_px: float) -> Array:
    """Noise with a standard deviation of 1, blurred by a Gaussian of σ = `scale_px`."""
    cells = int(2 * side / scale_px) + 2
    coarse = cv2.GaussianBlur(rng.standard_normal((cells + 12, cells + 12), np.float32), (13, 13), 2)[6:-6, 6:-6]
    return cv2.resize(7.09 * coarse, None, fx=scale_px / 2, fy=scale_px / 2, interpolation=cv2.INTER_CUBIC)[
        :side, :side
    ]


def haze(rng: np.random.Generator, side: int, scale_px: float) -> Array:
    """Out-of-focus light."""
    image = np.exp(np.float32(rng.uniform(0.4, 1)) * _random_field(rng, side, scale_px))
    return np.asarray((image - image.min()) / image.max())


def cell_body(rng: np.random.Generator, side: int, edge_px: float) -> Array:
    """A bright region with a sharp outline."""
    field = _random_field(rng, side, rng.uniform(8, 20))
    inside = field > np.quantile(field[::4, ::4], rng.uniform(0.3, 0.8))
    return np.asarray(cv2.GaussianBlur(inside.astype("f4"), (0, 0), edge_px))


def fibres(rng: np.random.Generator, side: int, width_px: float) -> Array:
    """Straight and curved lines that cross each other."""
    image, (y, x) = np.zeros((side, side), np.float32), np.indices((side, side), np.float32)
    for _ in range(rng.integers(1, max(2, side // 10))):
        angle, (x0, y0), curvature = rng.uniform(0, np.pi), rng.uniform(0, side, 2).tolist(), rng.normal(0, 0.005)
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        across = (x - x0) * sin - (y - y0) * cos + curvature * ((x - x0) * cos + (y - y0) * sin) ** 2
        image += rng.uniform(0.4, 1) * np.exp(-np.minimum(0.5 * (across / width_px) ** 2, 30))
    return image


def granules(rng: np.random.Generator, side: int, width_px: float) -> Array:
    """Round blobs."""
    count, pixels = 1 + rng.poisson(side**2 / 1500), np.arange(side)
    down, across = np.exp(-0.5 * ((pixels - rng.uniform(0, side, (2, count, 1))) / width_px) ** 2)
    return np.asarray(down.T @ (across * rng.uniform(0.4, 1, (count, 1))), np.float32)
