"""Test cases for evaluating a detector."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rtcontrol.analyses.particles.spec import ParticleClass
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles import test_scenes
from rtcontrol_models.particles.scenes import Scene, Scenes
from rtcontrol_models.particles.scoring import Finder, Score, score

SNR, AUTHORS, FAINT = "all classes, at SNR", "the paper's sizes, at SNR", "spots and rings, at SNR"
ENCOUNTER, UNEQUAL = "pairs of {}s, diameters apart", "{}s beside a brighter one, by a factor"
MONOLAYER = "a monolayer of {}s"
_SNRS = (1, 1.5, 2, 3, 5, 10, 30, 100)


class Case(NamedTuple):
    series: str
    value: float | None = None  # of whatever the series varies

    @property
    def title(self) -> str:
        return self.series if self.value is None else f"{self.series} {self.value:g}"


Cases = dict[Case, Callable[[np.random.Generator], Scene]]


def standard_cases(classes: Sequence[ParticleClass]) -> Cases:
    usual, authors = test_scenes.usual_species(classes), test_scenes.authors_species(classes)
    if not usual:
        raise InputError("The model's classes have no physical profile to draw. Give --recipe, with other images.")
    cases: Cases = {Case(SNR, snr): partial(test_scenes.scattered, species=usual, snr=snr) for snr in _SNRS}
    if authors:
        cases |= {Case(AUTHORS, snr): partial(test_scenes.scattered, species=authors, snr=snr) for snr in (1, 2, 10)}
    plain = [each for each in usual if each.kind in (p.SPOT, p.RING)]
    if plain:
        cases[Case(FAINT, 2)] = partial(test_scenes.scattered, species=plain, snr=2)
    for each in plain:
        name = classes[each.label].name
        for gap in (0.5, 0.75, 1, 1.25, 2):
            cases[Case(ENCOUNTER.format(name), gap)] = partial(test_scenes.pairs, species=each, snr=10, separation=gap)
        for factor in (1, 3, 10, 20):
            pairs = partial(test_scenes.pairs, species=each, snr=5, separation=1.25, dimmer=factor)
            cases[Case(UNEQUAL.format(name), factor)] = pairs
        cases[Case(MONOLAYER.format(name))] = partial(test_scenes.monolayer, species=each)
        if each.kind == p.RING:
            cases[Case(f"chains of touching {name}s")] = partial(test_scenes.chains, species=each, snr=10)
        elif each.radius_px[0] <= 4:
            discs = each._replace(radius_px=(6, 20))
            cases[Case(MONOLAYER.format("disc"))] = partial(test_scenes.monolayer, species=discs, filled=True)
            smallest = [each._replace(radius_px=(4, 4))]
            cases[Case(f"{name}s of s = 2 px, at SNR", 2)] = partial(test_scenes.scattered, species=smallest, snr=2)
    cases[Case("empty")] = test_scenes.empty
    cases[Case("empty, with hot pixels")] = partial(test_scenes.empty, hot_pixels=100)
    cases[Case("empty, with saturated glare")] = partial(test_scenes.empty, glare=True)
    return cases


def recipe_cases(scenes: Scenes) -> Cases:
    return {
        Case("the recipe's scenes"): partial(scenes.draw, side=test_scenes.SIDE_PX),
        Case("empty"): test_scenes.empty,
    }


def evaluate(
    find: Finder, cases: Cases, classes: Sequence[ParticleClass], frames: int, seed: int, on_case: Callable[[], None]
) -> dict[Case, Score]:
    """Score each case. Its frames depend only on its name and the seed, so all detectors see the same."""
    scores = {}
    for case, draw in cases.items():
        rng = np.random.default_rng([seed, zlib.crc32(repr(tuple(case)).encode())])
        scores[case] = score(find, (draw(rng) for _ in range(frames)), classes)
        on_case()
    return scores
