"""Our own single-frame network. Nearly all layers run at a quarter of the resolution."""

import torch
from torch import Tensor, nn

from rtcontrol.analyses.molecules.spec import CHANNELS, LOGIT
from rtcontrol_models.layers import Block
from rtcontrol_models.molecules.mixture import log_intensity

_EDGE_WEIGHT = 0.3


class Swift(nn.Module):
    """Channel counts are multiples of 16, for SIMD. The network sees 28 px around each cell."""

    cell_px, state_channels, sequence = 2, 0, 1

    def __init__(self, filters: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(Block(7, filters // 2, 3), Block(filters // 2, filters, 4, 2))
        self.context = nn.ModuleList(Block(filters, filters, 3) for _ in range(2))
        self.mix = Block(filters, 2 * filters, 1)
        self.head = nn.Conv2d(2 * filters, 4 * CHANNELS, 1)
        with torch.no_grad():
            self.head.weight *= 0.1
            assert self.head.bias is not None
            self.head.bias.zero_().view(4, CHANNELS)[:, LOGIT] = -4.0

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.context:
            x = x + block(x)
        output: Tensor = self.head(self.mix(x))
        return output

    def for_export(self) -> nn.Module:
        return self

    def losses(self, outputs: Tensor, truth: Tensor, clean: Tensor) -> dict[str, Tensor]:
        """The likelihood of a Poisson point process: the probabilities sum to the expected count."""
        frames, _, rows, columns = outputs.shape
        cells = (
            outputs.permute(0, 2, 3, 1)
            .reshape(frames, rows, columns, 2, 2, CHANNELS)
            .transpose(2, 3)
            .reshape(frames, 2 * rows, 2 * columns, CHANNELS)
        )
        probability = cells[..., LOGIT].sigmoid()
        return {
            "molecules": (probability.sum() - log_intensity(cells, truth, 2, 1).sum()) / len(truth),
            # Penalise splitting a molecule between two cells, which would make it harder to count.
            "decision": _EDGE_WEIGHT * (probability * (1 - probability)).sum() / len(truth),
        }
