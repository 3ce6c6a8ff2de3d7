"""Turn the network's outputs for the candidates into measured particles."""

import math

import numpy as np

from rtcontrol.analyses.particles import rays, refine, rows, spec, symmetry
from rtcontrol.analyses.particles.neighbours import cell_list, within
from rtcontrol.analyses.particles.normalise import LEVEL, NOISE, interpolate
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_MAX_CHI2 = 1.15  # the largest reduced χ² of a correct profile, apart from statistical scatter
_MAX_DISC_CHI2 = 3.0
_MAX_RATIO, _OFF_CENTRE_PX = 1.5, 1.5
_UNCLEAR_CONTRAST_LOGIT = 2.0  # a contrast logit nearer to zero than this is uncertain
_DEFAULT_RIM = 0.7
_LARGE_PX, _FINE_PX = 5.0, 0.05
_UNVERIFIED_ERROR_PX, _BRIGHT_LOGIT = 0.7, 10.0
_SIGNIFICANT = 6.0  # for a network without a verifier, which may take noise for a particle
_FIRST_CLASS, _HEADING = spec.FIRST_CLASS, spec.HEADING.start
_SPIRAL = np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(32))


@compiled
def as_rows(shapes: Array, outputs: Array, symmetries: Array, kinds: Array) -> Array:
    """Candidate rows, with the likeliest class and angle. `symmetries` and `kinds` have one entry per class."""
    out = np.zeros((len(shapes), rows.COLUMNS), np.float64)
    for n in range(len(shapes)):
        row, label = out[n], int(np.argmax(outputs[n, _FIRST_CLASS : _FIRST_CLASS + len(symmetries)]))
        for column in range(p.ANGLE):
            row[column] = shapes[n, column]
        turns = max(symmetries[label], 1)
        cos, sin = outputs[n, _HEADING + 2 * turns - 2], outputs[n, _HEADING + 2 * turns - 1]
        row[p.ANGLE], row[p.RIM], row[rows.LABEL] = math.atan2(sin, cos) / turns, _DEFAULT_RIM, label
        row[rows.KIND], row[rows.CONTRAST], row[rows.ERROR] = kinds[label], _BRIGHT_LOGIT, _UNVERIFIED_ERROR_PX
        row[rows.LOGIT] = row[rows.UNREVIEWED] = outputs[n, spec.SCORE]
        if symmetries[label] == 0:
            row[p.RADIUS] = row[p.MINOR] = math.sqrt(row[p.RADIUS] * row[p.MINOR])
    return out


def measure(image: Array, around: Array, found: Array, layout: spec.DetectorSpec) -> None:
    """Refine the rows `found` in place, and add their intensities and fit reports.

    The profile fit is used where it explains the pixels. Otherwise the verifier's estimate is kept, which assumes no
    profile. For a large round particle, that estimate is refined by radial symmetry or, if densely packed, by a disc
    fit.
    """
    if layout.refine:
        _classify_rims(image, around, found, _label_of(layout, "ring"))
        kinds, fitted = found[:, rows.KIND].astype(int), rows.shapes_of(found)
        # An uncertain candidate may be a false positive, so its light is not subtracted from its neighbours.
        uncertain = found[:, rows.LOGIT] < 0
        report = refine.refine(
            image, around, kinds, fitted, np.where(found[:, rows.CONTRAST] < 0, -1.0, 1.0), uncertain
        )
        found[:, rows.REPORT :] = report
        discs = _packed(found) & layout.verified
        if discs.any():
            discs = _fit_discs(image, around, found, report, discs, layout)
        _accept_fits(image, around, found, fitted, report, ~discs, layout.verified)
    _add_intensities(image, around, found)


