"""The `rtcontrol` command. Each subcommand imports what it needs only when it runs, so help is instant."""

import io
import pkgutil
import sys

import typer

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.runtime.termination import tidy_termination
from rtcontrol.transport.tuning import tune_process

_COMMANDS = {  # by module
    "service": ("demo", "run", "replay"),
    "disarm": ("disarm",),
    "pattern": ("pattern",),
    "analyse": ("analyse",),
    "recordings": ("report", "export", "compare"),
    "setup": ("init", "doctor"),
    "bench": ("bench",),
    "calibrate": ("calibrate",),
    "models": ("train", "evaluate"),
}


def _app(wanted: str) -> typer.Typer:
    """Load a core command alone, so that no plug-in can delay or replace `disarm`."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Real-time microscope control.")(lambda: None)
    core = {name: f"rtcontrol.cli.{module}:{name}" for module, names in _COMMANDS.items() for name in names}
    for name in [core[wanted]] if wanted in core else core.values():
        app.command()(pkgutil.resolve_name(name))
    if wanted not in core:
        from rtcontrol.interfaces.discovery import installed_analyses, load

        for command in (command for analysis in installed_analyses().values() for command in analysis.commands):
            try:
                app.command()(load(command))
            except InputError as error:
                print(f"Warning: {error}", file=sys.stderr)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a code page without β or σ
        sys.stdout.reconfigure(errors="backslashreplace")
    tune_process()
    try:
        with tidy_termination():
            _app("".join(sys.argv[1:2]))(prog_name="rtcontrol")
    except (InputError, StateError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
