"""The flow networks against their published form, and training on simulated and on measured phantoms."""

import numpy as np
import pytest
import tifffile
import torch
from torch.nn import functional

from rtcontrol.analyses.speckle.exposures import Schedule
from rtcontrol.physics.speckle.field import SpeckleNoise
from rtcontrol_models.speckle import test_scenes
from rtcontrol_models.speckle.networks import Res3D
from rtcontrol_models.speckle.phantoms import Imaging, paper_channel


def test_res3d_computes_what_three_dimensional_convolutions_do():
    torch.manual_seed(0)
    network, contrast = Res3D(7, 2).eval(), torch.rand(2, 7, 12, 12)
    torch.nn.init.normal_(network.head.weight)

    def convolve(x, conv, depth=1):
        weight = conv.weight.unflatten(1, (depth, -1)).transpose(1, 2)
        return functional.conv3d(functional.pad(x, (1, 1, 1, 1, 0, 0), "replicate"), weight, conv.bias)

    def residual(x, block, depth):
        inner = convolve(functional.leaky_relu(convolve(x, block.body[0].conv, depth)), block.body[1].conv)
        return functional.leaky_relu(inner + (x if depth == 1 else x[:, :, 1:-1]))

    with torch.no_grad():  # untrained batch norms change nothing
        x = functional.leaky_relu(convolve(contrast[:, None], network.spatial[0].conv))
        for block, depth in [*((each, 1) for each in network.spatial[1:]), *((each, 3) for each in network.joint)]:
            x = residual(x, block, depth)
        assert torch.allclose(network(contrast), 3 * convolve(x, network.head)[:, :, 0], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("network", ["res3d", "msr"])
def test_a_published_network_is_trained_for_other_exposures_and_used(cli, tmp_path, network):
    recipe = f'task = "speckle"\nnetwork = "{network}"\nblocks = 1\nexposures_ms = [0.5, 4, 20]\n'
    (tmp_path / "a.toml").write_text(recipe + "steps = 4\nphantoms = 2\npatch_px = 16")
    assert cli("train", tmp_path / "a.toml", "-o", tmp_path / "a.onnx", "--threads", 1).returncode == 0
    (shot,) = test_scenes.paper_shots(Schedule.cycling((0.5, 4, 20)), 1, np.random.default_rng(0))
    assert np.isfinite(test_scenes.estimator(str(tmp_path / "a.onnx"))(shot)).all()


def test_a_lab_teaches_the_default_its_own_speeds(cli, tmp_path):
    """Its flowmeter reads twice what the simulator's optics imply."""
    rng, shape = np.random.default_rng(0), (96, 64)
    imaging, recipe = Imaging(SpeckleNoise(shape, 2.5, rng)), 'task = "speckle"\nstart_from = "flow"\nsteps = 120\n'
    recipe += "learning_rate = 0.001\npatch_px = 64\nbatch = 2\n"
    for flow in (1, 2, 3):
        shot = test_scenes.acquire(paper_channel(shape, 70, flow), imaging, Schedule.summing(1), rng)
        tifffile.imwrite(tmp_path / f"{flow}.tif", np.array(shot.frames.frames))
    for flow in (1, 3):
        recipe += f'[[measured]]\nstack = "{flow}.tif"\nframe_ms = 1\naxis_px = [0, 48, 9, 48]\nwidth_um = 70\n'
        recipe += f"flow_ul_min = {2 * flow}\npixel_size_um = 1.56\n"
    (tmp_path / "a.toml").write_text(recipe)
    assert cli("train", tmp_path / "a.toml", "-o", tmp_path / "a.onnx", "--threads", 1).returncode == 0
    done = cli("flow", tmp_path / "2.tif", "-o", tmp_path / "map.tif", "--frame-ms", 1, "--model", tmp_path / "a.onnx")
    assert "in mm/s" in done.stdout
    assert tifffile.imread(tmp_path / "map.tif")[26:71].mean() == pytest.approx(4e6 / 60 / (70 * 75), rel=0.2)
    (tmp_path / "a.toml").write_text(recipe.replace("width_um = 70\n", ""))
    assert "measured[0] needs" in cli("train", tmp_path / "a.toml", "-o", tmp_path / "b.onnx").stderr


def test_the_scores_follow_their_definitions():
    phantom = paper_channel((64, 64), 60, 1)
    true = phantom.rates * 0.633 / (2 * np.pi)
    mae, rmse, psnr, mape, ssim = test_scenes.scores(1.1 * true, phantom)
    assert (mae, rmse, mape) == pytest.approx((0.1 * true.mean(), 0.1 * np.sqrt(np.mean(true**2)), 10), rel=1e-4)
    assert (10 ** (psnr / 20) * rmse, 0.98 < ssim < 1) == (pytest.approx(true.max(), rel=1e-4), True)
