"""Find the molecules in a movie's frames: convert, run the network, decode and refine."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rtcontrol.analyses.molecules import decode as d
from rtcontrol.analyses.molecules import refine as fit
from rtcontrol.analyses.molecules.counts import Conversion
from rtcontrol.analyses.molecules.prepare import Prepared, prepare
from rtcontrol.analyses.molecules.spec import CHANNELS, TASK, LocaliserSpec
from rtcontrol.inference.session import Model, Provider
from rtcontrol.interfaces import molecule_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.errors import InputError

SMALLEST_SIDE_PX = 12
_LIKELY, _MIN_TO_FIT = 0.5, 0.03
_Z_MARGIN = 0.06  # the spline is valid this fraction of the z range beyond each end
_WINGS_PX = 8  # a computed PSF is known far enough out to fit the wings of a defocused molecule
_PIXEL_TOLERANCE = 0.03
_CHECKED_MOLECULES, _MAX_MISFIT, _BRIGHT = 30, 0.018, 10.0


class Proposal(NamedTuple):
    prepared: Prepared
    output: Array | None  # None if the network has yet to run


class Localiser:
    """Localises molecules in one movie. `corner_px` is the frames' origin on the sensor. Default: centred."""

    remembers = StoredState(1, {"carried": "_previous"}, previous="_previous")

    def __init__(
        self,
        model: str,
        shape: tuple[int, ...],
        pixel_size_nm: float,
        *,
        corner_px: tuple[int, int] | None = None,
        refine: bool = True,
        provider: Provider = "auto",
        threads: int = 1,
    ) -> None:
        self.model = Model(model, TASK, provider, threads)
        self.spec = LocaliserSpec.of(self.model.card, model)
        self._name, self._shape, self._pixel_um, psf = self.model.path.stem, shape, pixel_size_nm / 1000, self.spec.psf
        if min(shape) < SMALLEST_SIDE_PX:
            raise InputError(f"A frame of {shape[1]}×{shape[0]} px is too small. Each side needs {SMALLEST_SIDE_PX}.")
        if psf.pixel_size_nm and abs(pixel_size_nm / psf.pixel_size_nm - 1) > _PIXEL_TOLERANCE:
            raise InputError(
                f"{self._name} was made for pixels of {psf.pixel_size_nm:g} nm, not {pixel_size_nm:g}. {_REMEDY}"
            )
        self.corner_px = corner_px or (0, 0)
        if psf.microscope and psf.varies:
            room = [psf.microscope.sensor_px - side for side in shape[::-1]]
            self.corner_px = corner_px or (room[0] // 2, room[1] // 2)
            if not all(0 <= first <= most for first, most in zip(self.corner_px, room, strict=True)):
                raise InputError(
                    f"The frames extend beyond the {psf.microscope.sensor_px} px sensor that {self._name} was made for."
                )
        window_px = psf.window_px + _WINGS_PX * (psf.microscope is not None)
        self.spline, self._refines = psf.spline(self.corner_px, shape, window_px), refine
        self.threshold: float | None = None
        self._previous: Array | None = None
        self._before: Prepared | None = None
        self._misfits: list[float] = []

    def proposals(self, frames: Iterable[Array], conversion: Conversion) -> Iterator[Proposal]:
        """One proposal per frame, in order. `finish` may run on one in another thread while the next is made."""
        for frame in frames:
            if proposal := self.propose(frame, conversion):
                yield proposal
        if self._before:  # the last frame stands in for the one after it
            yield from filter(None, [self._advance(self._before)])
            self._before = self._previous = None

    def propose(self, frame: Array, conversion: Conversion) -> Proposal | None:
        """Prepare a frame for `finish`. FD-DeepLoc needs the next frame too, so its proposal is one frame late."""
        prepared = prepare(conversion(frame), self.spec, self.corner_px)
        return self._advance(prepared) if self.spec.filters else Proposal(prepared, None)

    def _advance(self, prepared: Prepared) -> Proposal | None:
        """Run FD-DeepLoc on one more frame. Each frame's features are computed once, and reused."""
        filters, (before, self._before) = self.spec.filters, (self._before, prepared)
        features = (
            np.zeros((2 * filters, *prepared.tensor.shape[1:]), np.float32)
            if self._previous is None
            else self._previous
        )
        output = self.model.run(np.concatenate([prepared.tensor, features])[None])[0]
        self._previous = np.concatenate([features[filters:] if before else output[-filters:], output[-filters:]])
        return before and Proposal(before, output[:CHANNELS])

    def finish(self, proposal: Proposal, conversion: Conversion) -> Array:
        """The table of molecules. Raises `InputError` once it is clear that the PSF is not the model's."""
        prepared, output = proposal
        output = self.model.run(prepared.tensor[None])[0] if output is None else output
        threshold = self.threshold or (_MIN_TO_FIT if self._refines else None if self.spec.filters else _LIKELY)
        found = d.decode(output, self.spec, prepared.background, self._shape, threshold)
        if self._refines:
            found = self._refined(prepared.photons, found)
        elif self.spec.psf.has_depth and len(self._misfits) < _CHECKED_MOLECULES:
            self._refined(prepared.photons, found.copy())
        return self._table(found, conversion)

    def _refined(self, photons: Array, found: Array) -> Array:
        low, high = self.spec.psf.z_range
        low, high = low - _Z_MARGIN * (high - low), high + _Z_MARGIN * (high - low)
        fit.refine(photons, self.spline, found, low, high)
        found = found[found[:, d.PHOTONS] > 0]
        if self.spec.psf.has_depth and len(self._misfits) < _CHECKED_MOLECULES:
            bright = found[:, d.PHOTONS] > _BRIGHT * self.spline.window * np.sqrt(found[:, d.BACKGROUND])
            self._add_misfits(found[bright & (found[:, d.CROWDING] < fit.ISOLATED), d.MISFIT])
        return found

    def _add_misfits(self, misfits: Array) -> None:
        self._misfits += misfits.tolist()
        if len(self._misfits) >= _CHECKED_MOLECULES:
            self.check_psf()

    def check_psf(self) -> None:
        """Check the PSF on the first bright, isolated molecules. Call it at the end too, for a movie that has few."""
        if len(self._misfits) >= 3 and (misfit := float(np.median(self._misfits))) > _MAX_MISFIT:
            raise InputError(
                f"These molecules do not look like the PSF that {self._name} was made for: {misfit:.0%} of their "
                f"image does not fit it, so the depths would be wrong. {_REMEDY}"
            )

    def _table(self, found: Array, conversion: Conversion) -> Array:
        table, has_depth = np.empty(len(found), molecule_table.COLUMNS), self.spec.psf.has_depth
        table["position_um"], table["error_um"] = (
            found[:, :2] * self._pixel_um,
            found[:, d.ERROR : d.ERROR + 2] * self._pixel_um,
        )
        table["z_um"] = found[:, d.Z] / 1000 if has_depth else np.nan
        table["error_z_um"] = found[:, d.ERROR + d.Z] / 1000 if has_depth else np.nan
        table["width_um"] = np.nan if has_depth else np.exp(found[:, d.Z]) * self._pixel_um
        table["photons"] = found[:, d.PHOTONS] / conversion.scale * conversion.gain
        table["background"] = (
            found[:, d.BACKGROUND] / conversion.scale + conversion.zero - conversion.offset
        ) * conversion.gain
        table["confidence"] = found[:, d.CONFIDENCE]
        return table


_REMEDY = "Make a model for your own microscope with `rtcontrol beads`, or use deeploc-2d."
