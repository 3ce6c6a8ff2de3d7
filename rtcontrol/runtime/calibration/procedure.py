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

_SLOWEST_TRIP_S = 0.3
_TRIP_TRIALS = 12
_CHECKED = np.array([[0.2, 0.25], [0.8, 0.3], [0.45, 0.8]])  # fractions of the field
TOLERANCE_PX, TOLERANCE_BY_HAND_PX = 1.0, 3.0

Found = TypeVar("Found")
Locate = Callable[[Array], Array | None]  # from volts to the spot's position in pixels


class Bench(Protocol):
    """A rig in alignment mode."""

    sensor: Sensor

    def light(self, volts: Array | None) -> float:
        """Park the beam, or turn it off. Returns the time at which the deflector was written."""

    def frame(self, after_s: float) -> Frame:
        """The first frame stamped later than `after_s`."""

    def pause(self, seconds: float) -> None: ...


def calibrate(bench: Bench, limit_v: float, objective: str) -> Calibration:
    """Calibrate from camera images of the spot. Raises `InputError` if it is not seen, or the fit is bad."""
    start_v, first = _search(lambda volts: _observe(bench, volts, _SLOWEST_TRIP_S), limit_v)
    trip_s = _round_trip(bench, start_v, first)
    seen: list[tuple[Array, Spot]] = []

    def locate(volts: Array) -> Array | None:
        spot = _observe(bench, volts, 1.5 * trip_s)
        if spot is None:
            return None
        seen.append((volts, spot))
        return spot.position_px

    for volts in _survey(locate, bench.sensor, start_v, first.position_px, limit_v, 7):
        locate(volts)
    positions, brightness, _ = map(np.array, zip(*(spot for _, spot in seen), strict=True))
    fitted = fit_calibration(
        np.array([volts for volts, _ in seen]), positions, brightness, bench.sensor, objective, TOLERANCE_PX
    )
    return msgspec.structs.replace(fitted, round_trip_ms=round(1000 * trip_s, 3))


def calibrate_by_hand(locate: Locate, sensor: Sensor, limit_v: float, objective: str) -> Calibration:
    """Calibrate from positions that the user gives, when a filter hides the spot from the camera."""
    seen: list[tuple[Array, Array]] = []

    def noting(volts: Array) -> Array | None:
        position = locate(volts)
        if position is not None:
            seen.append((volts, position))
        return position

    start_v, first_px = _search(noting, limit_v)
    for volts in _survey(noting, sensor, start_v, first_px, limit_v, 3):
        noting(volts)
    volts, positions = map(np.array, zip(*seen, strict=True))
    return fit_calibration(volts, positions, None, sensor, objective, TOLERANCE_BY_HAND_PX)


def check(locate: Locate, sensor: Sensor, calibration: Calibration) -> Array:
    """How far three spots land from where the calibration aims them, in pixels."""
    wanted_px = _CHECKED * (sensor.width_px, sensor.height_px)
    errors = []
    for (x, y), deflection in zip(
        wanted_px, BeamMap(calibration, sensor)(wanted_px * sensor.pixel_size_um), strict=True
    ):
        position = locate(deflection[:2])
        if position is None:
            raise InputError(f"No spot was seen when the beam was aimed at pixel ({x:.0f}, {y:.0f}).")
        errors.append(np.hypot(*(position - (x, y))))
    return np.array(errors)


def by_camera(bench: Bench) -> Locate:
    return lambda volts: spot.position_px if (spot := _observe(bench, volts, _SLOWEST_TRIP_S)) else None


def _observe(bench: Bench, volts: Array, trip_s: float) -> Spot | None:
    """Find the spot in dark, lit and dark frames, each exposed entirely after the light changed."""
    wait_s = trip_s + bench.sensor.exposure_s + 0.5 / bench.sensor.fps
    return find_spot(*(bench.frame(bench.light(each) + wait_s).pixels for each in (None, volts, None)))


def _search(look: Callable[[Array], Found | None], limit_v: float) -> tuple[Array, Found]:
    """The first voltages, from the centre outwards, at which the spot is in the field."""
    for volts in sorted(shapes.grid(25) * 0.45 * limit_v, key=lambda each: np.hypot(*each)):
        if (found := look(volts)) is not None:
            return volts, found
    raise InputError(
        "No spot was seen at any of 25 deflections. Check that the laser is on and in focus, and raise --power-mw "
        "if it is faint. If a filter hides it from the camera, take the filter out or use --manual."
    )


def _round_trip(bench: Bench, volts: Array, spot: Spot) -> float:
    """The delay from a write to the stamp of a frame with half the light, bracketed at many frame clock phases."""
    x, y = spot.position_px.round().astype(int)
    window = np.s_[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3]
    too_soon = [0.0]
    soon_enough: list[float] = []
    for trial in range(_TRIP_TRIALS):
        dark = bench.frame(
            bench.light(None) + 1.5 * min(soon_enough, default=_SLOWEST_TRIP_S) + bench.sensor.exposure_s
        )
        bench.pause((trial + 0.5) / _TRIP_TRIALS / bench.sensor.fps)
        stamp_s = written_s = bench.light(volts)
        while stamp_s - written_s < _SLOWEST_TRIP_S + 1 / bench.sensor.fps:
            frame = bench.frame(stamp_s)
            stamp_s = frame.stamps.exposed_ns / 1e9
            if frame.pixels[window].mean() - dark.pixels[window].mean() > spot.peak / 2:
                soon_enough.append(stamp_s - written_s)
                break
            too_soon.append(stamp_s - written_s)
    if not soon_enough:
        raise InputError("The spot was seen once and never again. Check the laser and the deflector's amplitude line.")
    # A stall can make a frame late but never early, so the shortest time is the one to trust.
    return (min(soon_enough) + max(age for age in too_soon if age <= min(soon_enough))) / 2


def _survey(locate: Locate, sensor: Sensor, start_v: Array, start_px: Array, limit_v: float, side: int) -> Array:
    """Voltages for a grid that fills the field, from one test step along each axis."""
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
    return np.asarray(np.clip(start_v + (wanted_px - start_px) @ np.linalg.inv(slopes), -limit_v, limit_v))
