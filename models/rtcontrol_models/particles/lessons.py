"""Batches of particle scenes, prepared exactly as the service prepares frames."""

import numpy as np
from torch import Tensor

from rtcontrol.analysis.particles.normalise import normalise
from rtcontrol.interfaces.arrays import Array
from rtcontrol_models.particles.network import ParticleNetwork
from rtcontrol_models.particles.scenes import Scenes


class ParticleLessons:
    def __init__(self, network: ParticleNetwork, scenes: Scenes) -> None:
        self._network, self._scenes = network, scenes

    def batch(self, rng: np.random.Generator, step: int) -> tuple[Array, Array]:
        network = self._network
        side, count = network.batches[step % len(network.batches)]
        scenes = [self._scenes.draw(rng, side) for _ in range(count)]
        inputs = [normalise(scene.frame, network.spec.binning, network.spec.multiple).tensor for scene in scenes]
        targets = [network.targets(scene.labels, scene.shapes, side) for scene in scenes]
        return np.stack(inputs)[:, None], np.stack(targets)

    def losses(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return self._network.losses(outputs.permute(0, 1, 3, 4, 2), targets)
