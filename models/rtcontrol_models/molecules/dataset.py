"""Batches of molecule scenes, prepared exactly as the service prepares frames."""

import numpy as np
from torch import Tensor

from rtcontrol.analyses.molecules.prepare import adjusted, prepare
from rtcontrol.analyses.molecules.spec import BRIGHTNESS, LocaliserSpec
from rtcontrol.interfaces.arrays import Array
from rtcontrol_models.molecules.deeploc import DeepLoc
from rtcontrol_models.molecules.scenes import MoleculeScenes
from rtcontrol_models.molecules.swift import Swift

_COLUMNS = 5  # the frame, x, y, z and brightness


class MoleculeDataset:
    def __init__(
        self, network: Swift | DeepLoc, spec: LocaliserSpec, scenes: MoleculeScenes, side: int, frames: int
    ) -> None:
        self._network, self._spec, self._scenes, self._side, self._frames = network, spec, scenes, side, frames

    def batch(self, rng: np.random.Generator, step: int) -> tuple[Array, Array]:
        """The targets are flat: the noise-free images, and then a row for each molecule."""
        inputs: list[Array] = []
        noise_free, rows, (low, high) = [], list[Array](), self._spec.psf.z_range
        while len(inputs) < self._frames or not any(each.size for each in rows):
            place, noisy, light, molecules, structure = self._scenes.draw(rng, self._side, self._network.sequence)
            for photons, clean, (x, y, z, count) in zip(noisy, light, (each.T for each in molecules), strict=True):
                known = None if structure is None else adjusted(structure, photons)
                prepared = prepare(photons, self._spec, place=place, structure=known)
                noise = np.sqrt(prepared.background[((y + 0.5) / 2).astype(int), ((x + 0.5) / 2).astype(int)])
                depth, brightness = (2 * z - low - high) / (high - low), np.log(count / noise / BRIGHTNESS)
                rows.append(np.column_stack([np.full(len(x), len(inputs)), x, y, depth, brightness]))
                inputs.append(prepared.tensor)
                level = prepared.background.mean()
                noise_free.append(np.arcsinh((clean - level) / (4 * np.sqrt(level))))
        return np.stack(inputs), np.concatenate([np.ravel(noise_free), np.concatenate(rows).ravel()], dtype=np.float32)

    def losses(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        pixels = len(outputs) * self._side**2
        clean = targets[:pixels].view(len(outputs), self._side, self._side)
        return self._network.losses(outputs, targets[pixels:].view(-1, _COLUMNS), clean)
