"""A recipe for a DPD network. Everything is in pixels and frames, so one model serves any camera within its range."""

from typing import Annotated, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from rtcontrol.analyses.diffusion.spec import DpdSpec
from rtcontrol.physics.diffusion_clips import FLOWS
from rtcontrol.physics.diffusion_optics import SHAPES
from rtcontrol_models.recipe import STRICT, LearningRate, Seed, Steps, one_of, span


@dataclass(frozen=True, config=STRICT)
class DiffusionRecipe:
    version: Literal[1] = 1
    task: Literal["diffusion"] = "diffusion"
    input: Literal["stack", "average"] = "stack"  # DPD-v2, or v1
    stack: int = Field(default=4, ge=2, le=64)
    crop_px: Literal[64, 128, 256, 512, 1024] = 128
    blocks: int = Field(default=3, ge=1, le=48)  # of two convolutions each
    width: int = Field(default=32, ge=2, le=256)
    kernel: Literal[3, 5, 7, 9, 11, 13, 15] = 7  # of the first convolution
    stride: Literal[1, 2, 4] = 4
    loss: Literal["l2", "l1"] = "l2"
    steps: Steps = 6000
    learning_rate: LearningRate = 5e-3
    seed: Seed = 0
    batch: int = Field(default=6, ge=1, le=1024)  # clips
    crops_across: int = Field(default=3, ge=1, le=16)  # each clip is this many crops wide and high
    validation_clips: int = Field(default=24, ge=2, le=10_000)
    shapes: list[Annotated[str, one_of(SHAPES)]] = Field(default=list(SHAPES), min_length=1)
    flows: list[Annotated[str, one_of(FLOWS)]] = Field(default=list(FLOWS), min_length=1)
    diffusion_px2: Annotated[list[float], span(0.01, 100)] = Field(default=[0.3, 7.5])
    fastest_px: float = Field(default=6.0, ge=0, le=50)
    particles: Annotated[list[float], span(20, 20_000)] = Field(default=[250.0, 1200.0])  # in 1024² px
    diameter_px: Annotated[list[float], span(2, 40)] = Field(default=[5.0, 8.0])  # of a Gaussian bead image
    noise: float = Field(default=28.0, ge=0, le=100)  # the largest standard deviation, on a scale of 0 to 255

    def spec(self) -> DpdSpec:
        low, high = self.diffusion_px2
        return DpdSpec(self.crop_px, self.stack, self.input == "average", (low, high), self.fastest_px)
