"""Every kind of video that we can simulate or hold, each with what is known to be true of it.

These are the rows of a table. Each analysis has a column: a test over `KINDS` in which every result is right within
its stated error, or is a refusal that names the cause. `video(name)` makes a row's file once per test run.
"""

import atexit
import functools
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from rtcontrol.physics.speckle.model import RATE_PER_MM_S
from rtcontrol.storage.videos.opening import open_video
from rtcontrol_drivers.simulated.cortex import SpeckleRigSettings
from rtcontrol_drivers.simulated.diffusion import BeadSettings, BeadWorld
from rtcontrol_drivers.simulated.molecules import PoreWorld
from rtcontrol_drivers.simulated.settings import PoreSettings, SimulatedSettings
from rtcontrol_drivers.simulated.speckle import SpeckleWorld
from rtcontrol_drivers.simulated.world import World

DATA = Path(__file__).parents[2] / "shared" / "data"
SEVEN_MS = (1.0, 2.0, 5.0, 10.0, 15.0, 25.0, 50.0)


@dataclass(frozen=True)
class Known:
    """A video file and its truth. None means unknown, or without meaning for this video."""

    path: Path | None = None
    pixel_size_um: float | None = None  # a pixel's height
    pixel_aspect: float = 1.0  # a pixel's width over its height
    fps: float | None = None  # of the frames in the file, repeats included
    exposures_ms: tuple[float, ...] | None = None  # as the user would state them; several if the frames cycle
    diffusion_px2: float | None = None  # D in pixel heights squared, per frame of the file
    positions: pd.DataFrame | None = None  # frame, x and y, with pixel centres at integers; may have id and photons
    flow_per_s: np.ndarray | float | None = None  # 1/τc at each pixel


@dataclass(frozen=True)
class Kind:
    content: str  # particles, molecules, speckle, other (a sample that is none of these) or nothing
    make: Callable[[Path], Known]  # is given a path without a suffix
    damage: str | None = None  # a key of DAMAGES
    original: str | None = None  # the row that it is a damaged form of


@functools.cache
def video(name):
    """The file and truth of a row. Skips the test if it needs public data that are absent."""
    return KINDS[name].make(_folder() / name)


