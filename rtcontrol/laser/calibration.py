"""Map a position in the sample to the deflector's voltages and efficiency.

A calibration is kept in unbinned pixels of the whole chip, so it survives a change of region or binning.
"""

from pathlib import Path

import msgspec
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError, check_format
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.physics.compiled import compiled

FORMAT_VERSION = 2
TERMS = 10  # 1, x, y, x², xy, y², x³, x²y, xy², y³


class Calibration(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int
    camera: str
    objective: str
    date: str
    chip_pixel_um: float  # an unbinned pixel, in the sample
    region_px: tuple[float, float, float, float]  # left, top, right and bottom of the calibrated part of the chip
    # For each term, in coordinates that run from −1 to 1 over the region: x volts, y volts and ln(efficiency).
    coefficients: list[tuple[float, float, float]]
    residual_px: float  # RMS, in unbinned pixels
    round_trip_ms: float | None  # from writing a table to the stamp of the first frame that can show it
    wiring: str | None = None  # the deflector settings that it depends on; absent in format 1

    def check_wiring(self, wiring: str | None) -> None:
        if self.wiring not in (None, wiring):
            cause = f"{self.wiring}, and the rig file has {wiring or 'another deflector'}"
            raise InputError(f"The calibration was made for {cause}. Run `rtcontrol calibrate`.")

    def check_fits(self, sensor: Sensor, objective: str) -> None:
        overhang_px = np.subtract(chip_region(sensor), self.region_px) * (-1, -1, 1, 1)
        pixel_um = sensor.pixel_size_um / sensor.binning
        if self.camera != sensor.name:
            cause = f"the camera {self.camera!r}, and this is {sensor.name!r}"
        elif self.objective != objective:
            cause = f"the objective {self.objective!r}, and the rig file has {objective!r}"
        elif abs(pixel_um / self.chip_pixel_um - 1) > 0.01:
            cause = f"unbinned pixels of {self.chip_pixel_um:.4g} µm, and the rig file gives {pixel_um:.4g} µm"
        elif overhang_px.max() > sensor.binning:
            cause = "a part of the chip that does not cover the present region of interest"
        else:
            return
        raise InputError(f"The calibration was made for {cause}. Run `rtcontrol calibrate`.")


class _Version(msgspec.Struct):
    format_version: int


def read_calibration(path: Path) -> Calibration:
    try:
        text = path.read_text(encoding="utf-8-sig")
        check_format(path, "calibration", msgspec.json.decode(text, type=_Version).format_version, FORMAT_VERSION)
        calibration = msgspec.json.decode(text, type=Calibration)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a calibration: {error}") from None
    left, top, right, bottom = calibration.region_px
    if len(calibration.coefficients) != TERMS or not (left < right and top < bottom and calibration.chip_pixel_um > 0):
        raise InputError(f"{path} is not a calibration: it needs {TERMS} coefficient rows, a region and a pixel size.")
    return calibration


def chip_region(sensor: Sensor) -> tuple[float, float, float, float]:
    """The left, top, right and bottom edges of the frame, in chip pixels."""
    left, top = sensor.corner_px[0] - 0.5, sensor.corner_px[1] - 0.5
    return left, top, left + sensor.width_px * sensor.binning, top + sensor.height_px * sensor.binning


def unit_coordinates(points_px: Array, sensor: Sensor, region_px: tuple[float, float, float, float]) -> Array:
    low, high = np.array(region_px[:2]), np.array(region_px[2:])
    chip_px = (points_px + 0.5) * sensor.binning - 0.5 + sensor.corner_px
    return np.asarray((2 * chip_px - low - high) / (high - low))


@compiled
def terms(points: Array) -> Array:
    out = np.empty((len(points), TERMS), np.float64)
    for n in range(len(points)):
        x, y = points[n, 0], points[n, 1]
        for k, term in enumerate((1.0, x, y, x * x, x * y, y * y, x * x * x, x * x * y, x * y * y, y * y * y)):
            out[n, k] = term
    return out


class BeamMap:
    """A calibration, applied to the frames of one sensor."""

    def __init__(self, calibration: Calibration, sensor: Sensor) -> None:
        points_px = np.array([[0, 0], [1, 1]]) / sensor.pixel_size_um
        origin, one_um = unit_coordinates(points_px, sensor, calibration.region_px)
        self._origin, self._per_um = origin, one_um - origin
        self._coefficients = np.array(calibration.coefficients)

    def __call__(self, positions_um: Array) -> Array:
        """(n, 3): x volts, y volts, and the efficiency relative to the undeflected beam."""
        out: Array = terms(self._origin + self._per_um * positions_um) @ self._coefficients
        out[:, 2] = np.exp(out[:, 2])
        return out

    def positions_um(self, volts: Array) -> Array:
        """The beam positions for x and y volts (n, 2); NaN far outside the calibrated region.

        By Newton's method, with the slope at the region's centre throughout.
        """
        coefficients = self._coefficients[:, :2]
        inverse_slope, unit = np.linalg.pinv(coefficients[1:3]), np.zeros_like(volts)
        for _ in range(20):
            step = (volts - terms(unit) @ coefficients) @ inverse_slope
            unit = (unit + step).clip(-1.2, 1.2)
        return np.where(np.abs(step).max(axis=1, keepdims=True) < 1e-3, (unit - self._origin) / self._per_um, np.nan)

    def reaches(self, positions_um: Array, limit_v: float) -> Array:
        return np.asarray(np.abs(self(positions_um)[:, :2]).max(axis=1) <= limit_v)
