"""Train the verifier on the search network's own proposals, in the two passes that the detector makes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rtcontrol.analyses.particles import rays, spec
from rtcontrol.analyses.particles.decode import decode
from rtcontrol.analyses.particles.normalise import NOISE, Levels, local_levels
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled
from rtcontrol_models.particles.network import class_and_angle_losses, particle_rows
from rtcontrol_models.particles.scenes import Scene
from rtcontrol_models.particles.verifier import Verifier

_FIRST_PASS, _SECOND_PASS = 256, 160  # candidates per batch
_MIN_LOGIT = -3.5  # a little below the lowest logit that the detector verifies
_FALSE, _IGNORED, _NEAR, _TRUE = range(4)


class Example(NamedTuple):
    scene: Scene
    levels: Levels


def losses(
    verifier: Verifier, layout: spec.DetectorSpec, examples: Sequence[Example], predictions: Array, seed: int
) -> dict[str, Tensor]:
    rng = np.random.default_rng(seed)
    shapes, owners = _candidates(rng, layout, examples, predictions)
    first, outputs = _pass(verifier, layout, examples, shapes, owners)
    logits = outputs[:, spec.SCORE]
    again = _choose(rng, np.where(logits < 3, 3.0, 1.0) * np.where(logits > -3, 1, 0.05), _SECOND_PASS)
    second, _ = _pass(verifier, layout, examples, rays.moved(shapes, outputs)[again], owners[again])
    return {name: (first[name] + second[name]) / _FIRST_PASS for name in first}


def _choose(rng: np.random.Generator, weights: Array, count: int) -> Array:
    return np.sort(np.argsort(rng.exponential(size=len(weights)) / weights)[:count])


def _candidates(
    rng: np.random.Generator, layout: spec.DetectorSpec, examples: Sequence[Example], predictions: Array
) -> tuple[Array, Array]:
    """Candidate shapes and their scene indices. Favours uncertain proposals, and adds jittered true particles."""
    parts, weights = [], []
    for (scene, _), grid in zip(examples, predictions, strict=True):
        proposed, outputs = decode(grid, layout, _MIN_LOGIT)
        near = scene.shapes[rng.permutation(len(scene.shapes))[:3]]
        near[:, :2] += rng.normal(size=(len(near), 2)) * rays.unit_px(near[:, p.RADIUS])[:, None] * rng.uniform(0, 0.4)
        near[:, p.RADIUS] *= np.exp(rng.normal(0, 0.2, len(near)))
        anywhere = p.round_shapes(rng.uniform(0, len(scene.frame), (1, 2)), math.exp(rng.uniform(0.4, 3.3)))
        parts.append(np.concatenate([proposed, near, anywhere]))
        uncertainty = np.append(np.where(outputs[:, spec.SCORE] < 1.5, 2.5, 1.0), np.ones(len(near) + 1))
        weights.append(uncertainty / (8 + len(uncertainty)) ** 0.75)
    chosen = _choose(rng, np.concatenate(weights), _FIRST_PASS)
    return np.concatenate(parts)[chosen], np.repeat(np.arange(len(parts)), list(map(len, parts)))[chosen]


def _pass(
    verifier: Verifier, layout: spec.DetectorSpec, examples: Sequence[Example], shapes: Array, owners: Array
) -> tuple[dict[str, Tensor], Array]:
    """Return the summed losses and the verifier's outputs."""
    inputs, statuses, labels, truths, bright = [], [], [], [], []
    for n, (scene, levels) in enumerate(examples):
        own = shapes[owners == n]
        noise = local_levels(levels.noise, levels.background, own)[:, NOISE].copy()
        samples, signs = rays.sample(levels.image, own, noise, layout.both_contrasts)
        status, match = _match(own, scene.shapes, scene.optional_rows)
        match, signs = match[status >= _NEAR], signs[status >= _NEAR]
        inputs.append(samples)
        statuses.append(status)
        labels.append(scene.labels[match])
        truths.append(scene.shapes[match])
        bright.append(signs * (1 if scene.contrasts is None else scene.contrasts[match]) > 0)

    def tensor(values: Array) -> Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(verifier.waves.device)

    outputs = verifier(tensor(np.concatenate(inputs, axis=1)))
    status, truth = np.concatenate(statuses), np.concatenate(truths)
    labelled, matched = np.isin(status, (_FALSE, _TRUE)), np.flatnonzero(status >= _NEAR)
    score = functional.binary_cross_entropy_with_logits(
        outputs[:, spec.SCORE], tensor(status == _TRUE), weight=tensor(labelled), reduction="sum"
    )
    unit = rays.unit_px(shapes[matched, p.RADIUS])
    rows = particle_rows(layout.classes, np.concatenate(labels), truth)
    rows[:, spec.OFFSET] = (truth[:, :2] - shapes[matched, :2]) / unit[:, None]
    rows[:, spec.LOG_SIZES] = np.minimum(rows[:, spec.LOG_SIZES] - np.log(unit)[:, None], 1)
    predicted, wanted = outputs[matched], tensor(rows)
    miss = ((predicted[:, spec.OFFSET] - wanted[:, spec.OFFSET]).square().sum(dim=1) + 1e-7).sqrt()
    log_error = predicted[:, spec.LOG_ERROR].clamp(-7, 1)
    wrong_class, wrong_angle = class_and_angle_losses(predicted[:, : spec.CONTRAST], wanted)
    terms = {
        "score": 3 * score,
        # Divide by the predicted error, so that clear particles are also located precisely.
        "position": 0.5 * (miss / (log_error.detach().exp() + tensor(0.12 / unit))).sum(),
        # In 2D the mean distance is 1.253 standard errors.
        "error": 0.1 * (miss.detach() * (2 / 1.253) * (-log_error).exp() + 2 * log_error + 6).sum(),
        "size": 0.6 * functional.smooth_l1_loss(predicted[:, 3:6], wanted[:, 3:6], beta=0.04, reduction="sum"),
        "class": 0.5 * wrong_class.sum(),
        "angle": 0.5 * wrong_angle.sum(),
        "contrast": 0.5
        * functional.binary_cross_entropy_with_logits(
            predicted[:, spec.CONTRAST], tensor(np.concatenate(bright)), reduction="sum"
        ),
    }
    return terms, outputs.detach().cpu().numpy()


