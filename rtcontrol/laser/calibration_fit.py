"""Fit a calibration to the measured spot positions, and refuse a poor fit."""

import datetime

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.laser.calibration import FORMAT_VERSION, TERMS, Calibration, chip_region, terms, unit_coordinates

MIN_SPOTS = 8
_MIN_SPOTS_FOR_CUBIC = 20  # spots
_MAX_OUTLIER_FRACTION = 0.15
_MIN_SPREAD = 0.12  # standard deviation of the spots along their narrower direction, in half-fields


def fit_calibration(
    volts: Array, positions_px: Array, brightness: Array | None, sensor: Sensor, objective: str, tolerance_px: float
) -> Calibration:
    """`brightness` is None if the camera cannot see the spot. The efficiency is then assumed uniform."""
    if len(volts) < MIN_SPOTS:
        raise InputError(f"The spot was found at only {len(volts)} places, and a calibration needs {MIN_SPOTS}.")
    region = chip_region(sensor)
    points = unit_coordinates(positions_px, sensor, region)
    if np.linalg.svd(points - points.mean(axis=0), compute_uv=False)[-1] < _MIN_SPREAD * np.sqrt(len(points)):
        raise InputError("The spot hardly moves along one direction. Check that both axes of the deflector are driven.")
    basis = terms(points)[:, : TERMS if len(points) >= _MIN_SPOTS_FOR_CUBIC else 6]
    # Approximate pixels per volt, to give the residual in pixels.
    gain = np.linalg.lstsq(np.column_stack([volts, np.ones(len(volts))]), positions_px * sensor.binning)[0][:2]
    good = np.ones(len(points), bool)
    while True:
        solution = np.linalg.lstsq(basis[good], volts[good])[0]
        errors_px = np.hypot(*((basis @ solution - volts) @ gain).T) * good
        # A particle that crossed the spot spoils one measurement. Many bad ones mean a bad calibration.
        is_outlier = not errors_px.max() < 4 * np.median(errors_px[good]) + 0.05
        if not is_outlier or (~good).sum() + 1 > _MAX_OUTLIER_FRACTION * len(good) - 1:
            break
        good[errors_px.argmax()] = False
    residual_px = float(np.sqrt((errors_px**2).sum() / (good.sum() - basis.shape[1])))
    if not residual_px <= tolerance_px:
        raise InputError(
            f"The fit misses the spots by {residual_px:.2f} px RMS, and {tolerance_px:g} is allowed. The worst is at "
            f"pixel {positions_px[errors_px.argmax()].round().tolist()}. Look for a mistyped position, a second "
            "diffraction order, reflections, or particles under the spot."
        )
    coefficients = np.zeros((TERMS, 3))
    coefficients[: len(solution), :2] = solution
    if brightness is not None:
        logs = np.log(brightness[good])
        coefficients[: len(solution), 2] = np.linalg.lstsq(basis[good], logs)[0]
        # The power table was measured with the beam undeflected, so the efficiency is 1 at 0 V.
        coefficients[0, 2] -= np.linalg.lstsq(terms(volts[good])[:, :6], logs)[0][0]
    return Calibration(
        format_version=FORMAT_VERSION,
        camera=sensor.name,
        objective=objective,
        date=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        chip_pixel_um=sensor.pixel_size_um / sensor.binning,
        region_px=region,
        coefficients=[(x, y, efficiency) for x, y, efficiency in coefficients.tolist()],
        residual_px=residual_px,
        round_trip_ms=None,
    )
