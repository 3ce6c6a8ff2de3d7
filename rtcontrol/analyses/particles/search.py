"""Find the particles in a frame at one scale: normalise, propose, verify, measure and review."""

import math

import numpy as np

from rtcontrol.analyses.particles import context, rays, rows, spec
from rtcontrol.analyses.particles.decode import decode, non_max_suppression
from rtcontrol.analyses.particles.measure import as_rows, measure, verifier_rows
from rtcontrol.analyses.particles.neighbours import cell_list, count_within, within
from rtcontrol.analyses.particles.normalise import CELL_PX, NOISE, Levels, interpolate, local_levels, normalise
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_MIN_PROPOSAL_LOGIT, _MIN_LOGIT = -3.5, -3.0  # to be verified, and then to be reviewed
# A background whose texture exceeds its noise by this factor gives many more proposals, so they need a higher logit.
_MAX_PLAIN_TEXTURE, _MIN_LOGIT_ON_TEXTURE = 1.6, -2.5
# Weaker proposals, down to these logits, are verified if they have a high contrast, or a faint particle nearby.
_MIN_WEAK_LOGIT, _MIN_WEAK_LOGIT_ON_TEXTURE, _NEIGHBOURHOOD_PX = -7.1, -5.5, 160.0
_MIN_WEAK_CONTRAST = 1.0  # in the units of the proposal network's input: five times the noise
_MIN_BESIDE_LARGE = 0.4  # the share of that contrast which is enough beside a large particle
_FINAL_LOGIT, _FINAL_CENTRED = 6.5, 0.25  # a second pass of the verifier barely changes such a candidate
_BATCH, _REVIEW_BATCH = 64, 512  # more candidates would not fit the processor's cache
_CENTRED = (0.07, 0.15)  # in `rays.unit_px`; a start further off gets a second pass of the verifier, and a third


