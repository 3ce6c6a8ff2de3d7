"""The `rtcontrol` command. Each subcommand imports what it needs only when it runs, so help is instant."""

import sys

import typer

from rtcontrol.cli import calibrate, disarm, models, molecules, pattern, recordings, service, setup, track
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.transport.timers import sharpen_timers

app = typer.Typer(
    help="Real-time microscope control.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (
    service.demo,
    service.run,
    service.replay,
    disarm.disarm,
    pattern.pattern,
    track.track,
    molecules.localize,
    molecules.beads,
    recordings.report,
    recordings.export,
    recordings.compare,
    setup.init,
    setup.doctor,
    calibrate.calibrate,
    models.train,
    models.evaluate,
):
    app.command()(command)


def main() -> None:
    sharpen_timers()
    try:
        app(prog_name="rtcontrol")
    except (InputError, StateError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
