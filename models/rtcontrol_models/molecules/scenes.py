"""Random training frames of molecules, with realistic backgrounds and camera noise."""

import math
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.psf.kinds import Psf
from rtcontrol.physics.psf.spline import Spline, draw
from rtcontrol.physics.psf.vectorial import ZERNIKES
from rtcontrol_models.molecules import backgrounds
from rtcontrol_models.molecules.aberrated import AberratedPsf
from rtcontrol_models.molecules.recipe import MoleculeRecipe

_FIELD_POSITIONS = 300  # field positions, each with its own aberration jitter
_MARGIN_PX = 4  # molecules this far outside still light the frame
_SHAPES = 40
_STAYS_ON = 0.5
_MIN_SNR = 20.0  # photons over the noise of a pixel, for an ordinary PSF of σ = 1 px; about 5 σ of its total


def _log_uniform(rng: np.random.Generator, ends: list[float] | tuple[float, float], count: int | None = None) -> Array:
    return np.exp(rng.uniform(math.log(ends[0]), math.log(ends[1]), count))


class Scene(NamedTuple):
    place: tuple[float, float]  # in the field
    frames: Array  # in photons
    light: Array  # the same without noise
    molecules: list[Array]  # for each frame
    structure: Array | None  # the background, as other frames would give it


class MoleculeScenes:
    def __init__(self, psf: Psf, recipe: MoleculeRecipe) -> None:
        self._psf, self._recipe = psf, recipe

    @cached_property
    def _places(self) -> list[tuple[tuple[float, float], Spline]]:
        psf, rng, window = self._psf, np.random.default_rng(self._recipe.seed), self._psf.window_px + 8
        if not psf.has_depth:  # Gaussians, and as many PSFs of real objectives
            shapes = [psf, *(AberratedPsf.random(rng) for _ in range(_SHAPES))]
            gaussian, *real = (((0.0, 0.0), each.spline_at(0, 0, window)) for each in shapes)
            return [gaussian] * _SHAPES + real
        if psf.microscope is None:
            return [((0.0, 0.0), psf.spline_at(0, 0, window))]
        jitter_nm = self._recipe.jitter_waves * psf.microscope.wavelength_nm
        places = (rng.uniform(-1, 1, (_FIELD_POSITIONS, 2)) * psf.varies).tolist()
        return [((u, v), psf.spline_at(u, v, window, rng.normal(0, jitter_nm, len(ZERNIKES)))) for u, v in places]

    def draw(self, rng: np.random.Generator, side: int, frames: int) -> Scene:
        recipe, (place, spline) = self._recipe, self._places[rng.integers(len(self._places))]
        level, area = float(_log_uniform(rng, recipe.background)), (side + 2 * _MARGIN_PX) ** 2
        # Favour dense scenes more than a log-uniform draw would, since each molecule is a training example.
        count = rng.poisson(area * recipe.most_per_px2 * rng.uniform(0.05, 1) ** 2.5)
        width = rng.uniform(*self._psf.z_range) * 0.8 + 0.2 * np.mean(self._psf.z_range) + rng.normal(0, 0.1)
        typical = float(_log_uniform(rng, recipe.photons))
        if not self._psf.has_depth:
            count, typical = (
                round(count / max(1, math.exp(2 * width) / 1.5)),
                max(typical, 1.5 * _MIN_SNR * math.exp(width) * math.sqrt(level)),
            )
        if recipe.structured and rng.random() < recipe.structured:
            background, structure = self._cell(rng, side, level, 1.5 if self._psf.has_depth else math.exp(width))
            typical = max(typical, _MIN_SNR * math.sqrt(background.max()) * 1.5)
        else:
            background, structure = self._background(rng, side, level), None
        light, molecules, before = np.repeat(background[None], frames, axis=0), [], None
        for frame in light:
            now = self._molecules(rng, count, side, width, typical)
            if before is not None:
                stays = rng.random(count) < _STAYS_ON
                now[stays, :3] = before[stays, :3]
            draw(frame, spline, before := now)
            molecules.append(now[((now[:, :2] > -0.5) & (now[:, :2] < side - 0.5)).all(axis=1)])
        # As `prepare` gets them: with the read noise's variance added, and a gain that is only roughly known.
        read, error = rng.uniform(0, min(3.0, math.sqrt(level))), float(_log_uniform(rng, (0.8, 1.25)))
        noisy = (
            rng.poisson(np.maximum(light - read**2, 0)) + read * rng.standard_normal(light.shape, np.float32) + read**2
        )
        for each in molecules:
            each[:, 3] *= error
        return Scene(place, (noisy * error).astype(np.float32), light * np.float32(error), molecules, structure)

    def _molecules(self, rng: np.random.Generator, count: int, side: int, width: float, typical: float) -> Array:
        places = rng.uniform(-0.5 - _MARGIN_PX, side - 0.5 + _MARGIN_PX, (count, 2))
        if rng.random() < 0.15:  # along a filament
            angle, along = rng.uniform(0, np.pi), rng.uniform(-side, side, (count // 3, 1)) * 0.6
            places[: count // 3] = (
                rng.uniform(0, side, 2)
                + along * (math.cos(angle), math.sin(angle))
                + rng.normal(0, 0.3, (count // 3, 2))
            )
        low, high = self._psf.z_range
        z = (
            rng.uniform(low, high, count)
            if self._psf.has_depth
            else np.clip(width + rng.normal(0, 0.1, count), low, high)
        )
        return np.column_stack([places, z, typical * rng.uniform(0.2, 1.8, count)])

    def _cell(self, rng: np.random.Generator, side: int, level: float, width_px: float) -> tuple[Array, Array | None]:
        """A cell's background. For some scenes, also an estimate of it from before the sample drifted."""
        level, image = min(level, 300), np.zeros((side, side), np.float32)
        for kind in rng.choice(4, rng.integers(1, 3), replace=False, p=(0.4, 0.25, 0.25, 0.1)):
            height = math.sqrt(level) * float(_log_uniform(rng, (2, 60)))
            if kind == 0:
                image += 2 * height * backgrounds.haze(rng, side, rng.uniform(3, 10) * max(width_px, 1.3))
            elif kind == 1:
                image += height * backgrounds.cell_body(rng, side, rng.uniform(1, 3) * width_px)
            elif kind == 2:
                image += height / 2 * backgrounds.fibres(rng, side, rng.uniform(1.1, 2.5) * width_px)
            else:
                image += height * backgrounds.granules(rng, side, rng.uniform(4, 7))
        image += level
        shift = np.column_stack([np.eye(2), rng.normal(0, 0.5, 2) * rng.random()])
        estimate = cv2.warpAffine(image, shift, (side, side), borderMode=cv2.BORDER_REPLICATE)
        return image, estimate if rng.random() < 0.3 else None

    def _background(self, rng: np.random.Generator, side: int, level: float) -> Array:
        """Uniform, or with out-of-focus haze."""
        if rng.random() < 0.5:
            return np.full((side, side), level, np.float32)
        cells = int(rng.integers(2, 5))
        haze = cv2.resize(
            rng.normal(0, rng.uniform(0, 0.25), (cells, cells)).astype(np.float32),
            (side, side),
            interpolation=cv2.INTER_CUBIC,
        )
        return np.asarray(level * np.exp(haze), np.float32)