def best_candidates(shapes: Array, logits: Array, scene: Scene) -> tuple[Array, Array]:
    """Masks of the best candidate for each particle, and of the candidates that have a definite label."""
    statuses, matches = _match(shapes, scene.shapes, scene.optional_rows)
    order = np.lexsort((-logits, -statuses))
    order = order[statuses[order] != _FALSE]
    best = np.zeros(len(shapes), bool)
    best[order[np.unique(matches[order], return_index=True)[1]]] = True
    return best, ~best | (statuses == _TRUE)


@compiled
def _match(candidates: Array, truth: Array, optional: Array) -> tuple[Array, Array]:
    """For each candidate: whether it is on a particle, and on which."""
    statuses, matches = np.full(len(candidates), _FALSE), np.zeros(len(candidates), np.int64)
    for n in range(len(candidates)):
        least, nearest, second, radius = np.inf, np.inf, np.inf, candidates[n, p.RADIUS]
        for m in range(len(truth)):
            distance = math.hypot(candidates[n, p.X] - truth[m, p.X], candidates[n, p.Y] - truth[m, p.Y])
            ratio = distance / max(2.2, 0.35 * min(truth[m, p.RADIUS], 2 * radius))
            nearest, second = min(nearest, distance), min(second, max(nearest, distance))
            # A speck at the centre of a far larger particle is not a match.
            if ratio < least and radius > 0.2 * truth[m, p.RADIUS]:
                least, matches[n] = ratio, m
        # A candidate midway between two particles matches neither.
        if least < 1.6 and nearest < 0.75 * second:
            statuses[n] = _IGNORED if optional[matches[n]] else _TRUE if least < 1 else _NEAR
    return statuses, matches
