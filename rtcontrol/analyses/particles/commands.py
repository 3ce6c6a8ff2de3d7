"""The command that tracks the particles in videos."""

from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.batch import Scheduler, extras_for, outputs_for, run_files
from rtcontrol.cli.options import NO_CHOICE, Choice, Provider, given


@options.with_choice
def track(
    videos: options.Videos,
    output: Annotated[str, typer.Option("--output", "-o", help="The CSV file to write; for several videos, a folder.")],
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
    provider: options.ProviderOption = Provider.auto,
    choice: Choice = NO_CHOICE,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Detect and link the particles in every frame of each video."""
    from rtcontrol.analyses.particles.analyzer import ParticleSettings
    from rtcontrol.analyses.particles.external.function import is_function
    from rtcontrol.analyses.particles.file_job import Tracking
    from rtcontrol.cli.analyse import analyzer_values
    from rtcontrol.inference.shipped import model_path
    from rtcontrol.interfaces.validation import validated
    from rtcontrol.laser.settings import Settings
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.overwriting import check_outputs

    settings = validated(
        ParticleSettings,
        given(
            model=model,
            invert=invert,
            refine=refine,
            contrast=contrast and contrast.value,
            scale=scale,
            max_step_px=max_step_px,
            provider=provider.value,
        ),
    )
    options.require_positive(pixel_size_um=pixel_size_um, fps=fps)
    model_file = Path(settings.model.rpartition(":")[0]) if is_function(model) else model_path(settings.model)
    validated(Settings, given(threshold=threshold))
    job = Tracking(settings, threshold, memory, pixel_size_um, fps, analyzer_values(setting, Provider.auto))
    tables, films = outputs_for(videos, output, ".csv"), extras_for(videos, overlay, ".mp4")
    check_outputs([(formats.TABLE, tables), (formats.OVERLAY, films)], [*videos, model_file], overwrite)
    run_files(job, videos, tables, films, choice=choice, scheduler=scheduler)
