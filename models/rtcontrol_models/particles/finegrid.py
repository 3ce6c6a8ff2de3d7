"""The default detector: a small network with one particle to each 8 px cell, shaped for a CPU.

Channel counts are multiples of 16, nothing runs at full resolution, and the context that large
particles need comes from cheap depthwise convolutions on a 16 px grid.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rtcontrol.analysis.particles import spec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled
from rtcontrol_models.layers import Block
from rtcontrol_models.particles.network import TARGET_CHANNELS, ParticleNetwork, class_and_angle_losses, particle_rows

_CELL_PX = 8
_NEAR = 0.5  # the target score of a cell that a particle's centre only just misses


class _Residual(nn.Module):
    """In this order, ONNX Runtime fuses both activations and the sum into the convolutions."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.around = Block(channels, channels, kernel, groups=channels)
        self.across = Block(channels, channels, 1, slope=1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.across(self.around(x)))


class FineGrid(ParticleNetwork):
    first_class = spec.FIRST_CLASS
    batches = ((128, 24), (192, 11), (256, 6))

    def __init__(self, classes: Sequence[spec.ParticleClass], width: float) -> None:
        super().__init__()
        self.spec = spec.DetectorSpec(
            tuple(classes), binning=2, multiple=8, cell_px=_CELL_PX, threshold=0.5, overlap=0.45, refine=True
        )
        stem, fine, coarse = (16 * max(1, round(units * width)) for units in (1, 2, 4))
        self.fine = nn.Sequential(Block(1, stem, 4, stride=2), Block(stem, fine, 3, stride=2))
        self.down = Block(fine, coarse, 2, stride=2)
        self.context = nn.Sequential(*(_Residual(coarse, kernel) for kernel in (3, 5, 3)))
        self.up = nn.Sequential(Block(coarse, fine, 1, slope=1), nn.Upsample(scale_factor=2, mode="bilinear"))
        self.detail = _Residual(fine, 3)
        self.mix = nn.Sequential(Block(fine, fine, 3, groups=fine, slope=1), Block(fine, coarse, 1))
        self.head = nn.Conv2d(coarse, spec.FIRST_CLASS + len(classes), 1)
        assert self.head.bias is not None
        with torch.no_grad():
            self.head.weight *= 0.1
            self.head.bias[spec.SCORE] = -4.0
            self.head.bias[spec.LOG_SIZES] = torch.tensor([2.0, 1.8, 0.6])

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        merged = torch.relu(fine + self.up(self.context(self.down(fine))))
        predictions: Tensor = self.head(self.mix(self.detail(merged)))
        return predictions.unsqueeze(1)

    def targets(self, labels: Array, shapes: Array, side: int) -> Array:
        targets = np.zeros((1, side // _CELL_PX, side // _CELL_PX, TARGET_CHANNELS), np.float32)
        _assign(targets[0], particle_rows(self.spec.classes, labels, shapes), shapes)
        return targets

    def losses(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        score = targets[..., spec.SCORE]
        count = score.numel() / 40  # a fixed scale, so that an empty batch weighs no more than a full one
        found = functional.binary_cross_entropy_with_logits(
            predictions[..., spec.SCORE], score, weight=(score != _NEAR).float(), reduction="sum"
        )
        predicted, wanted = predictions[score > 0], targets[score > 0]
        weight = wanted[:, spec.SCORE] / count
        error = functional.smooth_l1_loss(predicted[:, : spec.FIRST_CLASS], wanted[:, :-1], beta=0.04, reduction="none")
        wrong_class, wrong_angle = class_and_angle_losses(predicted, wanted)
        return {
            "score": 1.5 * found / count,
            "position": 1.5 * weight @ error[:, spec.OFFSET].sum(dim=1),
            "size": 0.6 * weight @ error[:, spec.LOG_SIZES].sum(dim=1),
            "class": 0.5 * weight @ wrong_class,
            "angle": 0.5 * weight @ wrong_angle,
        }


@compiled
def _assign(targets: Array, rows: Array, shapes: Array) -> None:
    """Give each cell its nearest particle.

    A cell that a centre only just misses learns the particle's shape but is not judged on its
    score. Otherwise a particle on a border would split its confidence between two cells.
    """
    cells = len(targets)
    nearest = np.full((cells, cells), np.inf)
    for n in range(len(shapes)):
        x, y = (shapes[n, p.X] + 0.5) / _CELL_PX - 0.5, (shapes[n, p.Y] + 0.5) / _CELL_PX - 0.5
        margin = min(max(0.22 * shapes[n, p.RADIUS], 1.75), 4.0) / _CELL_PX
        for row in range(max(0, round(y) - 1), min(cells, round(y) + 2)):
            for column in range(max(0, round(x) - 1), min(cells, round(x) + 2)):
                distance = max(abs(x - column), abs(y - row))
                if distance < min(0.5 + margin, nearest[row, column]):
                    nearest[row, column] = distance
                    for channel in range(TARGET_CHANNELS):
                        targets[row, column, channel] = rows[n, channel]
                    targets[row, column, 0] = 1.0 if distance <= 0.5 else _NEAR
                    targets[row, column, 1], targets[row, column, 2] = x - column, y - row
