"""The background of a movie: a running percentile over time, without the molecules that stay on."""

from collections import deque
from collections.abc import Callable

import cv2
import numpy as np
from scipy import ndimage

from rtcontrol.analyses.molecules import decode as d
from rtcontrol.analyses.molecules.prepare import adjusted, brightness
from rtcontrol.analyses.molecules.registration import Template, moved
from rtcontrol.analyses.molecules.repeats import checksum_of
from rtcontrol.analyses.molecules.smoothing import denoise
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState

_MIN_SAMPLES, _MAX_SAMPLES, _MAX_STORED_PX = 5, 32, 32 << 20
_STRIDE = 3  # once the window is full, every third frame enters it
_UPDATE_FRAMES, _UPDATE_FRAMES_IF_SMOOTH = 32, 96
_QUANTILE, _QUANTILE_Z, _CLIP_Z = 0.2, 0.84, 3.0
_SMOOTHED_NOISE = 0.1875  # of `_smoothed`, relative to a pixel's
_BLINKING_BIAS = 2.0  # relative to the difference between the median and the low percentile
_DIM = 0.6  # frames below this share of the usual brightness are left out, such as those before the shutter opened
_VISIBLE = 0.6  # the least structure that matters, in standard deviations of a pixel's noise
_HAZE_BIN_PX, _HAZY, _HAZE_BIAS = 4, 0.35, 0.2
_RAYS, _RAY_FROM_PX, _RAY_TO_PX = 32, 4.0, 10.0
# From an image and its variance, to the molecules in it and their image.
_Finder = Callable[[Array, Array], tuple[Array, Array]]


