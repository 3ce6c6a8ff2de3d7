"""Training scenes, drawn on the fly and as varied as real frames are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from rtcontrol.analysis.particles.spec import ParticleClass
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles import imperfections
from rtcontrol_models.particles.crops import Crop, paste
from rtcontrol_models.particles.shapes import log_uniform, place, random_shapes

# Below this signal-to-noise ratio of a matched filter, a particle cannot be told from noise.
_FAINTEST = 5.8
_LOWEST_PEAK = 0.85  # in units of the noise
_ABOVE_TEXTURE = 7.0  # how far a particle stands above one octave of the background's mottling, at least


class Scene(NamedTuple):
    frame: Array
    labels: Array  # (n,) class indices
    shapes: Array  # (n, SHAPE_COLUMNS); centres may lie outside the frame


class Scenes(Protocol):
    classes: tuple[ParticleClass, ...]

    def draw(self, rng: np.random.Generator, side: int) -> Scene: ...


class DrawnScenes:
    """Particles from their physical profiles, or from `crops` (by class name) of real images."""

    def __init__(
        self,
        classes: Sequence[ParticleClass],
        snr: tuple[float, float],
        crowding: float,
        crops: Mapping[str, Sequence[Crop]],
    ) -> None:
        self.classes = tuple(classes)
        self._snr, self._crowding = snr, crowding
        self._crops = [crops.get(each.name, ()) for each in classes]
        self._kinds = np.array([p.PROFILES.index(each.profile or "spot") for each in classes])
        self._radii = np.array([each.radius_px for each in classes])

    def draw(self, rng: np.random.Generator, side: int) -> Scene:
        labels, shapes = self._population(rng, side)
        low, high = self._snr
        # Half of the scenes are faint, because that is where there is most to learn.
        contrast = float(log_uniform(rng, low, min(high, 10 * low) if rng.random() < 0.45 else high))
        peaks = contrast * log_uniform(rng, 0.1 if rng.random() < 0.4 else 0.7, 1.0, len(labels))
        mottling = 0.0
        if rng.random() < (0.5 if contrast > 4 else 0.1):
            mottling = float(log_uniform(rng, 0.08, max(0.3, contrast / 15)))
        peaks = np.maximum(peaks, max(_LOWEST_PEAK, _ABOVE_TEXTURE * mottling) * rng.uniform(1, 1.3, len(peaks)))
        light = self._light(rng, side, labels, shapes, peaks.astype(np.float32))
        contrast = max(contrast, min(float(light.max()), 3.0))
        if mottling:
            light += imperfections.texture(rng, side, mottling)
        light += imperfections.background(rng, side, contrast)
        return Scene(imperfections.photograph(rng, light, contrast), labels, shapes)

    def _population(self, rng: np.random.Generator, side: int) -> tuple[Array, Array]:
        """Either a mixture of everything, or one or two species of nearly equal particles."""
        area = self._crowding * (side / 128) ** 2
        spacing = rng.uniform(0.6, 1.0) if rng.random() < 0.3 else rng.uniform(1.0, 1.4)
        sticky = float(rng.choice((0.0, 0.0, 0.3, 0.5, 0.9)))
        if rng.random() < 0.45:
            labels = rng.integers(len(self.classes), size=rng.poisson(area * log_uniform(rng, 0.8, 14)))
            radii = log_uniform(rng, *self._radii[labels].T)
        else:
            # The first classes of a recipe are taken to be the commonest.
            species = (len(self.classes) * rng.random(rng.integers(1, 3)) ** 1.6).astype(int)
            sizes = log_uniform(rng, *self._radii[species].T)
            if rng.random() < 0.25:  # tracers of the first class, bumping into something larger
                species = np.array([0, min(max(species[0], 1), len(self.classes) - 1)])
                sizes = np.array([log_uniform(rng, *self._radii[0]), rng.uniform(*self._radii[species[1]])])
                spacing, sticky = rng.uniform(0.78, 1.05), 0.7
            room = min(45, 2500 / (float(sizes.mean()) ** 2 + 20) + 4)
            which = rng.integers(len(species), size=rng.poisson(area * log_uniform(rng, 0.8, room)))
            labels = species[which]
            spread = np.exp(rng.normal(0, rng.uniform(0, 0.25), len(labels)))
            radii = np.clip(sizes[which] * spread, *self._radii[labels].T)
        if rng.random() < 0.04:
            labels, radii = labels[:0], radii[:0]
        shapes = random_shapes(rng, self._kinds[labels], radii)
        placed = place(rng, shapes, -8.0, side + 8.0, spacing, sticky)
        return labels[placed], shapes[placed]

    def _light(self, rng: np.random.Generator, side: int, labels: Array, shapes: Array, peaks: Array) -> Array:
        kinds = self._kinds[labels]
        light = np.zeros((side, side), np.float32)
        energies = p.draw(light, kinds, shapes, np.ones_like(peaks))
        inside = (shapes[:, :2].min(axis=1) > -2) & (shapes[:, :2].max(axis=1) < side + 1)
        faintest = _FAINTEST * log_uniform(rng, 1, 1.6, len(peaks)) / np.sqrt(energies + 1e-3)
        peaks = np.where(inside, np.maximum(peaks, faintest), peaks).astype(np.float32)
        light[:] = 0
        pasted = np.array([bool(self._crops[label]) for label in labels], bool)
        for n in np.flatnonzero(pasted):
            crops = self._crops[labels[n]]
            paste(rng, light, crops[rng.integers(len(crops))], shapes[n], max(peaks[n], 1.5 * faintest[n] * inside[n]))
        kinds, shapes, peaks = kinds[~pasted], shapes[~pasted], peaks[~pasted]
        if rng.random() < 0.4:
            p.draw(light, kinds, shapes, peaks)
            return light
        _draw_imperfect(rng, light, kinds, shapes.copy(), peaks)
        if rng.random() < 0.5:  # rough coatings and uneven illumination
            roughness = imperfections.smooth_field(rng, side, rng.uniform(8, 30)) * np.float32(rng.uniform(0.05, 0.25))
            light *= np.exp(roughness)
        if rng.random() < 0.25 and len(peaks) and peaks.min() > 3:  # defocus
            return cv2.GaussianBlur(light, (0, 0), rng.uniform(0.3, 0.5 + 0.12 * shapes[:, p.MINOR].min()))
        return light


def _draw_imperfect(rng: np.random.Generator, light: Array, kinds: Array, shapes: Array, peaks: Array) -> None:
    """Lopsided rings, slightly oval spots, filled centres and diffraction fringes."""
    count = len(kinds)
    spots, beads = kinds == p.SPOT, kinds == p.BEAD
    shapes[:, p.TILT_X :] = rng.uniform(-1, 1, (count, 2)) * rng.uniform(0, 0.35)
    shapes[:, p.MINOR] *= np.where(spots, rng.uniform(0.85, 1, count), 1)
    p.draw(light, np.where(spots, p.ELLIPSE, kinds), shapes, peaks)

    def add(kind: int, radius: Array, blur: Array, strength: Array) -> None:
        extra = p.round_shapes(shapes[:, :2], radius, np.maximum(blur, 0.8))
        p.draw(light, np.full(count, kind), extra, (peaks * strength).astype(np.float32))

    radius, blur = shapes[:, p.RADIUS], shapes[:, p.BLUR]
    round_ = spots | beads | (kinds == p.RING)
    if rng.random() < 0.6:
        fringe = np.where(spots, rng.uniform(-0.25, 0.04), rng.uniform(0, 0.18)) * round_
        add(
            p.RING,
            np.where(spots, radius * rng.uniform(1.1, 1.6), radius + blur * rng.uniform(2, 3.2)),
            blur * 0.8,
            fringe,
        )
    if rng.random() < 0.6:
        fill = np.where(beads, rng.uniform(-0.3, 0.5), rng.uniform(-0.1, 0.3)) * (~spots & (kinds != p.ROD))
        add(p.SPOT, shapes[:, p.MINOR] * rng.uniform(0.5, 1.3), blur, fill)
    if rng.random() < 0.75:  # a flat-topped core, whose steep edge meets the rim
        add(p.RING, radius * rng.uniform(0.35, 0.65), radius * rng.uniform(0.12, 0.22), beads * rng.uniform(0, 0.65))
