"""A recipe for a network that maps flow."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtcontrol.analyses.speckle.exposures import PAPER_MS
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.speckle.vessels import DEPTH_UM
from rtcontrol_models import recipe as rules
from rtcontrol_models.recipe import key

_EXPOSURES: rules.Rule = (
    lambda v: rules.numbers(3, 15, 0.01, 1000)[0](v) and v == sorted(set(v)),
    "a rising list of 3 to 15 exposures from 0.01 to 1000",
)
_TABLES: rules.Rule = (lambda v: isinstance(v, list) and all(isinstance(each, dict) for each in v), "[[tables]]")


@dataclass(frozen=True)
class MeasuredPhantom:
    """A stack, with either a map of its true speeds or the channel that it shows."""

    stack: str | None = key(None, rules.TEXT)
    frame_ms: float | None = key(None, rules.number(0.05, 1000))  # unset, the frames cycle through the exposures
    calibration: str | None = key(None, rules.TEXT)
    speeds_mm_s: str | None = key(None, rules.TEXT)
    axis_px: list[float] | None = key(None, rules.numbers(4, 4, -1e5, 1e5))  # x and y of two points
    width_um: float | None = key(None, rules.number(1, 1e5))
    depth_um: float = key(DEPTH_UM, rules.number(1, 1e5))
    flow_ul_min: float | None = key(None, rules.number(0, 1e6))
    pixel_size_um: float | None = key(None, rules.number(0.01, 1000))


@dataclass(frozen=True)
class FlowRecipe:
    version: int = key(1, rules.one_of(1))
    task: str = key("speckle", rules.one_of("speckle"))
    network: str = key("swift", rules.one_of("swift", "res3d", "msr"))
    blocks: int = key(5, rules.whole(1, 16))  # of res3d and msr
    exposures_ms: list[float] = key(PAPER_MS, _EXPOSURES)
    start_from: str = key("scratch", rules.TEXT)
    steps: int = key(10_000, rules.whole(1, 10_000_000))
    learning_rate: float = key(4e-3, rules.number(1e-6, 0.1))
    seed: int = key(0, rules.whole(0, 2**32 - 1))
    batch: int = key(8, rules.whole(2, 1024))
    patch_px: int = key(128, rules.one_of(*range(16, 161, 16)))
    phantoms: int = key(3000, rules.whole(1, 50_000))  # simulated once each, and kept in memory
    speckle_px: list[float] = key((1.3, 5.0), rules.span(1, 10))
    electrons_per_ms: list[float] = key((150.0, 10_000.0), rules.span(10, 1e6))
    measured: list[dict[str, Any]] = key((), _TABLES)  # in place of the simulated ones


def flow_recipe(table: dict[str, Any], path: Path) -> tuple[FlowRecipe, list[MeasuredPhantom]]:
    rules.check(FlowRecipe, table, f"{path}: ")
    recipe, phantoms = FlowRecipe(**table), []
    if recipe.network == "res3d" and len(recipe.exposures_ms) % 2 == 0:
        raise InputError(f"{path}: res3d needs an odd number of exposures, since each joint block removes two.")
    for number, entry in enumerate(recipe.measured):
        rules.check(MeasuredPhantom, entry, f"{path}: measured[{number}].")
        phantoms.append(each := MeasuredPhantom(**entry))
        is_channel = None not in (each.axis_px, each.width_um, each.flow_ul_min, each.pixel_size_um)
        if each.stack is None or is_channel == (each.speeds_mm_s is not None):
            raise InputError(
                f"{path}: measured[{number}] needs a stack, and either speeds_mm_s or all of axis_px, width_um, "
                "flow_ul_min and pixel_size_um."
            )
    return recipe, phantoms
