"""The three kinds of PSF: computed from the optics, measured on beads, or an ordinary spot of any width."""

import base64
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.ndimage import spline_filter
from scipy.special import erf

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.psf.spline import Spline, draw
from rtcontrol.physics.psf.vectorial import Microscope

_PLANES = 25  # over the range of z, with some more beyond each end
_SPARE_PLANES = 3
_NODES = 9  # along each side of the sensor
_MARGIN_PX = 3  # extra samples around a window, against edge effects of the spline prefilter
_DEFAULT_WINDOW_NM = 2000
_CORE_VARIANCE = 0.458  # of the part of a unit Gaussian above a fifth of its peak
ORDINARY_WIDTHS_PX = (0.6, 3.0)


@dataclass(frozen=True)
class Psf:
    """A PSF. Without `microscope` or `stack` it is a Gaussian, and z is the logarithm of its σ in pixels."""

    pixel_size_nm: float | None = None
    z_range: tuple[float, float] = (math.log(ORDINARY_WIDTHS_PX[0]), math.log(ORDINARY_WIDTHS_PX[1]))
    window_px: int = 16  # the side of the fit window; even
    microscope: Microscope | None = None
    stack: Array | None = None  # (z, y, x), odd-sided and centred, with z = 0 in its middle plane
    step_nm: float | None = None

    @property
    def has_depth(self) -> bool:
        return self.pixel_size_nm is not None

    @property
    def varies(self) -> bool:
        return self.microscope is not None and self.microscope.varies

    def place(self, x_px: Any, y_px: Any) -> tuple[Any, Any]:
        """Convert sensor pixels to the field coordinates u and v, which run from −1 to 1."""
        half = self.microscope.sensor_px / 2 if self.microscope and self.varies else math.inf
        return (x_px / half - 1, y_px / half - 1) if half < math.inf else (0 * x_px, 0 * y_px)

    def spline(
        self, corner_px: tuple[int, int] = (0, 0), shape: tuple[int, ...] = (1, 1), window: int | None = None
    ) -> Spline:
        """The spline for a frame of this shape, whose first pixel is at `corner_px` on the sensor."""
        if self.microscope is None or not self.varies:
            return self.spline_at(0, 0, window)
        step = self.microscope.sensor_px / (_NODES - 1)
        xs, ys = (
            step * np.arange(first // step, math.ceil((first + size) / step) + 1)
            for first, size in zip(corner_px, shape[::-1], strict=True)
        )
        nodes = [[self.spline_at(*self.place(x, y), window) for x in xs] for y in ys]
        planes = np.array([[node.planes[0, 0] for node in row] for row in nodes])
        first_x, first_y = xs[0] - corner_px[0], ys[0] - corner_px[1]
        return nodes[0][0]._replace(planes=planes, first_x=first_x, first_y=first_y, node_step=step)

    def spline_at(self, u: float, v: float, window: int | None = None, errors_nm: Array | float = 0.0) -> Spline:
        """The spline at one field position. `errors_nm` are added to the Zernike coefficients."""
        window = window or self.window_px
        offsets = np.arange(-(reach := window // 2 + 1 + _MARGIN_PX), reach + 1)
        if self.stack is not None and self.step_nm is not None:
            z = self.step_nm * (np.arange(len(self.stack)) - len(self.stack) // 2)
            indices = self.stack.shape[1] // 2 + reach + offsets
            samples = np.pad(self.stack, ((0, 0), (reach, reach), (reach, reach)))[:, indices][:, :, indices]
        else:
            low, high = self.z_range
            z = low + (high - low) / (_PLANES - 1) * np.arange(-_SPARE_PLANES, _PLANES + _SPARE_PLANES)
            samples = self.images(u, v, z, offsets, offsets, errors_nm)
        kept = slice(_MARGIN_PX, -_MARGIN_PX)
        planes = spline_filter(samples, output=np.float32)[:, kept, kept].reshape(1, 1, len(z), -1)
        return Spline(np.ascontiguousarray(planes), window, float(z[0]), float(z[1] - z[0]), 0.0, 0.0, 1.0)

    def images(self, u: float, v: float, z: Array, x_px: Array, y_px: Array, errors_nm: Array | float = 0.0) -> Array:
        """PSF images (z, y, x), computed directly without a spline. Not for a measured PSF."""
        if self.microscope and (pixel := self.pixel_size_nm):
            coefficients = self.microscope.coefficients(u, v) + errors_nm
            return self.microscope.images(coefficients, z, x_px * pixel, y_px * pixel, pixel)
        width = math.sqrt(2) * np.exp(z)[:, None]
        across, down = ((erf((each + 0.5) / width) - erf((each - 0.5) / width)) / 2 for each in (x_px, y_px))
        return np.asarray(down[:, :, None] * across[:, None], np.float32)

    def widths_px(self, z: Array) -> Array:
        """(n, 2): the PSF's equivalent Gaussian σ in x and y, from the moments above a fifth of its peak."""
        spline, depths = self.spline_at(0, 0), np.linspace(*self.z_range, 21)
        widths, offsets = [], np.arange(self.window_px) + 1 - self.window_px // 2
        for depth in depths:
            image = np.zeros((self.window_px,) * 2, np.float32)
            draw(image, spline, np.array([[-offsets[0], -offsets[0], depth, 1.0]]))
            core = np.maximum(image - image.max() / 5, 0)
            variances = np.array([np.cov(offsets, aweights=core.sum(axis=axis), ddof=0) for axis in (0, 1)])
            widths.append(np.sqrt(variances / _CORE_VARIANCE))
        return np.column_stack([np.interp(z, depths, column) for column in np.transpose(widths)])

    def to_dict(self) -> dict[str, Any]:
        """Plain values. A stack is its side, and its little-endian float32 samples in base64."""
        if self.stack is None:
            return asdict(self)
        samples = base64.b64encode(self.stack.astype("<f4").tobytes()).decode()
        return asdict(self) | {"stack": {"side": self.stack.shape[1], "base64": samples}}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Psf":
        microscope, stack = fields["microscope"], fields["stack"]
        if stack:
            stack = np.frombuffer(base64.b64decode(stack["base64"]), "<f4").reshape(-1, stack["side"], stack["side"])
        parsed: dict[str, Any] = {"microscope": microscope and Microscope(**microscope), "stack": stack}
        parsed["z_range"] = tuple(fields["z_range"])
        return cls(**fields | parsed)


def default_window_px(pixel_size_nm: float, width_nm: float = _DEFAULT_WINDOW_NM) -> int:
    return min(48, max(12, 2 * round(width_nm / pixel_size_nm / 2)))


def _demo(z_nm: float, window_px: int, engineered: dict[str, float]) -> Psf:
    """Towards the edge of the field, an objective adds astigmatism, coma, trefoil and spherical aberration."""
    aberrations: dict[str, list[float]] = {
        "2,2": [0, 6, -4, 12, 0, -12],
        "2,-2": [0, 3, 5, 0, 24, 0],
        "3,1": [0, 18, 0],
        "3,-1": [0, 0, 18],
        "3,3": [3, 5, 0, 0, 4],
        "4,0": [0, 0, 0, 5, 0, 5],
    }
    for term, nm in engineered.items():
        aberrations[term] = [nm, *aberrations.get(term, [])[1:]]
    return Psf(100.0, (-z_nm, z_nm), window_px, Microscope(aberrations_nm=aberrations))


# The simulated microscope with a cylindrical lens, or with a saddle-point phase plate; and any ordinary one.
NAMED = {
    "astigmatic": _demo(700, 20, {"2,2": 70}),
    "saddle-point": _demo(1000, 32, {"2,2": 110, "4,2": -50}),
    "ordinary": Psf(),
}
