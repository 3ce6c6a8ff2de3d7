"""Learn how an ordinary PSF differs from a Gaussian, from the movie's own bright, isolated molecules."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from rtcontrol.analyses.molecules import decode as d
from rtcontrol.analyses.molecules.prepare import Prepared
from rtcontrol.analyses.molecules.smoothing import denoise
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.physics.psf.kinds import Psf
from rtcontrol.physics.psf.spline import Spline, draw, peaks

_REACH_PX = 14  # half the side of a crop
_RINGS_PX = 8  # a dim spot within this distance of a bright one may be a part of its rings
_BRIGHT_SNR, _DIM_NEIGHBOUR = 12.0, 0.5
_MIN_CROPS, _MAX_CROPS = 12, 192
_MIN_ISOLATED = 0.5  # in a denser movie, unseen neighbours would be mistaken for rings
_MIN_DIFFERENCE = 0.002  # of the Gaussian's sum of squares
_WIDE_WINGS, _WIDE_WINDOW_PX = 0.003, 24


@dataclass(frozen=True)
class _Correction(Psf):
    """The difference between a PSF and a Gaussian. It widens with the Gaussian."""

    samples: Array = field(default_factory=lambda: np.zeros(0))
    measured_z: float = 0.0  # the logarithm of the σ at which it was measured

    def images(self, u: float, v: float, z: Array, x_px: Array, y_px: Array, errors_nm: Array | float = 0.0) -> Array:
        at = np.array(np.meshgrid(y_px, x_px, indexing="ij"))
        zooms = np.exp(self.measured_z - z)
        return np.array([ndimage.map_coordinates(self.samples, _REACH_PX + zoom * at) * zoom**2 for zoom in zooms])


class ShapeLearner:
    """Collects examples. Molecules that blink are preferred, since a spot that stays on may be a granule."""

    remembers = StoredState(
        1,
        examples="_examples",
        bright="_bright",
        isolated="_isolated",
        used="_used",
        learnt="learnt",
        widest="widest_z",
    )

    def __init__(self) -> None:
        self._examples: tuple[list[tuple[Array, float]], ...] = [], []  # blinking and steady: residuals and z
        self._bright = self._isolated = self._used = 0
        self.learnt: tuple[Array, float] | None = None  # the correction and its z; None for a Gaussian
        self.widest_z: float | None = None  # wider spots that stay on are background

    @property
    def is_complete(self) -> bool:
        return self._used >= _MAX_CROPS or self._bright > 10 * _MAX_CROPS

    def spline(self, gaussian: Psf) -> Spline:
        """The Gaussian plus the correction. The sum is normalised, so that photons include the rings."""
        if self.learnt is None:
            return gaussian.spline_at(0, 0)._replace(gaussian=1.0)
        correction, z = self.learnt
        outer = np.abs(np.indices(correction.shape) - _REACH_PX).max(axis=0) == gaussian.window_px // 2
        is_wide = correction[outer].mean() * 2 * np.pi * np.exp(2 * z) > _WIDE_WINGS
        window_px, share = _WIDE_WINDOW_PX if is_wide else gaussian.window_px, 1 / (1 + float(correction.sum()))
        psf = _Correction(None, gaussian.z_range, window_px, samples=share * correction, measured_z=z)
        return psf.spline_at(0, 0)._replace(gaussian=share)

    def add(self, prepared: Prepared, found: Array, light: Array, spline: Spline, steady: Array) -> None:
        """`found` and `light` are a frame's fit with `spline`. `steady` has the positions of molecules that stay on."""
        photons, known = prepared.photons, light if prepared.structure is None else light + prepared.structure
        inside = (found[:, :2] > _RINGS_PX).all(axis=1) & (found[:, 1::-1] < np.array(photons.shape) - _RINGS_PX).all(1)
        bright = np.flatnonzero(inside & (found[:, d.PHOTONS] > _BRIGHT_SNR * found[:, d.ERROR + d.PHOTONS]))
        bright = bright[peaks(spline, found[bright]) + found[bright, d.BACKGROUND] < 0.8 * prepared.saturation]
        tree = cKDTree(found[:, :2])
        for n, near in zip(bright, tree.query_ball_point(found[bright, :2], _RINGS_PX), strict=True):
            others = found[[m for m in near if m != n], d.PHOTONS].max(initial=0) / found[n, d.PHOTONS]
            self._bright += others < 1
            self._isolated += others < _DIM_NEIGHBOUR
            stays = bool((np.abs(steady - found[n, :2]).max(axis=1) < 3).any())
            if others < _DIM_NEIGHBOUR and len(self._examples[stays]) < _MAX_CROPS:
                self._examples[stays].append((_residual(photons, known, found[n], found[near], spline), found[n, d.Z]))

    def update(self, at_once: bool = False) -> bool:
        """Learn from the examples, each time their number has grown fourfold. Returns whether it did."""
        blinking, steady = self._examples
        examples = blinking if len(blinking) >= max(_MIN_CROPS, len(steady) / 8) else blinking + steady
        if len(examples) < max(_MIN_CROPS, self._used + 1, 0 if at_once else min(4 * self._used, _MAX_CROPS)):
            return False
        self._used = len(examples)
        crops, z = np.array([crop for crop, _ in examples]), np.array([z for _, z in examples])
        if examples is blinking:
            self.widest_z = float(max(np.median(z) + 0.2, np.quantile(z, 0.95)))
        median = np.median(crops, axis=0)
        variance = cv2.blur(np.median(np.abs(crops - median), axis=0) ** 2, (3, 3)) * 3.45 / len(crops) + 1e-14
        correction = denoise(median, variance, np.zeros_like(median))
        differs = ((median**2 - 2 * variance)[correction != 0]).sum() * 4 * np.pi * np.exp(2 * np.median(z))
        is_useful = (
            differs > _MIN_DIFFERENCE and self._isolated > _MIN_ISOLATED * self._bright and correction.sum() > -0.5
        )
        self.learnt = (correction, float(np.median(z))) if is_useful else None
        return True


def _residual(photons: Array, known: Array, molecule: Array, near: Array, spline: Spline) -> Array:
    """A molecule's image minus its Gaussian, centred, per photon of the Gaussian. Far molecules are removed."""
    offsets = np.arange(-_REACH_PX - 2, _REACH_PX + 3)
    columns, rows = (round(at) + offsets for at in molecule[:2])
    inside = np.ix_(rows.clip(0, len(photons) - 1), columns.clip(0, photons.shape[1] - 1))
    crop = photons[inside] - known[inside]  # the frame's last pixels stand in for those beyond it
    draw(crop, spline, near[:, :4] - (columns[0], rows[0], 0, 0))
    x, y, z, count = molecule[:4] * (1, 1, 1, spline.gaussian)
    crop -= count * Psf().images(0, 0, np.array([z]), columns - x, rows - y)[0]
    crop = ndimage.shift(crop, (round(y) - y, round(x) - x), mode="nearest")[2:-2, 2:-2]
    rim = np.hypot(*(np.indices(crop.shape) - _REACH_PX)) > _REACH_PX - 1
    return np.asarray(np.where(rim, 0, crop - np.median(crop[rim])) / count, np.float32)
