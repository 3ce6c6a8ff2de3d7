"""Scan the uncalibrated beam over the field, and measure its position and delay."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import msgspec
import numpy as np

from rtcontrol.geometry import shapes
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Frame, Sensor
from rtcontrol.laser.calibration import BeamMap, Calibration
from rtcontrol.laser.calibration_fit import fit_calibration
from rtcontrol.runtime.calibration.spot import Spot, find_spot

_MAX_DELAY_S = 0.3
_DELAY_TRIALS = 12
_CHECK_POINTS = np.array([[0.2, 0.25], [0.8, 0.3], [0.45, 0.8]])  # fractions of the field
TOLERANCE_PX, TOLERANCE_BY_HAND_PX = 1.0, 3.0

Found = TypeVar("Found")
Locate = Callable[[Array], Array | None]  # from volts to the spot's position in pixels


class AlignmentRig(Protocol):
    """A rig in alignment mode."""

    sensor: Sensor

    def light(self, volts: Array | None) -> float:
        """Park the beam, or turn it off. Returns the time at which the deflector was written."""

    def frame(self, after_s: float) -> Frame:
        """The first frame stamped later than `after_s`."""

    def pause(self, seconds: float) -> None: ...


def calibrate(rig: AlignmentRig, limit_v: float, objective: str) -> Calibration:
    """Calibrate from camera images of the spot. Raises `InputError` if it is not seen, or the fit is bad."""
    start_v, first = _search(lambda volts: _observe(rig, volts, _MAX_DELAY_S), limit_v)
    trip_s = _round_trip(rig, start_v, first)
    seen: list[tuple[Array, Spot]] = []

    def locate(volts: Array) -> Array | None:
        if spot := _observe(rig, volts, 1.5 * trip_s):
            seen.append((volts, spot))
        return spot.position_px if spot else None

    _scan_grid(locate, rig.sensor, start_v, first.position_px, limit_v, 7)
    positions, brightness, _ = map(np.array, zip(*(spot for _, spot in seen), strict=True))
    volts = np.array([volts for volts, _ in seen])
    fitted = fit_calibration(volts, positions, brightness, rig.sensor, objective, TOLERANCE_PX)
    return msgspec.structs.replace(fitted, round_trip_ms=round(1000 * trip_s, 3))


def calibrate_by_hand(locate: Locate, sensor: Sensor, limit_v: float, objective: str) -> Calibration:
    """Calibrate from positions that the user gives, when a filter hides the spot from the camera."""
    seen: list[tuple[Array, Array]] = []

    def locate_and_keep(volts: Array) -> Array | None:
        if (position := locate(volts)) is not None:
            seen.append((volts, position))
        return position

    _scan_grid(locate_and_keep, sensor, *_search(locate_and_keep, limit_v), limit_v, 3)
    volts, positions = map(np.array, zip(*seen, strict=True))
    return fit_calibration(volts, positions, None, sensor, objective, TOLERANCE_BY_HAND_PX)


def check(locate: Locate, sensor: Sensor, calibration: Calibration) -> Array:
    """How far three spots land from where the calibration aims them, in pixels."""
    wanted_px = _CHECK_POINTS * (sensor.width_px, sensor.height_px)
    errors, deflections = [], BeamMap(calibration, sensor)(wanted_px * sensor.pixel_size_um)
    for (x, y), deflection in zip(wanted_px, deflections, strict=True):
        if (position := locate(deflection[:2])) is None:
            raise InputError(f"No spot was seen when the beam was aimed at pixel ({x:.0f}, {y:.0f}).")
        errors.append(np.hypot(*(position - (x, y))))
    return np.array(errors)


def by_camera(rig: AlignmentRig) -> Locate:
    return lambda volts: spot.position_px if (spot := _observe(rig, volts, _MAX_DELAY_S)) else None


def _observe(rig: AlignmentRig, volts: Array, trip_s: float) -> Spot | None:
    """Find the spot in dark, lit and dark frames, each exposed entirely after the light changed."""
    wait_s = trip_s + rig.sensor.exposure_s + 0.5 / rig.sensor.fps
    return find_spot(*(rig.frame(rig.light(each) + wait_s).pixels for each in (None, volts, None)))


def _search(look: Callable[[Array], Found | None], limit_v: float) -> tuple[Array, Found]:
    """The first voltages, from the centre outwards, at which the spot is in the field."""
    for volts in sorted(shapes.grid(25) * 0.45 * limit_v, key=lambda each: np.hypot(*each)):
        if (found := look(volts)) is not None:
            return volts, found
    raise InputError(
        "No spot was seen at any of 25 deflections. Check that the laser is on and in focus, and raise --power-mw "
        "if it is faint. If a filter hides it from the camera, take the filter out or use --manual."
    )


def _round_trip(rig: AlignmentRig, volts: Array, spot: Spot) -> float:
    """The delay from a write to the stamp of a frame with half the light, bracketed at many frame clock phases."""
    x, y = spot.position_px.round().astype(int)
    window = np.s_[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3]
    dark_after_s = [0.0]
    lit_after_s: list[float] = []
    for trial in range(_DELAY_TRIALS):
        settling_s = 1.5 * min(lit_after_s, default=_MAX_DELAY_S)
        dark = rig.frame(rig.light(None) + settling_s + rig.sensor.exposure_s)
        rig.pause((trial + 0.5) / _DELAY_TRIALS / rig.sensor.fps)
        stamp_s = written_s = rig.light(volts)
        while stamp_s - written_s < _MAX_DELAY_S + 1 / rig.sensor.fps:
            frame = rig.frame(stamp_s)
            stamp_s = frame.stamps.exposed_ns / 1e9
            if frame.pixels[window].mean() - dark.pixels[window].mean() > spot.peak / 2:
                lit_after_s.append(stamp_s - written_s)
                break
            dark_after_s.append(stamp_s - written_s)
    if not lit_after_s:
        raise InputError("The spot was seen once and never again. Check the laser and the deflector's amplitude line.")
    # A stall can make a frame late but never early, so the shortest time is the one to trust.
    return (min(lit_after_s) + max(age for age in dark_after_s if age <= min(lit_after_s))) / 2


def _scan_grid(locate: Locate, sensor: Sensor, start_v: Array, start_px: Array, limit_v: float, side: int) -> None:
    """Make one test step along each axis, and then locate the spot on a grid that fills the field."""
    slopes = []
    for axis in np.eye(2):
        steps = (sign * limit_v / 3**power for power in (1, 2, 3, 4) for sign in (1, -1))
        for step in (each for each in steps if np.abs(start_v + each * axis).max() <= limit_v):
            if (position := locate(start_v + step * axis)) is not None:
                slopes.append((position - start_px) / step)
                break
    if len(slopes) < 2 or np.linalg.svd(slopes, compute_uv=False)[-1] * limit_v < 5:
        raise InputError("The spot does not move along both axes. Check that both axes of the deflector are driven.")
    wanted_px = (0.5 + shapes.grid(side**2) * 0.88 / (side - 1)) * (sensor.width_px, sensor.height_px)
    for volts in np.clip(start_v + (wanted_px - start_px) @ np.linalg.inv(slopes), -limit_v, limit_v):
        locate(volts)
