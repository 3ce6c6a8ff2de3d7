"""The default detector: a small network that proposes a particle for each 4 px cell, and a verifier.

It is shaped for a CPU. Channel counts are multiples of 16, nothing runs at full resolution, and the context that
large particles need comes from cheap depthwise convolutions on a 16 px grid.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rtcontrol.analyses.particles import spec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled
from rtcontrol_models.layers import Block
from rtcontrol_models.particles.network import ParticleNetwork
from rtcontrol_models.particles.scenes import Scene
from rtcontrol_models.particles.verifier import FIRST_CLASS, Verifier

_CELL_PX = 4  # of the targets; the network predicts 2 × 2 of them as the anchors of one 8 px cell
_QUARTERS = np.array([(-0.25, -0.25), (0.25, -0.25), (-0.25, 0.25), (0.25, 0.25)], np.float32)
_SCORE, _X, _Y, _LOG_RADIUS, _SCORE_WEIGHT, _SHAPE_WEIGHT = range(6)  # channels of a target; a prediction has four


class _Residual(nn.Module):
    """In this order, ONNX Runtime fuses both activations and the sum into the convolutions."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.around = Block(channels, channels, kernel, groups=channels)
        self.across = Block(channels, channels, 1, slope=1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.across(self.around(x)))


class FineGrid(ParticleNetwork):
    class_head = ("verifier.head", FIRST_CLASS)
    batches = ((128, 12), (128, 12), (192, 5), (128, 12), (256, 3))

    def __init__(self, classes: Sequence[spec.ParticleClass], width: float) -> None:
        super().__init__()
        self.spec = spec.DetectorSpec(
            tuple(classes), binning=1, multiple=16, cell_px=2 * _CELL_PX,
            threshold=0.5, overlap=1.0, refine=True, verified=True,
        )  # fmt: skip
        stem, fine, coarse = (16 * max(1, round(units * width)) for units in (1, 3, 4))
        self.stem = nn.Conv2d(1, stem, 8, stride=4, padding=2)
        self.fine = Block(stem, fine, 3, stride=2)
        self.down = Block(fine, coarse, 2, stride=2)
        self.context = nn.Sequential(*(_Residual(coarse, kernel) for kernel in (3, 5, 3)))
        self.up = nn.Sequential(Block(coarse, fine, 1, slope=1), nn.Upsample(scale_factor=2))
        self.detail = nn.Sequential(_Residual(fine, 3), _Residual(fine, 3))
        self.head = nn.Conv2d(fine, 4 * 4, 1)  # four channels for each quarter of an 8 px cell
        self.verifier = Verifier(len(classes))
        assert self.head.bias is not None
        with torch.no_grad():
            self.head.weight *= 0.1
            self.head.bias.view(4, 4)[:] = torch.tensor([(-4.5, x, y, 1.8) for x, y in _QUARTERS])

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(torch.relu(self.stem(x)))
        merged = torch.relu(fine + self.up(self.context(self.down(fine))))
        # A reshape would export shape arithmetic, which a GPU leaves to the CPU.
        return torch.stack(self.head(self.detail(merged)).split(4, dim=1), dim=1)

    def targets(self, scene: Scene) -> Array:
        cells = len(scene.frame) // _CELL_PX
        targets = np.zeros((cells, cells, _SHAPE_WEIGHT + 1), np.float32)
        targets[..., _SCORE_WEIGHT] = 1
        _assign(targets, scene.shapes, scene.optional_rows)
        # Weight dense scenes down: a crystal has 100 times the particles of a sparse scene, but teaches less than that.
        targets[..., _SCORE_WEIGHT:] /= max(1, len(scene.shapes) / cells**2 * 80) ** 0.7
        anchors = np.stack([targets[row::2, column::2] for row in (0, 1) for column in (0, 1)])
        anchors[..., _X : _Y + 1] = anchors[..., _X : _Y + 1] / 2 + _QUARTERS[:, None, None]
        return anchors

    def losses(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        # A fixed scale, so that an empty batch weighs no more than a full one.
        count = targets[..., _SCORE].numel() / 100
        found = functional.binary_cross_entropy_with_logits(
            predictions[..., _SCORE], targets[..., _SCORE], weight=targets[..., _SCORE_WEIGHT], reduction="sum"
        )
        near = targets[..., _SHAPE_WEIGHT] > 0
        predicted, wanted = predictions[near], targets[near]
        error = (predicted[:, _X:] - wanted[:, _X:_SCORE_WEIGHT]) * predicted.new_tensor([2, 2, 1])
        error = functional.smooth_l1_loss(error, torch.zeros_like(error), beta=0.1, reduction="none")
        return {
            "proposals": found / count,
            "proposal shapes": 0.4 * wanted[:, _SHAPE_WEIGHT] @ error.sum(dim=1) / count,
        }


@compiled
def _assign(targets: Array, shapes: Array, optional: Array) -> None:
    """Assign each cell its nearest particle.

    A cell just beside a centre learns the particle's shape but has no score loss. Otherwise a particle on a border
    would split its confidence between two cells.
    """
    cells = len(targets)
    nearest = np.full((cells, cells), np.inf)
    for n in range(len(shapes)):
        x, y = (shapes[n, p.X] + 0.5) / _CELL_PX - 0.5, (shapes[n, p.Y] + 0.5) / _CELL_PX - 0.5
        margin = min(max(0.25 * shapes[n, p.RADIUS], 1.2), 6.0) / _CELL_PX
        for row in range(max(0, round(y) - 2), min(cells, round(y) + 3)):
            for column in range(max(0, round(x) - 2), min(cells, round(x) + 3)):
                distance, cell = max(abs(x - column), abs(y - row)), targets[row, column]
                if distance < min(0.5 + margin, nearest[row, column]):
                    nearest[row, column], own = distance, distance <= 0.5
                    cell[_X], cell[_Y], cell[_LOG_RADIUS] = x - column, y - row, np.log(shapes[n, p.RADIUS])
                    # The verifier can reject a false proposal but not recover a miss, so positives count double.
                    cell[_SCORE], cell[_SCORE_WEIGHT] = own, 2.0 * (own and not optional[n])
                    cell[_SHAPE_WEIGHT] = 0.0 if optional[n] else 1.0 if own else 0.2 / (1 + 2 * margin)
