"""TinyYOLOv2 as Fränzl and Cichos (Sci. Rep. 2020) used it, with their orientation extension.

Three things differ from their code. Anchors have particle sizes, and a particle whose anchor is taken gets the next
best, so a cell holds several. Labels keep sub-pixel positions. The angle is learnt as a sine and a cosine, and boxes
are measured along and across it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rtcontrol.analyses.particles import spec
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol_models.layers import Block
from rtcontrol_models.particles.network import TARGET_CHANNELS, ParticleNetwork, class_and_angle_losses, particle_rows
from rtcontrol_models.particles.scenes import Scene

_CHANNELS = (16, 32, 64, 128, 256, 512, 1024, 1024)
_CELL_PX = 32
_ANCHORS = 5
_FIRST_CLASS = 9
_OBJECT_WEIGHT, _NO_OBJECT_WEIGHT = 5.0, 0.5
_POSITION_WEIGHT = 30.0  # a particle is much smaller than a cell, so its offset must be precise


class TinyYolo(ParticleNetwork):
    class_head = ("head", _FIRST_CLASS)
    batches = ((256, 4),)
    log_anchors: Tensor

    def __init__(self, classes: Sequence[spec.ParticleClass], width: float) -> None:
        super().__init__()
        self.spec = spec.DetectorSpec(
            tuple(classes), binning=1, multiple=_CELL_PX, cell_px=_CELL_PX,
            threshold=0.6, overlap=0.45, refine=False, input_px=416,
        )  # fmt: skip
        layers: list[nn.Module] = []
        inputs = 3
        for depth, full in enumerate(_CHANNELS):
            outputs = max(8, round(full * width))
            layers.append(Block(inputs, outputs, 3, slope=0.1))
            if depth < 5:
                layers.append(nn.MaxPool2d(2))
            elif depth == 5:
                layers += [nn.ReplicationPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, stride=1)]
            inputs = outputs
        self.body = nn.Sequential(*layers)
        # For each anchor: confidence, x, y, length and breadth; the orientation; the classes.
        self.head = nn.Conv2d(inputs, _ANCHORS * (_FIRST_CLASS + len(classes)), 1)
        assert self.head.bias is not None
        with torch.no_grad():
            self.head.weight *= 0.1
            self.head.bias.view(_ANCHORS, -1)[:, 0] = -3.0
        radii = np.log([each.radius_px for each in classes])
        self._anchors = np.linspace(radii.min(), radii.max(), 2 * _ANCHORS + 1)[1::2]
        self.register_buffer("log_anchors", torch.tensor(self._anchors, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        raw = self.head(self.body(torch.cat([x, x, x], dim=1)))
        # A reshape would export arithmetic on shapes, which the GPU providers leave to the CPU.
        raw = torch.stack(raw.split(self.head.out_channels // _ANCHORS, dim=1), dim=1)
        confidence, offset, size, rest = raw[:, :, :1], raw[:, :, 1:3], raw[:, :, 3:5], raw[:, :, 5:]
        size, no_blur = size + self.log_anchors.view(-1, 1, 1, 1), confidence * 0
        return torch.cat([confidence, torch.sigmoid(offset) - 0.5, size, no_blur, rest], dim=2)

    def targets(self, scene: Scene) -> Array:
        labels, shapes, cells = scene.labels, scene.shapes, len(scene.frame) // _CELL_PX
        targets = np.zeros((_ANCHORS, cells, cells, TARGET_CHANNELS), np.float32)
        rows = particle_rows(self.spec.classes, labels, shapes)
        # Assign anchors from left to right, so that the network can infer the order from the image.
        order = np.argsort(shapes[:, p.X])
        for row, shape in zip(rows[order], shapes[order], strict=True):
            cell, fraction = np.divmod((shape[:2] + 0.5) / _CELL_PX, 1)
            if cell.min() < 0 or cell.max() >= cells:
                continue
            row[spec.SCORE], row[spec.OFFSET] = 1, fraction - 0.5
            slots = targets[:, int(cell[1]), int(cell[0])]
            misfit = np.abs(self._anchors - np.log(shape[p.RADIUS] * shape[p.MINOR]) / 2)
            slots[np.argmin(misfit + 100 * slots[:, spec.SCORE])] = row
        return targets

    def losses(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        holds = targets[..., spec.SCORE] > 0
        count = holds.numel() / 25
        confidence = torch.sigmoid(predictions[..., spec.SCORE])
        predicted, wanted = predictions[holds], targets[holds]
        error = (predicted[:, :5] - wanted[:, :5]).square()
        wrong_class, wrong_angle = class_and_angle_losses(predicted, wanted)
        # As in Darknet, an unassigned box that overlaps a particle well has no confidence loss.
        with torch.no_grad():
            boxes, truth = _boxes(predictions), _boxes(targets)
            own_overlap = _iou(boxes[holds], truth[holds])
            spare = torch.stack(
                [
                    _iou(mine[..., None, :], theirs[there]).gt(0.6).any(dim=-1)
                    for mine, theirs, there in zip(boxes, truth, holds, strict=True)
                ]
            )
        return {
            "object": _OBJECT_WEIGHT * (confidence[holds] - own_overlap).square().sum() / count,
            "no object": _NO_OBJECT_WEIGHT * confidence[~holds & ~spare].square().sum() / count,
            "position": _POSITION_WEIGHT * error[:, spec.OFFSET].sum() / count,
            "size": 2 * error[:, 3:5].sum() / count,
            "class": 0.5 * wrong_class.sum() / count,
            "angle": 0.3 * wrong_angle.sum() / count,
        }


def _boxes(grid: Tensor) -> Tensor:
    """(…, cell rows, cell columns, 4): centre and half sides in pixels."""
    cells = torch.arange(grid.shape[-2], device=grid.device)
    centres = torch.stack(torch.meshgrid(cells, cells, indexing="xy"), dim=-1) + grid[..., spec.OFFSET]
    return torch.cat([centres * _CELL_PX, grid[..., 3:5].exp()], dim=-1)


def _iou(a: Tensor, b: Tensor) -> Tensor:
    low = torch.maximum(a[..., :2] - a[..., 2:], b[..., :2] - b[..., 2:])
    high = torch.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    shared = (high - low).clamp(min=0).prod(dim=-1)
    return shared / (4 * a[..., 2:].prod(dim=-1) + 4 * b[..., 2:].prod(dim=-1) - shared)
