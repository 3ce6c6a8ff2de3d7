"""Draw one picture of a film: the frame, marks at positions in µm, a scale bar, a clock and a legend."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.storage.display import to_picture

Colour = tuple[int, int, int]  # BGR
WHITE, LASER, _GREY, _BLACK = (255, 255, 255), (60, 60, 255), (190, 190, 190), (0, 0, 0)
_SUBPIXEL_BITS = 4
_BLANK = 24  # the grey level where there is no frame
_WIDEST = 16 / 9


class Canvas:
    """Text goes on black strips above and below the frame, so that it hides nothing."""

    def __init__(self, sensor: Sensor, height_px: int, levels: tuple[float, float]) -> None:
        self._sensor, self._levels, self._strip_px = sensor, levels, round(height_px / 18)
        self._line_px = max(1, round(height_px / 540))
        self._zoom = min((height_px - 2 * self._strip_px) / sensor.height_px, _WIDEST * height_px / sensor.width_px)
        self._size = max(1, round(sensor.width_px * self._zoom)), max(1, round(sensor.height_px * self._zoom))
        self._width_px = max(self._size[0], round(0.8 * height_px))  # room for the text
        self._background: Array = np.full((*self._size[::-1], 3), _BLANK, np.uint8)
        self._picture = self._background
        self._frame: Array | None = None

    def start(self, frame: Array | None) -> None:
        """Begin a picture. None keeps the frame before."""
        if frame is not None and frame is not self._frame:
            method = cv2.INTER_LINEAR if self._zoom > 1 else cv2.INTER_AREA
            self._background = cv2.resize(to_picture(frame, self._levels), self._size, interpolation=method)
        self._frame, self._picture = frame, self._background.copy()

    def trail(self, points_um: Array, colour: Colour) -> None:
        cv2.polylines(
            self._picture, [self._points(points_um)], False, colour, self._line_px, cv2.LINE_AA, _SUBPIXEL_BITS
        )

    def circles(self, centres_um: Array, radii_um: Array, colour: Colour) -> None:
        radii_px = np.nan_to_num(radii_um) / self._sensor.pixel_size_um * self._zoom + 3 * self._line_px
        for centre, radius_px in zip(self._points(centres_um), radii_px, strict=True):
            self._circle(centre, radius_px, colour, self._line_px)

    def dots(self, centres_um: Array, colour: Colour) -> None:
        for radius, fill in ((3.5, _BLACK), (3, colour)):
            for centre in self._points(centres_um):
                self._circle(centre, radius * self._line_px, fill, cv2.FILLED)

    def crosses(self, centres_um: Array, colour: Colour) -> None:
        """With a black outline, which shows on a bright particle."""
        arms = (5 * self._line_px << _SUBPIXEL_BITS) * np.array([[[-1, 0], [1, 0]], [[0, -1], [0, 1]]], np.int32)
        lines = list((self._points(centres_um)[:, None, None] + arms).reshape(-1, 2, 2))
        for stroke, width in ((_BLACK, self._line_px + 2), (colour, self._line_px)):
            cv2.polylines(self._picture, lines, False, stroke, width, cv2.LINE_AA, _SUBPIXEL_BITS)

    def finish(self, clock: str, notes: Sequence[str], legend: Sequence[tuple[str, Colour]]) -> Array:
        spare, unit = self._width_px - self._size[0], self._strip_px
        middle = cv2.copyMakeBorder(self._picture, 0, 0, spare // 2, spare - spare // 2, cv2.BORDER_CONSTANT)
        length_px, length = self._scale_bar()
        bottom, right = (
            self._strip([(clock, WHITE), *((note, _GREY) for note in notes)], 0.65),
            self._width_px - unit // 3,
        )
        text = ImageDraw.Draw(bottom)
        text.rectangle((right - length_px, 0.42 * unit, right - 1, 0.58 * unit), WHITE)
        text.text((right - length_px - unit / 4, unit / 2), length, WHITE, _font(unit // 2), "rm")
        return np.vstack([np.asarray(self._strip(legend, 1)), middle, np.asarray(bottom)])

    def _strip(self, words: Sequence[tuple[str, Colour]], share: float) -> Image.Image:
        """The words from the left, made smaller if they would take more than this share of the width."""
        strip, size = Image.new("RGB", (self._width_px, self._strip_px)), self._strip_px // 2
        needed = sum(_font(size).getlength(word) + size for word, _ in words)
        font, left = _font(max(4, int(size * min(1, share * self._width_px / (needed + size))))), self._strip_px / 3
        for word, colour in words:
            ImageDraw.Draw(strip).text((left, self._strip_px / 2), word, colour, font, "lm")
            left += font.getlength(word) + font.size
        return strip

    def _scale_bar(self) -> tuple[int, str]:
        """A round length of up to a fifth of the picture's width: in the picture's pixels, and as text."""
        is_known = "pixel_size_um" not in self._sensor.assumed
        per_unit_px = self._zoom / (self._sensor.pixel_size_um if is_known else 1)
        longest = self._width_px / 5 / per_unit_px
        decade = 10.0 ** math.floor(math.log10(longest))
        length = max(step * decade for step in (1, 2, 5) if step * decade <= longest * (1 + 1e-9))
        return round(length * per_unit_px), f"{length:g} {'µm' if is_known else 'px'}"

    def _points(self, points_um: Array) -> Array:
        """OpenCV's fixed-point coordinates. Pixel centres are at integers, in the frame and in the picture."""
        points_px = (points_um / self._sensor.pixel_size_um + 0.5) * self._zoom - 0.5
        return np.asarray(np.round(points_px * (1 << _SUBPIXEL_BITS)), np.int32)

    def _circle(self, centre: Array, radius_px: float, colour: Colour, width: int) -> None:
        radius = round(radius_px * (1 << _SUBPIXEL_BITS))
        cv2.circle(self._picture, centre.tolist(), radius, colour, width, cv2.LINE_AA, _SUBPIXEL_BITS)


@functools.cache
def _font(size_px: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, since OpenCV's has no µ."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size_px)
