"""Find the particles in a frame at one scale: normalise, propose, verify, measure and review."""

import math

import numpy as np

from rtcontrol.analyses.particles import context, rays, rows, spec
from rtcontrol.analyses.particles.decode import decode, distinct
from rtcontrol.analyses.particles.measure import as_rows, measure, verdicts
from rtcontrol.analyses.particles.neighbours import cell_list, count_within, within
from rtcontrol.analyses.particles.normalise import CELL_PX, NOISE, Levels, interpolate, normalise, surroundings
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_WEAKEST_PROPOSAL, _WEAKEST = -3.5, -3.0  # the logits down to which candidates are verified, and then reviewed
_PLAIN, _WEAKEST_ON_MOTTLING = 1.6, -2.5  # a background that is rougher than that, over its noise, gives many more
_LAST_CHANCE, _FEW, _AMONG_PX = -5.5, 3, 160.0
_STANDS_OUT = 1.0  # in the units of the search network's input: five times the noise
_OBVIOUS = 7.0  # a logit that a second look will not overturn
_BATCH, _REVIEWS = 64, 512  # candidates; more would not fit the processor's cache
_CENTRED = (0.07, 0.15)  # in `rays.unit_px`; from further off, the verifier takes a second look, and a third


class Search:
    """It holds no state. Particles are the rows of `rows`, in the pixels of the frame that was given."""

    def __init__(self, model: Model, layout: spec.DetectorSpec) -> None:
        self._model, self.layout = model, layout
        if layout.verified:
            self._verifier, self._reviewer = model.companion(spec.VERIFIER), model.companion(spec.REVIEWER)
        self._symmetry = np.array([each.symmetry for each in layout.classes])
        self._kinds = np.array([p.PROFILES.index(each.profile) if each.profile else -1 for each in layout.classes])

    def __call__(self, frame: Array, least: float, smallest_px: float = 0.0) -> Array:
        """The particles whose logit is above `least`, of those proposed with at least that radius."""
        return self.reviewed(*self.candidates(frame, smallest_px), least)

    def candidates(self, frame: Array, smallest_px: float = 0.0) -> tuple[Levels, Array, Array]:
        """The frame's levels, its mottling, and the candidates that have not been ruled out, measured."""
        levels, tensor = normalise(frame, self.layout)
        predictions = self._model.run(tensor[None, None])[0]
        mottling, verified = context.mottling(levels.quartered), self.layout.verified
        shapes, outputs = decode(predictions, self.layout, _LAST_CHANCE if verified else _WEAKEST)
        if not verified:
            return levels, mottling, self.measured(levels, as_rows(shapes, outputs, self._symmetry, self._kinds))
        large = shapes[:, p.RADIUS] > smallest_px
        shapes, logits = shapes[large], outputs[large, spec.SCORE]
        mottled = _roughness(shapes, mottling[1], levels.noise)
        strong = logits > np.where(mottled < _PLAIN, _WEAKEST_PROPOSAL, _WEAKEST_ON_MOTTLING)
        found = self.verified(levels, shapes[strong], logits[strong] > 0)
        sure = rows.shapes_of(found[found[:, rows.LOGIT] > 1])
        weak = shapes[~strong][_hopeful(shapes[~strong], mottled[~strong], tensor, sure, shapes[logits > 0])]
        if len(weak):
            found = rows.joined(found, self.verified(levels, weak, np.zeros(len(weak), bool)))
        return levels, mottling, self.measured(levels, found)

    def verified(self, levels: Levels, shapes: Array, expected: Array, hurry: bool = False) -> Array:
        """What the verifier finds from these starts, each once. `expected` says where there should be something."""
        found = self._look(levels, shapes)
        if not hurry and len(others := _second_guesses(shapes, found, expected, p.JANUS in self._kinds)):
            others = rows.shapes_of(others)
            found, shapes = np.vstack([found, self._look(levels, others)]), np.vstack([shapes, others])
            expected = np.append(expected, np.zeros(len(others), bool))
        for centred in _CENTRED[hurry:]:
            kept = distinct(rows.shapes_of(found), rows.rank(found) + 9 * expected, 1.0)  # starts often converge
            found, shapes, expected = found[kept], shapes[kept], expected[kept]
            off = np.abs(found[:, : p.RADIUS + 1] - shapes[:, : p.RADIUS + 1]) @ (1, 1, 0.3)
            again = (off > centred * rays.unit_px(shapes[:, p.RADIUS])) & (expected | (found[:, rows.LOGIT] > _WEAKEST))
            again &= (off > _CENTRED[1] * rays.unit_px(shapes[:, p.RADIUS])) | (found[:, rows.LOGIT] < _OBVIOUS)
            if not again.any():
                break
            shapes = rows.shapes_of(found)
            found[again] = self._look(levels, shapes[again])
        return rows.joined(found[found[:, rows.LOGIT] > _WEAKEST])

    def measured(self, levels: Levels, found: Array) -> Array:
        around = surroundings(levels.noise, levels.background, rows.shapes_of(found))
        measure(levels.image, around, found, self.layout)
        return found

    def features(self, levels: Levels, mottling: Array, found: Array, wanted: int) -> Array:
        """What the reviewer sees of the first `wanted` of these measured rows."""
        around = surroundings(levels.noise, levels.background, rows.shapes_of(found))
        return context.features(found, wanted, around, mottling, *levels.image.shape)

    def reviewed(self, levels: Levels, mottling: Array, found: Array, least: float, settled: int = 0) -> Array:
        """The measured rows whose final logit is above `least`. The last `settled` have theirs already."""
        if self.layout.verified and (wanted := len(found) - settled):
            features, logits = self.features(levels, mottling, found, wanted), found[:wanted, rows.LOGIT]
            for start in range(0, wanted, _REVIEWS):
                logits[start : start + _REVIEWS] = self._reviewer(features[:, start : start + _REVIEWS])[:, 0]
            logits += context.isolation(features)
        return np.asarray(found[found[:, rows.LOGIT] > least])

    def _look(self, levels: Levels, shapes: Array) -> Array:
        noise = surroundings(levels.noise, levels.background, shapes)[:, NOISE].copy()
        found, both = np.empty((len(shapes), rows.COLUMNS)), self.layout.both_contrasts
        for start in range(0, len(shapes), _BATCH):
            batch = slice(start, start + _BATCH)
            samples, signs = rays.sample(levels.image, shapes[batch], noise[batch], both)
            found[batch] = verdicts(shapes[batch], self._verifier(samples), signs, self._symmetry, self._kinds, both)
        return found


