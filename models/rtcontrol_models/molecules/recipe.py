"""A recipe for a network that localises molecules."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.psf.kinds import NAMED, Psf, usual_window_px
from rtcontrol.physics.psf.vectorial import ZERNIKES, Microscope
from rtcontrol.storage.psf_file import read_psf
from rtcontrol_models import recipe as rules
from rtcontrol_models.recipe import key

_TERMS = {f"{n},{m}" for n, m in ZERNIKES}
_FACTORS = rules.numbers(1, 6, -2000, 2000)[0]
_ABERRATIONS: rules.Rule = (
    lambda v: isinstance(v, dict) and v.keys() <= _TERMS and all(map(_FACTORS, v.values())),
    'a table such as "2,2" = [70], of up to six factors for each of the terms ' + " ".join(sorted(_TERMS)),
)


@dataclass(frozen=True)
class OpticsRecipe:
    pixel_size_nm: float = key(100.0, rules.number(30, 300))
    z_range_nm: float = key(700.0, rules.number(100, 3000))
    na: float = key(1.5, rules.number(0.5, 1.7))
    wavelength_nm: float = key(670.0, rules.number(350, 1000))
    indices: list[float] | None = key(None, rules.numbers(3, 3, 1, 2))
    depth_nm: float = key(1000.0, rules.number(0, 20_000))
    sensor_px: int = key(2048, rules.whole(16, 8192))
    aberrations_nm: dict[str, list[float]] | None = key(None, _ABERRATIONS)


@dataclass(frozen=True)
class MoleculeRecipe:
    version: int = key(1, rules.one_of(1))
    task: str = key("molecules", rules.one_of("molecules"))
    psf: str | None = key(None, rules.TEXT)  # a name, or a file from `rtcontrol beads`
    optics: dict[str, Any] | None = key(None, (lambda v: isinstance(v, dict), "a table"))  # in its place
    network: str = key("swift", rules.one_of("swift", "fd-deeploc"))
    filters: int = key(32, rules.whole(2, 256))
    start_from: str = key("scratch", rules.TEXT)
    steps: int = key(10_000, rules.whole(1, 10_000_000))
    learning_rate: float = key(5e-3, rules.number(1e-6, 0.1))
    seed: int = key(0, rules.whole(0, 2**32 - 1))
    batch: int = key(12, rules.whole(3, 1024))
    side_px: int = key(64, rules.one_of(*range(32, 513, 4)))
    photons: list[float] = key((1500.0, 15_000.0), rules.span(20, 1e6))  # a scene's mean; each is 0.2 to 1.8 of that
    background: list[float] = key((10.0, 300.0), rules.span(0.5, 1e4))
    most_per_px2: float = key(0.02, rules.number(1e-3, 0.1))
    jitter_waves: float = key(0.01, rules.number(0, 0.1))  # of each Zernike term


def molecule_recipe(table: dict[str, Any], path: Path) -> tuple[MoleculeRecipe, Psf]:
    rules.check(MoleculeRecipe, table, f"{path}: ")
    recipe = MoleculeRecipe(**table)
    if (recipe.psf is None) == (recipe.optics is None):
        raise InputError(
            f"{path} needs either `psf` ({', '.join(NAMED)}, or a file from `rtcontrol beads`) or [optics]."
        )
    if recipe.psf is not None:
        return recipe, NAMED.get(recipe.psf) or read_psf(path.parent / recipe.psf)
    rules.check(OpticsRecipe, table["optics"], f"{path}: optics.")
    own = OpticsRecipe(**table["optics"])
    sample, glass, oil = own.indices or Microscope().indices
    if own.na >= min(glass, oil) or not own.aberrations_nm:
        raise InputError(
            f"{path}: optics needs aberrations_nm that encode depth, and an na below the glass's and oil's indices."
        )
    microscope = Microscope(
        own.na, own.wavelength_nm, (sample, glass, oil), own.depth_nm, own.sensor_px, own.aberrations_nm
    )
    window = usual_window_px(own.pixel_size_nm, 3 * own.z_range_nm)
    return recipe, Psf(own.pixel_size_nm, (-own.z_range_nm, own.z_range_nm), window, microscope)
