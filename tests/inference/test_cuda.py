"""The CUDA provider. Its failures are tested with a stand-in for the NVIDIA driver."""

import ctypes
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest

from rtcontrol import Detector, InputError
from rtcontrol.inference import cuda
from rtcontrol.inference.providers import GpuError, NoGpuError
from rtcontrol.inference.session import Model

pytestmark = pytest.mark.skipif(cuda.Cuda.name not in ort.get_available_providers(), reason="this build has no CUDA")


class Driver:
    def __init__(self, card=b"GeForce RTX 3060", capability=(8, 6), version=13000, error=0):
        self.cuInit, self.cuDeviceGet = lambda _: error, lambda *_: 0
        self.cuGetErrorName = lambda _, name: name.__setitem__(0, b"CUDA_ERROR_NO_DEVICE")
        self.cuDeviceGetName = lambda buffer, *_: setattr(buffer, "value", card)
        self.cuDeviceGetAttribute = lambda value, attribute, _: value.__setitem__(0, capability[attribute - 75])
        self.cuDriverGetVersion = lambda value: value.__setitem__(0, version)


@pytest.fixture
def without_gpu():
    try:
        cuda.Cuda()
    except NoGpuError:
        return
    pytest.skip("there is an NVIDIA driver")


@pytest.mark.usefixtures("without_gpu")
def test_without_a_driver_cuda_is_an_error_and_auto_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(ort, "cuda_version", "13.0")
    cause = "there is no NVIDIA driver (CUDA 13 needs driver 580 and a Turing card, or newer)"
    with pytest.raises(InputError, match="CUDA was asked for") as refusal:
        Detector(provider="cuda")
    assert cause in str(refusal.value)
    assert cause in Model("dpd", None).choice.reason


@pytest.mark.usefixtures("without_gpu")
@pytest.mark.parametrize(
    ("driver", "cause"),
    [
        (Driver(error=100), "finds no working GPU (CUDA_ERROR_NO_DEVICE)"),
        (Driver(b"GeForce GTX 1080", (6, 1), 12020), "the GeForce GTX 1080 is too old (CUDA 13 needs"),
        (Driver(version=12040), "supports only CUDA 12.4 (CUDA 13 needs driver 580"),
        (Driver(capability=(7, 5)), "cannot be loaded. Install the `gpu` extra"),
    ],
)
def test_the_real_cause_of_a_failure_is_given(monkeypatch, capfd, driver, cause):
    monkeypatch.setattr(cuda, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: driver}))
    monkeypatch.setattr(ort, "cuda_version", "13.0")
    if "cannot be loaded" in cause and not cuda.Cuda()._missing:
        pytest.skip("the CUDA libraries are installed")
    choice = Model("dpd", None).choice
    assert (cause in choice.reason, choice.needs_attention) == (True, True)
    assert capfd.readouterr().out == ""


def test_cuda_finds_what_the_cpu_does(small, detector):
    try:
        cuda.Cuda()
    except GpuError as error:
        pytest.skip(str(error))
    on_gpu, simulation = Detector(provider="cuda"), small()
    for _ in range(5):
        simulation.run(0.1)
        np.testing.assert_allclose(on_gpu(simulation.frame).centres, detector(simulation.frame).centres, atol=0.02)
