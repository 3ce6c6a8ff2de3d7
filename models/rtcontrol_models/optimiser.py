"""Muon for the convolutions and dense layers, and AdamW for the rest.

Muon (Jordan et al., 2024) steps along the nearest orthogonal matrix to the momentum, which suits
the short training runs that a CPU affords. `torch.optim.Muon` takes no convolution kernels.
"""

from typing import Any

import torch
from torch import Tensor, nn

_MAX_MATRIX = 256  # rows; beyond this, orthogonalising costs a CPU more than the step itself
_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.02


class Optimiser:
    def __init__(self, network: nn.Module) -> None:
        self._matrices = [
            layer.weight
            for name, layer in network.named_modules()
            if (isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1))
            and len(layer.weight) <= _MAX_MATRIX
            and "head" not in name
        ]
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]
        others = [each for each in network.parameters() if all(each is not matrix for matrix in self._matrices)]
        self._adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0, fused=True)

    def step(self, rate: float) -> None:
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        with torch.no_grad():
            for matrix, momentum in zip(self._matrices, self._momenta, strict=True):
                assert matrix.grad is not None
                momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
                update = _orthogonalise(matrix.grad.lerp(momentum, _MOMENTUM).reshape(len(matrix), -1))
                # Scaled to the size of Adam's steps, so that one rate serves both.
                step = rate * 0.2 * max(update.shape) ** 0.5
                matrix.mul_(1 - rate * _WEIGHT_DECAY).sub_(update.view(matrix.shape), alpha=step)

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton–Schulz iterations, which bring every singular value near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.square().sum().sqrt() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return (x.T if tall else x).contiguous()
