"""The spectral estimator, against the truth of simulated clips that carry one fault each."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from rtcontrol.analyses.diffusion.diffusometer import Scale
from rtcontrol.analyses.diffusion.errors import UnmeasurableError
from rtcontrol.analyses.diffusion.flow_warp import NODES
from rtcontrol.analyses.diffusion.measurement import measure_clip
from rtcontrol.physics.diffusion_clips import FLOWS, Clip, channel_flow

SIDE = 384
STILL = Clip(2.0, size_px=(SIDE, SIDE), particles=2500, peak=120)
FLOWING = replace(STILL, flow="poiseuille", speed_px=4, angle=1.0)
PIXELS = Scale(1.0, 1.0)
NODES_PX = np.stack(np.meshgrid(*[np.linspace(0, SIDE - 1, NODES)] * 2), axis=-1).reshape(-1, 2)


def film(clip, seed=0, velocity=None):
    return clip.film(np.random.default_rng(seed), velocity)


def assert_measures(frames, truth, within, scale=PIXELS):
    found = measure_clip(frames, scale)
    assert found.diffusion_um2_s == pytest.approx(truth, rel=within)
    assert found.diffusion_um2_s == pytest.approx(truth, abs=3 * found.stderr_um2_s)
    return found


def vortices(places, time):
    x, y = 2 * np.pi * places.T / SIDE
    return 4 * np.column_stack([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)])


def test_the_error_is_near_that_of_knowing_every_step_and_the_interval_is_honest():
    rng, errors, stated = np.random.default_rng(1), [], []
    for number in range(32):
        flow = {"flow": FLOWS[number % 4], "speed_px": rng.uniform(0, 5), "angle": rng.uniform(0, 7)}
        clip = replace(STILL, diffusion_px2=rng.uniform(0.6, 6), size_px=(256, 256), **flow)
        found = measure_clip(clip.film(rng), PIXELS)
        errors.append(found.diffusion_um2_s / clip.diffusion_px2 - 1)
        stated.append(found.stderr_um2_s / clip.diffusion_px2)
    floor = (2500 / 16 * 19) ** -0.5
    assert np.sqrt(np.mean(np.square(errors))) < 2 * floor
    assert 0.55 < np.sqrt(np.mean(np.square(np.divide(errors, stated)))) < 1.25


@pytest.mark.parametrize(
    "velocity",
    [vortices, channel_flow("couette", 18, 4.0, (192, 192), SIDE), channel_flow("uniform", 0.4, 2.0, (0, 0), SIDE)],
    ids=["vortices", "fast shear", "slow drift"],
)
def test_any_smooth_flow_is_found_and_removed(velocity):
    true = velocity(NODES_PX, 0).reshape(NODES, NODES, 2)
    found = assert_measures(film(replace(STILL, speed_px=np.abs(true).max()), velocity=velocity), 2, 0.06)
    assert np.sqrt(np.mean((found.flow_um_s - true)[8:-8, 8:-8] ** 2)) < 0.05 + 0.04 * np.abs(true).max()


def test_a_shaking_stage_and_a_pulsing_pump_are_not_diffusion():
    shakes = np.random.default_rng(2).normal(0, 1.5, (21, 2))
    steady = channel_flow("poiseuille", 3, 1, (192, 192), SIDE)

    def velocity(places, time):
        return steady(places, time) * (1 + 0.8 * np.sin(time / 2)) + shakes[int(time)]

    assert_measures(film(FLOWING, velocity=velocity), 2, 0.07)


@pytest.mark.parametrize("clip", [STILL, FLOWING], ids=["still", "flowing"])
def test_stuck_beads_uneven_flickering_light_and_shot_noise_change_nothing(clip):
    rng, (y, x) = np.random.default_rng(3), np.indices((SIDE, SIDE))
    fixed = 100.0 + film(replace(STILL, frames=1), 9)[0] + rng.normal(0, 8, x.shape)
    light = 0.3 + np.exp(-((x - 100) ** 2 + (y - 200) ** 2) / 8e4)
    assert_measures([rng.poisson((each + fixed) * light * rng.normal(1, 0.04)) for each in film(clip)], 2, 0.06)


def test_motion_blur_is_noticed_and_a_stated_exposure_narrows_the_interval():
    frames = film(replace(FLOWING, exposure=1.0))
    unknown, known = assert_measures(frames, 2, 0.1), assert_measures(frames, 2, 0.06, Scale(1, 1, 1.0))
    assert (unknown.guarded, known.guarded) == (True, False)
    assert known.stderr_um2_s < unknown.stderr_um2_s


def test_sparse_beads_among_rings_in_jpeg_with_long_steps():
    frames = film(Clip(12.0, "defocused", particles=150, size_px=(512, 512), frames=60, noise=(15, 3)))
    assert_measures(
        [cv2.imdecode(cv2.imencode(".jpg", f, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 0) for f in frames], 12, 0.2
    )


@pytest.mark.parametrize(
    ("changes", "within"),
    [
        ({"diffusion_px2": 0.02, "frames": 400, "size_px": (160, 160), "particles": 5000}, 0.2),
        ({"diffusion_px2": 25.0, "particles": 600}, 0.15),
        ({"particles": 40_000, "peak": 40}, 0.03),
        ({"diameter_px": 24, "particles": 600}, 0.15),
    ],
    ids=["slow", "fast", "dense", "large"],
)
def test_it_adapts_to_the_sample(changes, within):
    clip = replace(STILL, noise=(20, 3), **changes)
    assert_measures(255 - film(clip), clip.diffusion_px2, within)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"particles": 0, "noise": (20, 5)}, "No moving particles"),
        ({"particles": 0}, "No moving particles"),
        ({"diffusion_px2": 0, "noise": (20, 3)}, "No moving particles"),
        ({"diffusion_px2": 0, "flow": "uniform", "speed_px": 3.3}, "diffuse too little"),
        ({"diffusion_px2": 0.002, "noise": (20, 3)}, "diffuse too little"),
        ({"diffusion_px2": 3000}, "too far apart"),
        ({"frames": 4}, "At least 8"),
    ],
)
def test_a_clip_without_a_measurement_gets_the_reason(changes, reason):
    with pytest.raises(UnmeasurableError, match=reason):
        measure_clip(film(replace(STILL, size_px=(256, 256), **changes)), PIXELS)


@pytest.mark.parametrize("noise", [3, 20])
@pytest.mark.parametrize(("flow", "speed_px"), [("uniform", 0.2), ("couette", 0.35)])
def test_stuck_beads_on_a_creeping_stage_get_no_number(flow, speed_px, noise):
    with pytest.raises(UnmeasurableError):
        measure_clip(
            film(Clip(0.004, "gaussian", flow, speed_px, 0.5, size_px=(SIDE, SIDE), noise=(noise,) * 2)), PIXELS
        )
