"""The `rtcontrol` command. Each subcommand imports what it needs only when it runs, so help is instant."""

import io
import sys
from collections.abc import Callable

import typer

from rtcontrol.analyses.diffusion import commands as diffusion
from rtcontrol.analyses.molecules import commands as molecules
from rtcontrol.analyses.particles import commands as track
from rtcontrol.analyses.speckle import commands as speckle
from rtcontrol.cli import bench, calibrate, disarm, models, pattern, recordings, service, setup
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.runtime.termination import tidy_termination
from rtcontrol.transport.tuning import tune_process

app = typer.Typer(
    help="Real-time microscope control.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    service.demo,
    service.run,
    service.replay,
    disarm.disarm,
    pattern.pattern,
    track.track,
    molecules.localize,
    molecules.beads,
    speckle.flow,
    speckle.flow_calibrate,
    diffusion.diffusion,
    recordings.report,
    recordings.export,
    recordings.compare,
    setup.init,
    setup.doctor,
    bench.bench,
    calibrate.calibrate,
    models.train,
    models.evaluate,
)
for command in _COMMANDS:
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a code page without β or σ
        sys.stdout.reconfigure(errors="backslashreplace")
    tune_process()
    try:
        with tidy_termination():
            app(prog_name="rtcontrol")
    except (InputError, StateError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
