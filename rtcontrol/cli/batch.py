"""What the commands that take many files share: where the outputs go, and how the outcomes are told."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtcontrol.cli.options import progress_bar
from rtcontrol.interfaces.errors import InputError

if TYPE_CHECKING:
    from rtcontrol.runtime.batch import Job

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, whose workers must see the same files.")
]


def outputs_for(sources: Sequence[Path], given: str, suffix: str) -> list[Path]:
    """The file itself for one source. For several, a file for each in that folder."""
    from rtcontrol.runtime.batch import output_names

    output = Path(given)
    if len(sources) == 1 and not output.is_dir() and not given.endswith(("/", os.sep)):
        return [output]
    if output.is_file() or (output.suffix.lower() == suffix and not output.is_dir()):
        raise InputError(f"{output} names a file. For several inputs, name a folder.")
    names = output_names(sources)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output} cannot be made: {error.strerror}") from None
    return [output.absolute() / f"{name}{suffix}" for name in names]


def extras_for(sources: Sequence[Path], given: str | None, suffix: str) -> Sequence[Path | None]:
    """The same for an output that need not be asked for."""
    return outputs_for(sources, given, suffix) if given else [None] * len(sources)


def run_each(
    run: Callable[..., str], sources: Sequence[Path], *outputs: Sequence[Path | None], scheduler: str | None
) -> None:
    """`run` takes a source, one of each of the `outputs`, a number of cores, and perhaps a progress bar's update."""
    from rtcontrol.runtime.batch import Job, cores

    rows = list(zip(sources, *outputs, strict=True))
    if len(rows) == 1 and scheduler is None:
        with progress_bar(sources[0].name, None) as update:
            said = run(*rows[0], cores(), update)
        print(said)
    else:
        run_jobs([Job(row[0], partial(run, *(path and path.absolute() for path in row))) for row in rows], scheduler)


def run_jobs(jobs: Sequence["Job"], scheduler: str | None) -> None:
    from rtcontrol.runtime.batch import cores, run_all

    if len(jobs) == 1 and scheduler is None:
        print(jobs[0].run(cores()))
        return
    outcomes = []
    with progress_bar("Files", len(jobs)) as update:
        for outcome in run_all(jobs, scheduler):
            outcomes.append(outcome)
            print(
                f"Error: {outcome.message}" if outcome.failed else outcome.message,
                file=sys.stderr if outcome.failed else sys.stdout,
            )
            update(advance=1)
    if failed := [str(each.source) for each in outcomes if each.failed]:
        raise InputError(f"{len(failed)} of {len(jobs)} failed: {', '.join(failed)}")
