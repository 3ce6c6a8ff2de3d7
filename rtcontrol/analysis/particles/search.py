"""Find the particles in a frame at one scale: normalise, propose, verify and measure."""

import numpy as np

from rtcontrol.analysis.particles import rays, rows, spec
from rtcontrol.analysis.particles.decode import decode, distinct
from rtcontrol.analysis.particles.measure import as_rows, measure
from rtcontrol.analysis.particles.normalise import NOISE, Levels, normalise, surroundings
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p

_WEAKEST = -3.0  # the logit down to which candidates are looked at again
_BATCH = 64  # candidates; more would not fit the processor's cache
_UNVERIFIED_ERROR_PX, _SURELY_BRIGHT = 0.7, 10.0
_CENTRED = 0.05  # in `rays.unit_px`; from further off, the verifier's answer is worth another look


class Search:
    """It holds no state. Particles are the rows of `rows`, in the pixels of the frame that was given."""

    def __init__(self, model: Model, layout: spec.DetectorSpec) -> None:
        self._model, self.layout = model, layout
        self._verifier = model.companion(spec.VERIFIER) if layout.verified else None
        self._symmetry = np.array([each.symmetry for each in layout.classes])
        self._kinds = np.array([p.PROFILES.index(each.profile) if each.profile else -1 for each in layout.classes])

    def __call__(self, frame: Array, least: float) -> tuple[Array, Levels]:
        """The particles whose logit is above `least`."""
        levels, tensor = normalise(frame, self.layout)
        predictions = self._model.run(tensor[None, None])[0]
        shapes, outputs = decode(predictions, self.layout, min(least, _WEAKEST) if self.layout.verified else least)
        if self.layout.verified:
            found = self.verified(levels, shapes, least)
        else:
            found = as_rows(shapes, outputs, self._symmetry, self._kinds)
            found[:, [rows.CONTRAST, rows.ERROR]] = _SURELY_BRIGHT, _UNVERIFIED_ERROR_PX
            found[:, rows.LOGIT] = outputs[:, spec.SCORE]
        return self.measured(levels, found, least), levels

    def verified(self, levels: Levels, shapes: Array, least: float) -> Array:
        """The particles that the verifier finds at these candidates, each once."""
        found = self._look(levels, shapes)
        off = np.abs(found[:, : p.RADIUS + 1] - shapes[:, : p.RADIUS + 1]) @ (1, 1, 0.3)
        again = (off > _CENTRED * rays.unit_px(shapes[:, p.RADIUS])) & (found[:, rows.LOGIT] > min(least, _WEAKEST))
        if again.any():
            found[again] = self._look(levels, rows.shapes_of(found[again]))
        found = found[found[:, rows.LOGIT] > least]
        return np.asarray(found[distinct(rows.shapes_of(found), found[:, rows.LOGIT], self.layout.overlap)])

    def measured(self, levels: Levels, found: Array, least: float) -> Array:
        if len(found):
            around = surroundings(levels.noise, levels.background, rows.shapes_of(found))
            measure(levels.image, around, found, self.layout)
        return np.asarray(found[found[:, rows.LOGIT] > least])

    def _look(self, levels: Levels, shapes: Array) -> Array:
        assert self._verifier is not None
        noise = surroundings(levels.noise, levels.background, shapes)[:, NOISE].copy()
        found = np.empty((len(shapes), rows.COLUMNS))
        for start in range(0, len(shapes), _BATCH):
            batch = slice(start, start + _BATCH)
            samples, signs = rays.sample(levels.image, shapes[batch], noise[batch], self.layout.both_contrasts)
            outputs = self._verifier(samples)
            found[batch] = as_rows(rays.moved(shapes[batch], outputs), outputs, self._symmetry, self._kinds)
            found[batch, rows.LOGIT] = outputs[:, spec.SCORE]
            bright = signs * outputs[:, spec.CONTRAST] if self.layout.both_contrasts else _SURELY_BRIGHT
            found[batch, rows.CONTRAST] = bright
            found[batch, rows.ERROR] = rays.unit_px(shapes[batch, p.RADIUS]) * np.exp(outputs[:, spec.LOG_ERROR])
        return found
