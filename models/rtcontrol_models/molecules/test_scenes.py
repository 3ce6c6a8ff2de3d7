"""Test movies, ground truth and Cramér–Rao bounds. A computed PSF is drawn from its formula, not its spline."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics.psf import spline as splines
from rtcontrol.physics.psf.kinds import NAMED, Psf
from rtcontrol.physics.sensors import CameraNoise

SIDE_PX, USUAL_PIXEL_NM = 256, 100.0
CHIP = CameraNoise()
_DRAWN_PX, _STAYS_ON = 36, 0.5
_USUAL_WIDTH_PX = 1.3


class Condition(NamedTuple):
    name: str
    place: tuple[float, float] | None  # u and v on the sensor; None is anywhere
    per_um2: float
    photons: tuple[float, float] = (1000, 9000)
    background: float = 50


class Movie(NamedTuple):
    frames: Array
    truth: list[Array]  # for each frame, rows of x and y in pixels, z, and photons
    corner_px: tuple[int, int]


def movie(
    psf: Psf, condition: Condition, frames: int, rng: np.random.Generator, chip: CameraNoise = CHIP, side: int = SIDE_PX
) -> Movie:
    """Half of the molecules stay on for the next frame. Depths cover six sevenths of the range."""
    room = psf.microscope.sensor_px - side if psf.microscope and psf.varies else 0
    left, top = (
        np.rint(room * (1 + (rng.uniform(-1, 1, 2) if condition.place is None else np.array(condition.place))) / 2)
        .astype(int)
        .tolist()
    )
    count, chip = (
        max(1, round(condition.per_um2 * (side * (psf.pixel_size_nm or USUAL_PIXEL_NM) / 1000) ** 2)),
        chip.with_pattern((side, side), rng),
    )
    images, truth = [], list[Array]()
    for _ in range(frames):
        z = rng.uniform(*psf.z_range, count) * 6 / 7 if psf.has_depth else np.full(count, np.log(_USUAL_WIDTH_PX))
        molecules = np.column_stack(
            [rng.uniform(-0.5, side - 0.5, (count, 2)), z, rng.uniform(*condition.photons, count)]
        )
        if truth:
            stays = rng.random(count) < _STAYS_ON
            molecules[stays, :3] = truth[-1][stays, :3]
        truth.append(molecules)
        images.append(chip.read(condition.background + light_of(psf, molecules, (left, top), side), rng))
    return Movie(np.array(images), truth, (left, top))


def blinking_movie(
    background: Array | Callable[[int], Array],
    rng: np.random.Generator,
    frames: int = 30,
    *,
    psf: Psf = NAMED["ordinary"],
    count: int = 12,
    photons: float = 2000,
    width_px: float = _USUAL_WIDTH_PX,
    stays_on: float = 0.0,
    chip: CameraNoise = CHIP,
) -> Movie:
    """Molecules on a square background, or on one for each frame number. `stays_on` is a probability per frame."""
    at = background if callable(background) else lambda _: background
    side, molecules = len(at(0)), np.zeros((count, 4))
    corner = (psf.microscope.sensor_px - side) // 2 if psf.microscope else 0
    chip, images, truth = chip.with_pattern((side, side), rng), [], []
    for number in range(frames):
        z = rng.uniform(*psf.z_range, count) * 0.7 if psf.has_depth else np.full(count, np.log(width_px))
        new = np.column_stack([rng.uniform(4, side - 5, (count, 2)), z, photons * rng.uniform(0.6, 1.4, count)])
        truth.append(molecules := np.where(rng.random((count, 1)) < stays_on * bool(number), molecules, new))
        images.append(chip.read(at(number) + light_of(psf, molecules, (corner, corner), side), rng))
    return Movie(np.array(images), truth, (corner, corner))


def light_of(psf: Psf, molecules: Array, corner_px: tuple[int, int], side: int) -> Array:
    reach = max(_DRAWN_PX, psf.window_px + 8) // 2
    light = np.zeros((side + 2 * reach, side + 2 * reach), np.float32)
    if psf.stack is not None:
        splines.draw(light, psf.spline_at(0, 0, 2 * reach), molecules + (reach, reach, 0, 0))
    for x, y, z, photons in () if psf.stack is not None else molecules:
        left, top, offsets = round(x), round(y), np.arange(-reach, reach + 1)
        image = psf.images(
            *psf.place(corner_px[0] + x, corner_px[1] + y), np.array([z]), offsets + left - x, offsets + top - y
        )[0]
        light[top : top + 2 * reach + 1, left : left + 2 * reach + 1] += photons * image
    return light[reach:-reach, reach:-reach]


def bound(psf: Psf, clip: Movie, background: float, most: int = 300) -> Array:
    """(n, 3): the Cramér–Rao variance of x and y in px² and of z, for isolated molecules on a known background.

    Light that falls outside the frame does not count.
    """
    window = max(_DRAWN_PX, psf.window_px + 8)
    spline, variances = psf.spline(clip.corner_px, clip.frames.shape[1:], window), []
    out = splines.scratch_for(spline)
    for x, y, z, photons in np.concatenate(clip.truth)[:most]:
        left, top = splines.evaluate(spline, x, y, z, True, out)
        rows, columns = (
            slice(max(0, -first), min(window, side - first))
            for first, side in zip((top, left), clip.frames.shape[1:], strict=True)
        )
        value, *slopes = out[:4].reshape(4, window + 3, window + 3)[:, rows, columns].reshape(4, -1).astype(float)
        jacobian = np.array([*(photons * np.array(slopes)), value])
        variances.append(
            np.diag(
                np.linalg.inv(jacobian / (photons * value + background + np.mean(CHIP.read_noise_e) ** 2) @ jacobian.T)
            )[:3]
        )
    return np.array(variances)
