"""Measure the camera on a movie's own frames: roughly at once, and precisely once their molecules are fitted."""

import cv2
import numpy as np

from rtcontrol.analyses.molecules import counts
from rtcontrol.analyses.molecules.repeats import checksum_of
from rtcontrol.analyses.molecules.settings import FrameFormat, MoleculeSettings
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.errors import InputError

_LIVE_PX, _FILE_PX, _MIN_FRAMES, _MAX_FRAMES = 400_000, 1_500_000, 4, 200
_MOSAIC = 4.0  # the pattern over the median absolute deviation of the noise
_SIDE_PX = 512  # only the middle of a larger frame is used
_RETRY_FRAMES, _MAX_RETRY_FRAMES = 100, 2000


class CameraCalibration:
    """Measures again at intervals until the gain is known."""

    remembers = StoredState(
        1, values="values", masked="_masked", frames="_frames", molecules="_molecules", wait="_wait", retry="_retry"
    )

    def __init__(self, settings: MoleculeSettings, frames: FrameFormat) -> None:
        self._gain, self._maps, self._format = settings.electrons_per_adu, frames.maps, frames
        self._offset = frames.maps.offset if frames.maps and settings.offset_adu is None else settings.offset_adu
        self._middle = tuple(slice(max(0, side - _SIDE_PX) // 2, (side + _SIDE_PX) // 2) for side in frames.shape)
        self._frame_px = int(np.minimum(frames.shape, _SIDE_PX).prod())
        self._needed = self._count(_LIVE_PX)
        self.values: tuple[float | bool, ...] = ()  # those of the conversion, as a recording can store them
        self._frames: dict[int, Array] = {}  # by checksum, since a repeated frame has no new noise
        self._masked: Array | None = None
        self._molecules: list[Array] = []
        self._wait = -1  # frames until the next measurement; −1 if there is none
        self._retry = 0  # the last such wait, which grows

    @property
    def conversion(self) -> counts.Conversion:
        return counts.Conversion._make(self.values + (False,) * (len(counts.Conversion._fields) - len(self.values)))

    @property
    def is_measuring(self) -> bool:
        return self._wait == 0

    def to_photons(self, frame: Array) -> Array:
        return self.conversion(self._corrected(frame))

    def read_noise(self) -> Array | None:
        """Each pixel's extra variance in photons². Added to both a frame and its background, it weights the fit."""
        return None if self._maps is None else self._maps.extra_variance * np.float32(self.conversion.scale**2)

    def start(self, frames: list[Array], is_file: bool = False) -> None:
        """Make the first, rough measurement. For a file, the precise one uses more frames."""
        self._needed = self._count(_FILE_PX if is_file else _LIVE_PX)
        frames = frames[: self._count(_LIVE_PX)]
        if not (self.values and self.conversion.is_certain):
            self._masked = _masked(frames[-1])
            distinct = {checksum_of(frame): self._corrected(frame)[self._middle] for frame in frames}
            self.values = tuple(counts.measure(list(distinct.values()), self._offset, self._gain, (), self._format))
        self._frames, self._molecules, self._wait, self._retry = {}, [], 0, 0

    def add(self, frame: Array, molecules: Array) -> bool:
        """`molecules` is the image of the frame's fitted molecules, in counts. Returns whether it measured."""
        if self._wait > 0:
            self._wait -= 1
        elif self._wait == 0 and (checksum := checksum_of(frame)) not in self._frames:
            self._frames[checksum] = self._corrected(frame)[self._middle].copy()
            self._molecules.append(molecules[self._middle])
            if len(self._frames) >= self._needed:
                self.finish()
            elif len(self._frames) == _MIN_FRAMES and not self._retry:
                self._measure()
            return len(self._frames) in (0, _MIN_FRAMES)
        return False

    def finish(self) -> None:
        """Measure on the frames so far."""
        if self._frames:
            self._measure()
            self._frames, self._molecules, self._retry = {}, [], min(2 * self._retry + _RETRY_FRAMES, _MAX_RETRY_FRAMES)
            self._wait = -1 if self.conversion.is_calibrated else self._retry

    def _measure(self) -> None:
        _refuse_mosaic(list(self._frames.values())[-_MIN_FRAMES:])
        new = counts.measure(list(self._frames.values()), self._offset, self._gain, self._molecules, self._format)
        if new.is_certain or not self.conversion.is_certain:
            self.values = tuple(new)

    def _count(self, pixels: int) -> int:
        return int(np.clip(pixels // self._frame_px, _MIN_FRAMES, _MAX_FRAMES))

    def _corrected(self, frame: Array) -> Array:
        frame = frame if self._maps is None else frame - self._maps.extra_offset
        return frame if self._masked is None else np.where(self._masked, np.median(frame[~self._masked][::7]), frame)


def _masked(frame: Array) -> Array | None:
    """The pixels that software has set to one value, far below the background. None if there are none."""
    is_lowest = frame == frame.min()
    if is_lowest.all() or not cv2.erode(is_lowest.view(np.uint8), np.ones((5, 5), np.uint8)).any():
        return None
    low, median = np.quantile(frame[~is_lowest], (0.16, 0.5))
    return np.asarray(is_lowest) if median - frame.min() > 5 * max(median - low, 1) else None


def _refuse_mosaic(frames: list[Array]) -> None:
    """Raise if the four pixels of each 2×2 block differ, as those of a colour camera do."""
    rows, columns = (side // 2 for side in frames[0].shape)
    blocks = np.array([frame[: 2 * rows, : 2 * columns] for frame in frames], np.float32).reshape(-1, 2, columns, 2)
    phases = np.nan_to_num(blocks.transpose(1, 3, 0, 2).reshape(4, -1), posinf=0, neginf=0)
    differences = phases - phases.mean(axis=0)
    medians = np.median(differences, axis=1)
    if np.ptp(medians) > _MOSAIC * np.median(np.abs(differences - medians[:, None])) > 0:
        raise InputError(
            "Neighbouring pixels differ in a 2×2 pattern, as in a colour camera's Bayer mosaic. That would shift the "
            "positions. Use a monochrome camera, or bin the pixels 2×2."
        )
