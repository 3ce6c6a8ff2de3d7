"""Average a DPD network's answers over the crops and stacks of a clip."""

import math
from collections.abc import Callable, Sequence

from rtcontrol.analyses.diffusion.spec import DpdSpec
from rtcontrol.interfaces.arrays import Array


def read_crops(run: Callable[[Array], Array], spec: DpdSpec, frames: Sequence[Array]) -> float:
    """D in px² per frame, or NaN if no full stack has beads. An overlapping last stack gets less weight."""
    total = weights = 0.0
    for start in range(0, len(frames) if len(frames) >= spec.stack else 0, spec.stack):
        end = min(start + spec.stack, len(frames))
        for crop, light in zip(*spec.crops(frames[end - spec.stack : end]), strict=True):
            if weight := float(light) * (end - start):
                total, weights = total + weight * run(crop[None]).item(), weights + weight
    return total / weights if weights else math.nan