class Search:
    """A pure function of the frame. Particles have the columns of `rows`, in the frame's pixels."""

    def __init__(self, model: Model, layout: spec.DetectorSpec) -> None:
        self.model, self.layout = model, layout
        if layout.verified:
            self._verifier, self._reviewer = model.companion(spec.VERIFIER), model.companion(spec.REVIEWER)
        self._symmetry = np.array([each.symmetry for each in layout.classes])
        self._kinds = np.array([p.PROFILES.index(each.profile) if each.profile else -1 for each in layout.classes])
        self._has_janus = p.JANUS in self._kinds
        self.name, self.classes = model.path.stem, tuple(each.name for each in layout.classes)
        self.max_classes, self._periods = (
            len(self.classes),
            2 * np.pi / np.where(self._symmetry, self._symmetry, np.nan),
        )

    def __call__(self, frame: Array, min_logit: float, smallest_px: float = 0.0) -> Array:
        """The particles above `min_logit`. Proposals with a radius below `smallest_px` are ignored."""
        return self.reviewed(*self.candidates(frame, smallest_px), min_logit)

    def candidates(self, frame: Array, smallest_px: float = 0.0) -> tuple[Levels, Array, Array]:
        """The frame's levels, its texture maps, and the measured candidates, before the review."""
        levels, tensor = normalise(frame, self.layout)
        textures, verified = context.measure_texture(levels.quartered), self.layout.verified
        predictions = self.model.run(tensor[None, None])[0]
        shapes, outputs = decode(predictions, self.layout, _MIN_WEAK_LOGIT if verified else _MIN_LOGIT)
        if not verified:
            return levels, textures, self.measured(levels, as_rows(shapes, outputs, self._symmetry, self._kinds))
        expected = outputs[:, spec.SCORE] > 0
        strong, weak, texture = _strong_and_weak(shapes, outputs, textures[1], levels.noise, smallest_px)
        found = self.verified(levels, shapes[strong], expected[strong])
        if len(weak):
            confident = rows.shapes_of(found[found[:, rows.LOGIT] > 1])
            weak = weak[_worth_verifying(shapes[weak], texture[weak], tensor, confident, shapes[expected])]
        if len(weak):
            found = rows.joined(found, self.verified(levels, shapes[weak], expected[weak]))
        return levels, textures, self.measured(levels, found)

    def verified(self, levels: Levels, shapes: Array, expected: Array, quick: bool = False) -> Array:
        """Verify the candidates and remove duplicates. `expected` marks the confident proposals."""
        found = self._verify_once(levels, shapes)
        if not quick and len(others := _alternatives(shapes, found, expected, self._has_janus)):
            others = rows.shapes_of(others)
            found, shapes = np.vstack([found, self._verify_once(levels, others)]), np.vstack([shapes, others])
            expected = np.append(expected, np.zeros(len(others), bool))
        for centred in _CENTRED[quick:]:
            if not _needs_another_pass(shapes, found, expected, centred).any():
                break
            kept = non_max_suppression(rows.shapes_of(found), found[:, rows.LOGIT] + 9 * expected, 1.0)
            found, expected = found[kept], expected[kept]
            again, shapes = _needs_another_pass(shapes[kept], found, expected, centred), rows.shapes_of(found)
            found[again] = self._verify_once(levels, shapes[again])
        return rows.joined(found[found[:, rows.LOGIT] > _MIN_LOGIT])

    def measured(self, levels: Levels, found: Array) -> Array:
        around = local_levels(levels.noise, levels.background, rows.shapes_of(found))
        measure(levels.image, around, found, self.layout)
        return found

    def features(self, levels: Levels, textures: Array, found: Array, count: int) -> Array:
        """The reviewer's input for the first `count` of these measured rows."""
        around = local_levels(levels.noise, levels.background, rows.shapes_of(found))
        return context.features(found, count, around, textures, *levels.image.shape)

    def reviewed(self, levels: Levels, textures: Array, found: Array, min_logit: float, n_final: int = 0) -> Array:
        """The measured rows whose final logit is above `min_logit`. The last `n_final` rows are already reviewed."""
        if self.layout.verified and (count := len(found) - n_final):
            features, logits = self.features(levels, textures, found, count), found[:count, rows.LOGIT]
            for start in range(0, count, _REVIEW_BATCH):
                batch = slice(start, start + _REVIEW_BATCH)
                logits[batch] = self._reviewer(features[:, batch])[:, 0]
        return np.asarray(found[found[:, rows.LOGIT] > min_logit])

    def angles(self, found: Array) -> Array:
        """The rows' angles, within ±π/2 for a symmetric class, and NaN for a round one."""
        period = self._periods[found[:, rows.LABEL].astype(int)]
        return np.asarray((found[:, p.ANGLE] + period / 2) % period - period / 2)

    def _verify_once(self, levels: Levels, shapes: Array) -> Array:
        noise = local_levels(levels.noise, levels.background, shapes)[:, NOISE].copy()
        found, both = np.empty((len(shapes), rows.COLUMNS)), self.layout.both_contrasts
        for start in range(0, len(shapes), _BATCH):
            batch = slice(start, start + _BATCH)
            samples, signs = rays.sample(levels.image, shapes[batch], noise[batch], both)
            outputs = self._verifier(samples)
            found[batch] = verifier_rows(shapes[batch], outputs, signs, self._symmetry, self._kinds, both)
        return found


@compiled
def _strong_and_weak(
    shapes: Array, outputs: Array, texture: Array, noise: Array, smallest_px: float
) -> tuple[Array, Array, Array]:
    """The indices of the strong and of the weak proposals, and the ratio of texture to noise at each proposal."""
    ratios, strong, weak = np.empty(len(shapes)), np.zeros(len(shapes), np.bool_), np.zeros(len(shapes), np.bool_)
    for n, shape in enumerate(shapes):
        x, y = (shape[p.X] + 0.5) / CELL_PX - 0.5, (shape[p.Y] + 0.5) / CELL_PX - 0.5
        ratios[n] = interpolate(texture, x, y) / (interpolate(noise, x, y) + 1e-30)
        if shape[p.RADIUS] > smallest_px:
            logit, is_plain = outputs[n, spec.SCORE], ratios[n] < _MAX_PLAIN_TEXTURE
            strong[n] = logit > (_MIN_PROPOSAL_LOGIT if is_plain else _MIN_LOGIT_ON_TEXTURE)
            weak[n] = not strong[n] and (is_plain or logit > _MIN_WEAK_LOGIT_ON_TEXTURE)
    return np.flatnonzero(strong), np.flatnonzero(weak), ratios


