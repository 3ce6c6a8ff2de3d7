"""Random training scenes, as varied as real frames. Peak heights are in units of the noise."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import cv2
import numpy as np

from rtcontrol.analyses.particles.spec import ParticleClass
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol_models.particles import imperfections, obstacles
from rtcontrol_models.particles.crops import Crop
from rtcontrol_models.particles.shapes import lattice, log_uniform, place, relax
from rtcontrol_models.particles.species import Crops, Imaged, Particles, PointSources, Profiles, Species

# Below this signal-to-noise ratio of a matched filter, a particle cannot be told from noise.
_FAINTEST = 5.8
_LOWEST_PEAK = 0.85
_ABOVE_TEXTURE = 6.0  # the minimum ratio of a particle's peak to one octave of background texture
_HAZE, _IN_VIEW = 0.1, 0.22  # a defocused particle's peak, relative to its species' highest
_TOO_LARGE_PX = (40, 160)
_COMMON = np.array([3.2, 1.7, 0.6, 0.9, 1.1, 2.2, 2.0])  # how often each profile is drawn; the last is for crops
# Dirt looks like faint particles, so dirty scenes are only for a network that sees context.
Style = Literal[
    "usual", "faint", "touching", "chains", "lobed", "unequal", "overlapping", "rods", "dirty", "sparse", "lone"
]


class Scene(NamedTuple):
    frame: Array
    labels: Array  # (n,) class indices
    shapes: Array  # (n, SHAPE_COLUMNS); centres may lie outside the frame
    contrasts: Array | None = None  # +1 for bright and −1 for dark; by default all are bright
    optional: Array | None = None  # true if detecting it is optional, as when half hidden

    @property
    def optional_rows(self) -> Array:
        outside = (np.abs(self.shapes[:, :2] + 0.5 - (half := np.array(self.frame.shape[::-1]) / 2)) > half).any(axis=1)
        return np.asarray(outside if self.optional is None else outside | self.optional)


class Scenes(Protocol):
    classes: tuple[ParticleClass, ...]

    def draw(self, rng: np.random.Generator, side: int, style: Style = "usual") -> Scene: ...


class _Population(NamedTuple):
    species: list[Species]
    members: Array  # each particle's index in `species`
    labels: Array
    particles: Particles
    hosts: Array | None = None  # for each particle, the row of the ring that it overlaps, or its own


class DrawnScenes:
    """Particles from their profiles, from diffraction (a share `optics`), or from `crops` by class name."""

    def __init__(
        self,
        classes: Sequence[ParticleClass],
        snr: tuple[float, float],
        crowding: float,
        crops: Mapping[str, Sequence[Crop]],
        optics: float,
        both_contrasts: bool,
    ) -> None:
        self.classes = tuple(classes)
        self._snr, self._crowding, self._optics, self._both_contrasts = snr, crowding, optics, both_contrasts
        self._crops = [crops.get(each.name, ()) for each in classes]
        self._kinds = np.array([p.PROFILES.index(each.profile) if each.profile else -1 for each in classes])
        self._radii = np.array([each.radius_px for each in classes])
        # A recipe's first classes are assumed to be more common.
        self._shares = _COMMON[self._kinds] * np.linspace(1, 0.8, len(classes))

    def draw(self, rng: np.random.Generator, side: int, style: Style = "usual") -> Scene:
        low, high = self._snr
        if style in ("faint", "unequal", "lone") and low < 2:
            return self._in_plain_noise(rng, side, style)
        species, members, labels, particles, hosts = self._population(rng, side, style)
        # Favour faint scenes, which are hard to learn.
        faint = rng.random() < 0.22
        contrast = float(log_uniform(rng, *((low, min(high, 5 * low)) if faint else (min(3 * low, high), high))))
        texture = 0.0
        if rng.random() < (0.5 if contrast > 4 else 0.1):
            texture = float(log_uniform(rng, 0.08, max(0.3, contrast / 10)))
        shapes = particles.shapes
        # Neighbours hide each other as noise does.
        crowding = 1 + min(float((shapes[:, p.RADIUS] * shapes[:, p.MINOR]).sum()) * 4 / side**2, 1)
        faintest = np.maximum(_FAINTEST / np.sqrt(particles.energies + 1e-3), _LOWEST_PEAK) * crowding**1.5
        faintest = np.minimum(np.maximum(faintest, _ABOVE_TEXTURE * texture), 10 * contrast)
        peaks, haze = self._peaks(rng, members, particles, contrast, faintest)
        unclear = np.zeros(len(peaks), bool)
        if hosts is not None:
            peaks, haze, unclear = _over_rings(rng, shapes, peaks, haze, hosts, faintest)
        light = np.zeros((side, side), np.float32)
        for n in np.unique(members):
            species[n].draw(rng, light, Particles(*(each[members == n] for each in particles)), peaks[members == n])
        contrast = max(contrast, min(float(np.abs(peaks).max(initial=0)), 3.0))
        light = _distort(rng, light, shapes, float(np.abs(peaks[~haze]).min(initial=contrast)), style == "rods")
        labels, optional = self._relabelled(labels, particles)
        backdrop = imperfections.background(rng, side, contrast)
        light += backdrop + imperfections.texture(rng, side, texture) if texture else backdrop
        if (style == "dirty" or (style == "sparse" and rng.random() < 0.5)) and contrast > 8:
            light += obstacles.dirt(rng, side, min(float(np.median(np.abs(peaks))) if len(peaks) else 30, contrast))
        heights, under = np.abs(peaks), np.maximum(_at(backdrop, shapes), 0)
        lit, hidden, obscured = _obstruct(rng, light, shapes, heights, contrast)
        photo = imperfections.photograph(rng, light, contrast, lit)
        frame = photo.frame.astype(np.float32)
        optional |= heights < np.maximum(faintest * np.sqrt(1 + photo.shot_noise * under), photo.faintest)
        optional |= (np.abs(particles.strengths) < _IN_VIEW) | (under + 2 * faintest > photo.ceiling)
        if rng.random() < 0.03:
            ink = obstacles.caption(rng, side)
            frame += ink * (rng.choice(np.percentile(frame[::4, ::4], (0, 100))) + rng.normal(0, contrast) - frame)
            obscured |= _at(cv2.dilate(ink, np.ones((9, 9), np.uint8)), shapes) > 0
        sign = -1 if self._both_contrasts and rng.random() < 0.5 else 1
        shown = ~haze & ~hidden
        optional |= obscured | unclear
        return Scene(sign * frame, labels[shown], shapes[shown], sign * np.sign(peaks[shown]), optional[shown])

    def _in_plain_noise(self, rng: np.random.Generator, side: int, style: Style) -> Scene:
        """Particles at the limit of detection, or else close neighbours of very unequal brightness."""
        faint, count = style != "unequal", rng.integers(1, 4)
        # Beside a lone particle the rarest peaks of the noise matter, and a pool of noise lacks them.
        light = (
            rng.standard_normal((side, side), np.float32) if style == "lone" else imperfections.white_noise(rng, side)
        )
        labels = rng.choice(len(self._shares), count, p=self._shares / self._shares.sum())
        sizes = log_uniform(rng, *np.clip([2.5, 16], *self._radii[labels].T[:, :, None]).T)
        species = [
            Crops(self._crops[label]) if self._crops[label] else Profiles(int(self._kinds[label]), rng.random() < 0.7)
            for label in labels
        ]
        density = log_uniform(rng, (0.015 if faint else 1) if side > 256 else 2.5, 9)
        crowd = 1 if style == "lone" else 1 + int(rng.poisson(self._crowding * (side / 128) ** 2 * density))
        members = np.sort(rng.integers(count, size=crowd))
        radii = sizes[members] * np.exp(rng.normal(0, rng.choice((0, 0.2)), crowd))
        parts = [each.particles(rng, radii[members == n]) for n, each in enumerate(species)]
        particles = Particles(*map(np.concatenate, zip(*parts, strict=True)))
        placed = _arrange(rng, particles, side, None, *((2.0, 0.0) if faint else (rng.uniform(0.9, 1.4), 0.5)))
        members, particles = members[placed], Particles(*(each[placed] for each in particles))
        peaks = np.maximum(rng.uniform(_FAINTEST, 9.5) / np.sqrt(particles.energies), rng.uniform(0.8, 1.4))
        peaks = (peaks * np.exp(rng.normal(0, rng.choice((0, 0.1)), len(peaks)))).astype(np.float32)
        if not faint:
            peaks = np.maximum(2 * peaks, rng.uniform(3, 10)) * rng.uniform(3, 18) ** rng.integers(2, size=len(peaks))
            peaks = peaks.astype(np.float32)
        for n in np.unique(members):
            species[n].draw(rng, light, Particles(*(each[members == n] for each in particles)), peaks[members == n])
        sign = -1 if self._both_contrasts and rng.random() < 0.5 else 1
        return Scene(sign * light, labels[members], particles.shapes, sign * np.sign(particles.strengths))

    def _species(self, rng: np.random.Generator, label: int, radius_px: float, packed: bool) -> Species:
        kind = int(self._kinds[label])
        if self._crops[label]:
            return Crops(self._crops[label])
        if kind == p.SPOT and radius_px > 4 and rng.random() < self._optics * (0.8 if packed else 0.15):
            return Imaged(rng, kind, radius_px, False, filled=True)
        if rng.random() >= self._optics * (0.6 if kind == p.JANUS else 1):
            return Profiles(kind, exact=rng.random() < 0.6)
        if kind in (p.SPOT, p.ELLIPSE) and radius_px < 10 and rng.random() < 0.25:
            return PointSources(rng)
        return Imaged(rng, kind, radius_px, self._both_contrasts and not packed and rng.random() < 0.5)

    def _population(self, rng: np.random.Generator, side: int, style: Style) -> _Population:
        spots = np.flatnonzero((self._kinds == p.SPOT) & (self._radii[:, 1] > 6))
        rings = np.flatnonzero((self._kinds == p.RING) & (self._radii[:, 1] > 7))
        if style == "touching" and len(spots) and self._crowding >= 1:
            return self._touching(rng, side, int(spots[0]))
        if style == "lobed" and len(spots) and self._optics:
            return self._lobed(rng, side, int(spots[0]))
        if style == "overlapping" and len(spots) and len(rings):
            return self._overlapping(rng, side, int(rings[0]), int(spots[0]))
        if style == "rods" and p.ROD in self._kinds and self._optics:
            return self._rods(rng, side, int(np.argmax(self._kinds == p.ROD)))
        if style == "chains" and self._crowding >= 1:
            return self._chains(rng, side)
        return self._usual(rng, side, int(rng.integers(4)) if style == "sparse" else None)

    def _usual(self, rng: np.random.Generator, side: int, fixed_count: int | None) -> _Population:
        """A mixture of classes, one or two randomly placed species, or a monolayer."""
        style, area = rng.random(), self._crowding * (side / 128) ** 2
        mixed, packed = style < 0.2, fixed_count is None and style > 1 - 0.2 * min(self._crowding, 1) ** 3
        shares = np.sqrt(self._shares) if mixed else self._shares
        round_ = np.array([each.symmetry != 2 for each in self.classes])
        shares = shares**1.5 * round_ if packed and round_.any() else shares
        classes = rng.choice(len(shares), 5 if mixed else 1 if packed else rng.integers(1, 3), p=shares / shares.sum())
        sizes = log_uniform(rng, *self._radii[classes].T)
        spacing = rng.uniform(0.6, 1.0) if rng.random() < 0.3 else rng.uniform(1.0, 1.4)
        sticky = float(rng.choice((0.0, 0.0, 0.3, 0.5, 0.9)))
        if rng.random() < 0.08 and not packed and self._kinds[classes[0]] == p.SPOT:  # clusters of point sources
            sizes[0], sticky = np.clip(log_uniform(rng, 1.6, 4), *self._radii[classes[0]]), 0.5
            spacing = rng.uniform(0.7, 1.2)
        spread, sites = rng.choice((0, 0.03, 0.1, 0.25)), None
        species = [self._species(rng, *each, packed) for each in zip(classes, sizes, strict=True)]
        if packed:
            spacing = rng.triangular(0.88, 1.02, 1.1) if rng.random() < 0.65 else rng.uniform(1.1, 1.7)
            first = species[0].particles(rng, sizes[:1])
            sites = lattice(rng, side, max(2 * spacing * first.shapes[0, p.RADIUS] * first.bodies[0], 5.5))
            count = len(sites)
        else:
            room = 18.0 if mixed else min(140, 4000 / (float(sizes.mean()) ** 2 + 20) + 4)
            count = rng.poisson(area * float(log_uniform(rng, 0.8, room))) * (rng.random() > 0.04)
            count = count if fixed_count is None else fixed_count
        members = np.sort(rng.integers(len(species), size=count))
        radii = sizes[members] * np.exp(rng.normal(0, spread, count))
        if packed and rng.random() < 0.3:  # a few giants
            radii *= np.where(rng.random(count) < 0.04, rng.uniform(1.3, 2.5, count), 1)
        radii = np.clip(radii, *self._radii[classes[members]].T)
        if not packed and self._both_contrasts and rng.random() < 0.1 * self._optics:
            size = float(log_uniform(rng, *_TOO_LARGE_PX))
            species.append(Imaged(rng, rng.choice((p.SPOT, p.RING, p.BEAD, p.BEAD)), size, False))
            members, radii, classes = np.append(members, len(classes)), np.append(radii, size), np.append(classes, 0)
        parts = [each.particles(rng, radii[members == n]) for n, each in enumerate(species)]
        particles = Particles(*map(np.concatenate, zip(*parts, strict=True)))
        if rng.random() < 0.15:  # aligned, as in a flow or a colony
            free = np.array([not isinstance(each, PointSources) for each in species])[members]
            particles.shapes[free, p.ANGLE] = rng.uniform(0, 7) + rng.normal(0, 0.15, free.sum())
        placed = _arrange(rng, particles, side, sites, spacing, sticky)
        return _Population(
            species, members[placed], classes[members[placed]], Particles(*(x[placed] for x in particles))
        )

    def _touching(self, rng: np.random.Generator, side: int, label: int) -> _Population:
        """A monolayer of sharp discs, whose gaps look like dark rings; or barely resolved spots."""
        packed = rng.random() < self._optics
        size = float(np.clip(log_uniform(rng, *((6, 26) if packed else (1.8, 11))), *self._radii[label]))
        species: Species
        if packed:
            species, spacing = Imaged(rng, p.SPOT, size, False, filled=True, crisp=True), rng.uniform(0.98, 1.1)
            sites = lattice(rng, side, 2 * spacing * size * species.particles(rng, np.array([size])).bodies[0])
            count = len(sites)
        else:
            species, spacing, sites = Profiles(p.SPOT, rng.random() < 0.7), rng.uniform(0.65, 1.1), None
            count = 2 + rng.poisson(side**2 / (40 * size**2 + 400) * rng.uniform(0.3, 1))
        particles = species.particles(rng, size * np.exp(rng.normal(0, rng.choice((0, 0.04, 0.12)), count)))
        return _one_species(species, label, particles, _arrange(rng, particles, side, sites, spacing, 0.5))

    def _lobed(self, rng: np.random.Generator, side: int, label: int) -> _Population:
        """Point sources whose identical side lobes could be mistaken for particles."""
        species = max((PointSources(rng) for _ in range(4)), key=lambda each: each.lobes)
        size = np.clip(log_uniform(rng, 2.5, 9), *self._radii[label])
        particles = species.particles(rng, np.full(2 + rng.poisson(float(log_uniform(rng, 4, 60))), size))
        return _one_species(species, label, particles, _arrange(rng, particles, side, None, 1.5, 0.0))

    def _chains(self, rng: np.random.Generator, side: int) -> _Population:
        """Chains of identical particles. Without them, a row of rings is mistaken for a caption's zeros."""
        shares = self._shares * np.where(self._kinds == p.RING, 5, 1)
        label = int(rng.choice(len(shares), p=shares / shares.sum()))
        size = float(np.clip(log_uniform(rng, 3.5, 16), *self._radii[label]))
        species = (
            Profiles(p.RING, True)
            if self._kinds[label] == p.RING and rng.random() < 0.5
            else self._species(rng, label, size, True)
        )
        pitch = 2 * size * species.particles(rng, np.array([size])).bodies[0] * rng.uniform(0.98, 1.2)
        chains = []
        for _ in range(1 + side // 100):
            turns = rng.choice((0, 0, np.pi / 2, rng.uniform(0, np.pi))) + rng.normal(
                0, rng.uniform(0, 0.6), rng.integers(2, 10)
            )
            path = pitch * np.column_stack([np.cos(turns), np.sin(turns)]).cumsum(axis=0)
            chains.append(path - path.mean(axis=0) + rng.uniform(0.15, 0.85, 2) * side)
        sites = np.concatenate(chains)
        particles = species.particles(rng, np.full(len(sites), size))
        return _one_species(species, label, particles, _arrange(rng, particles, side, sites, 1.0, 0.0))

    def _rods(self, rng: np.random.Generator, side: int, label: int) -> _Population:
        """Rods that touch, as bacteria do. Their halos and shadows look like rods of the other contrast."""
        size = float(np.clip(log_uniform(rng, 8, 26), *self._radii[label]))
        species, count = self._species(rng, label, size, True), 3 + rng.poisson(side**2 / size**2 / rng.uniform(8, 30))
        particles = species.particles(rng, np.clip(size * np.exp(rng.normal(0, 0.22, count)), *self._radii[label]))
        if rng.random() < 0.35:  # side by side
            particles.shapes[:, p.ANGLE] = rng.uniform(0, 7) + rng.normal(0, 0.25, count)
        return _one_species(
            species, label, particles, _arrange(rng, particles, side, None, rng.uniform(0.85, 1.2), 0.7)
        )

    def _overlapping(self, rng: np.random.Generator, side: int, ring: int, spot: int) -> _Population:
        """Rings that pass over specks of dirt, and under tracers at another depth."""
        size = float(np.clip(log_uniform(rng, 7, 20), *self._radii[ring]))
        large = self._species(rng, ring, size, True)
        rings = large.particles(rng, size * np.exp(rng.normal(0, 0.08, 1 + rng.poisson(side**2 / size**2 / 22))))
        rings = _one_species(large, ring, rings, _arrange(rng, rings, side, None, 1.2, 0.0)).particles
        count = len(rings.shapes)
        hosts = np.repeat(np.arange(count), rng.choice((0, 1, 1, 1, 1, 2, 3), count))
        small = Profiles(p.SPOT, rng.random() < 0.7)
        radii = log_uniform(rng, min(2.2, 0.25 * size), 0.62 * size, len(hosts))
        spots = small.particles(rng, np.clip(radii, *self._radii[spot]))
        turns, distances = rng.uniform(0, 2 * np.pi, len(hosts)), rng.uniform(0.05, 1.45, len(hosts))
        offsets = (distances * rings.shapes[hosts, p.RADIUS])[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])
        spots.shapes[:, :2] = rings.shapes[hosts, :2] + offsets
        members = np.repeat((0, 1), (count, len(hosts)))
        particles = Particles(*map(np.concatenate, zip(rings, spots, strict=True)))
        labels = np.array([ring, spot])[members]
        return _Population([large, small], members, labels, particles, np.append(np.arange(count), hosts))

    def _peaks(
        self, rng: np.random.Generator, members: Array, particles: Particles, contrast: float, min_peaks: Array
    ) -> tuple[Array, Array]:
        """Signed heights, and which are only out-of-focus haze."""
        count, strengths, kinds = len(members), np.abs(particles.strengths), members.max(initial=0) + 1
        peaks = contrast * log_uniform(rng, rng.choice((0.08, 0.3, 0.7, 0.95)), 1.0, count)
        if rng.random() < 0.4:
            peaks *= np.append(1, log_uniform(rng, 0.1, 1, kinds - 1))[members]
        peaks = np.maximum(peaks, min_peaks * log_uniform(rng, 1, 1.6, count)) * strengths
        signs = np.where(particles.kinds < 0, np.sign(particles.strengths), 1)
        if self._both_contrasts:
            signs = np.sign(particles.strengths) * rng.choice((1, -1), kinds)[members]
            signs *= rng.choice((1, -1), count) if rng.random() < 0.1 else 1
        haze = (strengths < _HAZE) | (peaks < 0.5 * min_peaks)
        return (signs * peaks).astype(np.float32), haze

    def _relabelled(self, labels: Array, particles: Particles) -> tuple[Array, Array]:
        """Update the labels, since defocus changes class and size. Also returns which particles fit no class."""
        radii = particles.shapes[:, p.RADIUS, None]
        fits = (particles.kinds[:, None] == self._kinds) & (radii > 0.8 * self._radii[:, 0])
        fits &= radii < 1.15 * self._radii[:, 1]
        own = fits[np.arange(len(labels)), labels] | (particles.kinds < 0)
        return np.where(own, labels, fits.argmax(axis=1)), ~own & ~fits.any(axis=1)


