"""Ways to draw and label a species: a set of similar particles in a training scene."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy import float32 as f32

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled
from rtcontrol_models.particles import optics
from rtcontrol_models.particles.crops import Crop, paste
from rtcontrol_models.particles.shapes import random_shapes

_MIN_PX_PER_UNIT = 3.2  # pixels per λ/NA; fewer would undersample the image


class Particles(NamedTuple):
    """One row per particle. The scene sets the centres and brightnesses."""

    kinds: Array
    shapes: Array
    bodies: Array  # its exclusion zone, as a multiple of its radii
    strengths: Array  # its peak relative to its species, negative for the opposite contrast
    energies: Array  # the sum of its squared pixels, at a height of 1
    images: Array  # its index into the species' images


class Species(Protocol):
    def particles(self, rng: np.random.Generator, radii_px: Array) -> Particles: ...

    def draw(self, rng: np.random.Generator, light: Array, particles: Particles, peaks: Array) -> None: ...


def _plain(kind: int, shapes: Array, energies: Array) -> Particles:
    ones = np.ones(len(shapes))
    return Particles(np.full(len(shapes), kind), shapes, ones, ones, energies, np.zeros(len(shapes), int))


class Profiles:
    """The profiles that refinement fits, ideal or with imperfections."""

    def __init__(self, kind: int, exact: bool) -> None:
        self._kind, self._exact = kind, exact

    def particles(self, rng: np.random.Generator, radii_px: Array) -> Particles:
        kind = self._kind
        shapes = random_shapes(rng, np.full(len(radii_px), kind), radii_px)
        if len(shapes) and rng.random() < 0.6:  # one batch of particles has one set of proportions
            shapes[:, p.MINOR : p.BLUR + 1] = shapes[0, p.MINOR : p.BLUR + 1] * (radii_px / radii_px[0])[:, None]
            shapes[:, p.BLUR], shapes[:, p.RIM] = np.maximum(shapes[:, p.BLUR], 0.8), shapes[0, p.RIM]
        radius, minor, blur = shapes[:, p.RADIUS : p.BLUR + 1].T
        filled, rim = np.pi / 4 * radius * minor, 2 * np.pi**1.5 * radius * blur
        bead = 0.5 * radius**2 + 0.7 * rim * shapes[:, p.RIM] ** 2
        return _plain(kind, shapes, (filled, 0.7 * rim, 0.3 * rim, filled, 2.5 * radius * minor, bead)[kind])

    def draw(self, rng: np.random.Generator, light: Array, particles: Particles, peaks: Array) -> None:
        kind, shapes, count = self._kind, particles.shapes.copy(), len(peaks)
        if self._exact:
            p.draw(light, particles.kinds, shapes, peaks)
            return
        # Lopsided rings, slightly oval spots, filled centres and diffraction fringes.
        shapes[:, p.TILT_X :] = rng.uniform(-1, 1, (count, 2)) * rng.uniform(0, 0.35)
        shapes[:, p.MINOR] *= rng.uniform(0.85, 1, count) if kind == p.SPOT else 1
        p.draw(light, np.full(count, p.ELLIPSE if kind == p.SPOT else kind), shapes, peaks)

        def add(extra: int, radius: Array, blur: Array, strength: float) -> None:
            added = p.round_shapes(shapes[:, :2], radius, np.maximum(blur, 0.8))
            p.draw(light, np.full(count, extra), added, peaks * f32(strength))

        radius, blur = shapes[:, p.RADIUS], shapes[:, p.BLUR]
        if kind == p.SPOT and rng.random() < 0.6:
            add(p.RING, radius * rng.uniform(1.1, 1.6), blur * 0.8, rng.uniform(-0.22, 0.06))
        if kind in (p.RING, p.BEAD) and rng.random() < 0.6:
            add(p.RING, radius + blur * rng.uniform(2, 3.2), blur * 0.8, rng.uniform(0, 0.18))
        if kind in (p.RING, p.JANUS, p.BEAD) and rng.random() < 0.6:
            add(p.SPOT, radius * rng.uniform(0.5, 1.3), blur, rng.uniform(-0.1, 0.35))
        if kind == p.BEAD and rng.random() < 0.75:  # a flat-topped core, whose steep edge meets the rim
            add(p.RING, radius * rng.uniform(0.35, 0.65), radius * rng.uniform(0.12, 0.22), rng.uniform(0, 0.65))


class Crops:
    """A lab's own images of the particle."""

    def __init__(self, crops: Sequence[Crop]) -> None:
        self._crops = crops

    def particles(self, rng: np.random.Generator, radii_px: Array) -> Particles:
        images = rng.integers(len(self._crops), size=len(radii_px))
        signs = np.array([np.sign(each.stamp.max() + each.stamp.min()) or 1.0 for each in self._crops])
        shapes = random_shapes(rng, np.full(len(radii_px), p.SPOT), radii_px)
        return _plain(-1, shapes, 0.35 * radii_px**2)._replace(strengths=signs[images], images=images)

    def draw(self, rng: np.random.Generator, light: Array, particles: Particles, peaks: Array) -> None:
        for image, shape, peak in zip(particles.images, particles.shapes, peaks, strict=True):
            paste(rng, light, self._crops[image], shape, abs(peak))


