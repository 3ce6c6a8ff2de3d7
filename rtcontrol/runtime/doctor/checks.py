"""Run the doctor's checks. After a failure, the checks that do not depend on it still run."""

import itertools
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import numpy as np

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Frame, Result, Sensor, Stamps
from rtcontrol.interfaces.protocols import Analyzer, analyse_fully
from rtcontrol.runtime.doctor import devices, host
from rtcontrol.runtime.doctor.finding import Finding
from rtcontrol.runtime.rig import Rig, make_rig, read_rig
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.tuning import keep_opencv_to_one_thread

Outcome = TypeVar("Outcome")


def examine(path: Path | None, seconds: float) -> Iterator[Finding]:
    """Without a rig file, test the machine with the simulated camera."""
    yield from host.software()
    try:
        rig = read_rig(path) if path else make_rig({"camera": {"type": "simulated"}, "deflector": {"type": "none"}})
    except InputError as error:
        yield Finding("FIX", "Rig file", str(error))
        return
    with ExitStack() as cleanup:
        instance = Instance.create()
        cleanup.callback(instance.remove)
        sensor, frame = (yield from _trying("Camera", devices.camera(rig, instance.addresses))) or (None, None)
        refill_s = 0.0
        if rig.has_deflector:
            tried = yield from _trying("Deflector", devices.deflector(rig, instance.addresses, seconds))
            scanning, refill_s = tried or (None, 0.0)
            if sensor and (scanning is None or scanning.deflects):
                yield from _trying("Calibration", (each for each in devices.calibration(rig, sensor)))
    load = (yield from _trying("Analyzer", _analysis(rig, sensor, frame))) if sensor else None
    yield host.disk(rig.recording, sensor)
    if sensor:
        yield from _trying("Memory", (each for each in host.shared_memory(sensor)))
    yield host.stalls(
        seconds, load or (lambda: None), getattr(rig.deflector.settings, "lead_ms", None), 1000 * refill_s
    )


def _trying(subject: str, check: Generator[Finding, None, Outcome]) -> Generator[Finding, None, Outcome | None]:
    try:
        return (yield from check)
    except Exception as error:  # a vendor's library may raise anything
        yield Finding(
            "FIX", subject, str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        )
        return None


def _analysis(rig: Rig, sensor: Sensor, frame: Frame | None) -> Generator[Finding, None, Callable[[], object]]:
    keep_opencv_to_one_thread()
    analyzer: Analyzer = rig.analyzer.build(sensor)
    yield host.provider(analyzer.provider)
    pixels = frame.pixels if frame else np.zeros((sensor.height_px, sensor.width_px), sensor.dtype)
    numbers, times_ms = itertools.count(), []

    def analyse() -> Result | None:
        return analyse_fully(analyzer, Frame(pixels, Stamps(next(numbers), 0, period_s=1 / sensor.fps)), rig.live)

    for _ in range(9):
        began_s = time.perf_counter()
        result = analyse()
        times_ms.append(1000 * (time.perf_counter() - began_s))
    took_ms, frame_ms = float(np.median(times_ms)), 1000 / sensor.fps
    text = f"{took_ms:.1f} ms for a frame, and one comes every {frame_ms:.1f} ms"
    # A result must stay fresh until the next has been made.
    needed_ms = took_ms + max(frame_ms, 2 * took_ms if took_ms > frame_ms else 0)
    if result and rig.has_deflector and needed_ms > 1000 * result.stale_after_s:
        yield Finding(
            "FIX",
            "Analyzer",
            f"{text}, so results go stale. Use a smaller region, or analyzer.stale_after_ms = {1.5 * needed_ms:.0f}.",
        )
    elif took_ms > frame_ms:
        yield Finding("note", "Analyzer", f"{text}, so some will be skipped. Use a smaller region or a lower rate.")
    else:
        yield Finding("ok", "Analyzer", text)
    return analyse
