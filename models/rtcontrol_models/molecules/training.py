"""Train a molecule model and export it to ONNX."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rtcontrol.analyses.molecules.prepare import prepare
from rtcontrol.analyses.molecules.spec import TASK, LocaliserSpec
from rtcontrol.analyses.particles import overlay
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import ModelCard
from rtcontrol.physics.psf.kinds import Psf
from rtcontrol.storage.display import display_range, to_picture
from rtcontrol.storage.images import write_png
from rtcontrol_models import exporter, trainer
from rtcontrol_models.layers import fold_norms
from rtcontrol_models.molecules.dataset import MoleculeDataset
from rtcontrol_models.molecules.deeploc import DeepLoc
from rtcontrol_models.molecules.recipe import MoleculeRecipe, molecule_recipe
from rtcontrol_models.molecules.scenes import MoleculeScenes
from rtcontrol_models.molecules.swift import Swift
from rtcontrol_models.tasks import Report


class MoleculeTraining:
    def __init__(self, recipe: MoleculeRecipe, psf: Psf, folder: Path) -> None:
        self.recipe, self.scenes = recipe, MoleculeScenes(psf, recipe)
        torch.manual_seed(recipe.seed)
        self.network: Swift | DeepLoc = (Swift if recipe.network == "swift" else DeepLoc)(recipe.filters)
        self.spec = LocaliserSpec(psf, self.network.cell_px, self.network.state_channels)
        if recipe.start_from != "scratch":
            beside = folder / recipe.start_from
            model = Model(str(beside if beside.is_file() else recipe.start_from), TASK, "cpu")
            if (model.card.recipe["network"], model.card.recipe["filters"]) != (recipe.network, recipe.filters):
                raise InputError(f"start_from: {model.path.name} has another network or other filters than the recipe.")
            fold_norms(self.network)
            self.network.for_export().load_state_dict(exporter.read_weights(model.path))

    def preview(self, path: Path) -> None:
        """Save 24 scenes with their molecules marked."""
        rng, tiles = np.random.default_rng(self.recipe.seed), []
        for _ in range(24):
            _, (frame,), _, (molecules,), _ = self.scenes.draw(rng, 64, 1)
            tiles.append(to_picture(frame, display_range(frame), 3))
            count = len(molecules)
            overlay.mark(tiles[-1], np.ones(count, int), molecules[:, :2], np.zeros(count), np.full(count, np.nan), 3)
        write_png(path, np.vstack([np.hstack(tiles[start : start + 6]) for start in range(0, 24, 6)]))

    def run(self, output: Path, report: Report) -> float:
        recipe, checkpoint = self.recipe, output.with_suffix(".checkpoint")
        trainer.fit(
            self.network,
            MoleculeDataset(self.network, self.spec, self.scenes, recipe.side_px, recipe.batch),
            steps=recipe.steps,
            rate=recipe.learning_rate,
            seed=recipe.seed,
            checkpoint=checkpoint,
            identity=json.dumps([asdict(recipe), self.spec.to_dict()]),
            report=report,
        )
        difference = self.export(output)
        checkpoint.unlink()
        return difference

    def export(self, output: Path) -> float:
        place, (frame,), *_ = self.scenes.draw(np.random.default_rng(0), 96, 1)
        tensor = prepare(frame[:80], self.spec, place=place).tensor
        sample = np.concatenate([tensor, *[tensor[:1]] * 2 * self.spec.filters])[None]
        card = ModelCard(TASK, self.spec.to_dict(), asdict(self.recipe))
        return exporter.export(self.network.for_export(), card, sample, output)


def from_recipe(table: dict[str, Any], path: Path) -> MoleculeTraining:
    return MoleculeTraining(*molecule_recipe(table, path), path.parent)
