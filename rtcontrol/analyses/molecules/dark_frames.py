"""The offset and the read noise of each pixel of an sCMOS camera, from frames that were taken without light."""

from pathlib import Path

import numpy as np

from rtcontrol.analyses.molecules.settings import FrameFormat, PixelMaps
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.videos.opening import open_video

_MIN_FRAMES = 20


def with_maps(frames: FrameFormat, path: Path | None) -> FrameFormat:
    """The dark frames must cover the movie's whole frames, even if only a part of those is analysed."""
    if path is None:
        return frames
    shape, (x, y) = frames.whole_shape or frames.shape, frames.origin_px
    crop = slice(y, y + frames.shape[0]), slice(x, x + frames.shape[1])
    count, mean, squares = 0, np.zeros(shape), np.zeros(shape)
    for count, frame in enumerate(open_video(path), 1):
        if frame.shape != shape:
            raise InputError(
                f"The dark frames in {path} are {frame.shape[1]}×{frame.shape[0]} px, not {shape[1]}×{shape[0]}."
            )
        change = frame - mean
        mean += change / count
        squares += change * (frame - mean)
    if count < _MIN_FRAMES:
        raise InputError(f"{path} has {count} dark frames. At least {_MIN_FRAMES} are needed, and 1,000 are better.")
    variance = squares / (count - 1)
    if not np.isfinite(variance).all():
        raise InputError(f"The dark frames in {path} have pixels that are not numbers.")
    offset, typical = float(np.median(mean)), np.median(variance)
    maps = PixelMaps(offset, (mean - offset)[crop].astype(np.float32), (variance - typical)[crop].astype(np.float32))
    return frames._replace(maps=maps)