@compiled
def _needs_another_pass(starts: Array, found: Array, expected: Array, centred: float) -> Array:
    """Which candidates the verifier moved so far that it should see them again, centred."""
    again = np.zeros(len(found), np.bool_)
    for n, row in enumerate(found):
        start, logit = starts[n], row[rows.LOGIT]
        moved = abs(row[p.X] - start[p.X]) + abs(row[p.Y] - start[p.Y]) + 0.3 * abs(row[p.RADIUS] - start[p.RADIUS])
        limit = centred if logit < _FINAL_LOGIT else _FINAL_CENTRED
        again[n] = moved > limit * rays.unit_px(start[p.RADIUS]) and (expected[n] or logit > _MIN_LOGIT)
    return again


@compiled
def _alternatives(starts: Array, found: Array, expected: Array, has_janus: bool) -> Array:
    """Further candidates, where the verifier may have found only a part of something."""
    others, count = np.empty((2 * len(found), rows.COLUMNS)), 0
    for n, row in enumerate(found):
        radius, logit = row[p.RADIUS], row[rows.LOGIT]
        # A confident proposal that moves to something smaller was the middle of a pair.
        halved = expected[n] and logit < 2 and radius < 0.85 * starts[n, p.RADIUS]
        # In noise, only the bright arc of a Janus particle may show.
        arc = has_janus and _MIN_LOGIT < logit < 5 and radius > 7 and row[p.MINOR] < 0.75 * radius and not expected[n]
        for side in range(1 if halved else 2 if arc else 0):
            other, count = others[count], count + 1
            for column in range(rows.COLUMNS):
                other[column] = row[column]
            if halved:
                other[p.X], other[p.Y] = 2 * starts[n, p.X] - row[p.X], 2 * starts[n, p.Y] - row[p.Y]
            else:
                turn = row[p.ANGLE] + math.pi * (side + 0.5)
                other[p.X], other[p.Y] = (
                    row[p.X] + 0.55 * radius * math.cos(turn),
                    row[p.Y] + 0.55 * radius * math.sin(turn),
                )
                other[p.RADIUS] = 0.85 * radius
    return others[:count]


@compiled
def _worth_verifying(weak: Array, texture: Array, tensor: Array, confident: Array, expected: Array) -> Array:
    """Which weak proposals have a high contrast, or lie in plain noise near a faint particle."""
    faint = confident[count_within(confident, expected, 8.0) == 0]
    chosen: Array = count_within(weak, faint, _NEIGHBOURHOOD_PX) > 0
    chosen &= texture < _MAX_PLAIN_TEXTURE
    cells, near = cell_list(confident), np.empty(len(confident), np.int64)
    for n, shape in enumerate(weak):
        x, y, radius, rim = float(shape[p.X]), float(shape[p.Y]), float(shape[p.RADIUS]), 0.0
        for turn in range(12):
            rim += float(interpolate(tensor, x + radius * math.cos(turn * 2.4), y + radius * math.sin(turn * 2.4))) / 12
        contrast, min_contrast = abs(float(interpolate(tensor, x, y)) - rim), max(texture[n] / 4, 1.0) ** 0.5
        for m in near[: within(confident, cells, x, y, 48.0, near) if chosen[n] or contrast > _MIN_BESIDE_LARGE else 0]:
            minor = confident[m, p.MINOR]
            gap = math.hypot(confident[m, p.X] - x, confident[m, p.Y] - y) - minor
            if gap < min(0.5 * minor, 3.0):  # a part of that particle, or its halo
                chosen[n], contrast = False, 0.0
            elif gap < 1.5 * radius < minor:  # a large neighbour lowers the contrast, and makes the texture
                min_contrast = _MIN_BESIDE_LARGE
        chosen[n] |= contrast > min_contrast * _MIN_WEAK_CONTRAST
    return chosen
