"""The doctor's checks of the camera, deflector and calibration. The beam stays off."""

import time
from collections.abc import Generator
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Frame, Scanning, ScanTable, Sensor
from rtcontrol.interfaces.protocols import Addresses, Camera, Clocked, Deflector, DriverMembers, Interlocked, optional
from rtcontrol.laser.calibration import BeamMap
from rtcontrol.runtime.calibration.for_rig import calibration_for
from rtcontrol.runtime.doctor.host import Finding
from rtcontrol.runtime.rig import Rig

_WATCH_S, _FIRST_FRAME_WITHIN_S = 1.0, 5.0
_SATURATED_SHARE = 1e-3


def camera(rig: Rig, addresses: Addresses) -> Generator[Finding, None, tuple[Sensor, Frame | None]]:
    device: Camera = rig.camera.build(addresses)
    with closing(device):
        sensor, times_s, last = device.sensor, list[float](), None
        device.start()
        until_s = time.perf_counter() + _FIRST_FRAME_WITHIN_S + 2 / sensor.fps
        while time.perf_counter() < (times_s[0] + _WATCH_S if len(times_s) > 1 else until_s):
            try:
                frame = device.read(0.05)
            except EOFError:
                break
            if frame is not None:
                last = replace(frame, pixels=frame.pixels.copy())
                times_s.append(frame.stamps.exposed_ns / 1e9)
    field = "{:.3g}×{:.3g} µm".format(*sensor.field_um)
    text = f"{sensor.name}, {sensor.width_px}×{sensor.height_px} {sensor.dtype}, a field of {field}"
    yield from (("note", remark) for remark in optional(DriverMembers, device).remarks)
    if last is None:
        yield "FIX", f"{text}, sent no frame. Check its {'trigger' if sensor.triggered else 'cable'}."
        return sensor, None
    yield "ok", f"{text}, at {(len(times_s) - 1) / max(times_s[-1] - times_s[0], 1e-9):.1f} fps"
    if lost := last.stamps.frame + 1 - len(times_s):
        yield "FIX", f"it lost {lost} of {last.stamps.frame + 1} frames. Lower the rate, or check the link."
    brightest = int(last.pixels.max()) if last.pixels.dtype.kind == "u" else 0
    is_full_scale = brightest >= 255 and not brightest & (brightest + 1)
    if is_full_scale and (share := np.mean(last.pixels == brightest)) > _SATURATED_SHARE:
        yield "note", f"{share:.1%} of the pixels are saturated. Lower the exposure or the gain."
    return sensor, last


def deflector(rig: Rig, addresses: Addresses, seconds: float) -> Generator[Finding, None, tuple[Scanning, float]]:
    """Run the deflector with the beam off. Returns its timing, and its call time per buffer refill, if any."""
    device: Deflector = rig.deflector.build(addresses)
    buffered, failure = optional(DriverMembers, device).refill_s is not None, None
    with closing(device):
        until_s = time.perf_counter() + (max(seconds, _WATCH_S) if buffered else _WATCH_S / 10)
        try:
            while time.perf_counter() < until_s:
                device.write(ScanTable.dark(time.perf_counter_ns()))
                time.sleep(0.01)
        except InputError as error:
            failure = str(error)
        scanning, dwell_s = device.scanning if isinstance(device, Clocked) else Scanning(), rig.live.dwell_us / 1e6
        is_open = isinstance(device, Interlocked) and device.interlock_opened()
        members = optional(DriverMembers, device)
    scanning.check(dwell_s)
    text, refill_s = rig.deflector.type, members.refill_s or 0.0
    if scanning.sample_s:
        text += f", at {1e-3 / scanning.sample_s:.0f} kS/s, with {scanning.duty(dwell_s):.0%} of each dwell lit"
    text += "" if scanning.deflects else ", for the power alone"
    text += f". Its calls take {1000 * refill_s:.1f} ms for each refill" if buffered else ""
    if members.restarts and not failure:
        times = "once" if members.restarts == 1 else f"{members.restarts} times"
        cause = f"it fell behind {times}, which is a fault while the laser is on"
        failure = f"{text}, and {cause}. Raise deflector.lead_ms, and calibrate."
    yield ("FIX", failure) if failure else ("ok", text)
    if is_open:
        yield "FIX", "the interlock is open, so the laser will not arm."
    return scanning, refill_s


def calibration(rig: Rig, sensor: Sensor) -> Generator[Finding, None, None]:
    if (found := calibration_for(rig)) is None:
        name = "" if rig.laser.calibration else "Name a file as laser.calibration. "
        raise InputError(f"there is none, so the laser will not arm. {name}Run `rtcontrol calibrate`.")
    found.check_fits(sensor, rig.laser.objective)
    yield "ok", f"of {found.date}, with a residual of {found.residual_px:.2f} px"
    grid = np.stack(np.meshgrid(*(np.linspace(0, side, 21) for side in sensor.field_um)), axis=-1).reshape(-1, 2)
    if (share := BeamMap(found, sensor).reaches(grid, rig.laser.max_deflection_v).mean()) < 1:
        yield "note", f"within laser.max_deflection_v the beam reaches {share:.0%} of the field."
