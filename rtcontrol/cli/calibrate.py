"""The command that calibrates the deflector against the camera."""

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from rtcontrol.cli import options
from rtcontrol.interfaces.errors import InputError

if TYPE_CHECKING:
    from rtcontrol.interfaces.arrays import Array
    from rtcontrol.runtime.calibration.procedure import AlignmentRig, Locate
    from rtcontrol.runtime.rig import Rig

Outcome = TypeVar("Outcome")


def calibrate(
    rig: options.RigArgument,
    check: Annotated[bool, typer.Option("--check", help="Only verify the stored calibration, at three spots.")] = False,
    manual: Annotated[bool, typer.Option("--manual", help="Type each spot's position, if a filter hides it.")] = False,
    power_mw: Annotated[float | None, typer.Option(help="Default: the rig file's alignment power.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Move the beam over the field and store where it goes. This turns the laser on, at alignment power."""
    import msgspec

    from rtcontrol.laser.calibration import Calibration, read_calibration
    from rtcontrol.runtime.calibration import procedure
    from rtcontrol.runtime.calibration.alignment_rigs import WITHOUT_FILTER
    from rtcontrol.runtime.rig import read_rig
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.outputs import atomic_write, check_writable
    from rtcontrol.storage.overwriting import check_outputs
    from rtcontrol_drivers.simulated.settings import SimulatedSettings

    parts = read_rig(rig)
    laser, path = parts.laser, parts.laser.calibration
    if path is None or not parts.has_deflector:
        raise InputError(f'{rig} needs a deflector, and calibration = "calibration.json" under [laser] for the result.')
    if isinstance(parts.camera.settings, SimulatedSettings):
        parts = replace(parts, camera=replace(parts.camera, values=WITHOUT_FILTER | parts.camera.values))

    result_file, picture = None if check else path, path.with_suffix(".png") if manual else None
    check_outputs([(formats.LASER_CALIBRATION, [result_file]), (formats.BEAM_PICTURE, [picture])], [rig], overwrite)

    def locator(aligned: "AlignmentRig") -> "Locate":
        return partial(_ask_user, aligned, picture) if picture else procedure.by_camera(aligned)

    seconds = 300 if manual else 10
    if check:
        (stored := read_calibration(path)).check_wiring(parts.wiring)

        def verify(aligned: "AlignmentRig") -> list[float]:
            stored.check_fits(aligned.sensor, laser.objective)
            return list(procedure.check(locator(aligned), aligned.sensor, stored))

        errors = _run_in_alignment_mode(parts, power_mw, seconds, verify)
        summary = f"three spots landed {', '.join(f'{error:.2f}' for error in errors)} px from their aim"
        if max(errors) > 2 * (procedure.TOLERANCE_BY_HAND_PX if manual else procedure.TOLERANCE_PX):
            raise InputError(f"{path} no longer holds: {summary}. Run `rtcontrol calibrate`.")
        print(f"{path} holds: {summary}.")
        return

    def measure(aligned: "AlignmentRig") -> Calibration:
        optics = laser.max_deflection_v, laser.objective
        if manual:
            return procedure.calibrate_by_hand(locator(aligned), aligned.sensor, *optics)
        return procedure.calibrate(aligned, *optics)

    check_writable(path)
    try:
        result = msgspec.structs.replace(_run_in_alignment_mode(parts, power_mw, seconds, measure), wiring=parts.wiring)
    except InputError as error:
        raise InputError(f"{error} {path.name} is unchanged." if path.exists() else str(error)) from None
    with atomic_write(path) as temporary:
        temporary.write_bytes(msgspec.json.format(msgspec.json.encode(result)))
    trip = "" if result.round_trip_ms is None else f", round trip from light to frame {result.round_trip_ms:.2f} ms"
    print(f"Saved {path}: residual {result.residual_px:.3f} px{trip}.")


def _ask_user(aligned: "AlignmentRig", picture: Path, volts: "Array") -> "Array | None":
    import numpy as np

    from rtcontrol.storage.display import display_range, to_picture
    from rtcontrol.storage.images import write_png
    from rtcontrol.storage.outputs import atomic_write

    frame = aligned.frame(aligned.light(volts) + 0.5).pixels
    with atomic_write(picture) as temporary:
        write_png(temporary, to_picture(frame, display_range(frame)))
    while True:
        print(f"The beam is at ({volts[0]:.3f}, {volts[1]:.3f}) V, and the frame is in {picture}.")
        try:
            if not (words := input("Its x and y in pixels, or Enter if it is not in view: ").strip()):
                return None
            position = np.array(words.replace(",", " ").split(), float).reshape(2)
            if aligned.sensor.contains(position * aligned.sensor.pixel_size_um):
                return position
        except EOFError:
            raise InputError("The input ended before the last spot.") from None
        except ValueError:
            pass
        print("Type two numbers within the frame, such as 212.5 88.")


def _run_in_alignment_mode(
    rig: "Rig", power_mw: float | None, seconds: float, job: Callable[["AlignmentRig"], Outcome]
) -> Outcome:
    """Run the rig without its API, and the job in a thread."""
    from concurrent.futures import Future

    from rtcontrol.runtime.calibration.alignment_rigs import LiveAlignmentRig
    from rtcontrol.runtime.live.supervisor import Supervisor

    supervisor = Supervisor(rig, None)
    outcome: Future[Outcome] = Future()

    def work() -> None:
        assert supervisor.shared.layout is not None
        try:
            with closing(LiveAlignmentRig(supervisor.instance, supervisor.shared.layout, power_mw, seconds)) as aligned:
                outcome.set_result(job(aligned))
        except Exception as error:
            outcome.set_exception(error)
        supervisor.stop()

    def fail(cause: str) -> None:
        raise InputError(f"Calibration stopped, because {cause}.")

    # A daemon thread, so that Ctrl-C does not wait for a prompt.
    thread = threading.Thread(target=work, daemon=True)
    supervisor.run(thread.start, fail, on_disarm=lambda: fail("the laser was disarmed"))
    if not outcome.done():
        raise InputError("Calibration was interrupted.")
    return outcome.result()
