"""The flow calibration: camera noise, β and an optional speed scale. It is measured, or estimated from a stack."""

import base64
import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtcontrol.analyses.speckle.beta import estimate_beta, tile_moments
from rtcontrol.analyses.speckle.contrast import Contrast, Noise, measure
from rtcontrol.analyses.speckle.exposures import FrameSet, Schedule
from rtcontrol.analyses.speckle.masks import clipped, unusable
from rtcontrol.analyses.speckle.noise import estimate_noise
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, check_format

FORMAT_VERSION = 1
DEFAULT_BETA = 0.5
_SAMPLE_PX, _MAX_SETS = 2_000_000, 40
_MIN_CONTRAST = 0.01  # a lower K² may be all noise
_NO_SPECKLE = "There is no speckle to measure: the frames are dark, saturated or smooth."

Crop = tuple[tuple[int, int], tuple[int, int]]  # the rows and columns of the whole frame; x and y of the part in use


@dataclass(frozen=True)
class Calibration:
    noise: Noise
    beta: float
    window_px: int
    beta_from: str = "a still target"
    mm_s_per_rate: float | None = None

    def to_json(self) -> str:
        dark = np.asarray(self.noise.dark, "<f4")
        fields = {
            "format_version": FORMAT_VERSION,
            "beta": self.beta,
            "beta_from": self.beta_from,
            "window_px": self.window_px,
            "mm_s_per_rate": self.mm_s_per_rate,
            "counts_per_electron": self.noise.counts_per_electron,
            "noise_floor": self.noise.floor,
            "dark_shape": dark.shape,
            "dark": base64.b64encode(zlib.compress(dark.tobytes())).decode() if dark.ndim else float(dark),
        }
        return json.dumps(fields, indent=1)


def read_calibration(path: Path, shape: tuple[int, ...], window_px: int, crop: Crop | None = None) -> Calibration:
    try:
        fields = json.loads(path.read_bytes())
        check_format(path, "calibration", fields["format_version"], FORMAT_VERSION)
        if (size := tuple(fields["dark_shape"])) not in ((), shape, crop and crop[0]):
            raise InputError(f"{path} is for frames of {size[1]}×{size[0]} px, and these are {shape[1]}×{shape[0]}.")
        if fields["window_px"] != window_px:
            raise InputError(f"{path} has β for a window of {fields['window_px']} px, not of {window_px}.")
        packed, speed = fields["dark"], fields["mm_s_per_rate"]
        dark = np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<f4").reshape(size) if size else float(packed)
        if crop and size == crop[0] and isinstance(dark, np.ndarray):
            dark = dark[crop[1][1] :, crop[1][0] :][: shape[0], : shape[1]]
        noise = Noise(dark, float(fields["counts_per_electron"]), float(fields["noise_floor"]))
        found = Calibration(noise, float(fields["beta"]), window_px, str(fields["beta_from"]), speed)
        if not (
            0 < found.beta < 10 and 0 <= noise.counts_per_electron < np.inf and (speed is None or 0 < speed < np.inf)
        ):
            raise ValueError
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, IndexError, zlib.error):
        raise InputError(f"{path} is not a flow calibration. Make one with `rtcontrol flow-calibrate`.") from None
    return found


def sets_needed(schedule: Schedule, shape: tuple[int, ...]) -> int:
    return min(_MAX_SETS, -(-_SAMPLE_PX // (schedule.frames * shape[0] * shape[1])))


def estimate(sets: Sequence[FrameSet], schedule: Schedule, window_px: int, power: float, noise: Noise) -> Calibration:
    """Calibrate from the stack itself, with β from its slowest parts."""
    curves, example = _moments(sets, schedule, noise, window_px)
    if (beta := estimate_beta(curves, example, power)) is None:
        return Calibration(noise, DEFAULT_BETA, window_px, "a guess, because all flow is too fast to measure it")
    return Calibration(noise, beta, window_px, "the slowest parts of the field")


def from_dark(frames: Iterable[Array]) -> Noise:
    """Each pixel's dark level, and the read noise variance, from dark frames."""
    count, total, squares = 0, np.zeros(()), np.zeros(())
    for frame in frames:
        count, total, squares = count + 1, total + frame, squares + np.square(frame, dtype=float)
    if count < 2 or not np.isfinite(squares).all():
        raise InputError("A dark stack needs at least two frames, and finite counts.")
    mean = total / count
    floor = float(np.mean(squares - count * mean**2)) / (count - 1)
    # The dark image's own noise would be added to every frame, so shrink it towards its mean by its noise fraction.
    signal_share = max(0.0, 1 - floor / count / max(float(mean.var()), 1e-12))
    return Noise((mean.mean() + signal_share * (mean - mean.mean())).astype(np.float32), 0.0, floor)


def from_still(
    sets: Sequence[FrameSet], schedule: Schedule, window_px: int, noise: Noise, has_gain: bool
) -> Calibration:
    """Calibrate on a static target: its contrast gives β, and the difference of two frames gives the gain."""
    if np.mean(clipped(sets[0].frames)) > 0.002:
        raise InputError("The still target saturates the camera, which lowers its contrast. Use less light.")
    if not has_gain:
        noise = _gain(sets, schedule, noise)
    variance, level = _moments(sets, schedule, noise, window_px)[0].mean(axis=0)
    squared = variance / level
    if not squared[0] > _MIN_CONTRAST:
        raise InputError(_NO_SPECKLE)
    if squared[-1] < 0.85 * squared[0]:
        raise InputError(f"The target is not still: its K² falls from {squared[0]:.3g} to {squared[-1]:.3g}.")
    return Calibration(noise, float(squared[0]), window_px)


def _gain(sets: Sequence[FrameSet], schedule: Schedule, noise: Noise) -> Noise:
    if schedule.frame_ms:
        pairs = list(zip(sets[0].frames, sets[0].frames[1:], strict=False))
    else:
        pairs = list(zip(sets[0].frames, sets[1].frames, strict=True)) if len(sets) > 1 else []
    if not pairs:
        return estimate_noise(sets, schedule, noise.dark)
    gains = []
    for pair in pairs:
        one, other = (np.subtract(frame, noise.dark, dtype=float) for frame in pair)
        if min(one.mean(), other.mean()) <= 0:
            raise InputError(_NO_SPECKLE)
        difference = one - other * one.mean() / other.mean()  # the laser may flicker
        gains.append((difference.var() / 2 - noise.floor) / one.mean())
    return replace(noise, counts_per_electron=max(0.0, float(np.median(gains))))


def _moments(sets: Sequence[FrameSet], schedule: Schedule, noise: Noise, window_px: int) -> tuple[Array, Contrast]:
    found = []
    for frames in sets:
        with np.errstate(all="ignore"):  # in dark or broken pixels, which are masked
            contrast = measure(frames, schedule, noise, window_px)
            found.append(tile_moments(contrast, unusable(frames, contrast, noise)))
    if not sum(map(len, found)):
        raise InputError(_NO_SPECKLE)
    return np.concatenate(found), contrast
