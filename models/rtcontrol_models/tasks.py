"""The interface of each task's folder: `training.from_recipe` and `evaluation.evaluate`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from rtcontrol.inference.session import Model, Provider
from rtcontrol.interfaces.errors import InputError
from rtcontrol_models.recipe import read_recipe

TASKS = ("particles", "molecules", "speckle", "diffusion")
SEARCH = "search"  # the recipe table that only a search reads
VALIDATION_SEED = 0x76616C69  # for a search's validation scenes, which training and `evaluate` never see
Report = Callable[[int, dict[str, float]], None]  # the steps done, and the terms of the last loss


class Training(Protocol):
    """The constructor reads and checks everything that its recipe names; `run` does the work."""

    recipe: Any  # a frozen dataclass with at least `steps`, `learning_rate` and `seed`

    def preview(self, path: Path) -> None:
        """Save a picture of some training scenes."""

    def run(self, output: Path, report: Report) -> float:
        """Train, resuming if a checkpoint lies beside `output`. Returns the export's difference from torch."""


@dataclass(frozen=True)
class Evaluation:
    """The arguments of `rtcontrol evaluate`."""

    models: list[str]
    recipe: str | None
    scenes: int
    seed: int
    provider: Provider
    picture: Path  # to be written
    progress: Callable[..., None]  # takes `total` and `advance`


def training_for(name: str, changes: dict[str, Any] | None = None) -> Training:
    """Imports torch. `changes` override the recipe's values."""
    table, path = read_recipe(name)
    table = {key: value for key, value in table.items() if key != SEARCH} | (changes or {})
    if (task := table.get("task", TASKS[0])) not in TASKS:
        raise InputError(f"{path}: task is {task!r}, and must be one of {', '.join(TASKS)}.")
    training: Training = import_module(f"rtcontrol_models.{task}.training").from_recipe(table, path)
    return training


def evaluate(evaluation: Evaluation) -> str:
    """Evaluate for the first model's task, and return the tables."""
    if (task := Model(evaluation.models[0], None, "cpu").card.task) not in TASKS:
        raise InputError(f"{evaluation.models[0]} is for {task!r}, which this release does not know.")
    return str(import_module(f"rtcontrol_models.{task}.evaluation").evaluate(evaluation))
