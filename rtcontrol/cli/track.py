"""The command that tracks the particles in a video."""

import os
from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.options import Provider, given, progress_bar

_MOST_WORKERS = 8  # beyond that, reading and linking set the pace


def track(
    video: options.VideoArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    model: options.Model = "particles",
    invert: options.Invert = False,
    overlay: Annotated[Path | None, typer.Option(help="Also write an MP4 that shows what was found.")] = None,
    scale: options.Scale = None,
    threshold: options.Threshold = None,
    max_step_px: Annotated[float | None, typer.Option(help="Furthest move in a frame; by default learnt.")] = None,
    memory: Annotated[int, typer.Option(min=0, help="Frames for which a track may go missing.")] = 3,
    provider: options.ProviderOption = Provider.auto,
) -> None:
    """Detect and link the particles in every frame of a video."""
    import cv2

    from rtcontrol.analysis.particles.analyzer import ParticleSettings
    from rtcontrol.analysis.particles.linking import Linker
    from rtcontrol.control.settings import Settings
    from rtcontrol.interfaces.validation import validated
    from rtcontrol.pipeline.offline import track_to_files
    from rtcontrol.storage.video import open_video

    source = open_video(video)
    settings = validated(
        ParticleSettings,
        given(model=model, invert=invert, scale=scale, max_step_px=max_step_px, provider=provider.value),
    )
    detector = settings.detector(validated(Settings, given(threshold=threshold)).threshold)
    linker = Linker(len(detector.classes), max_step_px, memory)
    cv2.setNumThreads(1)  # the cores are used by whole frames instead
    with progress_bar(video.name, source.count) as update:
        workers = min(os.cpu_count() or 1, _MOST_WORKERS)
        totals = track_to_files(source, detector, linker, output, overlay, workers, lambda: update(advance=1))
    print(f"Saved {output}: {totals.detections} detections in {totals.tracks} tracks over {totals.frames} frames.")
    print(f"Provider: {detector.model.provider}")
    if not totals.detections and not invert:
        print("If the particles are darker than their background, add --invert.")
