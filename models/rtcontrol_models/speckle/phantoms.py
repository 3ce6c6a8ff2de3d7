"""Simulated phantoms, and what a camera records of them."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rtcontrol.analyses.speckle.contrast import WINDOW_PX, Noise
from rtcontrol.analyses.speckle.exposures import FrameSet, Schedule
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.sensors import CameraNoise
from rtcontrol.physics.speckle import vessels
from rtcontrol.physics.speckle.field import Speckle, SpeckleNoise
from rtcontrol.physics.speckle.model import RATE_PER_MM_S

# The paper's widths in µm, each with its flows in µl/min. Training avoids these widths.
CHANNELS = {width: range(1, 6 if width == 40 else 9) for width in (40, 60, 80, 100, 300, 500)}
_WIDTH_MARGIN = 0.05
_READOUT_MS = 5.0  # between true exposures
_MAX_MEAN = 4000.0  # counts, so that static speckle fits in 16 bits


@dataclass(frozen=True)
class Phantom:
    rates: Array  # in 1/ms; 0 where nothing moves
    dynamic: Array  # ρ
    brightness: Array | float = 1.0


@dataclass(frozen=True)
class Imaging:
    grains: SpeckleNoise
    beta: float = 0.6
    electrons_per_ms: float = 1000.0
    read_noise_e: float = 2.0
    levelled: bool = False  # the light is dimmed for long exposures, as a rig with a modulator does
    decorrelation: float = 0.0  # the fraction of static speckle that changes between true exposures

    @property
    def window_beta(self) -> float:
        """A static target's K² in the window. It is below β because the speckle grains are not small."""
        size, (real, imaginary, _) = (WINDOW_PX, WINDOW_PX), self.grains.pool[:, :384, :384]
        light = real**2 + imaginary**2
        return float(self.beta * np.mean(cv2.blur(light**2, size) - cv2.blur(light, size) ** 2) / light.mean() ** 2)


class Recorder:
    """A camera on a phantom. `noise` is what a calibration would find."""

    def __init__(self, phantom: Phantom, imaging: Imaging, schedule: Schedule, rng: np.random.Generator) -> None:
        self._imaging, self._schedule, self._rng = imaging, schedule, rng
        self.speckle = Speckle(imaging.grains, phantom.rates, phantom.dynamic, imaging.beta, rng)
        self._exposures_ms = [schedule.frame_ms] * schedule.frames if schedule.frame_ms else schedule.exposures_ms
        self._lit_ms = [min(self._exposures_ms) if imaging.levelled else ms for ms in self._exposures_ms]
        self._light = np.float32(imaging.electrons_per_ms) * phantom.brightness
        per_count = max(0.5, imaging.electrons_per_ms * max(self._lit_ms) / _MAX_MEAN)
        self._chip = CameraNoise(100.0, per_count, imaging.read_noise_e).with_pattern(imaging.grains.shape, rng)
        floor = float(np.mean(np.square(self._chip.read_noise_e))) / per_count**2 + 1 / 12
        self.noise = Noise(self._chip.offset_adu, 1 / per_count, floor)

    def take(self) -> FrameSet:
        frames, frame_ms = [], self._schedule.frame_ms
        for exposure_ms, lit_ms in zip(self._exposures_ms, self._lit_ms, strict=True):
            frames.append(self._chip.read(self.speckle.expose(exposure_ms) * self._light * lit_ms, self._rng))
            self.speckle.pause(self._schedule.period_ms - frame_ms if frame_ms else _READOUT_MS)
            if self._imaging.decorrelation and not frame_ms:
                self.speckle.decorrelate(self._imaging.decorrelation)
        return FrameSet(0, frames, np.arange(len(frames)))


def paper_channel(
    shape: tuple[int, int], width_um: float, flow_ul_min: float, angle: float = 0.0, dynamic: float = 1.0
) -> Phantom:
    """A channel through the centre of a static, scattering chip."""
    profile = vessels.channel(shape, (shape[1] / 2, shape[0] / 2), angle, width_um / vessels.PIXEL_UM)
    return Phantom(profile * (RATE_PER_MM_S * vessels.mean_speed_mm_s(flow_ul_min, width_um)), dynamic * (profile > 0))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_phantom(side: int, rng: np.random.Generator) -> Phantom:
    """A channel, a tree of vessels or plain tissue, under uneven light."""
    shape, kind, angle = (side, side), rng.random(), rng.uniform(0, 2 * np.pi)
    through = rng.uniform(0.2 * side, 0.8 * side, 2)
    if kind < 0.55:
        width_um = 40.0
        while any(abs(width_um / each - 1) < _WIDTH_MARGIN for each in CHANNELS):
            width_um = log_uniform(rng, 20, 150) if rng.random() < 0.6 else log_uniform(rng, 100, 700)
        through += rng.uniform(-0.3, 0.3, 2) * width_um / vessels.PIXEL_UM
        profile = vessels.channel(shape, (through[0], through[1]), angle, width_um / vessels.PIXEL_UM)
        if rng.random() < 0.25:  # a blunt profile, up to plug flow
            profile = 1.5 * (1 - (1 - profile / 1.5) ** log_uniform(rng, 1, 30))
    elif kind < 0.88:
        start = through - 0.5 * side * np.array([np.cos(angle), np.sin(angle)])
        profile, _ = vessels.paint(shape, vessels.tree((start[0], start[1]), angle, log_uniform(rng, 6, 30), rng))
    else:
        profile = np.zeros(shape, np.float32)
    inside, mean_rate = profile > 0, log_uniform(rng, 0.3 if rng.random() < 0.4 else 8, 600)
    around: Array
    if kind < 0.55 and rng.random() < 0.7:
        around, around_dynamic = np.zeros(shape, np.float32), 0.0
    else:
        level = log_uniform(rng, 0.02, 500) if kind >= 0.88 else mean_rate * log_uniform(rng, 0.004, 0.3)
        around, around_dynamic = level * _smooth_noise(side, rng.uniform(0, 0.4), rng), _dynamic_share(rng, 0.4)
    dynamic = np.where(inside, _dynamic_share(rng, 0.6), around_dynamic)
    absorbed = 1 - rng.uniform(0, 0.4) * (rng.random() < 0.4) * np.sqrt(profile / 1.5)
    return Phantom(around + mean_rate * profile, dynamic, absorbed * _smooth_noise(side, rng.uniform(0, 0.15), rng, 2))


def _dynamic_share(rng: np.random.Generator, least: float) -> float:
    return 1.0 if rng.random() < 0.3 else 1 - (1 - least) * rng.random() ** 1.5


def _smooth_noise(side: int, spread: float, rng: np.random.Generator, patches: int = 5) -> Array:
    coarse = rng.standard_normal((patches, patches), np.float32)
    return np.asarray(np.exp(spread * cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)))
