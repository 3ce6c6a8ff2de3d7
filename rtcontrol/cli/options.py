"""Options and the progress bar that several commands share."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer


class Provider(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    webgpu = "webgpu"


class Contrast(StrEnum):
    both = "both"
    bright = "bright"
    dark = "dark"


VIDEO_HELP = "A film, a TIFF, HDF5, Zarr, ND2, NumPy or TDMS file, a folder of images, or a recording."
_WHICH = "Which {}, by number from 0 or by name, if the file has several."
VideoArgument = Annotated[Path, typer.Argument(help=VIDEO_HELP)]
Channel = Annotated[str | None, typer.Option(help=_WHICH.format("channel"))]
Position = Annotated[str | None, typer.Option(help=_WHICH.format("stage position"))]
Plane = Annotated[str | None, typer.Option(help=_WHICH.format("focal plane"))]
Dataset = Annotated[str | None, typer.Option(help=_WHICH.format("HDF5 dataset"))]
FrameRange = Annotated[
    str | None, typer.Option(metavar="START:STOP", help="Use only these frames, counted from 0. STOP is excluded.")
]
Crop = Annotated[str | None, typer.Option(metavar="X,Y,WIDTH,HEIGHT", help="Use only this rectangle, in pixels.")]
Choice = Mapping[str, str]  # the six options above, as keywords for `open_video`
NO_CHOICE: Choice = {}
Videos = Annotated[list[Path], typer.Argument(metavar="VIDEO...", help=VIDEO_HELP)]
RigArgument = Annotated[Path, typer.Argument(metavar="RIG.toml", help="The rig file.")]
ProviderOption = Annotated[Provider, typer.Option(help="Where the network runs; auto takes the fastest.")]
Invert = Annotated[
    bool, typer.Option("--invert", help="Find only the particles that are darker than their background.")
]
ContrastOption = Annotated[Contrast | None, typer.Option(help="Which particles to keep; by default both kinds.")]
Scale = Annotated[float | None, typer.Option(help="Resize frames by this; by default chosen from the first frames.")]
Threshold = Annotated[float | None, typer.Option(help="Least confidence, 0.05 to 0.99; by default the model's own.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also replace files that are not earlier results. Inputs never are.")
]
Seconds = Annotated[float | None, typer.Option(min=0.1, help="Stop after this long, and print a summary.")]


def with_choice(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `choice` parameter with the options that select a video in a file, or a part of it."""
    kinds = {"channel": Channel, "position": Position, "plane": Plane, "dataset": Dataset}
    kinds |= {"frames": FrameRange, "crop": Crop}

    @wraps(command)
    def run(**values: Any) -> None:
        choice = given(**{name: values.pop(name) for name in kinds})
        command(**values, choice=choice)

    parameters: list[Parameter] = []
    for each in signature(command).parameters.values():
        added = [each.replace(name=name, annotation=kind, default=None) for name, kind in kinds.items()]
        parameters += added if each.name == "choice" else [each]
    vars(run)["__signature__"], run.__annotations__ = Signature(parameters), {p.name: p.annotation for p in parameters}
    return run


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise typer.BadParameter(f"{value:g} is not a number above 0.", param_hint=f"--{name.replace('_', '-')}")


@contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Callable[..., None]]:
    """A progress bar on stderr. Yields a function with the keywords of rich's `Progress.update`."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(title, total=total)
        yield lambda **changes: bar.update(task, **changes)
