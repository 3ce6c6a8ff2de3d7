"""Flow maps as pictures."""

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array

_MASKED, _FONT = (110, 110, 110), cv2.FONT_HERSHEY_SIMPLEX
_MAX_RATIO, _BAR_PX, _MIN_WIDTH_PX = 100.0, 36, 384


def colour_range(flow: Array) -> tuple[float, float]:
    """The limits of the colour scale, which is logarithmic because tissue and vessels differ by decades."""
    values = flow[:: 1 + len(flow) // 256, :: 1 + len(flow) // 256]
    values = values[values > 0]
    low, high = np.percentile(values, (1, 99.8)).tolist() if values.size else (1.0, 10.0)
    return min(max(low, high / _MAX_RATIO), high / 2), high


def coloured(flow: Array, low: float, high: float) -> Array:
    """The flow map as a BGR image, with masked pixels grey."""
    shares = np.log(np.fmax(flow, low) / low) / np.log(high / low)
    picture = cv2.applyColorMap((255 * shares.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    picture[np.isnan(flow)] = _MASKED
    return np.asarray(picture)


def with_scale(flow: Array, unit: str, pixel_aspect: float) -> Array:
    """The coloured map with a colour bar below it. A small map is enlarged."""
    low, high = colour_range(flow)
    zoom = int(np.ceil(_MIN_WIDTH_PX / flow.shape[1] / pixel_aspect))
    picture = cv2.resize(
        coloured(flow, low, high), None, fx=zoom * pixel_aspect, fy=zoom, interpolation=cv2.INTER_NEAREST
    )
    bar_zoom = max(1, picture.shape[1] // _MIN_WIDTH_PX - 1)
    width = picture.shape[1] // bar_zoom
    bar = np.zeros((_BAR_PX, width, 3), np.uint8)
    bar[4:14] = coloured(np.geomspace(low, high, width)[None], low, high)
    for share in (0, 0.5, 1):
        text = f"{float(f'{low * (high / low) ** share:.3g}'):g} {unit.removeprefix('1')}"
        free_px = width - 8 - cv2.getTextSize(text, _FONT, 0.45, 1)[0][0]
        cv2.putText(bar, text, (4 + round(share * free_px), 30), _FONT, 0.45, (255,) * 3, 1, cv2.LINE_AA)
    return np.vstack([picture, cv2.resize(bar, (picture.shape[1], bar_zoom * _BAR_PX))])
