"""Choose the provider for each input shape of a network, by checking and timing every one that works."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.inference import live
from rtcontrol.inference.cuda import Cuda
from rtcontrol.inference.gpu_sessions import CapturedRun, GpuSessions, Run, run_session
from rtcontrol.inference.live import Choice
from rtcontrol.inference.providers import CPU, Gpu, GpuError, NoGpuError, Provider
from rtcontrol.inference.webgpu import WebGpu
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError

GPUS: dict[Provider, type[Gpu]] = {"cuda": Cuda, "webgpu": WebGpu}
_MAX_TIMED_SHAPES, _MAX_TIMED_RUNS, _TIMING_S = 8, 9, 0.2
# All GPU work runs here: a CUDA graph belongs to the thread that captured it, and WebGPU sessions share one queue.
_GPU_THREAD = ThreadPoolExecutor(1, "gpu")


@dataclass
class _Plan:
    run: Run
    choice: Choice
    values: int = 0  # how many input values it has processed


class Selector:
    """Runs a network. The first call with each shape chooses the provider for that shape."""

    def __init__(self, path: Path, on_cpu: Any, provider: Provider, threads: int) -> None:
        if provider not in ("auto", "cpu", *GPUS):
            raise InputError(f"The provider is {provider!r}, and must be auto, cpu, {' or '.join(GPUS)}.")
        self._path, self._provider = path, provider
        self._on_cpu: Run = partial(run_session, on_cpu, on_cpu.get_inputs()[0].name)
        self._gpus: list[GpuSessions] = []
        self._errors: dict[str, GpuError] = {}
        self._plans: dict[tuple[int, ...], _Plan] = {}
        for kind in (kind for name, kind in GPUS.items() if provider in ("auto", name)):
            try:
                self._gpus.append(_GPU_THREAD.submit(GpuSessions, usable_gpu(kind, provider), path, threads).result())
            except GpuError as error:
                self._errors[kind.label] = self._unless_asked_for(kind.label, error)

    @property
    def choice(self) -> Choice:
        """The choice for the shape that has had the most work."""
        if self._plans:
            return max(list(self._plans.values()), key=lambda plan: plan.values).choice
        if self._provider != "auto":
            return _choice(self._gpus[0].gpu if self._gpus else None, "It was asked for.", {})
        return _choice(None, "The network has not run yet." if self._gpus else "No GPU can be used.", self._errors)

    def __call__(self, tensor: Array) -> list[Array]:
        if not self._gpus:
            return self._on_cpu(tensor)
        plan = self._plans.get(tensor.shape) or _GPU_THREAD.submit(self._plan, tensor).result()
        plan.values += tensor.size
        return plan.run(tensor) if plan.choice.provider == CPU else _GPU_THREAD.submit(plan.run, tensor).result()

    def _plan(self, tensor: Array) -> _Plan:
        if tensor.shape in self._plans:  # another thread asked first
            return self._plans[tensor.shape]
        example, may_open = with_noise(tensor), not live.has_begun() and len(self._plans) < _MAX_TIMED_SHAPES
        is_timed, gpus = self._provider == "auto" and (may_open or not self._plans), self._gpus
        reason = "It was asked for."
        if self._provider == "auto" and not is_timed:
            usual = self.choice
            if usual.provider == CPU:
                return self._plans.setdefault(tensor.shape, _Plan(self._on_cpu, usual))
            gpus, reason = [each for each in gpus if each.gpu.name == usual.provider], usual.reason
        expected, errors = self._on_cpu(example), dict(self._errors) if is_timed else {}
        runs: dict[Gpu | None, Run] = {}
        for each in gpus:
            try:
                runs[each.gpu] = each.prepare(example, expected, may_open)
            except GpuError as error:
                errors[each.gpu.label] = error if live.has_begun() else self._unless_asked_for(each.gpu.label, error)
        size = " × ".join(map(str, tensor.shape))
        if not runs:
            runs, reason = {None: self._on_cpu}, f"No GPU can be used for an input of {size}."
        elif is_timed:
            runs[None] = self._on_cpu
            took_s = {gpu: np.median(times_s(run, example, _TIMING_S, _MAX_TIMED_RUNS)) for gpu, run in runs.items()}
            runs = {gpu: runs[gpu] for gpu in sorted(runs, key=took_s.__getitem__)}
            times = ", ".join(f"{gpu.label if gpu else 'CPU'} {1000 * took_s[gpu]:.2f} ms" for gpu in runs)
            reason = f"It is the fastest for an input of {size}: {times}."
        gpu, run = next(iter(runs.items()))
        choice = _choice(gpu, reason, errors)._replace(is_captured=isinstance(run, CapturedRun))
        return self._plans.setdefault(tensor.shape, _Plan(run, choice))

    def _unless_asked_for(self, label: str, error: GpuError) -> GpuError:
        if self._provider != "auto":
            remedy = "The providers `auto` and `cpu` run without it"
            raise InputError(f"{label} was asked for, but cannot run {self._path.name}: {error}. {remedy}.") from None
        return error.with_traceback(None)  # the traceback would keep the failed session open


def usable_gpu(kind: type[Gpu], asked: Provider) -> Gpu:
    gpu = kind()
    if gpu.is_software and asked == "auto":
        raise NoGpuError(f"there is only a software adapter, {gpu.device}")
    return gpu


def with_noise(tensor: Array) -> Array:
    """An input for comparing providers. A blank frame would hide most faults."""
    noise = np.random.default_rng(0).random(tensor.shape, np.float32)
    if tensor.dtype.kind != "f":
        return (100 * noise).astype(tensor.dtype)
    noisy: Array = (np.nan_to_num(tensor, posinf=0, neginf=0) + noise).astype(tensor.dtype)
    return noisy


def times_s(run: Run, tensor: Array, seconds: float, most: float = math.inf) -> list[float]:
    """The duration of each call, for at least one call."""
    marks = [time.perf_counter()]
    while len(marks) == 1 or (marks[-1] - marks[0] < seconds and len(marks) <= most):
        run(tensor)
        marks.append(time.perf_counter())
    return list(np.diff(marks))


def _choice(gpu: Gpu | None, reason: str, errors: dict[str, GpuError]) -> Choice:
    if gpu and gpu.is_software:
        reason += f" It runs on a software adapter, {gpu.device}, which is far slower than the provider `cpu`."
    reason += "".join(f" {label}: {error}." for label, error in errors.items())
    needs_repair = not all(isinstance(error, NoGpuError) for error in errors.values())
    return Choice(gpu.name if gpu else CPU, reason, needs_repair or bool(gpu and gpu.is_software))
