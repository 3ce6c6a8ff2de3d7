"""A recipe for a DPD network. Everything is in pixels and frames, so one model serves any camera within its range."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtcontrol.analyses.diffusion.spec import DpdSpec
from rtcontrol.physics.diffusion_clips import FLOWS
from rtcontrol.physics.diffusion_optics import SHAPES
from rtcontrol_models import recipe as rules
from rtcontrol_models.recipe import key


def _some_of(*choices: str) -> rules.Rule:
    return (
        lambda v: isinstance(v, list) and v != [] and all(each in choices for each in v),
        "a list of some of " + ", ".join(map(repr, choices)),
    )


@dataclass(frozen=True)
class DiffusionRecipe:
    version: int = key(1, rules.one_of(1))
    task: str = key("diffusion", rules.one_of("diffusion"))
    input: str = key("stack", rules.one_of("stack", "average"))  # DPD-v2, or v1
    stack: int = key(4, rules.whole(2, 64))
    crop_px: int = key(128, rules.one_of(64, 128, 256, 512, 1024))
    blocks: int = key(3, rules.whole(1, 48))  # of two convolutions each
    width: int = key(32, rules.whole(2, 256))
    kernel: int = key(7, rules.one_of(3, 5, 7, 9, 11, 13, 15))  # of the first convolution
    stride: int = key(4, rules.one_of(1, 2, 4))
    loss: str = key("l2", rules.one_of("l2", "l1"))
    steps: int = key(6000, rules.whole(1, 10_000_000))
    learning_rate: float = key(5e-3, rules.number(1e-6, 0.1))
    seed: int = key(0, rules.whole(0, 2**32 - 1))
    batch: int = key(6, rules.whole(1, 1024))  # clips
    crops_across: int = key(3, rules.whole(1, 16))  # each clip is this many crops wide and high
    validation_clips: int = key(24, rules.whole(2, 10_000))
    shapes: list[str] = key(SHAPES, _some_of(*SHAPES))
    flows: list[str] = key(FLOWS, _some_of(*FLOWS))
    diffusion_px2: list[float] = key((0.3, 7.5), rules.span(0.01, 100))
    fastest_px: float = key(6.0, rules.number(0, 50))
    particles: list[float] = key((250.0, 1200.0), rules.span(20, 20_000))  # in 1024² px
    diameter_px: list[float] = key((5.0, 8.0), rules.span(2, 40))  # of a Gaussian
    noise: float = key(28.0, rules.number(0, 100))  # the largest standard deviation, of 255

    def spec(self) -> DpdSpec:
        low, high = self.diffusion_px2
        return DpdSpec(self.crop_px, self.stack, self.input == "average", (low, high), self.fastest_px)


def diffusion_recipe(table: dict[str, Any], path: Path) -> DiffusionRecipe:
    rules.check(DiffusionRecipe, table, f"{path}: ")
    return DiffusionRecipe(**table)
