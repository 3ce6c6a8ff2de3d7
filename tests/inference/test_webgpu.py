"""The WebGPU provider: the inputs are tiny, because a software adapter is very slow."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_graphs import write_convolution, write_negation, write_nonzero

from rtcontrol.inference.gpu_sessions import difference
from rtcontrol.inference.network import Network
from rtcontrol.inference.providers import CPU, session_settings
from rtcontrol.inference.shipped import model_path
from rtcontrol.interfaces.model_card import ModelCard

SHIPPED = sorted(model_path("particles").parent.glob("*.onnx"))
SIDES_PX = {"particles": 32, "tinyyolov2": 32, "dpd": 16}

pytestmark = pytest.mark.usefixtures("gpu")


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_every_shipped_model_runs_wholly_on_the_gpu_and_agrees_with_the_cpu(gpu, path):
    on_cpu, side = Network(path, "cpu"), SIDES_PX.get(path.stem, 8)
    tensor, settings = noise(*on_cpu.input_shape[:2], side, side), session_settings(1)
    expected = on_cpu.run_all(tensor)
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    assert difference(gpu.session(path, settings, {}).run(None, {"image": tensor}), expected) < 1e-4
    network = Network(path, "webgpu")
    assert difference(network.run_all(tensor), expected) < 1e-4
    assert (network.provider, network.choice.is_captured, network.choice.uses_cuda_graph) == (gpu.name, True, False)


def test_bound_buffers_serve_many_threads_and_networks(tmp_path):
    paths = [write_convolution(tmp_path / f"{outputs}.onnx", 4, outputs) for outputs in (4, 8)]
    networks, tensors = [Network(path, "webgpu") for path in paths], noise(12, 1, 4, 4, 8)[..., ::2]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda n: networks[n % 2].run(tensors[n]), range(12)))
    on_cpu = [Network(path, "cpu") for path in paths]
    assert difference(outputs, [on_cpu[n % 2].run(tensors[n]) for n in range(12)]) < 1e-4
    assert all(network.choice.is_captured for network in networks)


@pytest.mark.parametrize("inputs", [6, 9])
def test_convolutions_that_the_default_layout_gets_wrong_are_right(gpu, tmp_path, inputs):
    path, tensor = write_convolution(tmp_path / "a.onnx", inputs, 8), noise(1, inputs, 4, 4)
    network = Network(path, "webgpu")
    assert difference(network.run_all(tensor), Network(path, "cpu").run_all(tensor)) < 1e-4
    assert network.provider == gpu.name


@pytest.mark.parametrize("axes", [[1, None, None], [1, "side", "side"]])
def test_dynamic_axes_may_be_unnamed_or_share_a_name(tmp_path, axes):
    network = Network(write_negation(tmp_path / "a.onnx", axes), "webgpu")
    for tensor in (noise(1, 4, 4), noise(1, 3, 5)):
        np.testing.assert_array_equal(network.run_all(tensor), [tensor, -tensor])


def test_an_output_may_change_its_shape(tmp_path):
    network = Network(write_nonzero(tmp_path / "a.onnx"), "webgpu")
    assert [network.run(np.float32(each)).tolist() for each in ([1, 1, 1], [-1, 1, -1])] == [[[0, 1, 2]], [[1]]]


def test_auto_does_not_take_the_software_adapter(gpu):
    if not gpu.is_software:
        pytest.skip("there is a GPU")
    choice = Network(model_path("dpd")).choice
    assert (choice.provider, "there is only a software adapter, SwiftShader" in choice.reason) == (CPU, True)


def test_the_exporter_writes_convolutions_that_the_default_layout_gets_right(gpu, tmp_path):
    torch, exporter = pytest.importorskip("torch"), pytest.importorskip("rtcontrol_models.exporter")
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Conv2d(9, 8, 3), torch.nn.Conv2d(8, 6, 1), torch.nn.Conv2d(6, 4, 2, 2))
    path, tensor = tmp_path / "a.onnx", noise(1, 9, 6, 6)
    exporter.export(layers, ModelCard("test", {}, {}), tensor, path)
    outputs = gpu.session(path, session_settings(1), {}).run(None, {"image": tensor})
    assert difference(outputs, [layers(torch.from_numpy(tensor)).detach().numpy()]) < 1e-4
    layers.load_state_dict(exporter.read_weights(path))