@compiled
def follow(image: Array, around: Array, known: Array, chosen: Array, verified: bool) -> Array:
    """Move the `chosen` rows to their positions in a new frame, without a network. Returns which are reliable.

    A row is reliable if it has kept its brightness, and its fit or its symmetry is as good as before.
    """
    count, shapes = len(known), known[:, : p.SHAPE_COLUMNS].astype(np.float32)
    kinds, contrasts, good = np.full(count, -1), np.ones(count), np.zeros(count, np.bool_)
    for n, row in enumerate(known):
        contrasts[n] = math.copysign(1.0, row[rows.CONTRAST])
        # One that is not chosen is fitted too, since its light matters to its neighbours.
        fits = row[rows.REPORT + refine.PEAK] > 0 and row[rows.REPORT + refine.CHI2] < _MAX_CHI2 * _MAX_RATIO
        if row[rows.LOGIT] > 0 and (fits or not verified):
            kinds[n] = int(row[rows.KIND])
    start = shapes.copy()
    report = refine.refine(image, around, kinds, shapes, contrasts, kinds < 0)
    if count and np.abs(shapes[:, :2] - start[:, :2]).max() > _OFF_CENTRE_PX:  # refit: the window was off centre
        report = refine.refine(image, around, kinds, shapes, contrasts, kinds < 0)
    for n in range(count):
        if not chosen[n]:
            continue
        row, fit, before = known[n].copy(), report[n], known[n, rows.REPORT :]
        if kinds[n] >= 0:
            for column in range(p.SHAPE_COLUMNS):
                row[column] = shapes[n, column]
            row[rows.ERROR] = fit[refine.ERROR]
            good[n] = fit[refine.PEAK] > 0 and fit[refine.CHI2] < _MAX_RATIO * max(1.0, before[refine.CHI2])
            good[n] &= (
                shapes[n, p.BLUR] < _MAX_RATIO * known[n, p.BLUR] and shapes[n, p.RADIUS] > 0.85 * known[n, p.RADIUS]
            )
        elif _is_large_and_round(row):
            row[p.X], row[p.Y], error = _symmetry_centre(image, row, around[n, NOISE])
            good[n] = error < _MAX_RATIO * row[rows.ERROR] + _FINE_PX
        good[n] &= math.hypot(row[p.X] - known[n, p.X], row[p.Y] - known[n, p.Y]) < 2 * _OFF_CENTRE_PX
        intensity = _intensity(image, row, around[n, LEVEL])
        good[n] &= row[rows.INTENSITY] / _MAX_RATIO < intensity < row[rows.INTENSITY] * _MAX_RATIO
        if good[n]:  # keep the intensity and χ² from when the networks confirmed the particle
            for column in range(rows.INTENSITY):
                known[n, column] = row[column]
    return good


@compiled
def verifier_rows(shapes: Array, outputs: Array, signs: Array, symmetries: Array, kinds: Array, both: bool) -> Array:
    """The rows that the verifier's outputs give for these candidates, whose samples were multiplied by `signs`."""
    found = as_rows(rays.moved(shapes, outputs), outputs, symmetries, kinds)
    for n, row in enumerate(found):
        row[rows.CONTRAST] = signs[n] * outputs[n, spec.CONTRAST] if both else _BRIGHT_LOGIT
        row[rows.ERROR] = rays.unit_px(shapes[n, p.RADIUS]) * math.exp(outputs[n, spec.LOG_ERROR])
    return found


def _label_of(layout: spec.DetectorSpec, profile: str) -> int:
    return next((label for label, each in enumerate(layout.classes) if each.profile == profile), -1)


@compiled
def _classify_rims(image: Array, around: Array, found: Array, ring: int) -> None:
    """Tell a bright ring from a dark core with a halo by the background level, where the verifier is unsure."""
    for n, row in enumerate(found):
        if ring >= 0 and int(row[rows.KIND]) in (p.RING, p.BEAD) and abs(row[rows.CONTRAST]) < _UNCLEAR_CONTRAST_LOGIT:
            core, rim = _mean_on(image, row, False) - around[n, LEVEL], _mean_on(image, row, True) - around[n, LEVEL]
            if abs(core) < 0.25 * abs(rim):
                row[rows.LABEL], row[rows.KIND], row[rows.CONTRAST] = (
                    ring,
                    p.RING,
                    math.copysign(_UNCLEAR_CONTRAST_LOGIT, rim),
                )


@compiled
def _is_good_fit(fit: Array) -> bool:
    return bool(fit[refine.PEAK] > 0 and fit[refine.CHI2] < _MAX_CHI2 + 4 * math.sqrt(2 / fit[refine.PIXELS]))


@compiled
def _packed(found: Array) -> Array:
    """Which rows may be densely packed discs: large, round and touching several others."""
    packed, cells, near = np.zeros(len(found), np.bool_), cell_list(found), np.empty(len(found), np.int64)
    for n, row in enumerate(found):
        if _is_large_and_round(row):
            count = 0
            for m in near[: within(found, cells, row[p.X], row[p.Y], 2.4 * row[p.RADIUS], near)]:
                count += _is_large_and_round(found[m])
            packed[n] = count > (2 if row[rows.KIND] == p.SPOT else 3)
    return packed


@compiled
def _is_large_and_round(row: Array) -> bool:
    kind = int(row[rows.KIND])
    return kind in (p.SPOT, p.RING, p.BEAD) and row[p.RADIUS] > _LARGE_PX and row[rows.LOGIT] > 0


