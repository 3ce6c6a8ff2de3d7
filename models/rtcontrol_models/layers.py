"""The convolution block that every network is built from."""

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


class Block(nn.Module):
    """Convolution, batch norm and a leaky ReLU (a plain one at slope 0, none at slope 1)."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, slope: float = 0.0
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs, momentum=0.02)
        rectifier = nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)
        self.activation = nn.Identity() if slope == 1 else rectifier

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.activation(self.norm(self.conv(x)))
        return y


def fold_norms(network: nn.Module) -> None:
    """Merge every batch norm into its convolution, so that the parameters are those of the ONNX file."""
    network.eval()
    for block in network.modules():
        if isinstance(block, Block) and isinstance(block.norm, nn.BatchNorm2d):
            block.conv = fuse_conv_bn_eval(block.conv, block.norm)
            block.norm = nn.Identity()
