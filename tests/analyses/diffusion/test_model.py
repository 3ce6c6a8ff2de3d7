"""Samples that do not diffuse freely, few particles, repeated frames and pixels that are not square."""

import numpy as np
import pytest
from diffusion_samples import blinking, brownian, compressed, draw, relaxing, swimming, trapped

from rtcontrol.analyses.diffusion.diffusometer import Scale
from rtcontrol.analyses.diffusion.errors import UnmeasurableError
from rtcontrol.analyses.diffusion.measurement import Measurement, measure_clip

PIXELS = Scale(1.0, 1.0)


@pytest.fixture(params=[101, 102])
def rng(request):
    return np.random.default_rng(request.param)


def assert_measures(frames, truth, within, scale=PIXELS):
    found = measure_clip(frames, scale)
    assert found.diffusion_um2_s == pytest.approx(truth, abs=min(within * truth, 3 * found.stderr_um2_s))
    return found


@pytest.mark.parametrize(("count", "on", "off"), [(5, 5, 5), (200, 5, 20), (1000, 2, 30)])
def test_spots_that_blink_in_place_are_refused(rng, count, on, off):
    with pytest.raises(UnmeasurableError, match="blink"):
        measure_clip(draw(rng, np.zeros((40, count, 2)), 128, 1.3, blinking(rng, 40, count, on, off)), PIXELS)


def test_spots_that_flicker_are_refused(rng):
    with pytest.raises(UnmeasurableError, match="flicker"):
        measure_clip(draw(rng, np.zeros((40, 60, 2)), 128, 2, 1 + relaxing(rng, 40, 60, 0.25, 4)[..., 0]), PIXELS)


@pytest.mark.parametrize(("count", "diffusion", "time"), [(80, 1, 3), (80, 0.02, 10), (6, 2, 1.5)])
def test_particles_in_stiff_traps_are_refused(rng, count, diffusion, time):
    with pytest.raises(UnmeasurableError, match="trapped"):
        measure_clip(draw(rng, trapped(rng, 100, count, diffusion, time)), PIXELS)


def test_a_bead_in_a_weak_trap_is_measured_by_its_steps(rng):
    frames = draw(rng, trapped(rng, 100, 1, 0.1, 20), 128, 3, halo=True)
    assert assert_measures(frames, 0.1, 0.3).method == "tracks"


@pytest.mark.parametrize(("count", "speed"), [(8, 1.5), (80, 0.3), (80, 1)])
def test_swimmers_are_refused(rng, count, speed):
    with pytest.raises(UnmeasurableError, match="swim"):
        measure_clip(draw(rng, swimming(rng, 60, count, speed) + brownian(rng, 60, count, speed / 30), 192), PIXELS)


@pytest.mark.parametrize(("count", "diffusion", "width"), [(1, 1, 3), (5, 0.3, 6), (10, 0.1, 2)])
def test_a_few_free_beads_are_measured(rng, count, diffusion, width):
    frames = draw(rng, brownian(rng, 100, count, diffusion), 192, width, halo=width > 2)
    assert_measures(frames, diffusion, 0.3)


def test_a_textured_background_does_not_slow_the_beads(rng):
    texture = draw(rng, np.zeros((1, 900, 2)), 192, 2.5, 0.5).astype(np.float32)
    assert_measures(draw(rng, brownian(rng, 60, 8, 1), 192, 2.5) + texture, 1, 0.2)


def test_a_mixture_gives_its_mean(rng):
    assert_measures(draw(rng, brownian(rng, 60, 160, [0.5, 1.5] * 80), 192, 1.5), 1, 0.25)


def test_a_map_is_given_where_no_single_d_fits(rng):
    frames = np.concatenate([draw(rng, brownian(rng, 30, 120, d), 192, 1.5)[..., :96] for d in (0.4, 5)], axis=2)
    measurement = Measurement(frames[0].shape, PIXELS, map_cells=2)
    for frame in frames:
        measurement.add(frame)
    measurement.interrupt()
    found = measurement.estimate()
    assert found.diffusion_um2_s == pytest.approx(2.7, abs=3 * found.stderr_um2_s)
    assert np.nanmean(measurement.cells.map_um2_s()[0], axis=0) == pytest.approx([0.4, 5], rel=0.3)


@pytest.mark.parametrize("codec", [np.asarray, compressed])
@pytest.mark.parametrize("ratio", [1.25, 2, 3])
def test_repeated_frames_do_not_change_d(rng, ratio, codec):
    frames = draw(rng, brownian(rng, 40, 100, 1))[(np.arange(40 * ratio) / ratio).astype(int)]
    assert_measures(codec(frames), 1, 0.1, Scale(1, ratio))


def test_frames_that_a_stalled_camera_repeats_do_not_change_d(rng):
    shown = np.maximum.accumulate(np.arange(80) * (rng.random(80) > 0.1))
    assert_measures(draw(rng, brownian(rng, 80, 100, 1))[shown], 1, 0.1)


@pytest.mark.parametrize("count", [4, 100])
@pytest.mark.parametrize("aspect", [0.5, 1.5, 2])
def test_pixels_need_not_be_square(rng, aspect, count):
    moves = brownian(rng, 60, count, 1) + np.arange(-30, 30)[:, None, None] * [0.4, 0.2]
    found = assert_measures(draw(rng, moves, 192, 2.5, aspect=aspect), 1, 1 / count**0.45, Scale(aspect, 1, 0, aspect))
    assert count < 100 or found.flow_um_s.mean(axis=(0, 1)) == pytest.approx([0.4, 0.2], abs=0.1)
