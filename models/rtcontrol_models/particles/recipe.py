"""A recipe for a particle detector."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.profiles import PROFILES
from rtcontrol_models.recipe import TEXT, TEXTS, Rule, check, key, number, one_of, read_recipe, span, whole

_TABLES: Rule = (
    lambda v: isinstance(v, dict) and all(isinstance(each, dict) for each in v.values()),
    "one [classes.NAME] table for each class",
)


@dataclass(frozen=True)
class ClassRecipe:
    profile: str | None = key(None, one_of(*PROFILES))  # by default the class's name, unless it has images
    radius_px: list[float] | None = key(None, span(1.4, 40))
    crops: list[str] | None = key(None, TEXTS)  # files or glob patterns
    symmetry: int | None = key(None, whole(0, 2))


@dataclass(frozen=True)
class Recipe:
    version: int = key(1, one_of(1))
    task: str = key("particles", one_of("particles"))
    network: str = key("finegrid", one_of("finegrid", "tinyyolov2"))
    width: float = key(1.0, number(0.05, 4))
    start_from: str | None = key(None, TEXT)  # "scratch", or a model; by default the shipped one if it fits
    steps: int = key(10_000, whole(1, 10_000_000))
    learning_rate: float | None = key(None, number(1e-6, 0.1))
    seed: int = key(0, whole(0, 2**32 - 1))
    snr: list[float] | None = key(None, span(0.5, 1000))
    crowding: float = key(1.0, number(0.05, 4))  # multiplies the number of particles in a scene
    optics: float = key(0.6, number(0, 1))  # the share of species that are drawn by diffraction
    contrast: str | None = key(None, one_of("both", "bright"))  # by default both, unless there are images
    voc: str | None = key(None, TEXT)  # a folder of Pascal VOC annotations and their images
    classes: dict[str, ClassRecipe] = field(default_factory=dict, metadata={"rule": _TABLES})

    @property
    def both_contrasts(self) -> bool:
        """Real images have their own contrast, and TinyYOLOv2 has no output for it."""
        drawn = self.voc is None and not any(each.crops for each in self.classes.values())
        return drawn and self.network == "finegrid" and self.contrast != "bright"

    @property
    def any_scale(self) -> bool:
        """A recipe that gives sizes means those sizes."""
        return self.both_contrasts and not any(each.radius_px for each in self.classes.values())


def load_recipe(name: str) -> tuple[Recipe, Path]:
    return particle_recipe(*read_recipe(name))


def particle_recipe(table: dict[str, Any], path: Path) -> tuple[Recipe, Path]:
    """With the folder that its paths are relative to."""
    check(Recipe, table, f"{path}: ")
    classes = {}
    for label, entry in table.get("classes", {}).items():
        check(ClassRecipe, entry, f"{path}: classes.{label}.")
        if not (label in PROFILES or {"profile", "crops"} & entry.keys() or "voc" in table):
            raise InputError(f"{path}: classes.{label} needs `crops`, or a `profile` ({', '.join(PROFILES)}).")
        if "voc" in table and "crops" in entry:
            raise InputError(f"{path}: classes.{label}.crops cannot be combined with `voc`. Use one of them.")
        classes[label] = ClassRecipe(**entry)
    if not classes and "voc" not in table:
        raise InputError(f"{path} names nothing to detect. Add a [classes.NAME] table, or `voc`.")
    return Recipe(**{**table, "classes": classes}), path.parent
