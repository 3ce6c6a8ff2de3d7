"""Find the molecules in one prepared frame: run the network, decode its output, and refine by fitting."""

import cv2
import numpy as np
from scipy.spatial import cKDTree

from rtcontrol.analyses.molecules import decode as d
from rtcontrol.analyses.molecules.background import haze
from rtcontrol.analyses.molecules.prepare import Prepared, prepare
from rtcontrol.analyses.molecules.refine import refine
from rtcontrol.analyses.molecules.settings import FrameFormat, MoleculeSettings
from rtcontrol.analyses.molecules.spec import CHANNELS, TASK, LocaliserSpec
from rtcontrol.inference.session import Model
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.physics.psf.spline import Spline

SMALLEST_SIDE_PX = 12
REMEDY = "Make a model for your own microscope with `rtcontrol beads`, or use deeploc-2d."
_Z_MARGIN = 0.06  # the spline is valid this fraction of the z range beyond each end
_WINGS_PX = 8  # a computed PSF is known far enough out to fit the wings of a defocused molecule
_PIXEL_TOLERANCE = 0.03
_CERTAIN, _LIKELY, _LIKELY_IN_HAZE, _MIN_TO_FIT = 0.9, 0.5, 0.7, 0.03  # probabilities
_SATURATED_ERRORS = 10.0  # the network underestimates its errors there
_MAX_PASSES = 3
_RINGS_SIGMAS, _RINGS_SHARE = 5.0, 0.08
_ISOLATED_SNR, _CROWDED = ((0.6, 0.95), (4.2, 2.5)), 0.3  # probabilities, and the least SNR at each
_EDGE_RATIO, _EDGE_SNR = 2.0, 5.5
_NO_STRUCTURE = np.zeros((0, 0), np.float32)


class Detector:
    """Keeps nothing between frames."""

    def __init__(self, settings: MoleculeSettings, frames: FrameFormat) -> None:
        self.model, shape = Model(settings.model, TASK, settings.provider, settings.threads), frames.shape
        self.spec = LocaliserSpec.of(self.model.card, settings.model)
        self.name, self._shape, psf = self.model.path.stem, shape, self.spec.psf
        if min(shape) < SMALLEST_SIDE_PX:
            raise InputError(f"A frame of {shape[1]}×{shape[0]} px is too small. Each side needs {SMALLEST_SIDE_PX}.")
        for size_nm in frames.pixel_size_nm:
            if psf.pixel_size_nm and abs(size_nm / psf.pixel_size_nm - 1) > _PIXEL_TOLERANCE:
                raise InputError(
                    f"{self.name} was made for pixels of {psf.pixel_size_nm:g} nm, not {size_nm:g}. {REMEDY}"
                )
        self.corner_px = frames.corner_px or (0, 0)
        if psf.microscope and psf.varies:
            sensor_px = psf.microscope.sensor_px
            x, y = (sensor_px - np.array(frames.whole_shape or shape)[::-1]) // 2 + frames.origin_px
            self.corner_px = frames.corner_px or (int(x), int(y))
            if not all(0 <= first <= sensor_px - side for first, side in zip(self.corner_px, shape[::-1], strict=True)):
                raise InputError(f"The frames extend beyond the {sensor_px} px sensor that {self.name} was made for.")

    def spline(self) -> Spline:
        psf = self.spec.psf
        return psf.spline(self.corner_px, self._shape, psf.window_px + _WINGS_PX * (psf.microscope is not None))

    def prepare(self, photons: Array, structure: Array | None = None) -> Prepared:
        return prepare(photons, self.spec, self.corner_px, structure=structure)

    def run(self, prepared: Prepared, previous: Array | None = None) -> Array:
        """FD-DeepLoc also takes the features of the two frames before, and returns the result for the last of those."""
        filters = self.spec.filters
        if not filters:
            return np.asarray(self.model.run(prepared.tensor[None])[0])
        previous = np.zeros((2 * filters, *prepared.tensor.shape[1:]), np.float32) if previous is None else previous
        return np.asarray(self.model.run(np.concatenate([prepared.tensor, previous])[None])[0])

    def output(self, prepared: Prepared) -> Array:
        """The network's output for a frame on its own. For FD-DeepLoc, the frame stands in for its neighbours."""
        output = self.run(prepared)
        if filters := self.spec.filters:
            return self.run(prepared, np.concatenate([output[-filters:]] * 2))[:CHANNELS]
        return output

    def decode(self, prepared: Prepared, output: Array, for_fit: bool, threshold: float | None = None) -> Array:
        threshold = threshold or (_MIN_TO_FIT if for_fit else None if self.spec.filters else _LIKELY)
        return d.decode(output, self.spec, prepared.background, self._shape, threshold)

    def find(
        self, prepared: Prepared, spline: Spline, output: Array | None = None, threshold: float | None = None
    ) -> tuple[Prepared, Array, Array]:
        """The frame as it was fitted, its molecules and their image. In uneven haze, further passes allow for it."""
        for passes in range(1, _MAX_PASSES + 1):
            if output is None or passes == 1:
                estimates = self.decode(prepared, self.output(prepared) if output is None else output, True, threshold)
            found, light = self.fit(prepared, estimates, spline)
            level = prepared.background if prepared.structure is None else prepared.structure
            if passes == _MAX_PASSES or (hazy := haze(prepared.photons, level, light)) is None:
                break
            prepared = self.prepare(prepared.photons, hazy)
        if spline.gaussian and passes > 1:  # what is left of the haze fits as wide, unlikely molecules
            found = found[found[:, d.CONFIDENCE] > (threshold or _LIKELY_IN_HAZE)]
        # With a free width, or the errors of an estimated background, a peak of noise fits more often.
        if (spline.gaussian or prepared.structure is not None) and not threshold:
            needed = np.interp(found[:, d.CONFIDENCE], *_ISOLATED_SNR) * (found[:, d.CROWDING] < _CROWDED)
            found = found[found[:, d.PHOTONS] > needed * found[:, d.ERROR + d.PHOTONS]]
        if prepared.structure is not None and not threshold:
            found = found[~_are_artefacts_of_edges(found, prepared.background)]
        if 0 < spline.gaussian < 1:
            found = found[~_are_rings(found)]
        return prepared, found, light

    def fit(self, prepared: Prepared, found: Array, spline: Spline) -> tuple[Array, Array]:
        """The molecules that the fit confirms, and their image."""
        (low, high), found = self.spec.psf.z_range, _one_per_saturated_spot(prepared, found)
        if (
            spline.gaussian
        ):  # the network underestimates a fiducial, and a neighbour that is fitted first takes its light
            found = found[np.argsort(-found[:, d.PHOTONS] * (found[:, d.CONFIDENCE] > _CERTAIN), kind="stable")]
        structure, margin = (
            _NO_STRUCTURE if prepared.structure is None else prepared.structure,
            _Z_MARGIN * (high - low),
        )
        light = refine(prepared.photons, structure, prepared.saturation, spline, found, low - margin, high + margin)
        return found[found[:, d.PHOTONS] > 0], light


