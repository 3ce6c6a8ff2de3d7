"""Find the particles in a frame at one scale: normalise, propose, verify, measure and review."""

import math

import numpy as np

from rtcontrol.analyses.particles import context, rays, rows, spec
from rtcontrol.analyses.particles.decode import decode
from rtcontrol.analyses.particles.measure import as_rows, measure, verdicts
from rtcontrol.analyses.particles.neighbours import cell_list, count_within, within
from rtcontrol.analyses.particles.normalise import NOISE, Levels, interpolate, normalise, surroundings
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_WEAKEST_PROPOSAL, _WEAKEST = -3.5, -3.0  # the logits down to which candidates are verified, and then reviewed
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
        shapes, outputs = decode(predictions, self.layout, _WEAKEST_PROPOSAL if self.layout.verified else _WEAKEST)
        if self.layout.verified:
            large = shapes[:, p.RADIUS] > smallest_px
            shapes, expected = shapes[large], outputs[large, spec.SCORE] > 0
            found = self.verified(levels, shapes, expected)
            found = found if smallest_px else self._with_weaker(levels, tensor, predictions, found, shapes[expected])
        else:
            found = as_rows(shapes, outputs, self._symmetry, self._kinds)
        return levels, context.mottling(levels.quartered), self.measured(levels, found)

    def _with_weaker(self, levels: Levels, tensor: Array, predictions: Array, found: Array, expected: Array) -> Array:
        """Weaker proposals are verified too: if they stand out, or lie among particles that were nearly missed."""
        shapes, outputs = decode(predictions, self.layout, _LAST_CHANCE)
        shapes, sure = (
            shapes[outputs[:, spec.SCORE] <= _WEAKEST_PROPOSAL],
            rows.shapes_of(found[found[:, rows.LOGIT] > 1]),
        )
        hopeful = _hopeful(shapes, tensor, sure, expected)
        return (
            rows.joined(found, self.verified(levels, shapes[hopeful], np.zeros(hopeful.sum(), bool)))
            if hopeful.any()
            else found
        )

    def verified(self, levels: Levels, shapes: Array, expected: Array, hurry: bool = False) -> Array:
        """What the verifier finds from these starts, each once. `expected` says where there should be something."""
        found = self._look(levels, shapes)
        # If it leaves such a place for something smaller, that was the middle of a pair.
        halves = expected & (found[:, rows.LOGIT] < 2) & (found[:, p.RADIUS] < 0.85 * shapes[:, p.RADIUS])
        if halves.any():
            others = found[halves]
            others[:, :2] = 2 * shapes[halves, :2] - others[:, :2]
            found, shapes = np.vstack([found, others]), np.vstack([shapes, shapes[halves]])
            expected = np.append(expected, expected[halves])
        for centred in _CENTRED[hurry:]:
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
def _hopeful(weak: Array, tensor: Array, sure: Array, expected: Array) -> Array:
    faint = sure[count_within(sure, expected, 8.0) == 0]
    hopeful: Array = count_within(weak, faint, _AMONG_PX) >= _FEW
    cells, near = cell_list(sure), np.empty(len(sure), np.int64)
    for n, shape in enumerate(weak):
        x, y, radius, rim = float(shape[p.X]), float(shape[p.Y]), float(shape[p.RADIUS]), 0.0
        for turn in range(12):
            rim += float(interpolate(tensor, x + radius * math.cos(turn * 2.4), y + radius * math.sin(turn * 2.4))) / 12
        if abs(float(interpolate(tensor, x, y)) - rim) > _STANDS_OUT:
            hopeful[n] = True
        for m in near[: within(sure, cells, x, y, 48.0, near) if hopeful[n] else 0]:
            hopeful[n] &= math.hypot(sure[m, p.X] - x, sure[m, p.Y] - y) > 1.5 * sure[m, p.MINOR]
    return hopeful
