"""Batches of crops from simulated clips, and the loss on them."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.diffusion_clips import FIELD_PX, Clip, channel_flow
from rtcontrol_models.diffusion.recipe import DiffusionRecipe

_NOISY_SHARE, _MAX_BACKGROUND = 0.4, 110.0


def random_clip(recipe: DiffusionRecipe, rng: np.random.Generator, side_px: int, frames: int) -> Clip:
    noisy = recipe.noise > 0 and rng.random() < _NOISY_SHARE
    # The square root favours strong noise, which is the hardest to learn.
    noise = (_MAX_BACKGROUND * rng.random() ** 2, recipe.noise * rng.random() ** 0.5) if noisy else (0.0, 0.0)
    return Clip(
        rng.uniform(recipe.diffusion_px2[0], recipe.diffusion_px2[1]),
        str(rng.choice(recipe.shapes)),
        str(rng.choice(recipe.flows)),
        rng.uniform(0, recipe.fastest_px),
        rng.uniform(0, 2 * np.pi),
        float(np.exp(rng.uniform(*np.log(recipe.particles)))),
        (side_px, side_px),
        frames,
        noise,
        rng.uniform(150, 280),
        round(4 * rng.uniform(recipe.diameter_px[0], recipe.diameter_px[1])) / 4,
    )


class DiffusionDataset:
    def __init__(self, recipe: DiffusionRecipe) -> None:
        self._recipe, self._spec = recipe, recipe.spec()

    def stack(self, rng: np.random.Generator) -> tuple[Clip, Array]:
        """Simulate a random region of a full field in the channel."""
        recipe = self._recipe
        side = recipe.crop_px * recipe.crops_across
        clip = random_clip(recipe, rng, side, recipe.stack)
        clip = replace(clip, diameter_px=6.0) if clip.shape == "defocused" else clip
        field = max(side, FIELD_PX)
        x, y = field / 2 - rng.uniform(0, field - side, 2)
        return clip, clip.film(rng, channel_flow(clip.flow, clip.speed_px, clip.angle, (x, y), field))

    def batch(self, rng: np.random.Generator, step: int) -> tuple[Array, Array]:
        """Targets are (clips, crops, 3): D, the crop's weight in its clip, and the weight of the per-crop loss."""
        inputs, targets = [], []
        crop_weight = max(0.02, 1 - 2.5 * step / self._recipe.steps)
        for _ in range(self._recipe.batch):
            clip, frames = self.stack(rng)
            crops, weights = self._spec.crops(list(frames))
            inputs += [np.rot90(crop[..., :: rng.choice([1, -1])], int(rng.integers(4)), (1, 2)) for crop in crops]
            shares = weights / max(weights.sum(), 1e-30)
            targets.append(np.column_stack(np.broadcast_arrays(clip.diffusion_px2, shares, crop_weight)))
        return np.stack(inputs), np.stack(targets).astype(np.float32)

    def losses(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Shift to a per-clip loss. The per-crop loss trains fastest, but biases even the mean to mid-range."""
        truth, shares, crop_weight = targets.unbind(-1)
        errors = (outputs.view(truth.shape) - truth) / truth.sqrt()
        power = 2 if self._recipe.loss == "l2" else 1
        return {
            "crops": (crop_weight * shares * errors.abs() ** power).sum(1).mean(),
            "clips": ((shares * errors).sum(1).abs() ** power).mean(),
        }
