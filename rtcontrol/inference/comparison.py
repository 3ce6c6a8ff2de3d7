"""Compare the providers on one network: agreement with the CPU, latency and throughput."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.inference.gpu_sessions import difference
from rtcontrol.inference.network import Network
from rtcontrol.inference.providers import GpuError, Provider
from rtcontrol.inference.selection import GPUS, times_s, usable_gpu, with_noise
from rtcontrol.interfaces.errors import InputError


def providers_to_compare(asked: Provider) -> tuple[list[Provider], list[str]]:
    """The providers to compare with `cpu`, and for each GPU provider its device, or why it is left out."""
    usable, remarks = list[Provider](), []
    for name, kind in ((name, kind) for name, kind in GPUS.items() if asked in ("auto", name)):
        try:
            gpu = usable_gpu(kind, asked)
        except GpuError as error:
            if asked != "auto":
                raise InputError(f"{kind.label} was asked for, but {error}.") from None
            remarks.append(f"{kind.label}: {error}.")
        else:
            usable.append(name)
            remarks.append(f"{kind.label}: {gpu.device}{', a software adapter' if gpu.is_software else ''}.")
    return usable, remarks


def compare(
    path: Path, gpus: Sequence[Provider], side_px: int, seconds: float, callers: int
) -> Iterator[dict[str, Any]]:
    """One row for the CPU and one for each GPU provider. Times include the copies to and from the GPU.

    Latency is that of one caller, and throughput that of `callers` threads.
    """
    on_cpu = Network(path, "cpu")
    shape = [size or (side_px if axis else 1) for axis, size in enumerate(on_cpu.input_shape)]
    tensor = with_noise(np.zeros(shape, on_cpu.input_dtype))
    expected = on_cpu.run_all(tensor)
    for provider in ("cpu", *gpus):
        row: dict[str, Any] = {"model": path.stem, "input_shape": shape, "provider": provider}
        try:
            network = on_cpu if provider == "cpu" else Network(path, provider)
            row["difference"] = difference(network.run_all(tensor), expected)
            p50, p99 = 1000 * np.percentile(times_s(network.run_all, tensor, seconds / 2), [50, 99])
            began_s = time.perf_counter()
            with ThreadPoolExecutor(callers) as pool:
                calls = [pool.submit(times_s, network.run_all, tensor, seconds / 2) for _ in range(callers)]
            rate = sum(len(each.result()) for each in calls) / (time.perf_counter() - began_s)
            yield row | {"latency_ms": {"p50": p50, "p99": p99}, "runs_per_s": rate, "error": None}
        except InputError as error:
            yield row | {"difference": None, "latency_ms": None, "runs_per_s": None, "error": str(error)}