class PointSources:
    """Spots and ellipses with the side lobes of one aberrated PSF."""

    def __init__(self, rng: np.random.Generator) -> None:
        while (psf := optics.aberrated_psf(rng)) is None:
            pass
        self._psf, self._angle = psf, rng.choice((0, np.pi / 2, rng.uniform(0, np.pi)))

    @property
    def lobes(self) -> float:
        """The height of the highest side lobe."""
        stamp = self._psf.stamp
        return float(np.sort(np.append(stamp[stamp == cv2.dilate(stamp, np.ones((5, 5), np.uint8))], 0))[-2])

    def particles(self, rng: np.random.Generator, radii_px: Array) -> Particles:
        aspect = self._psf.minor / self._psf.radius
        shapes = p.round_shapes(np.zeros((len(radii_px), 2)), max(float(radii_px[:1].sum()), 1.6 / aspect))
        shapes[:, p.MINOR] *= aspect
        shapes[:, p.BLUR], shapes[:, p.ANGLE] = shapes[:, p.MINOR] / 2, self._angle
        plain = _plain(p.ELLIPSE if aspect < 0.7 else p.SPOT, shapes, 0.7 * shapes[:, p.RADIUS] * shapes[:, p.MINOR])
        return plain._replace(bodies=1.3 * plain.bodies)

    def draw(self, rng: np.random.Generator, light: Array, particles: Particles, peaks: Array) -> None:
        zoom, middle = float(particles.shapes[0, p.RADIUS]) / self._psf.radius, (len(self._psf.stamp) - 1) / 2
        cos, sin = zoom * math.cos(self._angle), zoom * math.sin(self._angle)
        linear, far = np.array([[cos, -sin], [sin, cos]]), zoom * middle
        for centre, peak in zip(particles.shapes[:, :2], peaks, strict=True):
            (left, top), (right, bottom) = np.clip([centre - far, centre + far + 1], 0, len(light)).astype(int)
            if left < right and top < bottom:
                transform = np.column_stack([linear, centre - (left, top) - linear @ (middle, middle)])
                size = (right - left, bottom - top)
                light[top:bottom, left:right] += peak * cv2.warpAffine(self._psf.stamp, transform, size)


