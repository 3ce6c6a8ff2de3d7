"""From a network's verdicts on candidates to measured particles."""

import math

import numpy as np

from rtcontrol.analyses.particles import refine, rows, spec
from rtcontrol.analyses.particles.normalise import LEVEL, interpolate
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_EXPLAINED = 1.15  # the misfit of a profile that is right, apart from chance
_PLAIN_RIM = 0.7
_SIGNIFICANT = 6.0  # for a network without a verifier, which may take noise for a particle
_FIRST_CLASS, _HEADING = spec.FIRST_CLASS, spec.HEADING.start
_SPIRAL = np.exp(1j * np.pi * (3 - 5**0.5) * np.arange(32))


@compiled
def as_rows(shapes: Array, outputs: Array, symmetry: Array, kinds: Array) -> Array:
    """With each one's likeliest class and its angle. `symmetry` and `kinds` have one number for each class."""
    out = np.zeros((len(shapes), rows.COLUMNS), np.float64)
    for n in range(len(shapes)):
        row, label = out[n], int(np.argmax(outputs[n, _FIRST_CLASS : _FIRST_CLASS + len(symmetry)]))
        for column in range(p.ANGLE):
            row[column] = shapes[n, column]
        turns = max(symmetry[label], 1)
        cos, sin = outputs[n, _HEADING + 2 * turns - 2], outputs[n, _HEADING + 2 * turns - 1]
        row[p.ANGLE], row[p.RIM], row[rows.LABEL] = math.atan2(sin, cos) / turns, _PLAIN_RIM, label
        row[rows.KIND] = kinds[label]
        if symmetry[label] == 0:
            row[p.RADIUS] = row[p.MINOR] = math.sqrt(row[p.RADIUS] * row[p.MINOR])
    return out


def measure(image: Array, around: Array, found: Array, layout: spec.DetectorSpec) -> Array:
    """Improve the rows `found` in place, and add their intensities. Returns the report of `refine`."""
    kinds, contrasts = found[:, rows.KIND].astype(int), np.where(found[:, rows.CONTRAST] < 0, -1.0, 1.0)
    report = np.zeros((len(found), refine.REPORT_COLUMNS))
    if layout.refine:
        fitted = rows.shapes_of(found)
        # A doubtful candidate may be a phantom, and must not take light from a particle.
        doubtful = found[:, rows.LOGIT] < (0 if layout.verified else -np.inf)
        report = refine.refine(image, around, kinds, fitted, contrasts, doubtful)
        _adopt(found, fitted, report, kinds, layout.verified)
    _add_intensities(image, around, found, kinds, contrasts)
    return report


@compiled
def _adopt(found: Array, fitted: Array, report: Array, kinds: Array, verified: bool) -> None:
    """A fit is the better estimate where it explains the pixels. Elsewhere the verifier's, which assumes no profile."""
    for n in range(len(found)):
        fit = report[n]
        converged = fit[refine.PEAK] > 0
        explained = converged and fit[refine.MISFIT] < _EXPLAINED + 4 * math.sqrt(2 / fit[refine.PIXELS])
        if explained or (converged and not verified):
            for column in range(p.SHAPE_COLUMNS):
                found[n, column] = fitted[n, column]
            found[n, rows.ERROR] = fit[refine.ERROR]
        if kinds[n] >= 0 and not verified:
            found[n, rows.LOGIT] += 3 * min(fit[refine.SIGNIFICANCE] - _SIGNIFICANT, 0.0) if converged else -2.0


@compiled
def _add_intensities(image: Array, around: Array, found: Array, kinds: Array, contrasts: Array) -> None:
    """The mean height above the background of a ring's rim, or of another particle's inner half."""
    for n in range(len(found)):
        row, total = found[n], 0.0
        cos, sin = math.cos(row[p.ANGLE]), math.sin(row[p.ANGLE])
        hollow = kinds[n] == p.RING or kinds[n] == p.JANUS
        for point in range(32):  # a sunflower's spiral covers a disc evenly
            rho = 1.0 if hollow else 0.5 * math.sqrt((point + 0.5) / 32)
            u, v = rho * row[p.RADIUS] * _SPIRAL[point].real, rho * row[p.MINOR] * _SPIRAL[point].imag
            total += float(interpolate(image, row[p.X] + u * cos - v * sin, row[p.Y] + u * sin + v * cos))
        row[rows.INTENSITY] = contrasts[n] * (total / 32 - around[n, LEVEL])
