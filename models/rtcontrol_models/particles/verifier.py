"""The network that scores each candidate from its rays, and predicts its centre, size, class and contrast.

All rays share weights and are mixed only by angular distance. So the network is equivariant to flips and quarter turns,
and the offset is zero at the centre of any symmetric particle, whatever its profile.
"""

import torch
from torch import Tensor, nn

from rtcontrol.analyses.particles.rays import CHANNELS, RAYS

FIRST_CLASS = 6  # the rows of `head` are the score, three sizes, the contrast, the error, and then the classes


class _Dense(nn.Linear):
    """A linear layer on the first axis, so that mixing channels and rays needs no transposes."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, x)


class _Mixer(nn.Module):
    apart: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        steps = (torch.arange(RAYS)[:, None] - torch.arange(RAYS)).abs()
        self.register_buffer("apart", torch.minimum(steps, RAYS - steps), persistent=False)
        self.kernel = nn.Parameter(
            0.3 * torch.randn(channels, RAYS // 2 + 1) / (1 + torch.arange(RAYS // 2 + 1)) ** 0.5
        )
        self.across = nn.Linear(channels, channels, bias=False)
        self.gather, self.spread = _Dense(channels, 3 * channels), _Dense(3 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        around = self.across.weight @ torch.bmm(x, self.kernel[:, self.apart]).flatten(1)
        whole = self.spread(torch.relu(self.gather(x.mean(dim=2))))
        return torch.relu(x + around.view(len(self.kernel), -1, RAYS) + whole[:, :, None])


class Verifier(nn.Module):
    """(CHANNELS, candidates, RAYS) to (candidates, channels), in the layout of `spec`."""

    waves: Tensor

    def __init__(self, classes: int, channels: int = 64) -> None:
        super().__init__()
        self.stem = _Dense(CHANNELS, channels)
        self.mixers = nn.Sequential(*(_Mixer(channels) for _ in range(4)))
        self.pooled = _Dense(channels, 3 * channels)
        self.head = _Dense(3 * channels, FIRST_CLASS + classes)
        self.head_vectors = nn.Linear(channels, 3, bias=False)
        turns = torch.tensor([1, 1, 2])[:, None] * torch.arange(RAYS) * (2 * torch.pi / RAYS)
        gains = torch.tensor([0.02, 0.125, 0.125])[:, None, None]  # offsets are small
        self.register_buffer("waves", gains * torch.stack([turns.cos(), turns.sin()], dim=2), persistent=False)
        with torch.no_grad():
            self.head.bias[:FIRST_CLASS] = torch.tensor([0, 0, -0.2, -1.3, 0, -2.5])

    def forward(self, rays: Tensor) -> Tensor:
        x = self.mixers(self.stem(rays.flatten(1)).view(self.stem.out_features, -1, RAYS))
        scalars = self.head(torch.relu(self.pooled(x.mean(dim=2)))).T
        vectors = torch.bmm((self.head_vectors.weight @ x.flatten(1)).view(3, -1, RAYS), self.waves)
        score, sizes, last, classes = (
            scalars[:, :1],
            scalars[:, 1:4],
            scalars[:, 4:FIRST_CLASS],
            scalars[:, FIRST_CLASS:],
        )
        return torch.cat([score, vectors[0], sizes, vectors[1], vectors[2], classes, last], dim=1)
