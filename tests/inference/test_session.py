"""Opening models."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from rtcontrol import Detector, InputError
from rtcontrol.inference.session import BoundRun, Model
from rtcontrol.inference.shipped import model_path


def test_asking_for_cuda_where_there_is_none_is_an_error():
    if Detector().model.provider == "CUDAExecutionProvider":
        assert Detector(provider="cuda").model.provider == "CUDAExecutionProvider"
    else:
        with pytest.raises(InputError, match="CUDA was asked for"):
            Detector(provider="cuda")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (None, "is not an rtcontrol model"),
        ({"task": "speckle"}, "is a model for speckle"),
        ({"format_version": 99}, "has model format 99"),
        ({"spec": {}}, "is not an rtcontrol model"),
    ],
)
def test_a_foreign_model_is_refused_by_name(tmp_path, change, cause):
    model = onnx.load(model_path("particles"))
    card = json.loads(model.metadata_props[0].value)
    onnx.helper.set_model_props(model, {"rtcontrol": json.dumps(card | change)} if change else {})
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(InputError, match=rf"other\.onnx {cause}"):
        Detector(str(tmp_path / "other.onnx"))


@pytest.mark.parametrize("content", [None, b"", b"text"])
def test_a_file_that_is_not_a_model_is_refused_by_name(tmp_path, content):
    if content is not None:
        (tmp_path / "other.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"other\.onnx"):
        Detector(str(tmp_path / "other.onnx"))


def test_the_shipped_models_fit_their_budget():
    assert sum(path.stat().st_size for path in model_path("particles").parent.glob("*.onnx")) < 15e6


def test_bound_buffers_give_what_a_plain_run_does_from_any_thread():
    """On the CPU, since the binding's calls are the same for every device."""
    model = Model("particles", "particles", "cpu")
    tensors = np.random.default_rng(0).normal(size=(8, 1, 1, 64, 96)).astype(np.float32)
    expected = [model.run(each) for each in tensors]
    session = ort.InferenceSession(model.path, providers=["CPUExecutionProvider"])
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(BoundRun(session, tensors[0], expected[0].shape, "cpu"), tensors))
    np.testing.assert_allclose(outputs, expected, atol=1e-3)


def test_cuda_finds_what_the_cpu_does(small, detector):
    on_gpu = Detector()
    if on_gpu.model.provider != "CUDAExecutionProvider":
        pytest.skip("there is no GPU")
    simulation = small()
    for _ in range(5):
        simulation.run(0.1)
        np.testing.assert_allclose(on_gpu(simulation.frame).centres, detector(simulation.frame).centres, atol=0.02)


def test_a_session_that_leaves_cuda_later_is_an_error_rather_than_a_false_provider(monkeypatch):
    model = Model("particles", "particles", "cpu")
    on_cpu = model._open(["CPUExecutionProvider"], {})
    model.provider = "CUDAExecutionProvider"
    monkeypatch.setattr(model, "_open", lambda *_: on_cpu)
    with pytest.raises(InputError, match=r"CUDA cannot run particles\.onnx.*fell back"):
        model.run(np.zeros((1, 1, 64, 96), np.float32))