class RunningBackground:
    """Keeps a window of recent frames. `structure` is their background in photons, or None if it is smooth."""

    remembers = StoredState(
        1, frames="_frames", checksums="_checksums", seen="_seen", due="_due", structure="structure", steady="steady"
    )

    def __init__(self, shape: tuple[int, ...]) -> None:
        size = int(np.clip(_MAX_STORED_PX // (shape[0] * shape[1]), 8, _MAX_SAMPLES))
        self._frames, self._checksums = deque[Array](maxlen=size), deque[int](maxlen=size)
        self._seen = self._due = 0
        self.structure: Array | None = None
        self.steady = np.zeros((0, 2))  # x and y of the molecules that stay on
        self._cached: tuple[Array, Template] | None = None
        self.lead = size * _STRIDE // 2  # adding frames this far ahead centres the window

    def add(self, frame: Array) -> None:
        self._seen += 1
        if len(self._frames) == self._frames.maxlen and self._seen % _STRIDE:
            return
        if (checksum := checksum_of(frame)) not in self._checksums:  # a repeated frame has no new noise
            self._frames.append(frame.copy())
            self._checksums.append(checksum)

    def expire(self) -> None:
        self._due = 0

    def update(self, to_photons: Callable[[Array], Array], find: _Finder) -> None:
        """Estimate again if that is due. `find` gives the molecules that stay on."""
        if self._seen < self._due or len(self._frames) < _MIN_SAMPLES:
            return
        frames = np.array([to_photons(frame) for frame in self._frames])
        is_first = self.structure is None
        if is_first:
            self._estimate(frames, find)
        if self.structure is not None:  # the sample may have drifted within the window
            shifts = np.array([self._template().shift_px(frame) for frame in frames])
            shifts -= np.median(shifts, axis=0)
            if shifts.any() or not is_first:
                self._estimate(np.array([moved(*each) for each in zip(frames, -shifts, strict=True)]), find)
        interval = _UPDATE_FRAMES_IF_SMOOTH if self.structure is None else _UPDATE_FRAMES
        self._due = self._seen + min(interval, self._seen)

    def of(self, photons: Array) -> Array | None:
        """One frame's background: `structure`, moved and scaled to fit it."""
        if self.structure is None:
            return None
        return adjusted(np.maximum(moved(self.structure, self._template().shift_px(photons)), 1), photons)

    def _template(self) -> Template:
        assert self.structure is not None
        if self._cached is None or self._cached[0] is not self.structure:
            self._cached = self.structure, Template(self.structure)
        return self._cached[1]

    def _estimate(self, frames: Array, find: _Finder) -> None:
        image, variance, bias = _percentile(frames)
        self.structure, self.steady = None, np.zeros((0, 2))
        if _has_structure(image, variance + bias * bias):
            found, light = find(image.copy(), variance)
            # The fit is not exact, so the background under a molecule and its rings is filled in from around it.
            bias += 0.2 * light + 0.3 * cv2.GaussianBlur(light, (0, 0), 4)
            structure = np.maximum(denoise(image - light, variance, bias), 1)
            structure = np.maximum(structure, cv2.medianBlur(structure, 3) / 2)  # or dead pixels would weigh too much
            self.structure, self.steady = structure if _has_structure(structure) else None, found[:, :2].copy()


def _smoothed(image: Array) -> Array:
    """At half the resolution."""
    half = cv2.resize(image, (-(-image.shape[1] // 2), -(-len(image) // 2)), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(half, (3, 3), 0)


def _percentile(frames: Array) -> tuple[Array, Array, Array]:
    """Each pixel's mean over the frames in which it is near its low percentile, that mean's variance, and its bias.

    The bias is large where molecules cover a pixel most of the time.
    """
    mean, size = np.maximum(frames.mean(axis=0), 1), frames.shape[:0:-1]
    scales = np.array([brightness(frame, mean) for frame in frames], np.float32)
    lit = scales > _DIM * np.quantile(scales, 0.75)
    frames, scales = frames if lit.all() else frames[lit], scales[lit] / np.median(scales[lit])
    smoothed = np.array([_smoothed(frame) / scale for frame, scale in zip(frames, scales, strict=True)])
    ordered = np.sort(np.ascontiguousarray(smoothed.transpose(1, 2, 0)))
    low, median = ordered[..., int(_QUANTILE * len(frames))], ordered[..., len(frames) // 2]
    noise = _SMOOTHED_NOISE * np.sqrt(np.maximum(low, 1))
    total, exposure = np.zeros_like(mean), np.zeros_like(mean)
    for frame, scale, is_quiet in zip(frames, scales, smoothed <= low + _CLIP_Z * noise, strict=True):
        mask = cv2.resize(is_quiet.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
        cv2.accumulate(frame, total, mask)
        exposure += mask * scale
    image = total / exposure
    variance = np.maximum(np.maximum(image, cv2.medianBlur(image, 3)), 1) / exposure
    blinking = cv2.dilate((median - low - _CLIP_Z * noise).clip(0), np.ones((3, 3), np.uint8))
    return image, variance, _BLINKING_BIAS * cv2.resize(blinking, size)


def _has_structure(image: Array, variance: Array | None = None) -> bool:
    """Whether the background's block estimate, which each frame gives by itself, would be visibly wrong."""
    smoothed = _smoothed(image)
    blocks = cv2.resize(
        cv2.resize(smoothed, [max(1, round(side / 32)) for side in image.shape[::-1]], interpolation=cv2.INTER_AREA),
        smoothed.shape[::-1],
    )
    limit = _VISIBLE**2 * np.maximum(blocks, 1) + (
        0 if variance is None else 25 * _SMOOTHED_NOISE**2 * _smoothed(variance)
    )
    return bool(((smoothed - blocks) ** 2 > limit).any())


def are_points(image: Array, variance: Array, found: Array, heights: Array) -> Array:
    """For each spot, whether it stands above the image around it, unlike a part of an edge or a fibre, or a crossing.

    `heights` are the spots' fitted peak values.
    """
    angles, radii = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)[:, None], np.linspace(_RAY_FROM_PX, _RAY_TO_PX, 5)
    x, y, smooth = found[:, d.X], found[:, d.Y], cv2.GaussianBlur(image, (3, 3), 0.6)
    at = [y[:, None, None] + radii * np.sin(angles), x[:, None, None] + radii * np.cos(angles)]
    values = ndimage.map_coordinates(smooth, at, order=1, mode="nearest")
    rays, opposite = values.min(axis=2), values[..., 0].reshape(-1, 2, _RAYS // 2)
    # Each fibre through the spot raises two rays, and so adds its height four times to their total variation.
    noise = np.sqrt(ndimage.map_coordinates(variance, [y, x], order=0, mode="nearest"))
    lowest = rays.min(axis=1) + noise
    rays = np.maximum(rays, lowest[:, None])
    fibres = lowest + np.abs(rays - np.roll(rays, 1, axis=1)).sum(axis=1) / 4
    centres = ndimage.map_coordinates(smooth, [y, x], order=1, mode="nearest")
    excess = centres - np.max([fibres, rays.max(axis=1), opposite.min(axis=1).max(axis=1)], axis=0)
    # A wide blob is fitted by several spots, each of which is a small part of it.
    return np.asarray((excess > 0.4 * heights) & (np.minimum(excess, 0.55 * heights) > 0.3 * (centres - lowest)))


def _binned(image: Array, size: tuple[int, int]) -> Array:
    """In steps of two, for which linear interpolation is the mean, and is much faster."""
    if image.shape[1] > 3 * size[0]:
        image = cv2.resize(image, (2 * size[0], 2 * size[1]))
    return cv2.resize(image, size)


def haze(photons: Array, background: Array, light: Array) -> Array | None:
    """The background of one frame, corrected by what the fitted molecules leave. None if it needs no correction."""
    size = (photons.shape[1] // _HAZE_BIN_PX, len(photons) // _HAZE_BIN_PX)
    seen, light, level = (_binned(each, size) for each in (photons, light, background))
    rest = seen - light
    variance, bias = np.maximum(seen, 1) / _HAZE_BIN_PX**2, 0.3 * cv2.blur(light, (3, 3))
    weight = 1 / (variance + bias * bias)
    difference = rest - level
    difference -= cv2.blur(difference * weight, (9, 9)) / cv2.blur(weight, (9, 9))
    unevenness = float((cv2.blur(difference * weight, (2, 2)) ** 2 / cv2.blur(weight, (2, 2))).mean()) / _HAZE_BIN_PX**2
    if unevenness < _HAZY**2:
        return None
    correction = np.pad(denoise(rest - level, variance, _HAZE_BIAS * light), 1, "reflect", reflect_type="odd")
    correction = 1.5 * correction - 0.5 * cv2.GaussianBlur(correction, (3, 3), 0.7, borderType=cv2.BORDER_REPLICATE)
    (height, width), margin = photons.shape, _HAZE_BIN_PX
    fine = cv2.GaussianBlur(cv2.resize(correction, (width + 2 * margin, height + 2 * margin)), (7, 7), 1.5)
    return np.asarray(np.maximum(cv2.resize(background, (width, height)) + fine[margin:-margin, margin:-margin], 1))
