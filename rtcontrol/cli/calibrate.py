"""The command that calibrates the deflector against the camera."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from rtcontrol.cli import options
from rtcontrol.interfaces.errors import InputError

if TYPE_CHECKING:
    from rtcontrol.runtime.calibration.procedure import Bench, Locate
    from rtcontrol.runtime.rig import Rig

Outcome = TypeVar("Outcome")


def calibrate(
    rig: options.RigArgument,
    check: Annotated[bool, typer.Option("--check", help="Only verify the stored calibration, at three spots.")] = False,
    manual: Annotated[
        bool, typer.Option("--manual", help="Type each spot's position, where a filter hides it.")
    ] = False,
    power_mw: Annotated[float | None, typer.Option(help="By default the rig file's alignment power.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Move the beam over the field and store where it goes. This turns the laser on, at alignment power."""
    import msgspec

    from rtcontrol.laser.calibration import Calibration, read_calibration
    from rtcontrol.runtime.calibration import procedure
    from rtcontrol.runtime.calibration.benches import without_filter
    from rtcontrol.runtime.rig import read_rig
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.outputs import check_writable, replacing
    from rtcontrol.storage.overwriting import check_outputs
    from rtcontrol_drivers.simulated.settings import SimulatedSettings

    parts = read_rig(rig)
    laser, path = parts.laser, parts.laser.calibration
    if path is None or not parts.has_deflector:
        raise InputError(
            f'{rig} needs a deflector, and a file for the result: calibration = "calibration.json" under [laser].'
        )
    if isinstance(parts.camera.settings, SimulatedSettings):
        parts = replace(parts, camera=replace(parts.camera, values=without_filter() | parts.camera.values))

    result_file, picture = None if check else path, path.with_suffix(".png") if manual else None
    check_outputs([(formats.LASER_CALIBRATION, [result_file]), (formats.BEAM_PICTURE, [picture])], [rig], overwrite)

    def locator(bench: "Bench") -> "Locate":
        return _asking(bench, picture) if picture else procedure.by_camera(bench)

    seconds = 300 if manual else 10
    if check:
        stored = read_calibration(path)
        stored.check_wiring(parts.wiring)

        def verify(bench: "Bench") -> list[float]:
            stored.check_fits(bench.sensor, laser.objective)
            return list(procedure.check(locator(bench), bench.sensor, stored))

        errors = _on_bench(parts, power_mw, seconds, verify)
        summary = f"three spots landed {', '.join(f'{error:.2f}' for error in errors)} px from their aim"
        if max(errors) > 2 * (procedure.TOLERANCE_BY_HAND_PX if manual else procedure.TOLERANCE_PX):
            raise InputError(f"{path} no longer holds: {summary}. Run `rtcontrol calibrate`.")
        print(f"{path} holds: {summary}.")
        return

    def measure(bench: "Bench") -> Calibration:
        if manual:
            return procedure.calibrate_by_hand(locator(bench), bench.sensor, laser.max_deflection_v, laser.objective)
        return procedure.calibrate(bench, laser.max_deflection_v, laser.objective)

    check_writable(path)
    try:
        result = msgspec.structs.replace(_on_bench(parts, power_mw, seconds, measure), wiring=parts.wiring)
    except InputError as error:
        raise InputError(f"{error} {path.name} is unchanged." if path.exists() else str(error)) from None
    with replacing(path) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(result)))
    trip = "" if result.round_trip_ms is None else f", round trip from light to frame {result.round_trip_ms:.2f} ms"
    print(f"Saved {path}: residual {result.residual_px:.3f} px{trip}.")


def _asking(bench: "Bench", picture: Path) -> "Locate":
    import numpy as np

    from rtcontrol.interfaces.arrays import Array
    from rtcontrol.storage.display import display_range, to_picture
    from rtcontrol.storage.images import write_png
    from rtcontrol.storage.outputs import replacing

    def locate(volts: Array) -> Array | None:
        frame = bench.frame(bench.light(volts) + 0.5).pixels
        with replacing(picture) as partial:
            write_png(partial, to_picture(frame, display_range(frame)))
        while True:
            try:
                words = input(
                    f"The beam is at ({volts[0]:.3f}, {volts[1]:.3f}) V, and the frame is in {picture}.\n"
                    "Its x and y in pixels, or Enter if it is not in view: "
                )
                if not words.strip():
                    return None
                position = np.array(words.replace(",", " ").split(), float).reshape(2)
                if bench.sensor.contains(position * bench.sensor.pixel_size_um):
                    return position
            except EOFError:
                raise InputError("The input ended before the last spot.") from None
            except ValueError:
                pass
            print("Type two numbers within the frame, such as 212.5 88.")

    return locate


def _on_bench(rig: "Rig", power_mw: float | None, seconds: float, job: Callable[["Bench"], Outcome]) -> Outcome:
    """Run the rig without its API, and the job in a thread."""
    from rtcontrol.runtime.calibration.benches import LiveBench
    from rtcontrol.runtime.live.supervisor import Supervisor

    supervisor = Supervisor(rig, None)
    outcome: Future[Outcome] = Future()

    def work() -> None:
        assert supervisor.layout is not None
        try:
            with closing(LiveBench(supervisor.instance, supervisor.layout, power_mw, seconds)) as bench:
                outcome.set_result(job(bench))
        except Exception as error:
            outcome.set_exception(error)
        supervisor.stop()

    def fail(cause: str) -> None:
        raise InputError(f"Calibration stopped, because {cause}.")

    # A daemon thread, so that Ctrl-C does not wait for a prompt.
    supervisor.run(
        threading.Thread(target=work, daemon=True).start, fail, on_disarm=lambda: fail("the laser was disarmed")
    )
    if not outcome.done():
        raise InputError("Calibration was interrupted.")
    return outcome.result()
