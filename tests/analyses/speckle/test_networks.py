"""The shipped flow models, on phantoms that they have not seen."""

import numpy as np
import pytest

from rtcontrol.analyses.speckle.exposures import PAPER_MS, Schedule
from rtcontrol.analyses.speckle.network import FlowNetwork
from rtcontrol.analyses.speckle.spec import EXTRA_CHANNELS
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol.physics.speckle.model import RATE_PER_MM_S
from rtcontrol_models.speckle import test_scenes
from rtcontrol_models.speckle.phantoms import Imaging, paper_channel

CYCLE, SUMS = Schedule.cycling(PAPER_MS), Schedule.summing(1)


@pytest.mark.parametrize("model", ["flow", "res3d"])
def test_tiles_give_what_the_whole_image_gives(model):
    whole, own = FlowNetwork(model, "cpu"), model == "flow"
    shape = (7 + own * EXTRA_CHANNELS, *((171, 213) if own else (83, 101)))
    tensor = np.random.default_rng(0).uniform(-0.5, 1.5, shape).astype(np.float32)
    pixels = tuple(whole.spec.cell_px * side - own for side in shape[1:])
    expected = whole.rates(tensor, pixels)
    assert (expected.shape, expected.std() > 0.01) == (pixels, True)
    tiled = FlowNetwork(model, "cpu", tile_cells=120 if own else 72).rates(tensor, pixels)
    assert np.allclose(tiled, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("schedule", [CYCLE, SUMS])
def test_the_default_beats_res3d_and_the_fit_and_halves_the_baselines_error(schedule):
    methods = {name: test_scenes.estimator(name) for name in ("flow", "res3d", "fit")}
    methods["baseline"] = test_scenes.baselines()["pixelwise fit"]
    shots = list(test_scenes.paper_shots(schedule, 3, np.random.default_rng(11)))
    rmse = {
        name: np.mean([test_scenes.scores(each(shot), shot.phantom)[1] for shot in shots])
        for name, each in methods.items()
    }
    assert rmse["flow"] <= min(rmse["res3d"], rmse["fit"], rmse["baseline"] / 2), rmse


@pytest.mark.parametrize(
    ("width_um", "schedule", "size_px", "electrons"),
    [(40, SUMS, 2.3, 300), (100, CYCLE, 4.5, 1000), (300, CYCLE, 3, 300)],
)
def test_a_channels_mean_is_linear_in_its_flow(width_um, schedule, size_px, electrons):
    speeds, pairs = test_scenes.estimator("flow"), []
    for shot in test_scenes.flow_series(width_um, schedule, size_px, electrons, 0.9, np.random.default_rng(12)):
        pairs.append(
            [
                test_scenes.channel_mean(each, shot.phantom)
                for each in (shot.phantom.rates / RATE_PER_MM_S, speeds(shot))
            ]
        )
    slope, r2 = test_scenes.line(*np.transpose(pairs))
    assert (slope, r2) == (pytest.approx(1, abs=0.1), pytest.approx(1, abs=0.02))


def test_a_change_of_two_percent_is_detected():
    rng, shape = np.random.default_rng(13), (128, 96)
    imaging, speeds = Imaging(SpeckleNoise(shape, 2.5, rng)), test_scenes.estimator("flow")
    before, after = test_scenes.two_percent(speeds, paper_channel(shape, 100, 2), imaging, SUMS, 8, rng)
    assert after.mean() / before.mean() == pytest.approx(1.02, abs=0.008)
    assert after.mean() - before.mean() > 4 * np.sqrt((before.var(ddof=1) + after.var(ddof=1)) / 8)
