"""Run a command on many files: name the outputs, and print the outcomes."""

import os
import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli.options import Choice, progress_bar
from rtcontrol.interfaces.errors import InputError

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, whose workers must see the same files.")
]


class TrackFormat(StrEnum):
    csv = "csv"
    xml = "xml"
    geff = "geff"


TrackFormatOption = Annotated[
    TrackFormat | None,
    typer.Option("--format", help="csv, TrackMate's xml, or geff. Default: the suffix of --output, or csv."),
]


def track_suffix(output: str | Path | None, chosen: TrackFormat | None) -> str:
    named = Path(output or "").suffix.lower()[1:]
    if named in set(TrackFormat) and chosen not in (None, named):
        raise InputError(f"--format is {chosen}, but {output} ends in .{named}.")
    return f".{chosen or (named if named in set(TrackFormat) else TrackFormat.csv)}"


def outputs_for(sources: Sequence[Path], given: str, suffix: str) -> list[Path]:
    """The output path for a single source; for several, one file each in the folder `given`."""
    from rtcontrol.runtime.batch import output_names
    from rtcontrol.storage.outputs import write_errors

    output = Path(given)
    is_store = output.suffix.lower() == suffix == ".geff"  # one result, although it is a folder
    if len(sources) == 1 and (is_store or (not output.is_dir() and not given.endswith(("/", os.sep)))):
        return [output]
    if is_store or output.is_file() or (output.suffix.lower() == suffix and not output.is_dir()):
        raise InputError(f"{output} names a file. For several inputs, name a folder.")
    names = output_names(sources)
    with write_errors(output):
        output.mkdir(parents=True, exist_ok=True)
    return [output.absolute() / f"{name}{suffix}" for name in names]


def optional_outputs_for(sources: Sequence[Path], given: str | None, suffix: str) -> Sequence[Path | None]:
    """`outputs_for`, for an optional output."""
    return outputs_for(sources, given, suffix) if given else [None] * len(sources)


def run_files(
    job: Callable[..., str],
    videos: Sequence[Path],
    *outputs: Sequence[Path | None],
    choice: Choice,
    scheduler: str | None,
) -> None:
    """Call `run_file` on each video. Each of `outputs` has one path per video."""
    from rtcontrol.runtime.file_runner import run_file

    run_each(partial(run_file, job), videos, list(zip(*outputs, strict=True)), choice, scheduler=scheduler)


def run_each(
    run: Callable[..., str],
    sources: Sequence[Path],
    outputs: Sequence[Sequence[Path | None]],
    *more: object,
    scheduler: str | None,
) -> None:
    """`run` takes a source, its outputs, `more`, a core count and optionally a progress callback."""
    from rtcontrol.runtime.batch import Job, cores, run_all

    if len(sources) == 1 and scheduler is None:
        with progress_bar(sources[0].name, None) as update:
            summary = run(sources[0], outputs[0], *more, cores(), update)
        print(summary)
        return
    jobs = [
        Job(source, partial(run, source.absolute(), [path and path.absolute() for path in own], *more))
        for source, own in zip(sources, outputs, strict=True)
    ]
    failed = []
    with progress_bar("Files", len(jobs)) as update:
        for outcome in run_all(jobs, scheduler):
            failed += [str(outcome.source)] * outcome.failed
            print("Error: " * outcome.failed + outcome.message, file=sys.stderr if outcome.failed else sys.stdout)
            update(advance=1)
    if failed:
        raise InputError(f"{len(failed)} of {len(jobs)} failed: {', '.join(failed)}")
