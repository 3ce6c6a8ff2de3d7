"""Train a particle detector and export it to ONNX."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from rtcontrol.analyses.particles import context, overlay, rays, spec
from rtcontrol.analyses.particles.normalise import measure_levels, normalise
from rtcontrol.analyses.particles.search import Search
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import ModelCard
from rtcontrol.physics import profiles as p
from rtcontrol.storage.display import display_range, to_picture
from rtcontrol.storage.images import write_png
from rtcontrol_models import exporter, trainer
from rtcontrol_models.layers import fold_norms
from rtcontrol_models.particles import review
from rtcontrol_models.particles.dataset import ParticleDataset
from rtcontrol_models.particles.finegrid import FineGrid
from rtcontrol_models.particles.network import ParticleNetwork
from rtcontrol_models.particles.recipe import Recipe, particle_recipe
from rtcontrol_models.particles.sources import scenes_for
from rtcontrol_models.particles.tinyyolo import TinyYolo
from rtcontrol_models.tasks import Report

_NETWORKS = {"finegrid": FineGrid, "tinyyolov2": TinyYolo}
_RATE_FROM_SCRATCH, _RATE_FROM_A_MODEL = 5e-3, 1e-3
_WIDER, _RATE_AFTER_PRUNING = 1.3, 0.6
_REVIEW_STREAM = 0x72657669  # keeps the reviewer's training scenes distinct from those of small seeds


class Training:
    def __init__(self, recipe: Recipe, folder: Path) -> None:
        if recipe.start_from is None:
            fits = recipe.network == "finegrid" and recipe.width == 1
            recipe = replace(recipe, start_from="particles" if fits else "scratch")
        self.recipe = recipe
        self._rate = recipe.learning_rate or (
            _RATE_FROM_SCRATCH if recipe.start_from == "scratch" else _RATE_FROM_A_MODEL
        )
        self.scenes = scenes_for(recipe, folder)
        torch.manual_seed(recipe.seed)
        self.network: ParticleNetwork = _NETWORKS[recipe.network](self.scenes.classes, recipe.width)
        self.network.spec = replace(self.network.spec, both_contrasts=recipe.both_contrasts, any_scale=recipe.any_scale)
        self.reviewer = review.Reviewer()
        if recipe.start_from != "scratch":
            beside = folder / str(recipe.start_from)
            self._start_from(Model(str(beside if beside.is_file() else recipe.start_from), spec.TASK, "cpu"))

    def _start_from(self, model: Model) -> None:
        if (model.card.recipe["network"], model.card.recipe["width"]) != (self.recipe.network, self.recipe.width):
            raise InputError(f"start_from: {model.path.name} has another network or width than the recipe.")
        layout = spec.DetectorSpec.of(model.card, model.path.name)
        if layout.verified != self.network.spec.verified:
            raise InputError(
                f"start_from: {model.path.name} has the network of release 0.2, which still tracks but cannot be "
                "trained further. Leave start_from out, to start from the shipped detector."
            )
        fold_norms(self.network)
        weights, fresh = exporter.read_weights(model.path), self.network.state_dict()
        known, (head, first_class) = layout.classes, self.network.class_head
        # The head keeps its rows for position, size and angle, and for each class that it knew.
        anchors = len(weights[f"{head}.bias"]) // (first_class + len(known))
        rows = {row: row for row in range(first_class)}
        for new, each in enumerate(self.scenes.classes):
            for old, other in enumerate(known):
                if (each.profile or each.name) == (other.profile or other.name):
                    rows[first_class + new] = first_class + old
        for name in (f"{head}.weight", f"{head}.bias"):
            source, target = (
                torch.unflatten(weights.pop(name), 0, (anchors, -1)),
                torch.unflatten(fresh[name], 0, (anchors, -1)),
            )
            target[:, list(rows)] = source[:, list(rows.values())]
        if layout.verified:
            self.reviewer.load_state_dict(
                {name: weights.pop(f"{spec.REVIEWER}.{name}") for name in self.reviewer.state_dict()}
            )
        self.network.load_state_dict({**fresh, **weights})

    def preview(self, path: Path) -> None:
        """Save 24 scenes with their labels."""
        rng, tiles = np.random.default_rng(self.recipe.seed), []
        symmetry = np.array([each.symmetry for each in self.scenes.classes])
        for _ in range(24):
            scene = self.scenes.draw(rng, 192)
            frame, labels, shapes = scene.frame, scene.labels[~scene.optional_rows], scene.shapes[~scene.optional_rows]
            tiles.append(to_picture(frame, display_range(measure_levels(frame).image)))
            angles = np.where(symmetry[labels] > 0, shapes[:, p.ANGLE], np.nan)
            overlay.mark(tiles[-1], labels, shapes[:, :2], shapes[:, p.RADIUS], angles)
        sheet = np.vstack([np.hstack(tiles[start : start + 6]) for start in range(0, 24, 6)])
        write_png(path, overlay.with_legend(sheet, [each.name for each in self.scenes.classes]))

    def run(self, output: Path, report: Report) -> float:
        recipe, checkpoints = (
            self.recipe,
            [output.with_suffix(suffix) for suffix in (".checkpoint", ".wide.checkpoint")],
        )
        if recipe.wide_steps:
            wide = _NETWORKS[recipe.network](self.scenes.classes, _WIDER * recipe.width)
            wide.spec = self.network.spec
            self._fit(wide, recipe.wide_steps, recipe.wide_steps, checkpoints[1], report)
            # Each layer keeps its first channels.
            weights, shapes = wide.state_dict(), {name: each.shape for name, each in self.network.state_dict().items()}
            self.network.load_state_dict({name: weights[name][tuple(map(slice, shapes[name]))] for name in shapes})
        self._fit(self.network, recipe.steps, 0 if recipe.wide_steps else recipe.steps, checkpoints[0], report)
        if self.network.spec.verified:
            self.train_reviewer()
        difference = self.export(output)
        for checkpoint in checkpoints:
            checkpoint.unlink(missing_ok=True)
        return difference

    def _fit(
        self, network: ParticleNetwork, steps: int, curriculum_steps: int, checkpoint: Path, report: Report
    ) -> None:
        trainer.fit(
            network,
            ParticleDataset(network, self.scenes, curriculum_steps),
            steps=steps,
            rate=self._rate if curriculum_steps else _RATE_AFTER_PRUNING * self._rate,
            seed=self.recipe.seed + (not curriculum_steps),
            checkpoint=checkpoint,
            identity=json.dumps([asdict(self.recipe), *map(asdict, self.scenes.classes)]),
            report=report,
        )

    def train_reviewer(self) -> None:
        """Train on the other two networks' outputs, with one scene per three training steps."""
        with TemporaryDirectory() as folder:
            self.export(path := Path(folder) / "unreviewed.onnx")
            search = Search(Model(str(path), spec.TASK, "cpu"), self.network.spec)
        rng = np.random.default_rng([_REVIEW_STREAM, self.recipe.seed])
        features, real, costs = review.examples(search, self.scenes, 1 + self.recipe.steps // 3, rng)
        review.fit(self.reviewer, features, real, costs, self._rate, rng)

    def export(self, output: Path) -> float:
        """Export the network, and check it on a frame of a different shape than it was traced with."""
        layout = self.network.spec
        frame = self.scenes.draw(np.random.default_rng(0), 416).frame[:352]
        levels, tensor = normalise(frame, layout)
        card, companions = ModelCard(spec.TASK, asdict(layout), asdict(self.recipe)), []
        if layout.verified:
            shapes = p.round_shapes(np.linspace(0, 350, 20).reshape(10, 2), np.geomspace(2, 30, 10))
            samples = rays.sample(levels.image, shapes, np.ones(10), True)[0]
            features = np.random.default_rng(0).random((context.CHANNELS, 10, 1 + context.NEIGHBOURS), np.float32)
            companions.append(exporter.Companion(spec.VERIFIER, self.network.verifier, samples))
            companions.append(exporter.Companion(spec.REVIEWER, self.reviewer, features))
        return exporter.export(self.network, card, tensor[None, None], output, companions)


def from_recipe(table: dict[str, Any], path: Path) -> Training:
    return Training(*particle_recipe(table, path))
