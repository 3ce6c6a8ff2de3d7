"""The speckle commands: mapping flow, and calibrating for it."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.batch import Scheduler, optional_outputs_for, outputs_for, run_files
from rtcontrol.cli.options import NO_CHOICE, Choice, Provider, given
from rtcontrol.interfaces.errors import InputError


class Motion(StrEnum):
    usual = "usual"
    ordered = "ordered"
    diffuse = "diffuse"


_REGION = "[NAME=]X,Y,RADIUS or [NAME=]LEFT,TOP,WIDTH,HEIGHT, in pixels"
Exposures = Annotated[str | None, typer.Option(metavar="1,2,5,…", help="The cycle of exposures, in the frames' order.")]
FrameMs = Annotated[float | None, typer.Option(help="The exposure of frames to be summed. Default: the file's.")]
Fps = Annotated[float | None, typer.Option(help="The camera's rate, if there is dead time between frames.")]
Model = Annotated[str, typer.Option(help="flow, res3d, an ONNX file, or fit, which takes any exposures.")]
Offset = Annotated[float | None, typer.Option(metavar="ADU", help="The dark level. Default: estimated.")]
Gain = Annotated[float | None, typer.Option(metavar="E_PER_ADU", help="Electrons per count. Default: estimated.")]
Window = Annotated[int, typer.Option("--window", min=3, max=15, help="The contrast window in px. Networks need 5.")]


@options.with_choice
def flow(
    stacks: Annotated[list[Path], typer.Argument(metavar="STACK...", help=options.VIDEO_HELP)],
    output: Annotated[str, typer.Option("--output", "-o", help="The TIFF to write, or a folder for several stacks.")],
    exposures_ms: Exposures = None,
    frame_ms: FrameMs = None,
    fps: Fps = None,
    model: Model = "flow",
    image: Annotated[str | None, typer.Option(help="Also save the mean map in colour: a PNG or a folder.")] = None,
    region: Annotated[list[str] | None, typer.Option(help=f"Save a time course: {_REGION}. Repeatable.")] = None,
    courses: Annotated[str | None, typer.Option(help="The CSV of the time courses. Default: beside the maps.")] = None,
    baseline_s: Annotated[float | None, typer.Option(help="The baseline's length. Default: the first tenth.")] = None,
    contrast: Annotated[str | None, typer.Option(help="Also save each exposure's K: a TIFF or a folder.")] = None,
    calibration: Annotated[Path | None, typer.Option(help="A file from `rtcontrol flow-calibrate`.")] = None,
    beta: Annotated[float | None, typer.Option(help="K² of static speckle. Default: estimated.")] = None,
    offset: Offset = None,
    gain: Gain = None,
    raw: Annotated[bool, typer.Option("--raw", help="Do not subtract the camera's noise.")] = False,
    window_px: Window = 5,
    smooth_px: Annotated[float | None, typer.Option(min=0, max=50, help="σ for the fit's K². Default: 2.")] = None,
    motion: Annotated[Motion, typer.Option(help="For the fit: ordered in vessels, diffuse in tissue.")] = Motion.usual,
    provider: options.ProviderOption = Provider.auto,
    choice: Choice = NO_CHOICE,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Map blood flow from multi-exposure speckle."""
    from rtcontrol.analyses.speckle.file_job import FlowMapping

    values = given(exposures_ms=exposures_ms, frame_ms=frame_ms, model=model, offset=offset, gain=gain, beta=beta)
    values |= given(calibration=calibration, window_px=window_px, smooth_px=smooth_px, motion=motion.value)
    job = FlowMapping.of(fps, region or (), baseline_s, raw, provider=provider.value, **values)
    maps = outputs_for(stacks, output, ".tif")
    beside = [each.with_suffix(".csv") for each in maps]
    tables = beside if region and not courses else optional_outputs_for(stacks, courses, ".csv")
    pictures, contrasts = (
        optional_outputs_for(stacks, image, ".png"),
        optional_outputs_for(stacks, contrast, ".contrast.tif"),
    )
    job.check_outputs(stacks, [maps, pictures, tables, contrasts], overwrite)
    run_files(job, stacks, maps, pictures, tables, contrasts, choice=choice, scheduler=scheduler)


@options.with_choice
def flow_calibrate(
    output: Annotated[Path, typer.Option("--output", "-o", help="The JSON file to write.")],
    dark: Annotated[Path | None, typer.Option(help="Frames with no light, for the dark level and read noise.")] = None,
    still: Annotated[Path | None, typer.Option(help="A stack of a static target, for β and the gain.")] = None,
    known: Annotated[Path | None, typer.Option(help="A stack of a known flow, for maps in mm/s.")] = None,
    speed_mm_s: Annotated[float | None, typer.Option(help="The mean speed of the known flow.")] = None,
    region: Annotated[str | None, typer.Option(help=f"The region of the known flow: {_REGION}.")] = None,
    exposures_ms: Exposures = None,
    frame_ms: FrameMs = None,
    fps: Fps = None,
    model: Model = "flow",
    offset: Offset = None,
    gain: Gain = None,
    window_px: Window = 5,
    provider: options.ProviderOption = Provider.auto,
    choice: Choice = NO_CHOICE,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure a speckle rig's dark level, noise and β, and the scale of its flow."""
    from rtcontrol.analyses.speckle.calibration_job import calibrate_flow
    from rtcontrol.analyses.speckle.file_job import settings_of
    from rtcontrol.analyses.speckle.time_courses import Region
    from rtcontrol.runtime.file_runner import require_positive
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.outputs import atomic_write, check_writable
    from rtcontrol.storage.overwriting import check_outputs

    require_positive(fps=fps, speed_mm_s=speed_mm_s)
    if not (known is None) == (speed_mm_s is None) == (region is None):
        raise InputError("--known, --speed-mm-s and --region go together.")
    check_outputs([(formats.FLOW_CALIBRATION, [output])], [dark, still, known, Path(model)], overwrite)
    check_writable(output)
    settings = settings_of(
        exposures_ms, frame_ms, offset, gain, model=model, window_px=window_px, provider=provider.value
    )
    reference = (known, Region.parse(region, 1), speed_mm_s) if known and region and speed_mm_s else None
    found = calibrate_flow(settings, fps, dark, still, reference, choice)
    with atomic_write(output) as written:
        written.write_text(found.to_json(), "utf-8")
    per_electron = found.noise.counts_per_electron
    print(f"Saved {output}. β is {found.beta:.3g}, from {found.beta_from}.")
    print(f"One count is {1 / per_electron:.3g} electrons." if per_electron else "The gain could not be measured.")
    if found.mm_s_per_rate:
        print(f"1 mm/s is an inverse correlation time of {1000 / found.mm_s_per_rate:.0f}/s.")
