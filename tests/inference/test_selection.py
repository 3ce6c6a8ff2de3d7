"""Choosing a provider. The GPUs here are CPU sessions that are made fast, slow or wrong."""

import math
import time
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest
from onnx_graphs import write_negation

from rtcontrol import InputError
from rtcontrol.inference import selection
from rtcontrol.inference.comparison import compare
from rtcontrol.inference.gpu_sessions import difference
from rtcontrol.inference.live import live_networks
from rtcontrol.inference.network import Network
from rtcontrol.inference.providers import CPU
from rtcontrol.inference.session import Model


class Machine:
    """Time passes only while a session runs: 1 ms for each input value on the CPU."""

    def __init__(self, path, monkeypatch):
        self.path, self.now_s, self.opened, self._monkeypatch = path, 0.0, 0, monkeypatch
        machine = self

        class Session(ort.InferenceSession):
            def __init__(self, graph, settings, providers, gpu=None, **keywords):
                super().__init__(graph, settings, providers, **keywords)
                self.gpu, machine.opened = gpu, machine.opened + 1

            def get_providers(self):
                return [self.gpu.name] if self.gpu and self.gpu.loads else [CPU]

            def run(self, names, feed):
                (tensor,) = feed.values()
                machine.now_s += (self.gpu.ms if self.gpu else tensor.size) / 1000
                outputs = super().run(names, feed)
                return [outputs[0], self.gpu.spoil(outputs[1])] if self.gpu else outputs

        monkeypatch.setattr(ort, "InferenceSession", Session)
        monkeypatch.setattr(selection, "time", SimpleNamespace(perf_counter=lambda: self.now_s))
        for name in list(selection.GPUS):
            monkeypatch.delitem(selection.GPUS, name)

    def add(self, provider, ms, spoil=lambda output: output, is_software=False, loads=True):
        members = {"ms": ms, "spoil": staticmethod(spoil), "is_software": is_software, "loads": loads}
        members |= {"name": provider, "label": provider, "device": "Test", "options": ({},), "capture_options": {}}
        members["session"] = lambda gpu, graph, settings, _: ort.InferenceSession(graph, settings, [CPU], gpu=gpu)
        members["cause"] = lambda _, message: message
        self._monkeypatch.setitem(selection.GPUS, provider, type(provider, (), members))

    def run(self, size, provider="auto", network=None):
        """Returns the network, after checking its outputs."""
        network, tensor = network or Network(self.path, provider), np.arange(size, dtype=np.float32)
        np.testing.assert_allclose(network.run_all(tensor), [tensor, -tensor])
        return network


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(write_negation(tmp_path / "a.onnx", ["size"]), monkeypatch)


def test_auto_takes_the_fastest_provider_for_the_size_and_says_why(machine):
    machine.add("cuda", ms=30)
    machine.add("webgpu", ms=20)
    small = machine.run(10)
    assert small.choice[:2] == (
        CPU,
        "It is the fastest for an input of 10: CPU 10.00 ms, webgpu 20.00 ms, cuda 30.00 ms.",
    )
    assert machine.run(50, network=small).provider == "webgpu"
    assert machine.run(50, "cuda").choice[:3] == ("cuda", "It was asked for.", False)
    assert machine.run(50, "cpu").provider == CPU


@pytest.mark.parametrize(
    "spoil", [lambda x: 1.01 * x, lambda x: x * np.nan, lambda x: x[1:], lambda x: 0 * x, lambda x: x[0, 0]]
)
def test_a_provider_with_wrong_outputs_is_never_used_even_if_the_first_input_is_blank(machine, spoil):
    machine.add("cuda", ms=1, spoil=spoil)
    network = Network(machine.path)
    network.run(np.zeros(50, np.float32))
    choice = machine.run(50, network=network).choice
    assert (choice.provider, choice.needs_attention, " cuda: " in choice.reason) == (CPU, True, True)
    with pytest.raises(InputError, match=r"cuda was asked for, but cannot run a\.onnx"):
        machine.run(50, "cuda")
    machine.add("webgpu", ms=20)
    assert machine.run(50).provider == "webgpu"


def test_auto_never_takes_a_software_adapter(machine):
    machine.add("webgpu", ms=1, is_software=True)
    assert machine.run(50).choice[:2] == (CPU, "No GPU can be used. webgpu: there is only a software adapter, Test.")
    assert "software adapter" in machine.run(50, "webgpu").choice.reason


def test_a_session_that_falls_back_to_the_cpu_is_not_reported_as_a_gpu(machine):
    machine.add("cuda", ms=1, loads=False)
    assert machine.run(50).provider == CPU
    with pytest.raises(InputError, match="cannot load the provider"):
        Network(machine.path, "cuda")


@pytest.mark.parametrize("provider", ["auto", "cuda"])
def test_after_the_warm_up_a_new_shape_is_checked_but_opens_no_session(machine, provider):
    machine.add("cuda", ms=1, spoil=lambda x: 2 * x if len(x) == 900 else x)
    with live_networks() as networks:
        machine.run(50, provider)
        networks.has_begun, opened = True, machine.opened
        for size in range(60, 80):
            machine.run(size, provider)
        assert networks.choice.provider == "cuda"
        for _ in range(2):
            machine.run(900, provider)
        assert machine.opened == opened
        assert (networks.choice.provider, "differ from the CPU's" in networks.choice.reason) == (CPU, True)


def test_a_model_and_its_companions_open_once_in_a_live_run(machine):
    with live_networks():
        for _ in range(2):
            Model("particles", "particles").companion("verifier")
    assert machine.opened == 2


def test_the_comparison_has_a_row_for_each_provider_even_if_it_fails(machine, monkeypatch):
    machine.add("cuda", ms=4, spoil=lambda x: 1.0001 * x)
    machine.add("webgpu", ms=1, spoil=lambda x: 2 * x)
    monkeypatch.setattr(time, "perf_counter", lambda: machine.now_s)
    cpu, cuda, webgpu = compare(write_negation(machine.path, [None, None]), ["cuda", "webgpu"], 10, 0.1, 1)
    assert (cpu["input_shape"], cpu["difference"], 1e-5 < cuda["difference"] < 1e-4) == ([1, 10], 0, True)
    assert [cpu["latency_ms"]["p50"], cuda["latency_ms"]["p99"]] == pytest.approx([10, 4])
    assert [cpu["runs_per_s"], cuda["runs_per_s"]] == pytest.approx([100, 250])
    assert "differ from the CPU's" in webgpu["error"]


def test_a_small_output_is_not_hidden_by_a_large_one():
    boxes_and_scores = np.array([640.0, 0.5])
    assert difference([boxes_and_scores + np.array([0, 0.15])], [boxes_and_scores]) == pytest.approx(0.1)
    assert difference([np.array([2e-6])], [np.array([1e-6])]) == pytest.approx(0.5)
    assert difference([np.array([np.nan, 1])], [np.array([np.nan, 1])]) == 0
    assert difference([np.zeros((2, 1))], [np.zeros(2)]) == math.inf


def test_an_unknown_provider_is_refused():
    with pytest.raises(InputError, match="'gpu', and must be auto, cpu, cuda or webgpu"):
        Model("dpd", None, "gpu")
