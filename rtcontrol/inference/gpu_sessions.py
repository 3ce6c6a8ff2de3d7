"""Run a network on one GPU provider, once its outputs have been checked against the CPU's."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.inference.providers import Gpu, GpuError, Options, last_clause, session_settings
from rtcontrol.interfaces.arrays import Array

Run = Callable[[Array], list[Array]]
_TOLERANCE, _TOLERANCE_OF_HALF = 1e-3, 2e-2  # for `difference`. Rounding in float32 gives about 1e-5


def run_session(session: Any, input_name: str, tensor: Array) -> list[Array]:
    outputs: list[Array] = session.run(None, {input_name: tensor})
    return outputs


def difference(outputs: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest difference, relative to the expected value plus 1 (or plus the output's largest value, if less)."""
    worst = 0.0
    for ours, theirs in zip(outputs, expected, strict=True):
        finite = np.isfinite(theirs)
        if not np.array_equal(np.isfinite(ours), finite):
            return math.inf
        if finite.any():
            ours, theirs = ours[finite].astype(float), theirs[finite].astype(float)
            scale = np.abs(theirs) + (min(1.0, np.abs(theirs).max()) or 1.0)
            worst = max(worst, float((np.abs(ours - theirs) / scale).max()))
    return worst


class GpuSessions:
    """Holds one session for inputs of any shape. Its methods raise `GpuError`."""

    def __init__(self, gpu: Gpu, path: Path, threads: int) -> None:
        self.gpu, self._path, self._threads = gpu, path, threads
        self._options, *self._other_options = gpu.options
        with self._explained():
            self._session = self._open(self._options, {})
        (self._input,) = self._session.get_inputs()

    def prepare(self, example: Array, expected: list[Array], may_open: bool) -> Run:
        """A checked way to run the example's shape. Without `may_open`, it uses the session that exists."""
        tolerance = _TOLERANCE_OF_HALF if example.dtype == np.float16 else _TOLERANCE
        with self._explained():
            while (found := difference(run_session(self._session, self._input.name, example), expected)) > tolerance:
                if not (may_open and self._other_options):
                    amount = f" by up to {found:.1%}" if math.isfinite(found) else ""
                    raise GpuError(f"its outputs differ from the CPU's{amount}")
                self._options = self._other_options.pop(0)
                self._session = self._open(self._options, {})
        if may_open:
            with contextlib.suppress(Exception):  # capture is refused if a node runs on the CPU
                captured = self._capture(example, expected)
                if captured and difference(captured(example), expected) <= tolerance:
                    return captured
        return partial(run_session, self._session, self._input.name)

    def _capture(self, example: Array, expected: list[Array]) -> "CapturedRun | None":
        """None if an output's shape is not known in advance, since it may then depend on the input's values."""
        sizes = {
            axis: size for axis, size in zip(self._input.shape, example.shape, strict=True) if isinstance(axis, str)
        }
        session = self._open({**self._options, **self.gpu.capture_options}, sizes)
        if [tuple(each.shape) for each in session.get_outputs()] != [each.shape for each in expected]:
            return None
        return CapturedRun(self.gpu, session, example, expected)

    def _open(self, options: Options, sizes: dict[str, int]) -> Any:
        settings = session_settings(self._threads)
        for axis, size in sizes.items():
            settings.add_free_dimension_override_by_name(axis, size)
        session = self.gpu.session(self._path, settings, options)
        # ONNX Runtime falls back to the CPU without an error, when opening and when running.
        if session.get_providers()[0] != self.gpu.name:
            raise RuntimeError("ONNX Runtime cannot load the provider")
        session.disable_fallback()
        return session

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except GpuError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no other common base
            raise GpuError(self.gpu.cause(last_clause(error))) from None


class CapturedRun:
    """Replays a captured graph. That needs one input shape, and device buffers with fixed addresses."""

    def __init__(self, gpu: Gpu, session: Any, example: Array, expected: list[Array]) -> None:
        self._session, self._binding, self._input = session, session.io_binding(), gpu.buffer(session, example)
        self._binding.bind_ortvalue_input(session.get_inputs()[0].name, self._input)
        self._outputs = [gpu.buffer(session, each) for each in expected]
        for output, buffer in zip(session.get_outputs(), self._outputs, strict=True):
            self._binding.bind_ortvalue_output(output.name, buffer)
        # The first runs allocate and capture. They get zeros, so that a replay of stale values fails the check.
        for _ in range(2):
            self(np.zeros_like(example))

    def __call__(self, tensor: Array) -> list[Array]:
        self._input.update_inplace(np.ascontiguousarray(tensor))
        self._session.run_with_iobinding(self._binding)
        outputs: list[Array] = self._binding.copy_outputs_to_cpu()
        return outputs