def _one_species(species: Species, label: int, particles: Particles, placed: Array) -> _Population:
    zeros = np.zeros(len(placed), int)
    return _Population([species], zeros, zeros + label, Particles(*(each[placed] for each in particles)))


def _over_rings(
    rng: np.random.Generator, shapes: Array, peaks: Array, haze: Array, hosts: Array, faintest: Array
) -> tuple[Array, Array, Array]:
    """Give each spot about its ring's brightness. Returns the peaks, and which particles are unlabelled and optional.

    A spot near the centre has no label, because one place holds one particle.
    """
    spots, gains = hosts != np.arange(len(hosts)), log_uniform(rng, 0.4, 4, len(hosts))
    peaks = np.where(spots, np.sign(peaks[hosts]) * np.maximum(gains * np.abs(peaks[hosts]), faintest), peaks)
    offsets = np.hypot(*(shapes[:, :2] - shapes[hosts, :2]).T) / shapes[hosts, p.RADIUS]
    distances = np.hypot(*(shapes[:, None, :2] - shapes[spots, :2]).T).T
    merged = (distances < 0.8 * (shapes[:, None, p.RADIUS] + shapes[spots, p.RADIUS])).sum(axis=1) > 1
    unclear = spots & ((offsets < 0.6) | merged | (np.abs(peaks) < 0.6 * np.abs(peaks[hosts])))
    return peaks.astype(np.float32), np.where(spots, offsets < 0.5, haze), unclear


