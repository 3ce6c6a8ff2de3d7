"""Patches of phantoms, prepared exactly as the service prepares frames, and the loss."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor

from rtcontrol.analyses.speckle import contrast
from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.analyses.speckle.spec import MIN_RATE, FlowSpec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol_models.speckle.phantoms import Imaging, Recorder, log_uniform, random_phantom
from rtcontrol_models.speckle.recipe import FlowRecipe

Example = Callable[[int], Array]  # a network's input, with the true rates as one more channel

_SIDE_PX, _GRAIN_SIZES = 160, 24
_STREAM = 0x666C6F77  # keeps training phantoms distinct from those of small seeds
_TYPICAL_RATE = 30.0


def example(tensor: Array, rates: Array) -> Array:
    cells = cv2.resize(rates.astype(np.float32), tensor.shape[:0:-1], interpolation=cv2.INTER_AREA)
    return np.concatenate([tensor, cells[None]], dtype=np.float16)


def simulated(recipe: FlowRecipe, spec: FlowSpec) -> Example:
    """40% of examples are sums of short frames, if the exposures allow; the rest have one frame per exposure."""
    sizes_px, frame_ms = np.geomspace(recipe.speckle_px[0], recipe.speckle_px[1], _GRAIN_SIZES), spec.exposures_ms[0]

    @cache
    def grains(size: int) -> SpeckleNoise:
        return SpeckleNoise(
            (_SIDE_PX, _SIDE_PX), sizes_px[size], np.random.default_rng([_STREAM, recipe.seed, size, 1])
        )

    @cache
    def draw(number: int) -> Array:
        rng = np.random.default_rng([_STREAM, recipe.seed, number])
        phantom, schedule = random_phantom(_SIDE_PX, rng), Schedule.cycling(spec.exposures_ms)
        if spec.as_sums() and rng.random() < 0.4:
            duty_cycle = rng.uniform(spec.least_lit_share, 1) if rng.random() < 0.3 else 1.0
            schedule = Schedule.summing(frame_ms, frame_ms / duty_cycle, spec.exposures_ms)
        imaging = Imaging(
            grains(int(rng.integers(_GRAIN_SIZES))),
            beta=rng.uniform(0.1, 1),
            electrons_per_ms=log_uniform(rng, *recipe.electrons_per_ms),
            read_noise_e=rng.uniform(1, 8),
            levelled=rng.random() < 0.2,
            decorrelation=log_uniform(rng, 0.001, 0.5) * (rng.random() < 0.1),
        )
        recorder = Recorder(phantom, imaging, schedule, rng)
        frames, noise = recorder.take(), recorder.noise
        measured = contrast.measure(frames, schedule, noise)
        return example(spec.tensor(frames, measured, noise, imaging.window_beta), phantom.rates)

    return draw


class FlowDataset:
    def __init__(self, draw: Example, count: int, side_cells: int, patches: int) -> None:
        self._draw, self._count, self._side, self._patches = draw, count, side_cells, patches

    def batch(self, rng: np.random.Generator, step: int) -> tuple[Array, Array]:
        patches = np.array([self._patch(rng) for _ in range(self._patches)])
        single = torch.from_numpy(patches).float().numpy()  # NumPy converts float16 slowly
        return single[:, :-1], single[:, -1:]

    def _patch(self, rng: np.random.Generator) -> Array:
        """As in the paper, patches favour vessels and are rotated."""
        whole, side = self._draw(int(rng.integers(self._count))), self._side
        corners = rng.integers(np.array(whole.shape[1:]) - side + 1, size=(3, 2))
        top, left = max(corners, key=lambda at: whole[-1, at[0] + side // 2, at[1] + side // 2] > 0)
        patch = np.rot90(whole[:, top : top + side, left : left + side], int(rng.integers(4)), (1, 2))
        return patch[:, ::-1] if rng.random() < 0.5 else patch

    def losses(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Gamma deviance for relative errors, and Poisson deviance for fast flow.

        Both have their minimum at the mean rate, so averages over a region are unbiased.
        """
        truth = targets + MIN_RATE
        error = truth.log() - outputs
        bounded = error.clamp(-3, 3)  # the loss is linear beyond this
        relative = bounded.exp() - 1 - bounded + (error - bounded) * (bounded.exp() - 1)
        fast = truth / _TYPICAL_RATE * ((-bounded).exp() - 1 + bounded + (error - bounded) * (1 - (-bounded).exp()))
        weight = (targets > 0) * truth.sqrt()
        found, wanted = ((weight * each).mean((1, 2, 3)) + 0.01 for each in ((-bounded).exp(), 1))
        return {"relative": relative.mean(), "fast": fast.mean(), "level": (found / wanted).log().square().mean()}