def _are_artefacts_of_edges(found: Array, background: Array) -> Array:
    """Where the noise changes within a PSF, the network sees that PSF distorted, and adds faint, unlikely spots."""
    square = np.ones((7, 7), np.uint8)
    is_edge = cv2.dilate(background, square) > _EDGE_RATIO * cv2.erode(background, square)
    columns, rows = ((found[:, :2] + 0.5) / 2).astype(int).clip(0, np.array(background.shape[::-1]) - 1).T
    is_faint = found[:, d.PHOTONS] < _EDGE_SNR * found[:, d.ERROR + d.PHOTONS]
    return np.asarray(is_edge[rows, columns] & is_faint & (found[:, d.CONFIDENCE] < _LIKELY_IN_HAZE))


def _are_rings(found: Array) -> Array:
    """The faint spots beside much brighter ones. A PSF's rings change with defocus, so the learnt ones leave a rest."""
    are_rings = np.zeros(len(found), bool)
    if len(found):
        pairs = cKDTree(found[:, :2]).query_pairs(
            _RINGS_SIGMAS * np.exp(np.median(found[:, d.Z])), output_type="ndarray"
        )
        faint, bright = np.concatenate([pairs, pairs[:, ::-1]]).T
        are_rings[faint[found[faint, d.PHOTONS] < _RINGS_SHARE * found[bright, d.PHOTONS]]] = True
    return are_rings


def _one_per_saturated_spot(prepared: Prepared, found: Array) -> Array:
    """A copy of `found`. The network splits a spot with a flat top, so each such spot gets one estimate."""
    found = found.copy()
    if np.isinf(prepared.saturation) or not len(found):
        return found
    spots = cv2.dilate((prepared.photons >= prepared.saturation).view(np.uint8), np.ones((5, 5), np.uint8))
    _, labels, stats, centres = cv2.connectedComponentsWithStats(spots)
    columns, rows = np.rint(found[:, :2]).astype(int).clip(0, np.array(labels.shape[::-1]) - 1).T
    for label in np.unique(labels[rows, columns]):
        first, *others = members = np.flatnonzero(labels[rows, columns] == label)
        if label and stats[label, cv2.CC_STAT_AREA] > 25:  # more than one pixel
            found[first, :2], found[first, d.PHOTONS] = centres[label], found[members, d.PHOTONS].sum()
            found[first, d.ERROR : d.ERROR + 4] *= _SATURATED_ERRORS
            found[first, d.CONFIDENCE], found[others, d.PHOTONS] = 1, 0
    return np.asarray(found[found[:, d.PHOTONS] > 0])
