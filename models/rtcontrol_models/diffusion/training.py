"""Train a DPD model and export it to ONNX."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rtcontrol.analyses.diffusion.spec import TASK
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.model_card import ModelCard
from rtcontrol.physics.diffusion_clips import FIELD_PX, PX2_PER_UM2_S
from rtcontrol.storage.images import write_png
from rtcontrol_models import trainer
from rtcontrol_models.diffusion.dataset import DiffusionDataset, random_clip
from rtcontrol_models.diffusion.network import Dpd
from rtcontrol_models.diffusion.recipe import DiffusionRecipe
from rtcontrol_models.recipe import validate_recipe
from rtcontrol_models.tasks import VALIDATION_SEED, Report

_VALIDATION_FRAMES = 20


class DiffusionTraining:
    def __init__(self, recipe: DiffusionRecipe) -> None:
        self.recipe, self.spec, self.dataset = recipe, recipe.spec(), DiffusionDataset(recipe)
        torch.manual_seed(recipe.seed)
        channels, typical = 1 if self.spec.averaged else recipe.stack, sum(recipe.diffusion_px2) / 2
        self.network = Dpd(channels, recipe.blocks, recipe.width, recipe.kernel, recipe.stride, typical)

    def preview(self, path: Path) -> None:
        """Save 12 stacks, each with its first, middle and last frame in blue, green and red."""
        rng = np.random.default_rng(self.recipe.seed)
        stacks = [self.dataset.stack(rng)[1][[0, self.recipe.stack // 2, -1], :384, :384] for _ in range(12)]
        tiles = [(255 * np.sqrt(np.dstack(list(stack)) / 255)).astype(np.uint8) for stack in stacks]
        write_png(path, np.vstack([np.hstack(tiles[start : start + 4]) for start in range(0, 12, 4)]))

    def run(self, output: Path, report: Report) -> float:
        card = ModelCard(TASK, asdict(self.spec), asdict(self.recipe))
        sample = self.dataset.batch(np.random.default_rng(0), 0)[0][:1]
        return trainer.fit_and_export(self.network, self.dataset, card, sample, output, report)

    def errors(self, model: Path) -> Array:
        """Errors of D on whole fields, in µm²/s at the scale of the paper's data sets."""
        run, errors = Model(str(model), TASK, "cpu").run, []
        for number in range(self.recipe.validation_clips):
            rng = np.random.default_rng([VALIDATION_SEED, number])
            clip = random_clip(self.recipe, rng, FIELD_PX, max(_VALIDATION_FRAMES, self.recipe.stack))
            errors.append(self.spec.predict(run, list(clip.film(rng))) - clip.diffusion_px2)
        return np.asarray(np.divide(errors, PX2_PER_UM2_S))


def from_recipe(table: dict[str, Any], path: Path) -> DiffusionTraining:
    return DiffusionTraining(validate_recipe(DiffusionRecipe, table, f"{path}: "))