def _arrange(
    rng: np.random.Generator, particles: Particles, side: int, sites: Array | None, spacing: float, sticky: float
) -> Array:
    """Position the particles, oversized ones first. Returns the rows of those that fit."""
    order = rng.permutation(len(particles.shapes))
    order = order[np.argsort(particles.shapes[order, p.RADIUS] < _TOO_LARGE_PX[0], kind="stable")]
    bodies = particles.shapes[order]
    bodies[:, p.RADIUS : p.MINOR + 1] *= particles.bodies[order, None]
    if sites is None:
        placed = place(rng, bodies, -8.0, side + 8.0, spacing, sticky)
    else:
        bodies[:, :2] = sites
        placed = relax(bodies, min(spacing, 1.0))
    particles.shapes[order, :2] = bodies[:, :2]
    return np.sort(order[placed])


def _distort(rng: np.random.Generator, light: Array, shapes: Array, faintest: float, favours_halos: bool) -> Array:
    """Apply illumination and optical effects to the whole image."""
    if not len(shapes):
        return light
    side, width = len(light), float(shapes[:, p.MINOR].min())
    if rng.random() < 0.25:  # rough coatings, the insides of cells, and uneven illumination
        grain = float(log_uniform(rng, min(max(3, 0.3 * width), 20), 40))
        light *= np.exp(imperfections.smooth_field(rng, side, grain) * np.float32(rng.uniform(0.04, 0.22)))
    if faintest < 3:
        return light
    if rng.random() < (0.5 if favours_halos else 0.15):  # halos, as from phase contrast or from sharpening
        light -= cv2.GaussianBlur(light, (0, 0), min(width * rng.uniform(0.8, 2.5), 8)) * np.float32(
            rng.uniform(0.3, 1)
        )
    if rng.random() < 0.08 and faintest > 5 and width > 3:  # cells and grains are not regular
        light = _warped(rng, light, shapes)
    if rng.random() < (0.45 if favours_halos else 0.13) and width > 1.8:  # the relief of oblique illumination
        turn, length = rng.uniform(0, 2 * np.pi), min(width, 8) * float(log_uniform(rng, 0.1, 1.0))
        dx, dy = length * np.cos(turn) / 2, length * np.sin(turn) / 2
        light = cv2.filter2D(light, -1, np.array([[0, -dy, 0], [-dx, 1, dx], [0, dy, 0]], np.float32))
    if rng.random() < 0.12:
        light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.3, 0.5 + 0.1 * width))
    return light


