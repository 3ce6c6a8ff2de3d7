"""The command that tracks the particles in videos."""

from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.batch import Scheduler, TrackFormatOption, optional_outputs_for, outputs_for, run_files, track_suffix
from rtcontrol.cli.options import NO_CHOICE, Choice, Provider
from rtcontrol.interfaces.errors import InputError


@options.with_choice
def track(
    videos: options.Videos,
    output: Annotated[
        str, typer.Option("--output", "-o", help="The .csv, TrackMate's .xml or .geff; for several videos, a folder.")
    ],
    model: Annotated[
        str, typer.Option(help="particles, tinyyolov2, an ONNX file, or your own function as FILE.py:NAME.")
    ] = "particles",
    setting: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A parameter of your function. May be repeated."),
    ] = None,
    refine: Annotated[
        bool, typer.Option("--refine", help="Move your detector's particles to their centres of symmetry.")
    ] = False,
    invert: options.Invert = False,
    contrast: options.ContrastOption = None,
    overlay: Annotated[
        str | None, typer.Option(help="Also write an MP4 that shows what was found; or a folder.")
    ] = None,
    scale: options.Scale = None,
    threshold: options.Threshold = None,
    max_step_px: Annotated[float | None, typer.Option(help="Furthest move in a frame; by default learnt.")] = None,
    memory: Annotated[int, typer.Option(min=0, help="Frames for which a track may go missing.")] = 3,
    pixel_size_um: Annotated[float | None, typer.Option(help="For x_um and y_um, unless the file states it.")] = None,
    fps: Annotated[float | None, typer.Option(help="For time_s, unless the file states it.")] = None,
    file_format: TrackFormatOption = None,
    provider: options.ProviderOption = Provider.auto,
    choice: Choice = NO_CHOICE,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Detect and link the particles in every frame of each video."""
    from rtcontrol.analyses.particles.file_job import Tracking
    from rtcontrol.cli.analyse import analyzer_values

    settings = {"refine": refine, "invert": invert, "contrast": contrast and contrast.value, "provider": provider.value}
    arguments, suffix = analyzer_values(setting, Provider.auto), track_suffix(output, file_format)
    job = Tracking.of(
        model, threshold, memory, pixel_size_um, fps, arguments, scale=scale, max_step_px=max_step_px, **settings
    )
    tables, films = outputs_for(videos, output, suffix), optional_outputs_for(videos, overlay, ".mp4")
    if suffix != ".csv" and tables[0].suffix.lower() != suffix:
        raise InputError(f"{output} must end in {suffix}, or in / for a folder.")
    job.check_outputs(videos, tables, films, overwrite)
    run_files(job, videos, tables, films, choice=choice, scheduler=scheduler)
