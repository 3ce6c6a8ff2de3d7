"""Read a training recipe from TOML, and check it before any training starts."""

from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, ValidationError

from rtcontrol.inference.shipped import shipped_or_file
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.toml import read_toml

Recipe = TypeVar("Recipe")
STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
Steps = Annotated[int, Field(ge=1, le=10_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
LearningRate = Annotated[float, Field(ge=1e-6, le=0.1)]
Text = Annotated[str, Field(min_length=1)]


def ascending(fewest: int, most: int, low: float, high: float) -> AfterValidator:
    def check(values: list[float]) -> list[float]:
        if not (fewest <= len(values) <= most and [low, *values, high] == sorted([low, *values, high])):
            count = most if most == fewest else f"{fewest} to {most}"
            raise ValueError(f"must be {count} numbers from {low:g} to {high:g}, the smallest first")
        return values

    return AfterValidator(check)


def one_of(choices: Collection[str]) -> AfterValidator:
    def check(value: str) -> str:
        if value not in choices:
            raise ValueError(f"must be among {', '.join(map(repr, choices))}")
        return value

    return AfterValidator(check)


def span(low: float, high: float) -> AfterValidator:
    return ascending(2, 2, low, high)


def read_recipe(name: str) -> tuple[dict[str, Any], Path]:
    """A shipped recipe by name, or a file."""
    path = shipped_or_file(name, "recipe", "recipes/*.toml")
    return read_toml(path), path


def validate_recipe(kind: type[Recipe], table: dict[str, Any], where: str) -> Recipe:
    """Validate `table` as `kind`, a pydantic dataclass."""
    names = [each.name for each in fields(kind)]  # type: ignore[arg-type]
    for name in table.keys() - names:
        raise InputError(f"{where}{name} is not a known key. The keys are {', '.join(names)}.")
    try:
        return kind(**table)
    except ValidationError as error:
        name, cause = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
        cause = cause.replace("Value error,", "it").replace("Input should", "it must")
        raise InputError(f"{where}{name} is {table.get(name, 'missing')!r}: {cause}.") from None
