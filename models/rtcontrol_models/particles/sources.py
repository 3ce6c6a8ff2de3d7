"""Build a recipe's scenes, and reject unusable training data."""

import glob
from pathlib import Path

import numpy as np

from rtcontrol.analyses.particles.spec import ParticleClass
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles.crops import Crop, load_crop
from rtcontrol_models.particles.recipe import ClassRecipe, Recipe
from rtcontrol_models.particles.scenes import DrawnScenes, Scenes
from rtcontrol_models.particles.shapes import RADIUS_PX
from rtcontrol_models.particles.voc import AnnotatedScenes, read_voc

_LARGEST_RADIUS_PX = 50


def scenes_for(recipe: Recipe, folder: Path) -> Scenes:
    if recipe.voc is not None:
        return _annotated(recipe, folder / recipe.voc)
    crops = {name: _crops(name, entry.crops, folder) for name, entry in recipe.classes.items() if entry.crops}
    classes = [
        _particle_class(name, entry, [crop.radius_px for crop in crops.get(name, [])], oriented=False)
        for name, entry in recipe.classes.items()
    ]
    low, high = recipe.snr or (1.0, 200.0)
    return DrawnScenes(classes, (low, high), recipe.crowding, crops, recipe.optics, recipe.both_contrasts)


def _crops(name: str, patterns: list[str], folder: Path) -> list[Crop]:
    crops = []
    for pattern in patterns:
        # `Path.glob` refuses absolute patterns.
        matches = sorted(glob.glob(pattern, root_dir=folder))  # noqa: PTH207
        if not matches:
            raise InputError(f"classes.{name}.crops: no file matches {folder / pattern}.")
        crops += [load_crop(folder / match) for match in matches]
    return crops


def _annotated(recipe: Recipe, folder: Path) -> Scenes:
    images = read_voc(folder)
    names = np.array([name for each in images for name in each.names])
    shapes = np.concatenate([each.shapes for each in images])
    present = sorted(map(str, set(names)))
    for name in recipe.classes.keys() - present:
        raise InputError(f"classes.{name} is not annotated in {folder}, which has {', '.join(present)}.")
    classes = []
    for name in present:
        own = shapes[names == name]
        oriented = bool(np.isfinite(own[:, p.ANGLE]).all() and np.ptp(own[:, p.ANGLE]) > 0)
        classes.append(
            _particle_class(name, recipe.classes.get(name, ClassRecipe()), own[:, p.RADIUS].tolist(), oriented)
        )
        if classes[-1].symmetry and not oriented:
            raise InputError(f"classes.{name} has an angle, so each of its objects needs an <orientation>.")
    return AnnotatedScenes(classes, images)


def _particle_class(name: str, entry: ClassRecipe, seen_px: list[float], oriented: bool) -> ParticleClass:
    """`seen_px` holds the radii of the class's real examples, if it has any."""
    if seen_px:
        profile, (low, high) = entry.profile, (0.85 * min(seen_px), 1.2 * max(seen_px))
        if max(seen_px) > _LARGEST_RADIUS_PX:
            raise InputError(
                f"classes.{name} has a radius of {max(seen_px):.0f} px, and the limit is {_LARGEST_RADIUS_PX}. "
                "Shrink the training images, and track with the same --scale."
            )
    else:
        profile = entry.profile or name
        low, high = RADIUS_PX[p.PROFILES.index(profile)]
    natural = p.SYMMETRY[p.PROFILES.index(profile)] if profile else int(oriented)
    if profile and entry.symmetry not in (None, natural):
        raise InputError(f"classes.{name}.symmetry is {entry.symmetry}, but a {profile}'s is {natural}. Leave it out.")
    low, high = entry.radius_px or (low, high)
    return ParticleClass(name, profile, natural if entry.symmetry is None else entry.symmetry, (low, high))