@functools.cache
def _folder():
    folder = tempfile.mkdtemp(prefix="video-kinds-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _saved(stem, frames, known, **tags):
    tifffile.imwrite(path := stem.with_suffix(".tif"), np.asarray(frames), photometric="minisblack", **tags)
    return replace(known, path=path)


def _frames(known):
    return np.array([frame.copy() for frame in open_video(known.path)])


# Simulated cameras


def _film(stem, world, count, **truth):
    sensor, frames, rows = world.sensor, [], []
    for number in range(count):
        frames.append(world.expose((number + 1) / sensor.fps).copy())
        rows += [{"frame": number} | each for each in world.particles() if each.get("in_view", True)]
        if isinstance(world, PoreWorld):
            for row, photons in zip(rows[len(rows) - len(world.emitting) :], world.emitting[:, 3], strict=True):
                row["photons"] = photons
    table = pd.DataFrame(rows)
    table = table.assign(x=table.x_um / sensor.pixel_size_um, y=table.y_um / sensor.pixel_size_um)
    known = Known(None, sensor.pixel_size_um, 1.0, sensor.fps, (1000 * sensor.exposure_s,), positions=table)
    return _saved(stem, frames, replace(known, **truth))


def _swimmers(stem, **more):
    settings = SimulatedSettings(width_px=256, height_px=256, fps=20, swimmers=6, tracers=0, seed=1, **more)
    diffusion_px2 = settings.diffusion_um2_s / settings.pixel_size_um**2 / settings.fps
    return _film(stem, World(settings), 40, diffusion_px2=diffusion_px2)


def _beads(stem, **more):
    world = BeadWorld(BeadSettings(**{"width_px": 256, "height_px": 256, "beads": 130, "seed": 2} | more))
    diffusion_px2 = world.sample.diffusion_um2_s / world.sensor.pixel_size_um**2 / world.sensor.fps
    return _film(stem, world, 40, diffusion_px2=diffusion_px2)


def _pores(stem, **more):
    settings = PoreSettings(**{"width_px": 96, "height_px": 96, "psf": "ordinary", "seed": 3} | more)
    return _film(stem, PoreWorld(settings.model_copy(update={"spontaneous_per_s": 0.05})), 60, diffusion_px2=0.0)


def _cortex(stem, count=150, **more):
    settings = SpeckleRigSettings(**{"width_px": 160, "height_px": 128, "seed": 4} | more)
    world = SpeckleWorld(settings)
    speeds_mm_s = np.full((settings.height_px, settings.width_px), settings.tissue_mm_s)
    speeds_mm_s.flat[world.sample.inside] = world.sample.speeds_mm_s()
    return _film(stem, world, count, positions=None, flow_per_s=1000 * RATE_PER_MM_S * speeds_mm_s)


def _cortex_cycled(stem, equally_bright=False):
    """Four sets of seven exposures. A modulator can dim the long exposures so that all are equally bright."""
    short = _cortex(stem, 4 * round(sum(SEVEN_MS)), electrons_per_ms=100 if not equally_bright else 1000)
    lit = _frames(short) - 100.0
    ends = np.cumsum(np.tile(SEVEN_MS, 4)).astype(int)
    frames = [(each.mean(axis=0) if equally_bright else each.sum(axis=0)) for each in np.split(lit, ends[:-1])]
    if equally_bright:  # the same number of photons has the same shot noise: 2 counts per electron
        rng, shares = np.random.default_rng(5), 1 - 1 / np.tile(SEVEN_MS, 4)
        frames = [rng.normal(each, np.sqrt(2 * share * each)) for each, share in zip(frames, shares, strict=True)]
    return _saved(stem, np.rint(np.add(frames, 100)).astype(np.uint16), replace(short, fps=None, exposures_ms=SEVEN_MS))


def _without_sample(draw):
    return lambda stem: _saved(stem, draw(np.random.default_rng(6), (56, 128, 128)).astype(np.uint16), Known())


# Damage


def _compressed(stem, known):
    frames = _frames(known)
    frames = (frames * min(1, 255 / np.percentile(frames, 99.99))).clip(0, 255).astype(np.uint8)
    with av.open(path := stem.with_suffix(".mp4"), "w") as container:
        stream = container.add_stream("h264", round(known.fps), {"crf": "23", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(stream.encode())
    return replace(known, path=path)


def _repeated(stem, known):
    """Saved at twice the camera's frame rate, so that every frame comes twice."""
    table = known.positions
    if table is not None:
        table = pd.concat([table.assign(frame=2 * table.frame + n) for n in (0, 1)]).sort_values("frame", kind="stable")
    diffusion_px2 = known.diffusion_px2 and known.diffusion_px2 / 2
    known = replace(known, fps=2 * known.fps, diffusion_px2=diffusion_px2, positions=table)
    return _saved(stem, _frames(known).repeat(2, axis=0), known)


def _mosaic(stem, known):
    """The raw frames of a colour camera (a Bayer mosaic) in reddish light."""
    frames = _frames(known)
    response = np.tile([[1.0, 0.55], [0.55, 0.25]], (frames.shape[1] // 2, frames.shape[2] // 2))
    return _saved(stem, np.rint((frames - 100.0) * response + 100).astype(np.uint16), known)


def _wide_pixels(stem, known):
    """Pixels that are 4/3 as wide as they are high, as the TIFF's resolution tags state."""

    def narrowed(image):
        return cv2.resize(image, None, fx=0.75, fy=1, interpolation=cv2.INTER_AREA)

    table, flow, per_cm = known.positions, known.flow_per_s, 1e4 / known.pixel_size_um
    table = None if table is None else table.assign(x=0.75 * (table.x + 0.5) - 0.5)
    known = replace(known, pixel_aspect=4 / 3, positions=table, flow_per_s=None if flow is None else narrowed(flow))
    frames = [narrowed(frame) for frame in _frames(known)]
    return _saved(stem, frames, known, resolution=(0.75 * per_cm, per_cm), resolutionunit="CENTIMETER")


def _late_start(stem, known):
    """The first frame is missing. A cycle of exposures still has a whole number of sets' frames."""
    table, count = known.positions, len(known.exposures_ms)
    table = None if table is None else table.assign(frame=table.frame - 1).query("frame >= 0")
    frames = _frames(known)[1:]
    return _saved(stem, frames[: len(frames) // count * count], replace(known, positions=table))


def _dark_start(stem, known):
    """The light comes on after the first tenth of the frames."""
    frames, table = _frames(known), known.positions
    count = len(frames) // 10
    frames[:count] = np.random.default_rng(7).normal(100.5, 3, frames[:count].shape)
    return _saved(stem, frames, replace(known, positions=None if table is None else table[table.frame >= count]))


def _truncated(stem, known):
    whole = known.path.read_bytes()
    (path := stem.with_suffix(known.path.suffix)).write_bytes(whole[: 2 * len(whole) // 3])
    return replace(known, path=path)


DAMAGES = {
    "compressed": _compressed,
    "repeated": _repeated,
    "mosaic": _mosaic,
    "wide_pixels": _wide_pixels,
    "late_start": _late_start,
    "dark_start": _dark_start,
    "truncated": _truncated,
}


def _damaged(original, damage):
    return Kind(KINDS[original].content, lambda stem: DAMAGES[damage](stem, video(original)), damage, original)


# Public recordings


def _data(name):
    if not (DATA / name).exists():
        pytest.skip("the public recordings are not here")
    return DATA / name


def _public(content, name, *, part=None, damage=None, original=None, **truth):
    """`part` is the index into (frames, rows, columns) that keeps a large recording small."""

    def make(stem):
        known = Known(_data(name), **truth)
        if (table := known.path.with_suffix(".truth.csv")).exists():
            known = replace(known, positions=pd.read_csv(table))
        return known if part is None else _saved(stem, _frames(known)[part], known)

    return Kind(content, make, damage, original)


def _finger(stem):
    frames = cv2.imread(str(_data("speckle_finger/temporal.png")), cv2.IMREAD_UNCHANGED).reshape(-1, 64, 64)
    return _saved(stem, frames[:200], Known(fps=1000.0, exposures_ms=(1.0,)))


_WATER = {"pixel_size_um": 1 / 2.85, "fps": 24.0, "diffusion_px2": 0.415 * 2.85**2 / 24}
_BLINKING = {"pixel_size_um": 0.1, "diffusion_px2": 0.0}

KINDS = {
    "swimmers": Kind("particles", _swimmers),
    "swimmers_microscope": Kind("particles", functools.partial(_swimmers, microscope={"vignetting": 0.3, "dirt": 3})),
    "beads": Kind("particles", _beads),
    "beads_defocused": Kind("particles", functools.partial(_beads, shape="defocused", flow="none")),
    "pores": Kind("molecules", _pores),
    "pores_emccd": Kind("molecules", functools.partial(_pores, em_gain=100.0)),
    "pores_astigmatic": Kind("molecules", functools.partial(_pores, psf="astigmatic")),
    "cortex": Kind("speckle", _cortex),
    "cortex_still": Kind("speckle", functools.partial(_cortex, trunk_mm_s=0.0, tissue_mm_s=0.0)),
    "cortex_cycled": Kind("speckle", _cortex_cycled),
    "cortex_equally_bright": Kind("speckle", functools.partial(_cortex_cycled, equally_bright=True)),
    "blank": Kind("nothing", _without_sample(lambda rng, shape: np.full(shape, 100))),
    "noise": Kind("nothing", _without_sample(lambda rng, shape: 100 + 2 * rng.poisson(20, shape))),
    "saturated": Kind("nothing", _without_sample(lambda rng, shape: np.full(shape, 65535))),
    "bulk_water": _public("particles", "bulk_water", part=np.s_[:60, 84:340, 192:448], **_WATER),
    "bulk_water_h264": _public("particles", "formats/bulk-water.mov", damage="compressed", **_WATER),
    "brightfield": _public("particles", "brightfield", pixel_size_um=0.1519),
    "stuck": _public("particles", "formats/stuck.tif"),
    "bacteria": _public("particles", "field/particles/bacteria_among_colloids.mp4", damage="compressed"),
    "banded_light": _public("particles", "field/particles/beads_banded_light.mp4", damage="compressed"),
    "colloids": _public("particles", "field/particles/colloids.mp4", damage="compressed"),
    "rods": _public("particles", "field/particles/rods.mp4", damage="compressed"),
    "droplets": _public("particles", "field/particles/droplets.jpg", damage="compressed"),
    "crystal": _public("particles", "field/particles/crystal.tif"),
    "discs": _public("particles", "field/particles/discs.tif"),
    "fast_flow": _public("particles", "field/particles/flow10.tif"),
    "holograms": _public("particles", "field/particles/large_holograms.png"),
    "latex_field_stop": _public("particles", "field/particles/latex_field_stop.tif"),
    "side_lobes": _public("particles", "field/particles/side_lobes.tif"),
    "stuck_and_free": _public("particles", "field/particles/stuck_and_free.tif"),
    "spots_repeated": _public("particles", "field/particles/repeated.tif", damage="repeated"),
    "trapped_bead": _public("particles", "field/diffusion/trapped_bead.mp4", damage="compressed", diffusion_px2=0.087),
    "trapped_simulated": _public("particles", "field/diffusion/trapped_simulated.tif", diffusion_px2=0.09),
    "beads_at_depths": _public(
        "particles", "field/diffusion/beads_at_depths.mp4", damage="compressed", diffusion_px2=2.0
    ),
    "cell_edge": _public("molecules", "field/molecules/cell_edge.tif", **_BLINKING),
    "fibres": _public("molecules", "field/molecules/fibres.tif", **_BLINKING),
    "emccd_haze": _public("molecules", "field/molecules/emccd_haze.tif", **_BLINKING),
    "real_psf": _public("molecules", "field/molecules/real_psf.tif", pixel_size_um=0.1),
    "fiducial": _public("molecules", "field/molecules/fiducial.tif", **_BLINKING),
    "jump": _public("molecules", "field/molecules/jump.tif", **_BLINKING),
    "scmos": _public("molecules", "field/molecules/scmos.tif", **_BLINKING),
    "molecule_pairs": _public("molecules", "field/particles/molecule_pairs.tif"),
    "spots_field_stop": _public("molecules", "field/particles/spots_field_stop.tif"),
    "origami": _public("molecules", "picasso/testdata.raw", pixel_size_um=0.16, diffusion_px2=0.0),
    "microtubules": _public("molecules", "dense_microtubules/testStack_SimulatedMicrotubules.tif", **_BLINKING),
    "tetrapod": _public("molecules", "tetrapod", pixel_size_um=0.11, diffusion_px2=0.0),
    "finger": Kind("speckle", _finger),
    "finger_h264": _public(
        "speckle", "field/speckle/finger_h264.mp4", damage="compressed", original="finger", exposures_ms=(1.0,)
    ),
    "rat_cortex_whole": _public("speckle", "speckle_cortex/spatial.tif", exposures_ms=(5.0,)),
    "rat_cortex": _public("speckle", "field/speckle/cortex.tif", exposures_ms=(5.0,)),
    "rat_cortex_mosaic": _public(
        "speckle", "field/speckle/cortex_bayer.tif", damage="mosaic", original="rat_cortex", exposures_ms=(5.0,)
    ),
    "psf_stack": _public("other", "astigmatic_psf/psf_astig.tif", pixel_size_um=0.074),
    "phase_contrast_cells": _public("other", "field/particles/phase_contrast_cells.tif"),
    "imagej_picture": _public("other", "formats/P1_T0.tif"),
    "ndtiff": _public("other", "formats/ndtiff"),
}
KINDS |= {f"{name}_{damage}": _damaged(name, damage) for name in ("beads", "pores", "cortex") for damage in DAMAGES}
KINDS |= {f"{name}_late_start": _damaged(name, "late_start") for name in ("cortex_cycled", "cortex_equally_bright")}
