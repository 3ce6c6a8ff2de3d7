"""A training recipe, read from TOML and checked before any training starts.

Checked by hand rather than by pydantic, so that training needs none of the service's libraries.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from importlib import resources
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.profiles import PROFILES
from rtcontrol.storage.toml import read_toml

Rule = tuple[Callable[[Any], bool], str]


def _number(low: float, high: float) -> Rule:
    return lambda v: type(v) in (int, float) and low <= v <= high, f"a number from {low:g} to {high:g}"


def _whole(low: int, high: int) -> Rule:
    return lambda v: type(v) is int and low <= v <= high, f"a whole number from {low} to {high}"


def _range(low: float, high: float) -> Rule:
    inside = _number(low, high)[0]
    return (
        lambda v: isinstance(v, list) and len(v) == 2 and all(map(inside, v)) and v[0] <= v[1],
        f"[smallest, largest], both from {low:g} to {high:g}",
    )


def _one_of(*choices: object) -> Rule:
    return lambda v: v in choices, "one of " + ", ".join(map(repr, choices))


_TEXT: Rule = (lambda v: isinstance(v, str) and v != "", "a name or path in quotes")
_TEXTS: Rule = (lambda v: isinstance(v, list) and v != [] and all(map(_TEXT[0], v)), "a list of paths in quotes")
_TABLES: Rule = (
    lambda v: isinstance(v, dict) and all(isinstance(each, dict) for each in v.values()),
    "one [classes.NAME] table for each class",
)


def _key(default: Any, rule: Rule) -> Any:
    return field(default=default, metadata={"rule": rule})


@dataclass(frozen=True)
class ClassRecipe:
    profile: str | None = _key(None, _one_of(*PROFILES))  # by default the class's name, unless it has images
    radius_px: list[float] | None = _key(None, _range(1.5, 40))
    crops: list[str] | None = _key(None, _TEXTS)  # files or glob patterns
    symmetry: int | None = _key(None, _whole(0, 2))


@dataclass(frozen=True)
class Recipe:
    version: int = _key(1, _one_of(1))
    task: str = _key("particles", _one_of("particles"))
    network: str = _key("finegrid", _one_of("finegrid", "tinyyolov2"))
    width: float = _key(1.0, _number(0.05, 4))
    start_from: str | None = _key(None, _TEXT)  # "scratch", or a model; by default the shipped one if it fits
    steps: int = _key(10_000, _whole(1, 10_000_000))
    learning_rate: float | None = _key(None, _number(1e-6, 0.1))
    seed: int = _key(0, _whole(0, 2**32 - 1))
    snr: list[float] | None = _key(None, _range(0.5, 1000))
    crowding: float = _key(1.0, _number(0.05, 4))  # multiplies the number of particles in a scene
    voc: str | None = _key(None, _TEXT)  # a folder of Pascal VOC annotations and their images
    classes: dict[str, ClassRecipe] = field(default_factory=dict, metadata={"rule": _TABLES})


def load_recipe(name: str) -> tuple[Recipe, Path]:
    """A shipped recipe by name, or a file; with the folder that its paths are relative to."""
    shipped = {path.stem: path for path in Path(str(resources.files("rtcontrol_models") / "recipes")).glob("*.toml")}
    path = shipped.get(name, Path(name))
    if not path.exists():
        raise InputError(f"There is no recipe file {name}. The shipped recipes are {', '.join(sorted(shipped))}.")
    table = read_toml(path)
    _check(Recipe, table, f"{path}: ")
    classes = {}
    for label, entry in table.get("classes", {}).items():
        _check(ClassRecipe, entry, f"{path}: classes.{label}.")
        if not (label in PROFILES or {"profile", "crops"} & entry.keys() or "voc" in table):
            raise InputError(f"{path}: classes.{label} needs `crops`, or a `profile` ({', '.join(PROFILES)}).")
        if "voc" in table and "crops" in entry:
            raise InputError(f"{path}: classes.{label}.crops cannot be combined with `voc`. Use one of them.")
        classes[label] = ClassRecipe(**entry)
    if not classes and "voc" not in table:
        raise InputError(f"{path} names nothing to detect. Add a [classes.NAME] table, or `voc`.")
    return Recipe(**{**table, "classes": classes}), path.parent


def _check(kind: type[Recipe | ClassRecipe], table: dict[str, Any], where: str) -> None:
    rules = {each.name: each.metadata["rule"] for each in fields(kind)}
    for key, value in table.items():
        if key not in rules:
            raise InputError(f"{where}{key} is not a known key. The keys are {', '.join(rules)}.")
        holds, wanted = rules[key]
        if not holds(value):
            raise InputError(f"{where}{key} is {value!r}, and must be {wanted}.")
