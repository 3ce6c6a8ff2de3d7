"""The network that scores each candidate from its context, and its training on the other two's results."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rtcontrol.analyses.particles import context, rows
from rtcontrol.analyses.particles.search import Search
from rtcontrol.interfaces.arrays import Array
from rtcontrol_models.particles import verification
from rtcontrol_models.particles.scenes import Scenes, Style

_SIDE_PX = 352
_MAX_PER_SCENE, _BATCH, _EPOCHS, _WIDTH = 60, 512, 12, 24
_STYLES: tuple[Style, ...] = (
    *("dirty", "faint", "lone", "lone") * 4,
    *("dirty", "usual", "touching", "chains", "lobed", "unequal", "overlapping", "rods", "sparse", "sparse", "sparse"),
)


class Reviewer(nn.Module):
    """(CHANNELS, candidates, 1 + NEIGHBOURS) to (candidates, 1) logits. Untrained, it repeats the verifier's."""

    def __init__(self) -> None:
        super().__init__()
        self.own = nn.Linear(context.CHANNELS, 3 * _WIDTH)
        self.link, self.own_for_links = (nn.Linear(context.CHANNELS, _WIDTH) for _ in range(2))
        self.pair, self.pooled = nn.Linear(_WIDTH, _WIDTH), nn.Linear(2 * _WIDTH, 3 * _WIDTH)
        self.hidden, self.head = nn.Linear(3 * _WIDTH, 2 * _WIDTH), nn.Linear(2 * _WIDTH, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, features: Tensor) -> Tensor:
        features = features.permute(1, 2, 0)
        logits, links = features[:, 0, :1], features[:, 1:]
        own = torch.cat([logits.clamp(max=9) / 3, features[:, 0, 1:]], dim=1)
        pairs = torch.relu(self.pair(torch.relu(self.link(links) + self.own_for_links(own)[:, None])))
        pairs = pairs * links[:, :, context.PRESENCE, None]
        pooled = self.pooled(torch.cat([pairs.sum(dim=1) / 4, pairs.amax(dim=1)], dim=1))
        change: Tensor = self.head(torch.relu(self.hidden(torch.relu(self.own(own) + pooled))))
        return logits + 3 * change


def examples(search: Search, scenes: Scenes, count: int, rng: np.random.Generator) -> list[Array]:
    """The features of the candidates in `count` scenes, whether each is a particle, and what a mistake on it costs."""
    parts = []
    for n in range(count):
        scene = scenes.draw(rng, _SIDE_PX, style := _STYLES[n % len(_STYLES)])
        levels, textures, found = search.candidates(scene.frame)
        features = search.features(levels, textures, found, len(found))
        real, labelled = verification.best_candidates(rows.shapes_of(found), found[:, rows.LOGIT], scene)
        chosen = rng.permutation(np.flatnonzero(labelled))[:_MAX_PER_SCENE]
        costs = np.where(real[chosen], *_costs(style, len(scene.labels))).astype(np.float32)
        parts.append((features[:, chosen].transpose(1, 0, 2).astype(np.float16), real[chosen], costs))
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def _costs(style: Style, particles: int) -> tuple[float, float]:
    """The costs of a miss and of a false detection in such a scene."""
    if particles < 4:  # nearly all frames of plain noise must give nothing
        return (1.0, 50.0) if style in ("faint", "lone") else (32.0, 24.0)
    if style == "faint" and particles > 10:  # only their number tells these from dirt
        return 4.0, 6.0
    # Real backgrounds and PSFs have more that looks like a particle than drawn ones do.
    return 1.0, {"dirty": 4.0, "lobed": 20.0}.get(style, 2.0)


def fit(reviewer: Reviewer, features: Array, real: Array, costs: Array, rate: float, rng: np.random.Generator) -> None:
    steps = _EPOCHS * (len(real) // _BATCH)
    optimiser = torch.optim.AdamW(reviewer.parameters(), weight_decay=0.05, fused=True)
    for step in range(steps):
        batch = rng.integers(len(real), size=_BATCH)
        wanted = torch.from_numpy(real[batch]).float()
        logits = reviewer(torch.from_numpy(features[batch]).float().transpose(0, 1))[:, 0]
        optimiser.zero_grad()
        weights = torch.from_numpy(costs[batch])
        functional.binary_cross_entropy_with_logits(logits, wanted, weights).backward()  # type: ignore[no-untyped-call]
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 100, 1 - step / steps)
        optimiser.step()
