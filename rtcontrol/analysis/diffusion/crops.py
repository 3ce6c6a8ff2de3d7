"""Average a DPD network's answers over the crops and stacks of a clip."""

from collections.abc import Callable, Sequence

import numpy as np

from rtcontrol.analysis.diffusion.spec import DpdSpec
from rtcontrol.interfaces.arrays import Array


def read_crops(run: Callable[[Array], Array], spec: DpdSpec, frames: Sequence[Array]) -> tuple[Array, Array]:
    """Each crop's D in px² a frame, and its weight. The last stack overlaps the one before, and counts for less."""
    answers, weights, done = [], [], 0
    while done < len(frames):
        end = min(done + spec.stack, len(frames))
        crops, light = spec.crops(frames[end - spec.stack : end])
        answers += [run(crop[None]).item() for crop in crops[light > 0]]
        weights.append(light[light > 0] * (end - done) / spec.stack)
        done = end
    return np.array(answers), np.concatenate(weights).astype(float)


def average(answers: Array, weights: Array) -> tuple[float, float]:
    """The weighted mean, and its variance from the scatter of the crops."""
    shares = weights / weights.sum()
    mean = float(shares @ answers)
    return mean, float(np.sum((shares * (answers - mean)) ** 2) / max(1 - shares @ shares, 1e-9))
