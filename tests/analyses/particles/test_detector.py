"""The shipped detector on scenes that it has never seen."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from rtcontrol import Detector, InputError
from rtcontrol.physics import profiles as p
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World
from rtcontrol_models.particles import test_scenes
from rtcontrol_models.particles.cases import (
    AUTHORS,
    ENCOUNTER,
    FAINT,
    MONOLAYER,
    SNR,
    UNEQUAL,
    Case,
    evaluate,
    standard_cases,
)
from rtcontrol_models.particles.scenes import Scene
from rtcontrol_models.particles.scoring import score


@pytest.fixture(scope="module")
def judge(detector):
    classes = detector.spec.classes
    cases = standard_cases(classes)
    return lambda case, frames=40: evaluate(detector, {case: cases[case]}, classes, frames, 7, list)[case]


@pytest.fixture(scope="module")
def scene(detector):
    return test_scenes.scattered(np.random.default_rng(1), test_scenes.usual_species(detector.spec.classes), 15)


def by_position(found):
    return found.centres[np.lexsort((found.centres // (test_scenes.SIDE_PX / 6)).T)]


def test_at_snr_10_it_is_right_and_near_the_bound(judge):
    result = judge(Case(SNR, 10))
    assert min(result.recall, result.precision, result.class_accuracy) >= 0.99
    assert 0.1 < result.rmse_px(p.SPOT) <= 0.14  # the Cramér–Rao bound is 0.113
    assert result.rmse_px(p.RING) <= 0.07
    assert result.angle_error_deg(p.JANUS) <= 2


def test_no_swimmer_of_the_demo_is_ever_far_off(detector):
    world = World(SimulatedSettings(seed=3, swimmers=16, tracers=0))
    for number in range(1, 61):
        found = detector(world.expose(number / 25)).centres
        assert KDTree(found).query(world.sample.positions_um / world.sensor.pixel_size_um)[0].max() < 1


@pytest.mark.parametrize("case", [Case(FAINT, 2), Case("spots of s = 2 px, at SNR", 2)])
def test_at_snr_2_it_finds_94_percent(judge, case):
    result = judge(case, 80)
    assert result.recall >= 0.94
    assert result.precision >= 0.97


def test_a_tracer_that_touches_a_swimmer_is_found(detector):
    missed = 0
    for seed in range(150):
        world = World(SimulatedSettings(seed=seed))
        found = detector(world.expose(1.0)).centres
        missed += (KDTree(found).query(world.sample.positions_um / world.sensor.pixel_size_um)[0] > 3).sum()
    assert missed <= 5  # of 900 tracers


def test_at_snr_1_it_finds_80_percent(judge):
    result = judge(Case(AUTHORS, 1), 80)
    assert result.recall >= 0.8
    assert result.precision >= 0.95


@pytest.mark.parametrize(
    "case", [Case(UNEQUAL.format("spot"), 10), Case(UNEQUAL.format("ring"), 10), Case("chains of touching rings")]
)
def test_dim_and_touching_neighbours_are_each_found_once(judge, case):
    result = judge(case)
    assert min(result.recall, result.precision) >= 0.99


@pytest.mark.parametrize("kind", [p.SPOT, p.RING])
def test_a_touching_neighbour_does_not_bias_the_position(detector, kind):
    rng, species = np.random.default_rng(2), test_scenes.usual_species(detector.spec.classes)[kind]
    scenes = [test_scenes.pairs(rng, species, 20, 1.0) for _ in range(20)]
    offsets = score(detector, scenes, detector.spec.classes).offsets_px
    centres = np.concatenate([each.shapes[:, :2] for each in scenes]).reshape(-1, 2, 2)
    inwards = (centres[:, ::-1] - centres).reshape(-1, 2)
    assert abs(np.nanmean((offsets * inwards).sum(axis=1) / np.hypot(*inwards.T))) < 0.015


def test_the_stated_error_is_the_real_one(detector):
    rng, species = np.random.default_rng(3), test_scenes.usual_species(detector.spec.classes)[:1]
    stated = detector(test_scenes.scattered(rng, species, 10).frame).errors.mean()
    assert stated == pytest.approx(0.113 / np.sqrt(2), rel=0.15)


@pytest.mark.parametrize("name", ["empty", "empty, with hot pixels", "empty, with saturated glare"])
def test_no_phantoms(judge, name):
    assert judge(Case(name), 60).false == 0


@pytest.mark.parametrize("value", [0, 255, np.nan])
def test_a_flat_frame_holds_nothing(detector, value):
    assert len(detector(np.full((64, 90), value)).labels) == 0


def test_saturated_particles_are_found_once(detector, scene):
    result = score(detector, [scene._replace(frame=np.minimum(scene.frame, 1180))], detector.spec.classes)
    assert (result.recall, result.false) == (1, 0)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: ((frame - 600.0) / 3.5).round().clip(0, 255).astype(np.uint8),
        lambda frame: frame * 16,
        lambda frame: (frame.astype(np.int32) - 20_000).astype(">i2"),
        lambda frame: frame * 1e-7,
        np.asfortranarray,
    ],
    ids=["8 bit", "12 in 16", "signed big-endian", "tiny floats", "column order"],
)
def test_bit_depth_does_not_matter(detector, scene, convert):
    np.testing.assert_allclose(
        by_position(detector(convert(scene.frame))), by_position(detector(scene.frame)), atol=0.05
    )


def test_bright_and_dark_particles_are_found_together_unless_one_kind_is_asked_for(detector, scene):
    frame = np.hstack([scene.frame, 2000 - scene.frame])
    truth = np.vstack([scene.shapes[:, :2], scene.shapes[:, :2] + (test_scenes.SIDE_PX, 0)])
    both = detector(frame)
    assert (len(both.centres), KDTree(both.centres).query(truth)[0].max() < 0.5) == (72, True)
    assert (both.contrasts == np.where(both.centres[:, 0] < test_scenes.SIDE_PX, 1, -1)).all()
    for keywords, sign in (({"invert": True}, -1), ({"contrast": "dark"}, -1), ({"contrast": "bright"}, 1)):
        np.testing.assert_array_equal(
            Detector(provider="cpu", **keywords)(frame).centres, both.centres[both.contrasts == sign]
        )


@pytest.mark.parametrize(
    "keywords",
    [{"invert": True, "contrast": "bright"}, {"contrast": "grey"}, {"model": "tinyyolov2", "contrast": "both"}],
)
def test_a_contrast_that_cannot_be_had_is_refused(keywords):
    with pytest.raises(InputError, match="contrast"):
        Detector(provider="cpu", **keywords)


def test_a_model_of_the_last_release_keeps_its_own_contrast_and_scale(scene):
    path = str(Path(__file__).parents[2] / "stored/model-1.onnx")
    old = Detector(path, provider="cpu")
    result = score(old, [scene], old.spec.classes)
    assert (result.recall, result.false, result.rmse_px() < 0.1, old.scales) == (1, 0, True, (1.0,))
    assert set(old(2000 - scene.frame).contrasts) <= {1}
    dark = Detector(path, provider="cpu", invert=True)(5000 - scene.frame)
    np.testing.assert_allclose(by_position(dark), by_position(old(scene.frame)), atol=0.01)
    assert set(dark.contrasts) == {-1}


@pytest.mark.parametrize("name", ["spot", "disc", "ring"])
def test_a_full_monolayer_is_found(judge, name):
    result = judge(Case(MONOLAYER.format(name)), 4)
    assert min(result.recall, result.precision) >= 0.97
    assert result.median_error_px < 0.15


def test_nothing_beyond_the_stated_neighbourhood_changes_what_is_found(scene):
    detector, rng = Detector(provider="cpu", scale=1), np.random.default_rng(0)
    frames = [np.hstack([scene.frame, scene.frame, scene.frame]) for _ in range(2)]
    frames[1][:, 800:] = rng.integers(0, 4000, frames[1][:, 800:].shape) * (rng.random((test_scenes.SIDE_PX, 1)) < 0.5)
    plain, changed = (
        np.sort(np.column_stack([each.centres, each.confidence])[each.centres[:, 0] < 400], axis=0)
        for each in map(detector, frames)
    )
    np.testing.assert_allclose(plain, changed, atol=1e-4)


def test_mixed_sizes_are_found_together_and_the_scale_is_kept():
    frame = np.random.default_rng(0).standard_normal((600, 800), np.float32)
    shapes = p.round_shapes(
        np.array([[150.3, 200.6], [500.8, 350.1], [400.2, 80.5], [60, 520.4], [700, 60]]),
        [55, 140, 3, 9, 4],
        [6, 12, 1, 2, 1],
    )
    p.draw(frame, np.array([p.RING, p.RING, p.SPOT, p.RING, p.SPOT]), shapes, np.full(5, 15, np.float32))
    detector = Detector(provider="cpu")
    detector.settle(np.zeros_like(frame))
    assert detector.scales is None
    for _ in range(2):
        found = detector.settle(frame)
    assert detector.scales == pytest.approx((1, 1 / 3, 1 / 9))
    np.testing.assert_allclose(
        found.centres[found.radii.argsort()], shapes[shapes[:, p.RADIUS].argsort(), :2], atol=0.4
    )
    np.testing.assert_array_equal(detector(frame).centres, found.centres)


@pytest.mark.parametrize("pitch_px", [4, 5])
def test_a_crystal_of_tiny_spots_is_enlarged(detector, pitch_px):
    rng = np.random.default_rng(0)
    sites = pitch_px * np.indices((30, 30)).reshape(2, -1).T + rng.normal(2, 0.1, (900, 2))
    frame = rng.standard_normal((30 * pitch_px,) * 2, np.float32)
    p.draw(frame, np.full(900, p.SPOT), p.round_shapes(sites, 0.38 * pitch_px), np.full(900, 20, np.float32))
    found = detector(frame).centres
    assert min(np.mean(KDTree(a).query(b)[0] < 1) for a, b in ((found, sites), (sites, found))) > 0.97


@pytest.mark.parametrize("kind", range(6))
def test_a_lone_particle_is_well_above_the_threshold(detector, kind):
    rng, species = np.random.default_rng(4), test_scenes.usual_species(detector.spec.classes)[kind : kind + 1]
    for _ in range(8):
        (confidence,) = detector(test_scenes.scattered(rng, species, 10, across=1).frame).confidence
        assert confidence > 0.85


def test_the_scale_stays_1_for_ordinary_particles(scene):
    detector = Detector(provider="cpu")
    for _ in range(2):
        detector.settle(scene.frame)
    assert detector.scales == (1.0,)


def test_intensity_is_the_height_above_the_background(detector):
    frame = 500 + np.random.default_rng(0).standard_normal((200, 300), np.float32)
    shapes = p.round_shapes(np.array([[80.0, 100], [220, 100]]), 12, 2.5)
    p.draw(frame, np.full(2, p.RING), shapes, np.array([40, -25], np.float32))
    assert sorted(detector(frame).intensities) == pytest.approx([25, 40], rel=0.06)


@settings(max_examples=25)
@given(st.integers(40, 300), st.integers(40, 300), st.floats(0.3, 0.7), st.floats(0.3, 0.7))
def test_any_frame_size_keeps_the_pixel_convention(detector, height, width, across, down):
    x, y = across * width, down * height
    rows, columns = np.indices((height, width))
    frame = 50 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 18) + np.random.default_rng(0).normal(size=rows.shape)
    np.testing.assert_allclose(detector(frame).centres, [[x, y]], atol=0.08)


@pytest.mark.parametrize(("scale", "kind", "radius"), [(0.33, p.RING, 60), (0.25, p.BEAD, 55), (2, p.RING, 2.8)])
def test_scale_covers_sizes_outside_the_trained_ones(scale, kind, radius):
    frame = np.random.default_rng(0).standard_normal((300, 400), np.float32)
    shapes = p.round_shapes(np.array([[100.3, 150.6], [290.8, 120.1]]), radius, max(0.7, 0.15 * radius))
    shapes[:, p.RIM] = 0.6
    p.draw(frame, np.full(2, kind), shapes, np.full(2, 20, np.float32))
    scaled = Detector(provider="cpu", scale=scale)
    result = score(scaled, [Scene(frame, np.full(2, kind), shapes)], scaled.spec.classes)
    assert (result.recall, result.false, result.class_accuracy) == (1, 0, 1)
    assert result.rmse_px() < 0.15


@pytest.mark.parametrize("shape", [(8, 500), (20, 9000), (30, 30, 3)])
def test_a_frame_past_the_limits_is_refused(detector, shape):
    with pytest.raises(InputError, match="frame"):
        detector(np.zeros(shape, np.uint8))


def test_tinyyolov2_drives_the_closed_loop():
    from rtcontrol import Simulation

    simulation = Simulation(frame_ms=40, latency_ms=10, analyzer={"model": "tinyyolov2"})
    simulation.set_pattern(shape="grid", count=9, spacing_um=5)
    simulation.run(8)
    assert simulation.run(4).rms_error_um() < 0.25


def test_two_spots_three_sigma_apart_are_two(judge):
    result = judge(Case(ENCOUNTER.format("spot"), 0.75))
    assert min(result.recall, result.precision) > 0.8


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(16, 90), st.integers(16, 90), st.sampled_from([1e-20, 1, 1e20]))
def test_no_frame_however_odd_gives_a_broken_detection(detector, seed, height, width, gain):
    rng = np.random.default_rng(seed)
    blocks = np.kron(
        rng.standard_cauchy((30, 30)) * (rng.random((30, 30)) < rng.random()), np.ones((rng.integers(3, 9),) * 2)
    )
    found = detector(gain * (blocks[:height, :width] + rng.choice([0, 0.1]) * rng.standard_normal((height, width))))
    assert ((found.centres >= -0.5) & (found.centres <= (width - 0.5, height - 0.5))).all()
    assert np.isfinite([found.radii, found.errors, found.confidence]).all()