class Imaged:
    """One object of the optics library, at one depth or at many. Ellipses and rods are stretched from it."""

    def __init__(
        self,
        rng: np.random.Generator,
        kind: int,
        radius_px: float,
        at_depths: bool,
        filled: bool = False,
        crisp: bool = False,
    ) -> None:
        library, self._kind = optics.library(), kind
        self._aspect = rng.uniform(*{p.ELLIPSE: (0.3, 0.7), p.ROD: (0.14, 0.5)}.get(kind, (1, 1)))
        self._aspect = max(self._aspect, min(1.8 / radius_px, 1))
        # A long particle may have a halo, and a Janus particle may be a filled sphere.
        others = {p.JANUS: (p.RING, p.RING, p.SPOT), p.ELLIPSE: (p.SPOT, p.SPOT, p.BEAD), p.ROD: (p.SPOT, p.BEAD)}
        wanted = library.kinds == rng.choice(others.get(kind, (kind,)))
        if kind == p.JANUS:  # only its outline shows where its centre is
            wanted &= np.abs(library.bodies / library.radii - 0.95) < 0.15
        if filled:  # a plain disc with an edge
            wanted &= library.filled
        largest = max(radius_px * self._aspect / _MIN_PX_PER_UNIT, 1.3 * library.radii[wanted].min())
        if crisp:
            wanted &= library.radii >= 0.5 * library.radii[wanted & (library.radii <= largest)].max()
            wanted &= library.bodies / library.radii >= np.median(
                (library.bodies / library.radii)[wanted & (library.radii <= largest)]
            )
        self._row = int(rng.choice(np.flatnonzero(wanted & (library.radii <= largest))))
        self._at_depths = at_depths and kind in (p.SPOT, p.RING, p.BEAD)

    def particles(self, rng: np.random.Generator, radii_px: Array) -> Particles:
        library, count, own = optics.library(), len(radii_px), self._row
        rows = np.full(count, own)
        if self._at_depths:
            depths = own % optics.DEPTHS + np.rint(rng.normal(0, rng.uniform(0.6, 4), count)).astype(int)
            rows += np.clip(depths, 0, optics.DEPTHS - 1) - own % optics.DEPTHS
        shapes = p.round_shapes(np.zeros((count, 2)), radii_px * library.radii[rows] / library.radii[own])
        shapes[:, p.MINOR] *= self._aspect
        if self._aspect < 1:  # like bacteria, they differ in length more than in width
            shapes[:, p.MINOR] = np.sqrt(shapes[:, p.MINOR] * shapes[:1, p.MINOR])
            shapes[:, p.RADIUS] = np.maximum(shapes[:, p.RADIUS], 1.4 * shapes[:, p.MINOR])
        zoom = shapes[:, p.MINOR] / library.radii[rows]
        shapes[:, p.BLUR] = np.maximum(library.blurs[rows] * zoom, 0.7)
        shapes[:, p.ANGLE] = rng.uniform(-np.pi, np.pi, count)
        kinds = library.kinds[rows] if self._kind in (p.SPOT, p.RING, p.BEAD) else np.full(count, self._kind)
        rho = np.arange(library.profiles.shape[1]) + 0.5
        core = library.profiles[rows] ** 2 * (rho * optics.STEP < 1.5 * library.radii[rows, None])
        energies = 0.7 * 2 * np.pi * (core @ rho) * (zoom * optics.STEP) ** 2 / self._aspect
        strengths = library.strengths[rows] / np.abs(library.strengths[rows]).max(initial=0)
        # Broad rims and strong fringes need room, or the image would not show where the particles are.
        room = 0.8 + 1.5 * library.fringes[rows] + (kinds != p.SPOT) * 0.7 * library.blurs[rows] / library.radii[rows]
        bodies = np.clip(library.bodies[rows] / library.radii[rows], room, 2.2)
        return Particles(kinds, shapes, bodies, strengths, energies / (1 + (self._kind == p.JANUS)), rows)

    def draw(self, rng: np.random.Generator, light: Array, particles: Particles, peaks: Array) -> None:
        library, count, shapes = optics.library(), len(peaks), particles.shapes.copy()
        form = np.zeros((count, 5), np.float32)
        form[:, _STEP_PX] = optics.STEP * shapes[:, p.MINOR] / library.radii[particles.images]
        form[:, _ROD] = self._kind == p.ROD
        if self._aspect < 1:
            form[:, _BEND] = rng.normal(0, rng.choice((0, 0.08, 0.2)), count)
        elif rng.random() < 0.25:  # not quite round
            squeeze = 1 + rng.uniform(0, 0.1, count)
            shapes[:, p.RADIUS], shapes[:, p.MINOR] = shapes[:, p.RADIUS] * squeeze, shapes[:, p.MINOR] / squeeze
            form[:, _STEP_PX] /= squeeze
        if self._kind == p.JANUS:
            form[:, _TILT] = rng.uniform(0.7, 1)
        elif rng.random() < 0.5:
            form[:, _TILT], form[:, _LOBES] = rng.uniform(-1, 1, (2, count)) * rng.uniform(0, 0.4, (2, 1))
        # In dense scenes the outer fringes wash out, and are slow to draw.
        reach = np.maximum(3 * shapes[:, p.MINOR], 3 * len(light) / count**0.5) if count > 16 else np.full(count, 1e4)
        peaks = peaks / (1 + form[:, _TILT]) if self._kind == p.JANUS else peaks
        _draw_radial(light, library.profiles, particles.images, shapes, form, peaks, reach.astype(np.float32))


