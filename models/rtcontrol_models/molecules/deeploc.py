"""FD-DeepLoc (Fu et al., 2023), which with six filters is Lite-FD-DeepLoc (Guo et al.)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rtcontrol.analyses.molecules.spec import CHANNELS, LOGIT
from rtcontrol_models.molecules.mixture import log_intensity


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2)
    nn.init.kaiming_normal_(layer.weight)
    return layer


def _convs(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (_conv(*pair), nn.ELU())))


class _CoordConv(nn.Module):
    """CoordConv: adds a convolution of the sensor coordinates."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.image, self.place = _conv(inputs, outputs), nn.Conv2d(2, outputs, 1)

    def forward(self, x: Tensor, place: Tensor) -> Tensor:
        return functional.elu(self.image(x) + self.place(place))


class _UNet(nn.Module):
    def __init__(self, inputs: int, f: int) -> None:
        super().__init__()
        self.first, self.second = _CoordConv(inputs, f), _convs(f, f)
        self.down = nn.ModuleList(
            nn.Sequential(_conv(n, n, 2, 2), nn.ELU(), _convs(n, 2 * n, 2 * n)) for n in (f, 2 * f)
        )
        self.up = nn.ModuleList(nn.Sequential(nn.Upsample(scale_factor=2), _convs(2 * n, n)) for n in (2 * f, f))
        self.joined = nn.ModuleList(_convs(2 * n, n, n) for n in (2 * f, f))

    def forward(self, x: Tensor, place: Tensor) -> Tensor:
        levels: list[Tensor] = [self.second(self.first(x, place))]
        for down in self.down:
            levels.append(down(levels[-1]))
        for up, joined in zip(self.up, self.joined, strict=True):
            deeper = up(levels.pop())
            levels[-1] = joined(torch.cat([deeper, levels[-1]], dim=1))
        return levels[0]


class DeepLoc(nn.Module):
    """In training, a batch holds cyclic triples of frames, so that each frame has two neighbours."""

    cell_px, sequence = 1, 3

    def __init__(self, filters: int) -> None:
        super().__init__()
        self.state_channels = f = filters
        self.frame, self.context = _UNet(1, f), _UNet(3 * f, f)
        self.necks = nn.ModuleList(_CoordConv(f, f) for _ in range(4))
        # The probability; x, y, z and photons; their errors; and the image without its noise.
        self.heads = nn.ModuleList(nn.Conv2d(f, outputs, 1) for outputs in (1, 4, 4, 1))
        with torch.no_grad():
            for name, parameter in self.heads.named_parameters():
                parameter.copy_(parameter * 0.1 - 6.0 * (name == "0.bias"))

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A frame's features, and its sensor position from 0 to 1."""
        place = (x[:, 2:4] + 1) / 2
        return self.frame(x[:, :1], place), place

    def evaluate(self, before: Tensor, now: Tensor, after: Tensor, place: Tensor) -> Tensor:
        """The layer norm is over each pixel's channels, so that a result does not depend on the frame's size."""
        x = torch.cat([before, now, after], dim=1)
        x = x - x.mean(dim=1, keepdim=True)
        x = self.context(x * torch.rsqrt((x * x).mean(dim=1, keepdim=True) + 1e-5), place)
        return torch.cat([head(neck(x, place)) for neck, head in zip(self.necks, self.heads, strict=True)], dim=1)

    def forward(self, x: Tensor) -> Tensor:
        features, place = self.features(x)
        frames = torch.arange(len(x), device=x.device).view(-1, self.sequence)
        before, after = (features[frames.roll(step, 1).ravel()] for step in (1, -1))
        return self.evaluate(before, features, after, place)

    def for_export(self) -> nn.Module:
        return _Streaming(self)

    def losses(self, outputs: Tensor, truth: Tensor, clean: Tensor) -> dict[str, Tensor]:
        cells, frame = outputs.permute(0, 2, 3, 1), truth[:, 0].long()
        probability, counts = cells[..., LOGIT].sigmoid(), torch.bincount(frame, minlength=len(cells))
        expected, variance = probability.sum(dim=(1, 2)), (probability * (1 - probability)).sum(dim=(1, 2)) + 0.1
        occupied = torch.zeros_like(probability)
        occupied[frame, (truth[:, 2] + 0.5).long(), (truth[:, 1] + 0.5).long()] = 1
        terms = {
            "count": ((counts - expected) ** 2 / variance + variance.log()).sum() / 2,
            "mixture": -(log_intensity(cells, truth, 1, 2) - expected[frame].log()).sum(),
            "image": (cells[..., CHANNELS] - clean).square().sum() / 10,
            "pixels": functional.binary_cross_entropy_with_logits(cells[..., LOGIT], occupied, reduction="sum"),
        }
        return {name: term / len(truth) for name, term in terms.items()}


class _Streaming(nn.Module):
    """Takes frame n and the features of n−2 and n−1. Returns the predictions for n−1 and the features of n."""

    def __init__(self, network: DeepLoc) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        (after, place), f = self.network.features(x), self.network.state_channels
        return torch.cat([self.network.evaluate(x[:, 4 : 4 + f], x[:, 4 + f :], after, place), after], dim=1)
