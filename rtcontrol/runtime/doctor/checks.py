"""Run the doctor's checks. After a failure, the checks that do not depend on it still run."""

import itertools
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rtcontrol.inference.live import live_networks
from rtcontrol.interfaces.errors import InputError, message_of
from rtcontrol.interfaces.messages import Frame, Result, Sensor, Stamps
from rtcontrol.interfaces.protocols import Analyzer, DriverSettingsMembers, analyse_fully, optional
from rtcontrol.runtime.doctor import devices, host
from rtcontrol.runtime.doctor.host import Finding
from rtcontrol.runtime.rig import Rig, make_rig, read_rig
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.tuning import keep_opencv_to_one_thread


def run_checks(path: Path | None, seconds: float, report: Callable[[str, Finding], None]) -> None:
    """`report` takes each finding and its subject. Without a rig file, the simulated camera is used."""

    def run(subject: str, check: Iterator[Finding]) -> Any:
        """Returns what the check returns, or None if it raises."""
        try:
            while True:
                report(subject, next(check))
        except StopIteration as end:
            return end.value
        except Exception as error:  # a vendor's library may raise anything
            report(subject, ("FIX", message_of(error)))

    run("Software", host.software())
    report("Processor", host.processor())
    try:
        rig = read_rig(path) if path else make_rig({"camera": {"type": "simulated"}, "deflector": {"type": "none"}})
    except InputError as error:
        report("Rig file", ("FIX", str(error)))
        return
    with Instance.create() as instance:
        sensor, frame = run("Camera", devices.camera(rig, instance.addresses)) or (None, None)
        refill_s = 0.0
        if rig.has_deflector:
            scanning, refill_s = run("Deflector", devices.deflector(rig, instance.addresses, seconds)) or (None, 0.0)
            if sensor and (scanning is None or scanning.deflects):
                run("Calibration", devices.calibration(rig, sensor))
    load = sensor and run("Analyzer", _analysis(rig, sensor, frame, partial(report, "Provider")))
    report("Disk", host.disk(rig.recording, sensor))
    if sensor:
        run("Memory", host.shared_memory(sensor))
    lead_ms = optional(DriverSettingsMembers, rig.deflector.settings).lead_ms
    report("Stalls", host.stalls(seconds, load or (lambda: None), lead_ms, 1000 * refill_s))


def _analysis(
    rig: Rig, sensor: Sensor, frame: Frame | None, report_provider: Callable[[Finding], None]
) -> Generator[Finding, None, Callable[[], object]]:
    keep_opencv_to_one_thread()
    with live_networks() as networks:
        analyzer: Analyzer = rig.analyzer.build(sensor)
    report_provider(host.provider(analyzer.provider, networks.choice))
    pixels = frame.pixels if frame else np.zeros((sensor.height_px, sensor.width_px), sensor.dtype)
    numbers, times_ms = itertools.count(), list[float]()

    def analyse() -> Result | None:
        return analyse_fully(analyzer, Frame(pixels, Stamps(next(numbers), 0, period_s=1 / sensor.fps)), rig.live)

    while len(times_ms) < (9 if sum(times_ms) < 2000 else 3):
        began_s = time.perf_counter()
        result = analyse()
        times_ms.append(1000 * (time.perf_counter() - began_s))
    took_ms, frame_ms = float(np.median(times_ms)), 1000 / sensor.fps
    text = f"{took_ms:.1f} ms for a frame, and one comes every {frame_ms:.1f} ms"
    # A result must stay fresh until the next has been made.
    needed_ms = took_ms + max(frame_ms, 2 * took_ms if took_ms > frame_ms else 0)
    remedy = "Use a smaller region" + f", or analyzer.stale_after_ms = {1.5 * needed_ms:.0f}" * (needed_ms < 3000)
    if result and took_ms > 1000 * result.stale_after_s:
        cause = f"{text}. That is longer than analyzer.stale_after_ms, so it tracks and records but gives no light."
        yield ("FIX", f"{cause} {remedy}.") if rig.has_deflector else ("note", cause)
    elif result and rig.has_deflector and needed_ms > 1000 * result.stale_after_s:
        yield "FIX", f"{text}, so results go stale. {remedy}."
    elif took_ms > frame_ms:
        yield "note", f"{text}, so some will be skipped. Use a smaller region or a lower rate."
    else:
        yield "ok", text
    return analyse