@compiled
def _second_guesses(starts: Array, found: Array, expected: Array, knows_janus: bool) -> Array:
    """Rows for what else the verifier's first findings may mean."""
    others, count = np.empty((2 * len(found), rows.COLUMNS)), 0
    for n, row in enumerate(found):
        radius, logit = row[p.RADIUS], row[rows.LOGIT]
        # If it leaves a place where something was expected for something smaller, that was the middle of a pair.
        halved = expected[n] and logit < 2 and radius < 0.85 * starts[n, p.RADIUS]
        # In noise, only the bright arc of a Janus particle may show.
        arc = knows_janus and _WEAKEST < logit < 5 and radius > 7 and row[p.MINOR] < 0.75 * radius and not expected[n]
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
def _roughness(shapes: Array, mottling: Array, noise: Array) -> Array:
    ratios = np.empty(len(shapes))
    for n, shape in enumerate(shapes):
        x, y = (shape[p.X] + 0.5) / CELL_PX - 0.5, (shape[p.Y] + 0.5) / CELL_PX - 0.5
        ratios[n] = interpolate(mottling, x, y) / (interpolate(noise, x, y) + 1e-30)
    return ratios


@compiled
def _hopeful(weak: Array, roughness: Array, tensor: Array, sure: Array, expected: Array) -> Array:
    """The weak proposals that are verified too: those that stand out, or lie in plain noise among faint particles."""
    faint = sure[count_within(sure, expected, 8.0) == 0]
    hopeful: Array = count_within(weak, faint, _AMONG_PX) >= _FEW
    hopeful &= roughness < _PLAIN
    cells, near = cell_list(sure), np.empty(len(sure), np.int64)
    for n, shape in enumerate(weak):
        x, y, radius, rim = float(shape[p.X]), float(shape[p.Y]), float(shape[p.RADIUS]), 0.0
        for turn in range(12):
            rim += float(interpolate(tensor, x + radius * math.cos(turn * 2.4), y + radius * math.sin(turn * 2.4))) / 12
        if abs(float(interpolate(tensor, x, y)) - rim) > _STANDS_OUT * max(roughness[n] / 4, 1.0) ** 0.5:
            hopeful[n] = True
        for m in near[: within(sure, cells, x, y, 48.0, near) if hopeful[n] else 0]:
            hopeful[n] &= math.hypot(sure[m, p.X] - x, sure[m, p.Y] - y) > 1.5 * sure[m, p.MINOR]
    return hopeful
