"""Following particles between searches loses nothing against searching every frame."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

from rtcontrol import Detector
from rtcontrol.analyses.particles.follower import follower_for
from rtcontrol.physics import profiles as p
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World


def follow(follower, frames):
    for number, frame in enumerate(frames):
        yield follower(frame, number)
        follower.sweep(frame, number)


def drawn(places, shape, rng, kind=p.SPOT, radius=5):
    frame = rng.standard_normal(shape, np.float32) + np.linspace(100, 130, shape[1], dtype=np.float32)
    shapes = p.round_shapes(np.array(places, float).reshape(-1, 2), radius, 2.5)
    p.draw(frame, np.full(len(shapes), kind), shapes, np.full(len(shapes), 10, np.float32))
    return frame


@pytest.mark.parametrize("rig", [{"fps": 500}, {"fps": 100, "snr": 4, "janus": 3}, {"fps": 200, "snr": 2}])
def test_it_is_at_least_as_accurate(detector, rig):
    world, frames, truth = World(SimulatedSettings(seed=5, **rig)), [], []
    for number in range(1, 51):
        frames.append(world.expose(number / rig["fps"]).copy())
        truth.append(world.sample.positions_um / world.sensor.pixel_size_um)

    def evaluate(runs):
        misses = np.concatenate([KDTree(found.centres).query(true)[0] for found, true in zip(runs, truth, strict=True)])
        mistakes = (misses > 4).sum() + abs(sum(len(found.labels) for found in runs) - (misses <= 4).sum())
        return mistakes, np.sqrt(np.mean(misses[misses <= 4] ** 2))

    followed = evaluate(list(follow(follower_for(detector, (512, 512), rig["fps"]), frames)))
    searched = evaluate(list(map(detector, frames)))
    assert (followed[0] <= searched[0], followed[1] <= 1.02 * searched[1]) == (True, True), (followed, searched)


@pytest.mark.parametrize(("shape", "fps"), [((512, 512), 500), ((601, 1003), 200), ((2048, 2048), 100)])
def test_a_new_particle_anywhere_is_found_once_within_100_ms(detector, shape, fps):
    rng, follower = np.random.default_rng(0), follower_for(detector, shape, fps)
    borders = [tile.low for tile in follower.tiles if np.isfinite(tile.low).all()]
    places = np.array([*borders, (4, 4), (shape[1] - 5, shape[0] - 5), *rng.uniform(30, 200, (1, 2))])
    frames = [drawn([], shape, rng)] * 3 + [drawn(places, shape, rng)] * (fps // 10)
    *_, found = follow(follower, frames)
    assert len(follower.tiles) > 1
    assert (len(found.centres), KDTree(found.centres).query(places)[0].max() < 0.6) == (len(places), True)


def test_a_particle_that_jumps_blinks_or_leaves_is_reported_as_it_is_in_each_frame(detector):
    rng = np.random.default_rng(1)
    path = [[100, 100], [101, 100], [112, 108], None, [113, 108], None, None, None, None, None, None]
    frames = [drawn([[400, 400], place] if place else [400, 400], (512, 512), rng) for place in path]
    for found, place in zip(follow(follower_for(detector, (512, 512), 500), frames), path, strict=True):
        expected = [place, [400, 400]] if place else [[400, 400]]
        assert np.sort(found.centres, axis=0) == pytest.approx(np.array(expected), abs=0.5)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("model", ["particles", str(Path(__file__).parents[2] / "stored/model-1.onnx")])
def test_hot_and_missing_pixels_do_not_move_a_followed_particle(model, invert):
    detector = Detector(model, provider="cpu", invert=invert)
    rng = np.random.default_rng(2)
    frames = np.array([drawn([200, 300], (512, 512), rng, p.RING, 20) for _ in range(6)])
    frames[:, 300, 223], frames[2:, 283, 200] = 4000, np.nan
    for found in follow(follower_for(detector, (512, 512), 500), -frames if invert else frames):
        assert found.centres == pytest.approx(np.array([[200, 300]]), abs=0.2)
