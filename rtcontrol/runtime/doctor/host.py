"""The doctor's checks of the computer."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np

from rtcontrol.inference.live import Choice
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol.recording.requests import RecordingSettings
from rtcontrol.runtime.batch import cores
from rtcontrol.storage.outputs import free_bytes
from rtcontrol.transport.ring import slots_for

_EXTRAS = {"genicam": "harvesters", "micromanager": "pymmcore_plus", "nidaq": "nidaqmx", "zarr": "zarr"}
_EXTRAS |= {"nd2": "nd2", "tdms": "nptdms", "dask": "distributed", "train": "torch"}
_EXTRAS |= {"webgpu": "onnxruntime_ep_webgpu"}
_SLEEP_S = 0.001
_MARGIN, _MIN_LEAD_MS, _MAX_LEAD_MS = 2.0, 3, 40  # with a longer lead, the card's watchdog expires
_SHORT_RECORDING_S = 600


Finding = tuple[Literal["ok", "note", "FIX"], str]  # the verdict and its text


def software() -> Iterator[Finding]:
    if {"onnxruntime", "onnxruntime-gpu"} <= {each.name for each in distributions()}:
        yield "FIX", "onnxruntime and onnxruntime-gpu overwrite each other. Uninstall both, and reinstall rtcontrol."
    absent = [extra for extra, module in _EXTRAS.items() if find_spec(module) is None]
    yield "ok", f"extras that are not installed: {', '.join(absent)}" if absent else "every extra is installed"


def processor() -> Finding:
    return ("ok", f"{cores()} cores") if cores() > 1 else ("note", "one core, so expect skipped frames")


def provider(name: str, choice: Choice | None) -> Finding:
    """`name` is the analyzer's own word for its device. `choice` is None if it has no network."""
    if choice is None:
        return "ok", name
    return "note" if choice.needs_attention else "ok", f"{choice.provider}. {choice.reason}"


def disk(settings: RecordingSettings, sensor: Sensor | None) -> Finding:
    free_gb = free_bytes(settings.folder) / 1e9
    text = f"{free_gb:.0f} GB free for {settings.folder}"
    if free_gb <= settings.reserve_gb:
        return "FIX", f"{text}, which is within the reserve. Free some space, or change recording.folder."
    if sensor is None or not settings.every:
        return "ok", text
    rate = sensor.width_px * sensor.height_px * np.dtype(sensor.dtype).itemsize * sensor.fps / settings.every
    seconds = 1e9 * (free_gb - settings.reserve_gb) / rate
    text += f": {seconds / 60:.0f} minutes at {rate / 1e6:.0f} MB/s"
    return ("ok", text) if seconds > _SHORT_RECORDING_S else ("note", f"{text}. recording.every stores fewer frames.")


def shared_memory(sensor: Sensor) -> Iterator[Finding]:
    if (seconds := slots_for(sensor) / sensor.fps) < 1:
        advice = " Enlarge /dev/shm, or use a smaller region." if Path("/dev/shm").is_dir() else ""
        yield "note", f"the ring buffer holds only {seconds:.2f} s of frames, so a recording may miss some.{advice}"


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
    return assess_stall(1000 * worst_s, seconds, lead_ms, refill_ms)


def assess_stall(worst_ms: float, seconds: float, lead_ms: float | None, refill_ms: float) -> Finding:
    """The lead must cover a stall on top of `refill_ms`, the time that the card's own calls take."""
    needed_ms = worst_ms + refill_ms
    proposal = min(max(_MIN_LEAD_MS, math.ceil(_MARGIN * worst_ms + refill_ms)), round(1000 * DEAD_MAN_S))
    text = f"the longest in {seconds:g} s was {worst_ms:.1f} ms"
    text += f", beside {refill_ms:.1f} ms for the card's calls" if refill_ms else ""
    if needed_ms > _MAX_LEAD_MS:
        remedy = "Use a PCIe card" if refill_ms > worst_ms else "See docs/deployment.md on real-time settings"
        return "note" if lead_ms is None else "FIX", f"{text}, too long for a DAQ. {remedy}."
    if lead_ms is not None and lead_ms < proposal:
        remedy = f"Raise deflector.lead_ms from {lead_ms:g} to {proposal}, and calibrate"
        return "FIX" if lead_ms < needed_ms else "note", f"{text}. {remedy}."
    return "ok", f"{text}, for which a DAQ needs deflector.lead_ms = {proposal}"