def _fit_discs(
    image: Array, around: Array, found: Array, report: Array, packed: Array, layout: spec.DetectorSpec
) -> Array:
    """Fit the `packed` rows together as discs. Returns the rows for which that is better than their own profile.

    The gaps between bright discs look like dark rings, so such a row also becomes a bright spot.
    """
    discs, contrasts = rows.shapes_of(found), _disc_contrasts(image, found)
    discs[:, p.RADIUS] *= 0.9
    discs[:, p.BLUR], discs[:, p.RIM] = np.maximum(0.1 * discs[:, p.RADIUS], 1.1), 0.25
    fits = refine.refine(image, around, np.where(packed, p.DISC, -1), discs, contrasts, ~packed)
    own = np.where(report[:, refine.PEAK] > 0, report[:, refine.CHI2], np.inf)
    better = packed & (fits[:, refine.PEAK] > 0) & (fits[:, refine.CHI2] < np.minimum(own, _MAX_DISC_CHI2))
    found[better, :2], found[better, rows.ERROR] = discs[better, :2], fits[better, refine.ERROR]
    if (spot := _label_of(layout, "spot")) >= 0 and layout.both_contrasts:
        found[better, rows.LABEL], found[better, rows.KIND] = spot, p.SPOT
        found[better, rows.CONTRAST] = contrasts[better] * np.maximum(np.abs(found[better, rows.CONTRAST]), 2)
    return np.asarray(better)


@compiled
def _disc_contrasts(image: Array, found: Array) -> Array:
    contrasts = np.ones(len(found))
    for n, row in enumerate(found):
        contrasts[n] = math.copysign(1.0, _mean_on(image, row, False) - _mean_on(image, row, True))
    return contrasts


@compiled
def _accept_fits(
    image: Array, around: Array, found: Array, fitted: Array, report: Array, pending: Array, verified: bool
) -> None:
    for n in np.flatnonzero(pending):
        row, fit = found[n], report[n]
        converged = fit[refine.PEAK] > 0
        # A clear particle's fit that ends far from the verifier's centre has found a false minimum.
        apart = math.hypot(fitted[n, p.X] - row[p.X], fitted[n, p.Y] - row[p.Y])
        strayed = fit[refine.SIGNIFICANCE] > 20 and apart > 1 + 3 * row[rows.ERROR]
        if (_is_good_fit(fit) and not strayed) or (converged and not verified):
            for column in range(p.SHAPE_COLUMNS):
                row[column] = fitted[n, column]
            row[rows.ERROR] = fit[refine.ERROR]
        elif verified and _is_large_and_round(row) and row[rows.ERROR] > _FINE_PX:
            _centre(image, row, around[n, NOISE])
        if row[rows.KIND] >= 0 and not verified:
            row[rows.LOGIT] += 3 * min(fit[refine.SIGNIFICANCE] - _SIGNIFICANT, 0.0) if converged else -2.0


@compiled
def _symmetry_centre(image: Array, row: Array, noise: float) -> tuple[float, float, float]:
    radius = row[p.RADIUS]
    rim = 0.0 if row[rows.KIND] == p.SPOT else min(1.3 * row[p.BLUR], 0.2 * radius)
    inner = max(radius - 2 * row[p.BLUR], 0.0) if row[rows.KIND] == p.RING else 0.0
    return symmetry.centre(image, row[p.X], row[p.Y], inner, radius + rim, max(noise, 1e-30))


@compiled
def _centre(image: Array, row: Array, noise: float) -> None:
    """Move the row to the inverse-variance mean of the verifier's centre and the radial symmetry centre."""
    known, (x, y, error) = row[rows.ERROR], _symmetry_centre(image, row, noise)
    if error < np.inf:
        share = known**2 / (known**2 + error**2)
        row[p.X], row[p.Y] = row[p.X] + share * (x - row[p.X]), row[p.Y] + share * (y - row[p.Y])
        row[rows.ERROR] = error * math.sqrt(share)


@compiled
def _add_intensities(image: Array, around: Array, found: Array) -> None:
    for n, row in enumerate(found):
        row[rows.INTENSITY] = _intensity(image, row, around[n, LEVEL])


@compiled
def _intensity(image: Array, row: Array, background: float) -> float:
    """The mean height above the background of a ring's rim, or of another particle's inner half."""
    height = _mean_on(image, row, int(row[rows.KIND]) in (p.RING, p.JANUS)) - background
    return math.copysign(1.0, row[rows.CONTRAST]) * height


@compiled
def _mean_on(image: Array, row: Array, rim: bool) -> float:
    """The mean of the image on the rim, or else over the inner half, sampled evenly on a Fermat spiral."""
    cos, sin, total = math.cos(row[p.ANGLE]), math.sin(row[p.ANGLE]), 0.0
    for point, turn in enumerate(_SPIRAL):
        rho = 1.0 if rim else 0.5 * math.sqrt((point + 0.5) / len(_SPIRAL))
        u, v = rho * row[p.RADIUS] * turn.real, rho * row[p.MINOR] * turn.imag
        total += float(interpolate(image, row[p.X] + u * cos - v * sin, row[p.Y] + u * sin + v * cos))
    return total / len(_SPIRAL)
