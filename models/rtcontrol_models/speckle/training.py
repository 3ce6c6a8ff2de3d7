"""Train a flow model and export it to ONNX."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from rtcontrol.analyses.speckle.spec import MIN_RATE, TASK, FlowSpec
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import ModelCard
from rtcontrol.physics.speckle.model import RATE_PER_MM_S
from rtcontrol.storage.images import write_png
from rtcontrol_models import exporter, trainer
from rtcontrol_models.layers import fold_norms
from rtcontrol_models.speckle import dataset, measured
from rtcontrol_models.speckle.networks import Msr, Res3D, UNet
from rtcontrol_models.speckle.recipe import FlowRecipe, MeasuredPhantom, flow_recipe
from rtcontrol_models.tasks import Report

_FREEZE_NORMS_AT = 0.5  # of the steps; then batch norms are frozen, since small-batch statistics shift the output


class FlowTraining:
    def __init__(self, recipe: FlowRecipe, phantoms: list[MeasuredPhantom], folder: Path) -> None:
        self.recipe, count, own = recipe, len(recipe.exposures_ms), recipe.network == "swift"
        torch.manual_seed(recipe.seed)
        published = Res3D if recipe.network == "res3d" else Msr
        self.network = network = UNet(count) if own else published(count, recipe.blocks)
        self.spec = FlowSpec(
            list(recipe.exposures_ms),
            network.cell_px,
            network.reach_cells,
            least_lit_share=0.15 if own and not phantoms else 0.9,
            mm_s_per_rate=1 / RATE_PER_MM_S if phantoms else None,
        )
        self._draw, self._count = dataset.simulated(recipe, self.spec), recipe.phantoms
        if phantoms:
            own_examples = [
                each for one in phantoms for each in measured.examples(one, folder, self.spec, recipe.patch_px)
            ]
            self._draw, self._count = own_examples.__getitem__, len(own_examples)
        if recipe.start_from != "scratch":
            beside = folder / recipe.start_from
            model = Model(str(beside if beside.is_file() else recipe.start_from), TASK, "cpu")
            before = model.card.recipe
            same = (before["network"], before["blocks"]) == (recipe.network, recipe.blocks)
            if not same or len(before["exposures_ms"]) != count:
                raise InputError(f"start_from: {model.path.name} has another network, or other blocks or exposures.")
            fold_norms(network)
            network.load_state_dict(exporter.read_weights(model.path))

    def preview(self, path: Path) -> None:
        """Save the first input channel of twelve phantoms, each above its true flow."""
        tiles = []
        for number in range(12):
            example = self._draw(number % self._count).astype(np.float32)
            pair = np.vstack([0.4 * (example[0] + 1), np.log(example[-1] / MIN_RATE + 1) / 10])
            grey = (255 * cv2.resize(pair, (160, 320), interpolation=cv2.INTER_NEAREST).clip(0, 1)).astype(np.uint8)
            tiles.append(cv2.applyColorMap(grey, cv2.COLORMAP_INFERNO))
        write_png(path, np.vstack([np.hstack(tiles[:6]), np.hstack(tiles[6:])]))

    def run(self, output: Path, report: Report) -> float:
        def after_step(done: int, losses: dict[str, float]) -> None:
            self.network.train(done < _FREEZE_NORMS_AT * self.recipe.steps)
            report(done, losses)

        cells = self.recipe.patch_px // self.spec.cell_px
        patches = dataset.FlowDataset(self._draw, self._count, cells, self.recipe.batch)
        card = ModelCard(TASK, asdict(self.spec), asdict(self.recipe))
        sample = self._draw(0)[None, :-1, :cells, :cells].astype(np.float32)
        return trainer.fit_and_export(self.network, patches, card, sample, output, after_step)


def from_recipe(table: dict[str, Any], path: Path) -> FlowTraining:
    return FlowTraining(*flow_recipe(table, path), path.parent)
