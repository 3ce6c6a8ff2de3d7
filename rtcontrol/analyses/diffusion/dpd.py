"""A deep particle diffusometry (DPD) network, limited to the range that it was trained on."""

from collections.abc import Sequence

import numpy as np

from rtcontrol.analyses.diffusion.errors import UnmeasurableError
from rtcontrol.analyses.diffusion.pooling import Pooled
from rtcontrol.analyses.diffusion.spec import TASK, DpdSpec
from rtcontrol.inference.session import Model, Provider
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

_INSTEAD = "The default estimator can measure this clip."
_MAX_GAP, _GAP_OF_RANGE, _GAP_SIGMAS = 0.15, 0.03, 3.0


class Network:
    """A DPD network, checked against the spectral estimate: outside its range it gives plausible but wrong values."""

    def __init__(self, name: str, provider: Provider, shape: tuple[int, ...], threads: int = 1) -> None:
        self.model = Model(name, TASK, provider, threads)
        self.spec, self._name = self.model.card.spec_as(DpdSpec, name), self.model.path.stem
        if min(shape) < self.spec.crop_px:
            raise InputError(f"{self._name} needs frames of at least {self.spec.crop_px} px on each side.")

    def read(self, frames: Sequence[Array]) -> float:
        return self.spec.predict(self.model.run, frames)

    def pool(self, readings: Array, spectral: Pooled, fastest_px: float) -> Pooled:
        """Combine what `read` gave for each block."""
        (low, high), readings = self.spec.diffusion_px2, readings[np.isfinite(readings)]
        if not low <= spectral.diffusion <= high:
            raise UnmeasurableError(
                f"The particles diffuse by {spectral.diffusion:.2g} px² a frame, outside the range of {low:g} to "
                f"{high:g} that {self._name} was trained on. {_INSTEAD}"
            )
        if fastest_px > self.spec.fastest_px:
            raise UnmeasurableError(
                f"The flow reaches {fastest_px:.1f} px a frame, outside the range of up to {self.spec.fastest_px:g} "
                f"that {self._name} was trained on. {_INSTEAD}"
            )
        if not len(readings):
            raise UnmeasurableError(f"{self._name} needs {self.spec.stack} frames with bright beads. {_INSTEAD}")
        diffusion = float(readings.mean())
        gap = abs(diffusion - spectral.diffusion)
        if gap - _GAP_OF_RANGE * (high - low) > max(_MAX_GAP * spectral.diffusion, _GAP_SIGMAS * spectral.stderr):
            raise UnmeasurableError(
                f"These images are outside the range that {self._name} was trained on: it is "
                f"{gap / spectral.diffusion:.0%} away from the spectral estimate. {_INSTEAD}"
            )
        # Only the gap to the spectral estimate shows the network's bias. The interval covers 95% of that estimate.
        return Pooled(diffusion, max(spectral.stderr, (gap + 1.645 * spectral.stderr) / 1.96), False)
