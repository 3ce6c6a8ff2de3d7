"""Read a training recipe from TOML, and check it before any training starts.

Checked by hand rather than by pydantic, so that training needs none of the service's libraries.
"""

from collections.abc import Callable
from dataclasses import field, fields
from importlib import resources
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.toml import read_toml

Rule = tuple[Callable[[Any], bool], str]


def number(low: float, high: float) -> Rule:
    return lambda v: type(v) in (int, float) and low <= v <= high, f"a number from {low:g} to {high:g}"


def whole(low: int, high: int) -> Rule:
    return lambda v: type(v) is int and low <= v <= high, f"a whole number from {low} to {high}"


def span(low: float, high: float) -> Rule:
    inside = number(low, high)[0]
    return (
        lambda v: isinstance(v, list) and len(v) == 2 and all(map(inside, v)) and v[0] <= v[1],
        f"[smallest, largest], both from {low:g} to {high:g}",
    )


def numbers(fewest: int, most: int, low: float, high: float) -> Rule:
    inside = number(low, high)[0]
    return (
        lambda v: isinstance(v, list) and fewest <= len(v) <= most and all(map(inside, v)),
        f"a list of {most} numbers from {low:g} to {high:g}",
    )


def one_of(*choices: object) -> Rule:
    return lambda v: v in choices, "one of " + ", ".join(map(repr, choices))


TEXT: Rule = (lambda v: isinstance(v, str) and v != "", "a name or path in quotes")
TEXTS: Rule = (lambda v: isinstance(v, list) and v != [] and all(map(TEXT[0], v)), "a list of paths in quotes")


def key(default: Any, rule: Rule) -> Any:
    return field(default=default, metadata={"rule": rule})


def read_recipe(name: str) -> tuple[dict[str, Any], Path]:
    """A shipped recipe by name, or a file."""
    shipped = {path.stem: path for path in Path(str(resources.files("rtcontrol_models") / "recipes")).glob("*.toml")}
    path = shipped.get(name, Path(name))
    if not path.exists():
        raise InputError(f"There is no recipe file {name}. The shipped recipes are {', '.join(sorted(shipped))}.")
    return read_toml(path), path


def check(kind: Any, table: dict[str, Any], where: str) -> None:
    rules = {each.name: each.metadata["rule"] for each in fields(kind)}
    for name, value in table.items():
        if name not in rules:
            raise InputError(f"{where}{name} is not a known key. The keys are {', '.join(rules)}.")
        holds, wanted = rules[name]
        if not holds(value):
            raise InputError(f"{where}{name} is {value!r}, and must be {wanted}.")
