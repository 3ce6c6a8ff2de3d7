"""DPD-v2 (Sardana and Wereley, Flow 5, E6): frames as channels, residual blocks, an average pool and one output."""

from torch import Tensor, nn

from rtcontrol_models.layers import Block


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Block(width, width, 3), Block(width, width, 3, slope=1)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = (x + self.second(self.first(x))).relu()
        return y


class Dpd(nn.Module):
    """Maps (crops, channels, rows, columns) to D in px² per frame, as (crops, 1, 1, 1)."""

    def __init__(self, channels: int, blocks: int, width: int, kernel: int, stride: int, typical: float) -> None:
        super().__init__()
        self.stem = Block(channels, width, kernel, stride)
        self.blocks = nn.Sequential(*(_Residual(width) for _ in range(blocks)))
        self.head = nn.Conv2d(width, 1, 1)
        self._typical = typical

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.head(self.blocks(self.stem(x)).mean(dim=(2, 3), keepdim=True))
        return self._typical * (1 + y)
