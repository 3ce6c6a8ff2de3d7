"""What the commands that take many files share: where the outputs go, and how the outcomes are told."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtcontrol.cli.options import progress_bar
from rtcontrol.interfaces.errors import InputError

if TYPE_CHECKING:
    from rtcontrol.pipeline.batch import Job

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, whose workers must see the same files.")
]


def outputs_for(sources: Sequence[Path], given: str, suffix: str) -> list[Path]:
    """The file itself for one source. For several, a file for each in that folder."""
    from rtcontrol.pipeline.batch import output_names

    output = Path(given)
    if len(sources) == 1 and not output.is_dir() and not given.endswith(("/", os.sep)):
        return [output]
    if output.suffix.lower() == suffix and not output.is_dir():
        raise InputError(f"{output} names a file. For several inputs, name a folder.")
    names = output_names(sources)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{output} cannot be made: {error.strerror}") from None
    return [output.absolute() / f"{name}{suffix}" for name in names]


def run_jobs(jobs: Sequence["Job"], scheduler: str | None) -> None:
    from rtcontrol.pipeline.batch import cores, run_all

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
