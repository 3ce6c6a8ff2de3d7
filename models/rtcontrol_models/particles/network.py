"""Labels, and class and angle losses, shared by the two particle networks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rtcontrol.analyses.particles import spec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles.scenes import Scene
from rtcontrol_models.particles.verifier import Verifier

# A target has the channels of a prediction, with the class's index in place of its logits.
TARGET_CHANNELS = spec.FIRST_CLASS + 1


class ParticleNetwork(nn.Module, ABC):
    """`forward` gives predictions in the layout of `spec`."""

    spec: spec.DetectorSpec
    class_head: tuple[str, int]  # the class layer's name, and the row of the first class in each anchor
    verifier: Verifier  # if the spec says that there is one
    batches: tuple[tuple[int, int], ...]  # training cycles through these (scene side in pixels, scenes)

    @abstractmethod
    def targets(self, scene: Scene) -> Array:
        """(anchors, cell rows, cell columns, channels) for one scene."""

    @abstractmethod
    def losses(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """A batch's loss terms, which are summed. Both arguments have channels last."""


def particle_rows(classes: Sequence[spec.ParticleClass], labels: Array, shapes: Array) -> Array:
    """Targets (n, TARGET_CHANNELS), without the score and the offset."""
    rows = np.zeros((len(labels), TARGET_CHANNELS), np.float32)
    rows[:, spec.LOG_SIZES] = np.log(shapes[:, [p.RADIUS, p.MINOR, p.BLUR]])
    symmetry, angle = np.array([each.symmetry for each in classes])[labels], shapes[:, p.ANGLE]
    # A sine and a cosine have no jump at ±π. The pair that does not apply stays zero.
    pairs = [wave(turns * angle) * (symmetry == turns) for turns in (1, 2) for wave in (np.cos, np.sin)]
    rows[:, spec.HEADING] = np.column_stack(pairs)
    rows[:, spec.FIRST_CLASS] = labels
    return rows


def class_and_angle_losses(predicted: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The class loss and the angle loss, each (n,), for n cells that hold a particle."""
    labels = wanted[:, spec.FIRST_CLASS].long()
    wrong_class = functional.cross_entropy(predicted[:, spec.FIRST_CLASS :], labels, reduction="none")
    heading = wanted[:, spec.HEADING].reshape(-1, 2, 2)
    applies = heading.square().sum(dim=2, keepdim=True)
    error = (predicted[:, spec.HEADING].reshape(-1, 2, 2) - heading).square() * applies
    return wrong_class, torch.sum(error, dim=(1, 2))