def _warped(rng: np.random.Generator, light: Array, shapes: Array) -> Array:
    """Warp the image on the scale of its particles, and move their centres to match."""
    side, size = len(light), float(np.median(shapes[:, p.MINOR]))
    height = np.float32(size * rng.uniform(0.08, 0.3))
    shift = np.dstack([imperfections.smooth_field(rng, side, size * 2.2) * height for _ in range(2)])
    shapes[:, :2] -= _at(cv2.blur(shift, (2 * round(0.7 * size) + 1,) * 2), shapes)
    steps = np.arange(side, dtype=np.float32)
    x, y = np.clip([steps + shift[..., 0], steps[:, None] + shift[..., 1]], 0, side - 1.01)
    return cv2.remap(light, x, y, cv2.INTER_LINEAR)


def _at(image: Array, shapes: Array) -> Array:
    columns, rows = np.clip(np.rint(shapes[:, :2]), 0, len(image) - 1).astype(int).T
    return np.asarray(image[rows, columns])


def _obstruct(
    rng: np.random.Generator, light: Array, shapes: Array, peaks: Array, contrast: float
) -> tuple[Array | None, Array, Array]:
    """Add walls and fibres. Returns the field stop's transmission, and masks of hidden and half-hidden particles."""
    side, radii = len(light), shapes[:, p.RADIUS]
    hidden, obscured = np.zeros((2, len(shapes)), bool)
    if rng.random() < 0.08:
        distance, height = obstacles.outline(rng, side), contrast * float(log_uniform(rng, 0.2, 6))
        image, width_px = obstacles.wall(rng, distance, height * rng.choice((-1, 1)))
        light += image
        obscured |= (np.abs(_at(distance, shapes)) < width_px + 0.5 * radii) & (peaks < 2 * height)
    if rng.random() < 0.06:
        image = obstacles.fibres(rng, side) * np.float32(contrast * log_uniform(rng, 0.15, 2))
        light += image * np.float32(rng.choice((-1, 1)))
        obscured |= _at(cv2.dilate(image, np.ones((5, 5), np.uint8)), shapes) > 0.5 * peaks
    if rng.random() > 0.12:
        return None, hidden, obscured
    distance, soft_px = obstacles.outline(rng, side), float(rng.choice((0.01, 0.7, float(log_uniform(rng, 1, 12)))))
    inside = _at(distance, shapes)
    lit = 0.5 + 0.5 * np.tanh(distance / np.float32(soft_px))
    return lit, inside < -radii - soft_px, obscured | (inside < 0.7 * radii + 1.5 * soft_px + 1)
