"""Res3D-Net and MSR-Net (Yu et al., 2023), and our own small U-Net. Each gives ln(rate + MIN_RATE)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rtcontrol.analyses.speckle.spec import EXTRA_CHANNELS
from rtcontrol_models.layers import Block

_FEATURES, _SLOPE = 8, 0.01
_GAIN = 3.0  # the log rates span about 10, and the features about 1


def _layer(inputs: int, outputs: int, groups: int = 1, slope: float = _SLOPE) -> Block:
    block = Block(inputs, outputs, 3, groups=groups, slope=slope)
    block.conv.padding_mode = "replicate"
    nn.init.xavier_uniform_(block.conv.weight)
    return block


def _head(features: int, kernel: int) -> nn.Conv2d:
    head = nn.Conv2d(features, 1, kernel, padding=kernel // 2, padding_mode="replicate")
    nn.init.zeros_(head.weight)
    return head


class _Residual(nn.Module):
    def __init__(self, streams: int = 1, inputs: int = _FEATURES) -> None:
        super().__init__()
        width = streams * _FEATURES
        self.body = nn.Sequential(_layer(streams * inputs, width, streams), _layer(width, width, streams, slope=1))

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        return functional.leaky_relu(self.body(x) + (x if shortcut is None else shortcut), _SLOPE)


class Res3D(nn.Module):
    """Residual blocks of 3 × 3 × 1, and then blocks of 3 × 3 × 3 without padding that take 7 exposures to 5, 3 and 1.

    The exposures lie along the batch, and a 3D kernel is a 2D one over three neighbours' channels. That is the same
    arithmetic in a form that CPUs run several times as fast.
    """

    cell_px = 1

    def __init__(self, exposures: int, blocks: int) -> None:
        super().__init__()
        self.spatial = nn.Sequential(_layer(1, _FEATURES), *(_Residual() for _ in range(blocks)))
        self.joint = nn.ModuleList(_Residual(inputs=3 * _FEATURES) for _ in range(exposures // 2))
        self.head = _head(_FEATURES, 3)
        self.reach_cells = 2 + 2 * (blocks + len(self.joint))

    def forward(self, x: Tensor) -> Tensor:
        batch = x.shape[0] if not torch.jit.is_tracing() else 1  # type: ignore[attr-defined, no-untyped-call]
        x = self.spatial(torch.cat(x.split(1, dim=1)).contiguous(memory_format=torch.channels_last))  # type: ignore[no-untyped-call]
        for block in self.joint:
            middle = x[batch:-batch]
            x = block(torch.cat([x[: -2 * batch], middle, x[2 * batch :]], dim=1), middle)
        y: Tensor = _GAIN * self.head(x)
        return y


class Msr(nn.Module):
    """A stream of residual blocks for each exposure, as the groups of one convolution, and then a joint stream."""

    cell_px = 1

    def __init__(self, exposures: int, blocks: int) -> None:
        super().__init__()
        first = _layer(exposures, exposures * _FEATURES, exposures)
        self.streams = nn.Sequential(first, *(_Residual(exposures) for _ in range(blocks)))
        self.joint = nn.Sequential(_layer(exposures * _FEATURES, _FEATURES), _Residual())
        self.head = _head(_FEATURES, 3)
        self.reach_cells = 5 + 2 * blocks

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _GAIN * self.head(self.joint(self.streams(x.contiguous(memory_format=torch.channels_last))))
        return y


class UNet(nn.Module):
    """A U-Net on 2 × 2 px cells. Its cheap, wide receptive field averages fast flow along a vessel.

    It has no batch norm, since it measures the absolute level of its input.
    """

    cell_px, reach_cells = 2, 40
    _WIDTHS = (16, 24, 32, 32)

    def __init__(self, exposures: int) -> None:
        super().__init__()
        inputs, pairs = exposures + EXTRA_CHANNELS, list(zip(self._WIDTHS, self._WIDTHS[1:], strict=False))

        def layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
            return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.ReLU(inplace=True))

        self.first = nn.Sequential(layer(inputs, 32, 1), layer(32, self._WIDTHS[0], 1))
        self.down = nn.ModuleList(nn.Sequential(layer(a, b, stride=2), layer(b, b)) for a, b in pairs)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairs)
        self.up = nn.ModuleList(layer(a, a) for a, _ in pairs)
        self.head = nn.Conv2d(self._WIDTHS[0], 1, 1)
        for each in self.modules():
            if isinstance(each, nn.Conv2d):
                nn.init.kaiming_normal_(each.weight, a=0.5)
        nn.init.zeros_(self.head.weight)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.first(x.contiguous(memory_format=torch.channels_last))]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for n in reversed(range(len(levels))):
            x = levels[n] + functional.interpolate(self.narrow[n](x), scale_factor=2.0)
            x = x + self.up[n](x)
        y: Tensor = _GAIN * self.head(x)
        return y
