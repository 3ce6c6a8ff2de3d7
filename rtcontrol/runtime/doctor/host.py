"""The doctor's checks of the computer."""

import math
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rtcontrol.interfaces.messages import Sensor
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol.recording.requests import RecordingSettings
from rtcontrol.runtime.batch import cores
from rtcontrol.runtime.doctor.finding import Finding

_EXTRAS = {"genicam": "harvesters", "micromanager": "pymmcore_plus", "nidaq": "nidaqmx", "zarr": "zarr"}
_EXTRAS |= {"nd2": "nd2", "tdms": "nptdms", "dask": "distributed", "train": "torch"}
_SLEEP_S = 0.001
_MARGIN, _SHORTEST_LEAD_MS, _LONGEST_LEAD_MS = 2.0, 3, 40  # with a longer lead, the card's watchdog expires
_SHORT_RECORDING_S = 600


def software() -> Iterator[Finding]:
    builds = sorted(
        {each.name for each in distributions() if (each.name or "").startswith("onnxruntime")}
        & {"onnxruntime", "onnxruntime-gpu"}
    )
    if len(builds) > 1:
        yield Finding(
            "FIX",
            "Software",
            "onnxruntime and onnxruntime-gpu overwrite each other. Uninstall both, and install rtcontrol again.",
        )
    absent = [extra for extra, module in _EXTRAS.items() if find_spec(module) is None]
    yield Finding(
        "ok",
        "Software",
        f"extras that are not installed: {', '.join(absent)}" if absent else "every extra is installed",
    )
    count = cores()
    yield Finding(
        "ok" if count > 1 else "note",
        "Processor",
        f"{count} cores" if count > 1 else "one core, so expect skipped frames",
    )


def provider(name: str) -> Finding:
    if "CUDA" not in name and shutil.which("nvidia-smi"):
        return Finding(
            "note", "Provider", f'{name}, though an NVIDIA driver is installed. For CUDA: pip install ".[gpu]"'
        )
    return Finding("ok", "Provider", name)


def disk(settings: RecordingSettings, sensor: Sensor | None) -> Finding:
    there = next(each for each in (settings.folder, *settings.folder.parents) if each.exists())
    free_gb = shutil.disk_usage(there).free / 1e9
    text = f"{free_gb:.0f} GB free for {settings.folder}"
    if free_gb <= settings.reserve_gb:
        return Finding(
            "FIX", "Disk", f"{text}, which is within the reserve. Free some space, or change recording.folder."
        )
    if sensor is None or not settings.every:
        return Finding("ok", "Disk", text)
    rate = sensor.width_px * sensor.height_px * np.dtype(sensor.dtype).itemsize * sensor.fps / settings.every
    seconds = 1e9 * (free_gb - settings.reserve_gb) / rate
    text += f": {seconds / 60:.0f} minutes at {rate / 1e6:.0f} MB/s"
    return (
        Finding("ok", "Disk", text)
        if seconds > _SHORT_RECORDING_S
        else Finding("note", "Disk", f"{text}. recording.every stores fewer frames.")
    )


def shared_memory(sensor: Sensor) -> Iterator[Finding]:
    from rtcontrol.transport.ring import slots_for

    if (seconds := slots_for(sensor) / sensor.fps) < 1:
        advice = " Enlarge /dev/shm, or use a smaller region." if Path("/dev/shm").is_dir() else ""
        yield Finding(
            "note", "Memory", f"the ring holds only {seconds:.2f} s of frames, so a recording may miss some.{advice}"
        )


def stalls(seconds: float, load: Callable[[], object], lead_ms: float | None, refill_ms: float) -> Finding:
    """Measure how late a sleeping thread, like the DAQ's refill thread, wakes while the analyzer runs."""
    done, worst_s = threading.Event(), 0.0

    def work() -> None:
        while not done.wait(_SLEEP_S):
            load()

    worker = threading.Thread(target=work)
    worker.start()
    until_s = time.perf_counter() + seconds
    while (before_s := time.perf_counter()) < until_s:
        done.wait(_SLEEP_S)
        worst_s = max(worst_s, time.perf_counter() - before_s)
    done.set()
    worker.join()
    return judge_stall(1000 * worst_s, seconds, lead_ms, refill_ms)


def judge_stall(worst_ms: float, seconds: float, lead_ms: float | None, refill_ms: float) -> Finding:
    """The lead must cover a stall on top of `refill_ms`, the time that the card's own calls take."""
    needed_ms = worst_ms + refill_ms
    proposal = min(max(_SHORTEST_LEAD_MS, math.ceil(_MARGIN * worst_ms + refill_ms)), round(1000 * DEAD_MAN_S))
    text = f"the longest in {seconds:g} s was {worst_ms:.1f} ms"
    text += f", beside {refill_ms:.1f} ms for the card's calls" if refill_ms else ""
    if needed_ms > _LONGEST_LEAD_MS:
        remedy = "Use a PCIe card" if refill_ms > worst_ms else "See docs/deployment.md on real-time settings"
        return Finding("note" if lead_ms is None else "FIX", "Stalls", f"{text}, too long for a DAQ. {remedy}.")
    if lead_ms is not None and lead_ms < proposal:
        return Finding(
            "FIX" if lead_ms < needed_ms else "note",
            "Stalls",
            f"{text}. Raise deflector.lead_ms from {lead_ms:g} to {proposal}, and calibrate.",
        )
    return Finding("ok", "Stalls", f"{text}, for which a DAQ needs deflector.lead_ms = {proposal}")
