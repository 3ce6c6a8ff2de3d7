"""The paper's test clips, and the score of an estimator on them."""

import contextlib
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rtcontrol.analyses.diffusion.diffusometer import Scale
from rtcontrol.analyses.diffusion.dpd import Network
from rtcontrol.analyses.diffusion.errors import UnmeasurableError
from rtcontrol.analyses.diffusion.measurement import measure_clip
from rtcontrol.inference.session import Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.diffusion_clips import FIELD_PX, FLOWS, FPS, PX2_PER_UM2_S, Clip
from rtcontrol.physics.diffusion_optics import PIXEL_UM

MIN_UM2_S, MAX_UM2_S, MAX_SPEED_PX = 0.3, 3.0, 5.0
SCALE = Scale(PIXEL_UM, FPS)

Estimator = Callable[[Array], tuple[float, float]]  # from frames to D and its standard error in µm²/s, or NaN


def clips(shape: str, count: int, seed: int, **others: Any) -> Iterator[tuple[Clip, Array]]:
    """Cycle through the flows, with random direction and speed. For each flow, D covers its range evenly."""
    for number in range(count):
        rng = np.random.default_rng([seed, zlib.crc32(repr((shape, others)).encode()), number])
        share = (number // len(FLOWS) + rng.random()) / math.ceil(count / len(FLOWS))
        diffusion_px2 = PX2_PER_UM2_S * (MIN_UM2_S + share * (MAX_UM2_S - MIN_UM2_S))
        flow, speed_px, angle = FLOWS[number % len(FLOWS)], rng.uniform(0, MAX_SPEED_PX), rng.uniform(0, 2 * np.pi)
        clip = Clip(diffusion_px2, shape, flow, speed_px, angle, **others)
        yield clip, clip.film(rng)


def estimator(model: str | None, provider: Provider = "cpu") -> Estimator:
    """The estimator of `rtcontrol diffusion`. None gives the spectral one."""
    network = Network(model, provider, (FIELD_PX, FIELD_PX)) if model else None

    def estimate(frames: Array) -> tuple[float, float]:
        with contextlib.suppress(UnmeasurableError):
            found = measure_clip(frames, SCALE, network)
            return found.diffusion_um2_s, found.stderr_um2_s
        return math.nan, math.nan

    return estimate


@dataclass
class Score:
    rows: list[tuple[float, float, float]] = field(default_factory=list)  # the truth, the estimate, its standard error

    def add(self, clip: Clip, found: tuple[float, float]) -> None:
        self.rows.append((clip.diffusion_px2 / PX2_PER_UM2_S, *found))

    def answered(self) -> Array:
        return np.array([row for row in self.rows if not math.isnan(row[1])]).reshape(-1, 3).T

    def __str__(self) -> str:
        """The mean absolute error, the coverage of the 95% interval, and the number of refused clips."""
        truths, estimates, errors = self.answered()
        if not len(truths):
            return "all refused"
        deviations, refused = np.abs(estimates - truths), len(self.rows) - len(truths)
        covered = "" if np.isnan(errors).all() else f" / {np.mean(deviations < 1.96 * errors):.0%}"
        return f"{deviations.mean():.3f}{covered}" + (f", {refused} refused" if refused else "")
