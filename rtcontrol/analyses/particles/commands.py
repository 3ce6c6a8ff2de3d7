"""The command that tracks the particles in videos."""

from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.batch import Scheduler, extras_for, outputs_for, run_each
from rtcontrol.cli.options import Provider, given


def track(
    videos: Annotated[list[Path], typer.Argument(metavar="VIDEO...", help=options.VIDEO_HELP)],
    output: Annotated[str, typer.Option("--output", "-o", help="The CSV file to write; for several videos, a folder.")],
    model: options.Model = "particles",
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
    channel: options.Channel = None,
    position: options.Position = None,
    plane: options.Plane = None,
    dataset: options.Dataset = None,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Detect and link the particles in every frame of each video."""
    from rtcontrol.analyses.particles.analyzer import ParticleSettings
    from rtcontrol.analyses.particles.file_job import Tracking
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
            contrast=contrast and contrast.value,
            scale=scale,
            max_step_px=max_step_px,
            provider=provider.value,
        ),
    )
    options.require_positive(pixel_size_um=pixel_size_um, fps=fps)
    model_file = model_path(settings.model)
    choice = given(channel=channel, position=position, plane=plane, dataset=dataset)
    tracking = Tracking(
        settings, validated(Settings, given(threshold=threshold)).threshold, memory, choice, pixel_size_um, fps
    )
    tables, films = outputs_for(videos, output, ".csv"), extras_for(videos, overlay, ".mp4")
    check_outputs([(formats.TABLE, tables), (formats.OVERLAY, films)], [*videos, model_file], overwrite)
    run_each(tracking.run, videos, tables, films, scheduler=scheduler)
