"""Batches of particle scenes, prepared exactly as the service prepares frames."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rtcontrol.analyses.particles.normalise import normalise
from rtcontrol.interfaces.arrays import Array
from rtcontrol_models.particles import verification
from rtcontrol_models.particles.network import ParticleNetwork
from rtcontrol_models.particles.scenes import Scenes, Style

_LATE_STYLES: tuple[Style, ...] = ("overlapping", "chains", "overlapping", "usual", "lobed", "unequal")


@dataclass(frozen=True)
class Targets:
    grids: Tensor
    examples: list[verification.Example]  # the verifier's targets depend on what is proposed
    seed: int

    def to(self, device: torch.device) -> "Targets":
        return replace(self, grids=self.grids.to(device))


class ParticleDataset:
    def __init__(self, network: ParticleNetwork, scenes: Scenes, curriculum_steps: int) -> None:
        self._network, self._scenes, self._steps = network, scenes, curriculum_steps

    def batch(self, rng: np.random.Generator, step: int) -> tuple[Array, Targets]:
        network = self._network
        side, count = network.batches[step % len(network.batches)]
        # Curriculum learning: hard scenes help only after the easy ones are learnt.
        styles: list[Style] = ["usual"] * 5
        styles[2] = "faint" if step >= self._steps / 4 else "usual"
        styles[4] = "touching" if step >= self._steps / 2 else "usual"
        if step >= self._steps * 5 / 6:
            styles[1] = _LATE_STYLES[step % len(_LATE_STYLES)]
            styles[3] = "rods" if step % 3 else "faint"
        scenes = [self._scenes.draw(rng, side, styles[n % 5]) for n in range(count)]
        levels, inputs = zip(*(normalise(scene.frame, network.spec) for scene in scenes), strict=True)
        grids = torch.from_numpy(np.stack([network.targets(scene) for scene in scenes]))
        examples = list(map(verification.Example, scenes, levels))
        return np.stack(inputs)[:, None], Targets(grids, examples, int(rng.integers(2**63)))

    def losses(self, outputs: Tensor, targets: Targets) -> dict[str, Tensor]:
        network = self._network
        losses = network.losses(outputs.permute(0, 1, 3, 4, 2), targets.grids)
        if network.spec.verified:
            proposed = np.nan_to_num(outputs.detach().cpu().contiguous().numpy())
            losses |= verification.losses(network.verifier, network.spec, targets.examples, proposed, targets.seed)
        return losses
