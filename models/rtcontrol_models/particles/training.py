"""From a recipe to a particle detector in an ONNX file."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rtcontrol.analysis.particles import overlay, spec
from rtcontrol.analysis.particles.normalise import normalise
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import ModelCard
from rtcontrol.physics import profiles as p
from rtcontrol.storage.images import write_png
from rtcontrol_models import exporter, trainer
from rtcontrol_models.layers import fold_norms
from rtcontrol_models.particles.finegrid import FineGrid
from rtcontrol_models.particles.lessons import ParticleLessons
from rtcontrol_models.particles.network import ParticleNetwork
from rtcontrol_models.particles.recipe import Recipe, particle_recipe
from rtcontrol_models.particles.sources import scenes_for
from rtcontrol_models.particles.tinyyolo import TinyYolo
from rtcontrol_models.tasks import Report

_NETWORKS = {"finegrid": FineGrid, "tinyyolov2": TinyYolo}
_RATE_FROM_SCRATCH, _RATE_FROM_A_MODEL = 5e-3, 1e-3


class Training:
    def __init__(self, recipe: Recipe, folder: Path) -> None:
        if recipe.start_from is None:
            fits = recipe.network == "finegrid" and recipe.width == 1
            recipe = replace(recipe, start_from="particles" if fits else "scratch")
        self.recipe = recipe
        self.scenes = scenes_for(recipe, folder)
        torch.manual_seed(recipe.seed)
        self.network: ParticleNetwork = _NETWORKS[recipe.network](self.scenes.classes, recipe.width)
        if recipe.start_from != "scratch":
            beside = folder / str(recipe.start_from)
            self._start_from(Model(str(beside if beside.is_file() else recipe.start_from), spec.TASK, "cpu"))

    def _start_from(self, model: Model) -> None:
        if (model.card.recipe["network"], model.card.recipe["width"]) != (self.recipe.network, self.recipe.width):
            raise InputError(f"start_from: {model.path.name} has another network or width than the recipe.")
        fold_norms(self.network)
        weights, fresh = exporter.read_weights(model.path), self.network.state_dict()
        known = spec.DetectorSpec.of(model.card, model.path.name).classes
        # The head keeps its rows for position, size and angle, and for each class that it knew.
        anchors = len(weights["head.bias"]) // (self.network.first_class + len(known))
        rows = {row: row for row in range(self.network.first_class)}
        for new, each in enumerate(self.scenes.classes):
            for old, other in enumerate(known):
                if (each.profile or each.name) == (other.profile or other.name):
                    rows[self.network.first_class + new] = self.network.first_class + old
        for name in ("head.weight", "head.bias"):
            source, target = (
                torch.unflatten(weights.pop(name), 0, (anchors, -1)),
                torch.unflatten(fresh[name], 0, (anchors, -1)),
            )
            target[:, list(rows)] = source[:, list(rows.values())]
        self.network.load_state_dict({**fresh, **weights})

    def preview(self, path: Path) -> None:
        """Save 24 scenes with their labels."""
        rng, tiles = np.random.default_rng(self.recipe.seed), []
        symmetry = np.array([each.symmetry for each in self.scenes.classes])
        for _ in range(24):
            frame, labels, shapes = self.scenes.draw(rng, 192)
            tiles.append(overlay.to_picture(frame, overlay.display_range(normalise(frame, 2, 1).image)))
            angles = np.where(symmetry[labels] > 0, shapes[:, p.ANGLE], np.nan)
            overlay.mark(tiles[-1], labels, shapes[:, :2], shapes[:, p.RADIUS], angles)
        sheet = np.vstack([np.hstack(tiles[start : start + 6]) for start in range(0, 24, 6)])
        write_png(path, overlay.with_legend(sheet, [each.name for each in self.scenes.classes]))

    def run(self, output: Path, report: Report) -> float:
        recipe, checkpoint = self.recipe, output.with_suffix(".checkpoint")
        trainer.fit(
            self.network,
            ParticleLessons(self.network, self.scenes),
            steps=recipe.steps,
            rate=recipe.learning_rate or (_RATE_FROM_SCRATCH if recipe.start_from == "scratch" else _RATE_FROM_A_MODEL),
            seed=recipe.seed,
            checkpoint=checkpoint,
            identity=json.dumps([asdict(recipe), *map(asdict, self.scenes.classes)]),
            report=report,
        )
        difference = self.export(output)
        checkpoint.unlink()
        return difference

    def export(self, output: Path) -> float:
        """Write the network as it is now, checked on a frame of another shape than it was traced with."""
        layout = self.network.spec
        frame = self.scenes.draw(np.random.default_rng(0), 416).frame[:352]
        sample = normalise(frame, layout.binning, layout.multiple).tensor[None, None]
        return exporter.export(self.network, ModelCard(spec.TASK, asdict(layout), asdict(self.recipe)), sample, output)


def from_recipe(table: dict[str, Any], path: Path) -> Training:
    return Training(*particle_recipe(table, path))
