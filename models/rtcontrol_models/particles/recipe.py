"""A recipe for a particle detector."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.profiles import PROFILES
from rtcontrol_models.recipe import STRICT, LearningRate, Seed, Steps, Text, one_of, read_recipe, span, validate_recipe


@dataclass(frozen=True, config=STRICT)
class ClassRecipe:
    profile: Annotated[str, one_of(PROFILES)] | None = None  # by default the class's name, unless it has images
    radius_px: Annotated[list[float], span(1.4, 40)] | None = None
    crops: list[Text] | None = Field(default=None, min_length=1)  # files or glob patterns
    symmetry: int | None = Field(default=None, ge=0, le=2)


@dataclass(frozen=True, config=STRICT)
class Recipe:
    version: Literal[1] = 1
    task: Literal["particles"] = "particles"
    network: Literal["finegrid", "tinyyolov2"] = "finegrid"
    width: float = Field(default=1.0, ge=0.05, le=4)
    start_from: Text | None = None  # "scratch", or a model; by default the shipped one if it fits
    steps: Steps = 10_000
    wide_steps: Steps | None = None  # first train a wider network for this long, and prune it
    learning_rate: LearningRate | None = None
    seed: Seed = 0
    snr: Annotated[list[float], span(0.5, 1000)] | None = None
    crowding: float = Field(default=1.0, ge=0.05, le=4)  # multiplies the number of particles in a scene
    optics: float = Field(default=0.6, ge=0, le=1)  # the share of species that are drawn by diffraction
    contrast: Literal["both", "bright"] | None = None  # by default both, unless there are images
    voc: Text | None = None  # a folder of Pascal VOC annotations and their images
    classes: dict[str, ClassRecipe] = Field(default_factory=dict)

    @property
    def both_contrasts(self) -> bool:
        """Real images have their own contrast, and TinyYOLOv2 has no output for it."""
        drawn = self.voc is None and not any(each.crops for each in self.classes.values())
        return drawn and self.network == "finegrid" and self.contrast != "bright"

    @property
    def any_scale(self) -> bool:
        """False if the recipe specifies sizes."""
        return self.both_contrasts and not any(each.radius_px for each in self.classes.values())


def load_recipe(name: str) -> tuple[Recipe, Path]:
    return particle_recipe(*read_recipe(name))


def particle_recipe(table: dict[str, Any], path: Path) -> tuple[Recipe, Path]:
    """Return the recipe and the base folder of its paths."""
    entries, classes = table.get("classes", {}), {}
    if not isinstance(entries, dict) or not all(isinstance(each, dict) for each in entries.values()):
        raise InputError(f"{path}: classes must be one [classes.NAME] table for each class.")
    for label, entry in entries.items():
        classes[label] = validate_recipe(ClassRecipe, entry, f"{path}: classes.{label}.")
        if not (label in PROFILES or {"profile", "crops"} & entry.keys() or "voc" in table):
            raise InputError(f"{path}: classes.{label} needs `crops`, or a `profile` ({', '.join(PROFILES)}).")
        if "voc" in table and "crops" in entry:
            raise InputError(f"{path}: classes.{label}.crops cannot be combined with `voc`. Use one of them.")
    recipe = validate_recipe(Recipe, table | {"classes": classes}, f"{path}: ")
    if not classes and "voc" not in table:
        raise InputError(f"{path} names nothing to detect. Add a [classes.NAME] table, or `voc`.")
    return recipe, path.parent
