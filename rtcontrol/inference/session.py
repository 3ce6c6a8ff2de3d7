"""Open a model in ONNX Runtime, and verify which device runs it."""

import base64
import contextlib
import io
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from rtcontrol.inference.shipped import model_path
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.model_card import METADATA_KEY, ModelCard

Provider = Literal["auto", "cpu", "cuda"]

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_FATAL_ONLY, _MAX_PLANS = 4, 8
_INVALID = (ort_errors.InvalidArgument, ort_errors.InvalidGraph, ort_errors.InvalidProtobuf)
_UNREADABLE = (*_INVALID, ort_errors.Fail, ort_errors.NotImplemented)
_FAILURES = (*_UNREADABLE, ort_errors.RuntimeException, ort_errors.EPFail, RuntimeError)


def _runs(session: Any) -> bool:
    """Try one run: CUDA without cuDNN opens a model, but fails at the first convolution."""
    (given,) = session.get_inputs()
    session.disable_fallback()
    with contextlib.suppress(*_FAILURES):
        session.run(None, {given.name: np.zeros([n if isinstance(n, int) else 64 for n in given.shape], np.float32)})
        return True
    return False


def _run(session: Any, input_name: str, tensor: Array) -> Array:
    output: Array = session.run(None, {input_name: tensor})[0]
    return output


class Model:
    """A network with one input and one output. `provider` is the device in use."""

    def __init__(self, name: str, task: str | None, provider: Provider = "auto", threads: int = 1) -> None:
        self.path = model_path(name)
        self._bytes, self._threads = self.path.read_bytes(), threads
        ort.set_default_logger_severity(_FATAL_ONLY)
        try_cuda = provider != "cpu" and _CUDA in ort.get_available_providers()
        try:
            # ONNX Runtime prints its attempts to load CUDA, which fail on most machines.
            with contextlib.redirect_stdout(io.StringIO()):
                if try_cuda:
                    ort.preload_dlls()
                session = self._open([_CUDA, _CPU] if try_cuda else [_CPU], {})
        except _UNREADABLE:
            raise InputError(f"{name} is not an ONNX model that ONNX Runtime {ort.__version__} can read.") from None
        self._metadata = session.get_modelmeta().custom_metadata_map
        self.card = ModelCard.from_metadata(self._metadata, name, task)
        # The GPU build lists CUDA on any machine and quietly falls back, so only the session can tell.
        self.provider: str = _CUDA if session.get_providers()[0] == _CUDA and _runs(session) else _CPU
        if provider == "cuda" and self.provider != _CUDA:
            raise InputError(
                "CUDA was asked for, but ONNX Runtime cannot use it here. It needs an NVIDIA GPU, its driver and "
                "the `gpu` extra. Use the provider `auto` or `cpu` to run without."
            )
        self._input_name, self._axes = session.get_inputs()[0].name, session.get_inputs()[0].shape
        self.uses_cuda_graph = False
        self._plans: dict[tuple[int, ...], Callable[[Array], Array]] = {}
        self._lock = threading.Lock()

    def run(self, tensor: Array) -> Array:
        """Thread-safe. The first call with a new shape is slower."""
        with self._lock:
            if tensor.shape not in self._plans:
                self._plans = dict(list(self._plans.items())[1 - _MAX_PLANS :]) | {tensor.shape: self._plan(tensor)}
            run = self._plans[tensor.shape]
        return run(tensor)

    def companion(self, name: str) -> Callable[[Array], Array]:
        """Load another network from the file. It runs on the CPU, which is fastest for small inputs of varying size."""
        try:
            session = self._open([_CPU], {}, base64.b64decode(self._metadata[f"{METADATA_KEY}.{name}"]))
        except (KeyError, ValueError, *_UNREADABLE):
            raise InputError(f"{self.path} is damaged: its {name} cannot be read.") from None
        return partial(_run, session, session.get_inputs()[0].name)

    def _plan(self, example: Array) -> Callable[[Array], Array]:
        """Fix the input shape, so that memory is planned once and a GPU can launch the whole graph at once."""
        sizes = {axis: size for axis, size in zip(self._axes, example.shape, strict=True) if isinstance(axis, str)}
        if self.provider == _CUDA:
            return self._plan_on_cuda(example, sizes)
        return partial(_run, self._open([_CPU], sizes), self._input_name)

    def _plan_on_cuda(self, example: Array, sizes: dict[str, int]) -> Callable[[Array], Array]:
        try:
            session = self._open_on_cuda({}, sizes)
            expected = session.run(None, {self._input_name: example})[0]
        except _FAILURES as error:
            remedy = "Install the `gpu` extra, or use the provider `cpu`"
            raise InputError(f"CUDA cannot run {self.path.name}. {remedy}. ({error})") from None
        # Capture is refused if any node runs on the CPU.
        with contextlib.suppress(*_FAILURES):
            graph = self._open_on_cuda({"enable_cuda_graph": "1"}, sizes)
            captured = BoundRun(graph, np.zeros_like(example), expected.shape, "cuda")
            if np.allclose(captured(example), expected, rtol=1e-2, atol=1e-2):
                self.uses_cuda_graph = True
                return captured
        self.uses_cuda_graph = False
        return BoundRun(session, example, expected.shape, "cuda")

    def _open_on_cuda(self, options: dict[str, str], sizes: dict[str, int]) -> Any:
        """Forbid fallback to the CPU, on opening or running, which would make `provider` wrong."""
        session = self._open([(_CUDA, options)], sizes)
        if session.get_providers()[0] != _CUDA:
            raise RuntimeError("the session fell back to the CPU")
        session.disable_fallback()
        return session

    def _open(self, providers: list[Any], sizes: dict[str, int], graph: bytes | None = None) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        # A busy-waiting thread takes a core from the other stages.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for axis, size in sizes.items():
            options.add_free_dimension_override_by_name(axis, size)
        return ort.InferenceSession(graph or self._bytes, options, providers)


class BoundRun:
    """Runs one input shape on device buffers with fixed addresses, as a CUDA graph requires."""

    def __init__(self, session: Any, example: Array, output_shape: tuple[int, ...], device: str) -> None:
        self._session, self._binding = session, session.io_binding()
        self._input = ort.OrtValue.ortvalue_from_numpy(np.array(example), device, 0)
        self._output = ort.OrtValue.ortvalue_from_shape_and_type(output_shape, np.float32, device, 0)
        self._binding.bind_ortvalue_input(session.get_inputs()[0].name, self._input)
        self._binding.bind_ortvalue_output(session.get_outputs()[0].name, self._output)
        # The buffers serve one call at a time, and a captured graph belongs to the thread that captured it.
        self._thread = ThreadPoolExecutor(1)
        for _ in range(3):  # the first runs allocate, choose kernels and capture
            self(example)

    def __call__(self, tensor: Array) -> Array:
        return self._thread.submit(self._run, np.ascontiguousarray(tensor)).result()

    def _run(self, tensor: Array) -> Array:
        self._input.update_inplace(tensor)
        self._session.run_with_iobinding(self._binding)
        return np.array(self._output.numpy())
