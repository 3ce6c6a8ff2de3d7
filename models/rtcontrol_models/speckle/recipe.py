"""A recipe for a network that maps flow."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from rtcontrol.analyses.speckle.exposures import PAPER_MS
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.speckle.vessels import DEPTH_UM
from rtcontrol_models.recipe import STRICT, LearningRate, Seed, Steps, Text, ascending, span, validate_recipe


@dataclass(frozen=True, config=STRICT)
class MeasuredPhantom:
    """A stack, with either a map of its true speeds or the channel that it shows."""

    stack: Text | None = None
    frame_ms: float | None = Field(default=None, ge=0.05, le=1000)  # unset, the frames cycle through the exposures
    calibration: Text | None = None
    speeds_mm_s: Text | None = None
    axis_px: list[Annotated[float, Field(ge=-1e5, le=1e5)]] | None = Field(
        default=None, min_length=4, max_length=4
    )  # x and y of two points
    width_um: float | None = Field(default=None, ge=1, le=1e5)
    depth_um: float = Field(default=DEPTH_UM, ge=1, le=1e5)
    flow_ul_min: float | None = Field(default=None, ge=0, le=1e6)
    pixel_size_um: float | None = Field(default=None, ge=0.01, le=1000)


@dataclass(frozen=True, config=STRICT)
class FlowRecipe:
    version: Literal[1] = 1
    task: Literal["speckle"] = "speckle"
    network: Literal["swift", "res3d", "msr"] = "swift"
    blocks: int = Field(default=5, ge=1, le=16)  # of res3d and msr
    exposures_ms: Annotated[list[float], ascending(3, 15, 0.01, 1000)] = Field(default=list(PAPER_MS))
    start_from: Text = "scratch"
    steps: Steps = 10_000
    learning_rate: LearningRate = 4e-3
    seed: Seed = 0
    batch: int = Field(default=8, ge=2, le=1024)
    patch_px: int = Field(default=128, ge=16, le=160, multiple_of=16)
    phantoms: int = Field(default=3000, ge=1, le=50_000)  # each is simulated once, and cached
    speckle_px: Annotated[list[float], span(1, 10)] = Field(default=[1.3, 5.0])
    electrons_per_ms: Annotated[list[float], span(10, 1e6)] = Field(default=[150.0, 10_000.0])
    measured: list[dict[str, Any]] = Field(default=[])  # in place of the simulated ones


def flow_recipe(table: dict[str, Any], path: Path) -> tuple[FlowRecipe, list[MeasuredPhantom]]:
    recipe, phantoms = validate_recipe(FlowRecipe, table, f"{path}: "), []
    if len(set(recipe.exposures_ms)) < len(recipe.exposures_ms):
        raise InputError(f"{path}: exposures_ms has an exposure twice.")
    if recipe.network == "res3d" and len(recipe.exposures_ms) % 2 == 0:
        raise InputError(f"{path}: res3d needs an odd number of exposures, since each joint block removes two.")
    for number, entry in enumerate(recipe.measured):
        phantoms.append(each := validate_recipe(MeasuredPhantom, entry, f"{path}: measured[{number}]."))
        is_channel = None not in (each.axis_px, each.width_um, each.flow_ul_min, each.pixel_size_um)
        if each.stack is None or is_channel == (each.speeds_mm_s is not None):
            raise InputError(
                f"{path}: measured[{number}] needs a stack, and either speeds_mm_s or all of axis_px, width_um, "
                "flow_ul_min and pixel_size_um."
            )
    return recipe, phantoms
