"""A recipe for a network that localises molecules."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.psf.kinds import NAMED, Psf, default_window_px
from rtcontrol.physics.psf.vectorial import ZERNIKES, Microscope
from rtcontrol.storage.psf_file import read_psf
from rtcontrol_models.recipe import STRICT, LearningRate, Seed, Steps, Text, one_of, span, validate_recipe

_Term = Annotated[str, one_of([f"{n},{m}" for n, m in ZERNIKES])]
_Factor = Annotated[float, Field(ge=-2000, le=2000)]


@dataclass(frozen=True, config=STRICT)
class OpticsRecipe:
    pixel_size_nm: float = Field(default=100.0, ge=30, le=300)
    z_range_nm: float = Field(default=700.0, ge=100, le=3000)
    na: float = Field(default=1.5, ge=0.5, le=1.7)
    wavelength_nm: float = Field(default=670.0, ge=350, le=1000)
    indices: list[Annotated[float, Field(ge=1, le=2)]] | None = Field(default=None, min_length=3, max_length=3)
    depth_nm: float = Field(default=1000.0, ge=0, le=20_000)
    sensor_px: int = Field(default=2048, ge=16, le=8192)
    aberrations_nm: dict[_Term, Annotated[list[_Factor], Field(min_length=1, max_length=6)]] | None = None


@dataclass(frozen=True, config=STRICT)
class MoleculeRecipe:
    version: Literal[1] = 1
    task: Literal["molecules"] = "molecules"
    psf: Text | None = None  # a name, or a file from `rtcontrol beads`
    optics: dict[str, Any] | None = None  # instead of `psf`
    network: Literal["swift", "fd-deeploc"] = "swift"
    filters: int = Field(default=32, ge=2, le=256)
    start_from: Text = "scratch"
    steps: Steps = 10_000
    learning_rate: LearningRate = 5e-3
    seed: Seed = 0
    batch: int = Field(default=12, ge=3, le=1024)
    side_px: int = Field(default=64, ge=32, le=512, multiple_of=4)
    photons: Annotated[list[float], span(20, 1e6)] = Field(
        default=[1500.0, 15_000.0]
    )  # a scene's mean; each is 0.2 to 1.8 of that
    background: Annotated[list[float], span(0.5, 1e4)] = Field(default=[10.0, 300.0])
    most_per_px2: float = Field(default=0.02, ge=1e-3, le=0.1)
    jitter_waves: float = Field(default=0.01, ge=0, le=0.1)  # of each Zernike term
    structured: float = Field(default=0.4, ge=0, le=1)  # the share of scenes with a cell's background


def molecule_recipe(table: dict[str, Any], path: Path) -> tuple[MoleculeRecipe, Psf]:
    recipe = validate_recipe(MoleculeRecipe, table, f"{path}: ")
    if (recipe.psf is None) == (recipe.optics is None):
        raise InputError(
            f"{path} needs either `psf` ({', '.join(NAMED)}, or a file from `rtcontrol beads`) or [optics]."
        )
    if recipe.psf is not None:
        return recipe, NAMED.get(recipe.psf) or read_psf(path.parent / recipe.psf)
    own = validate_recipe(OpticsRecipe, table["optics"], f"{path}: optics.")
    sample, glass, oil = own.indices or Microscope().indices
    if own.na >= min(glass, oil) or not own.aberrations_nm:
        raise InputError(
            f"{path}: optics needs aberrations_nm that encode depth, and an na below the glass's and oil's indices."
        )
    microscope = Microscope(
        own.na, own.wavelength_nm, (sample, glass, oil), own.depth_nm, own.sensor_px, own.aberrations_nm
    )
    window = default_window_px(own.pixel_size_nm, 3 * own.z_range_nm)
    return recipe, Psf(own.pixel_size_nm, (-own.z_range_nm, own.z_range_nm), window, microscope)