_STEP_PX, _ROD, _BEND, _TILT, _LOBES = range(5)


@compiled
def _draw_radial(
    light: Array, profiles: Array, images: Array, shapes: Array, form: Array, peaks: Array, furthest: Array
) -> None:
    """Each pixel takes the profile's value at its distance from the particle's centre, or from a rod's axis."""
    height, width = light.shape
    table, places, gains = np.empty(profiles.shape[1] + 1, f32), np.empty(width, f32), np.empty(width, f32)
    for n in range(len(shapes)):
        x0, y0, radius, minor = shapes[n, p.X], shapes[n, p.Y], shapes[n, p.RADIUS], shapes[n, p.MINOR]
        step, profile, last = form[n, _STEP_PX], profiles[images[n]], 1
        for i in range(len(profile)):
            table[i] = peaks[n] * profile[i] * min(max(2.5 - 2.5 * i * step / furthest[n], 0.0), 1.0)
            last = i + 1 if abs(table[i]) > 0.12 else last
        last = min(last, len(profile) - 1)
        table[last] = table[last + 1] = 0
        axis = form[n, _ROD] * (radius - minor)
        squeeze, bend = f32(1) if form[n, _ROD] else minor / radius, form[n, _BEND] / radius
        cos, sin = f32(math.cos(shapes[n, p.ANGLE])), f32(math.sin(shapes[n, p.ANGLE]))
        tilt, lobes, far = form[n, _TILT], form[n, _LOBES], (last + 1) * step / squeeze + axis + abs(bend) * radius**2
        left, right = max(0, int(x0 - far)), min(width, int(x0 + far) + 2)
        for y in range(max(0, int(y0 - far)), min(height, int(y0 + far) + 2) if left < right else 0):
            dy, row = f32(y) - y0, light[y, left:]
            for i in range(right - left):
                dx = f32(np.int32(left + i)) - x0
                u, v = dx * cos + dy * sin, dy * cos - dx * sin
                v += bend * (min(u * u, radius * radius) - f32(0.33) * radius * radius)
                along = max(abs(u) - axis, f32(0)) * squeeze
                places[i] = min(max(np.sqrt(along * along + v * v) / step - f32(0.5), f32(0)), f32(last))
                inverse = f32(1) / max(np.sqrt(u * u + v * v), f32(0.7) * radius)
                gains[i] = f32(1) + tilt * u * inverse + lobes * (u * u - v * v + u * v) * inverse * inverse
            for i in range(right - left):
                at = np.uintp(places[i])
                row[i] += gains[i] * (table[at] + (places[i] - f32(at)) * (table[at + np.uintp(1)] - table[at]))
