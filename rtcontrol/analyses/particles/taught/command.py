"""The command that teaches a detector by example."""

from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.options import NO_CHOICE, Choice
from rtcontrol.interfaces.errors import InputError, error_prefix


@options.with_choice
def teach(
    video: options.VideoArgument,
    mark: Annotated[
        list[str], typer.Option(metavar="X,Y", help="A particle's centre in pixels. Give it 1 to 5 times.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The JSON file to write. A PNG goes beside it.")],
    name: Annotated[str, typer.Option(help="The name of the particles' class.")] = "particle",
    radius_px: Annotated[float | None, typer.Option(help="The particles' radius. Default: measured.")] = None,
    choice: Choice = NO_CHOICE,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a detector for one kind of particle, from a few that you mark in the video's first frame."""
    import numpy as np

    from rtcontrol.analyses.particles import overlay
    from rtcontrol.analyses.particles.detector import Detector
    from rtcontrol.analyses.particles.taught import teaching
    from rtcontrol.analyses.particles.taught.examples import Examples
    from rtcontrol.interfaces.validation import validated
    from rtcontrol.storage import output_formats as formats
    from rtcontrol.storage.display import display_range, to_picture
    from rtcontrol.storage.images import write_png
    from rtcontrol.storage.outputs import atomic_write
    from rtcontrol.storage.overwriting import check_outputs
    from rtcontrol.storage.videos.opening import open_video

    examples = validated(Examples, {"marks": list(map(_point, mark)), "name": name, "radius_px": radius_px})
    own = formats.Format(
        "JSON", (".json",), lambda path: path.read_bytes().startswith(b'{"format":"rtcontrol templates"')
    )
    picture_path, source = output.with_suffix(".png"), open_video(video, **choice)
    check_outputs([(own, [output]), (formats.PICTURE, [picture_path])], [video], overwrite)
    with error_prefix(video):
        templates = teaching.teach(frame := source.first(), examples, source.origin_px)
    with atomic_write(output) as partial:
        partial.write_text(templates.model_dump_json(), "utf-8")
    found, zoom = Detector(output)(frame), max(1, min(6, 1280 // max(frame.shape)))
    picture, marks = to_picture(frame, display_range(frame), zoom), np.subtract(examples.marks, source.origin_px)
    overlay.mark(picture, found.labels, found.centres, found.radii, found.angles, zoom)
    overlay.mark(picture, np.ones(len(marks), int), marks, np.zeros(len(marks)), np.full(len(marks), np.nan), zoom)
    write_png(picture_path, overlay.with_legend(picture, [name, "marks"]))
    print(
        f"Saved {output}. It finds {len(found.labels)} particles with a radius of about {templates.radius_px:.3g} px "
        f"in this frame: see {picture_path}. Use it with --model {output}."
    )


def _point(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--mark {text} must be X,Y: the column and the row, such as 120,85.") from None
    return x, y
