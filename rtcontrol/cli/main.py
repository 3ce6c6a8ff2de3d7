"""The `rtcontrol` command. Each subcommand imports what it needs only when it runs, so help is instant."""

import io
import pkgutil
import sys
from typing import Annotated

import typer

from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.runtime.termination import clean_termination
from rtcontrol.transport.tuning import tune_process

_COMMANDS = {  # by module
    "service": ("demo", "run", "replay"),
    "disarm": ("disarm",),
    "pattern": ("pattern",),
    "analyse": ("analyse",),
    "recordings": ("report", "export", "movie", "compare"),
    "setup": ("init", "doctor"),
    "bench": ("bench",),
    "calibrate": ("calibrate",),
    "models": ("train", "evaluate"),
}


def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Real-time microscope control."""
    if version:
        from importlib import metadata

        print(f"rtcontrol {metadata.version('rtcontrol')}")
        context.exit()


def _app(wanted: str) -> typer.Typer:
    """Load a core command alone, so that no plug-in can delay or replace `disarm`."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    if not wanted:  # importing rich for the list of commands would double the time
        app.rich_markup_mode = None
    app.callback(invoke_without_command=True)(_options)
    core = {name: f"rtcontrol.cli.{module}:{name}" for module, names in _COMMANDS.items() for name in names}
    commands = [pkgutil.resolve_name(name) for name in ([core[wanted]] if wanted in core else core.values())]
    if wanted not in core:
        from rtcontrol.interfaces.discovery import installed_analyses, load

        for command in (command for analysis in installed_analyses().values() for command in analysis.commands):
            try:
                commands.append(load(command))
            except InputError as error:
                print(f"Warning: {error}", file=sys.stderr)
    for command in commands:  # reading a command's options is slow, and the list of commands does not show them
        name, summary = command.__name__.lower().replace("_", "-"), (command.__doc__ or "").partition("\n")[0]
        app.command(name, short_help=summary)(command if name == wanted else lambda: None)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a code page without β or σ
        sys.stdout.reconfigure(errors="backslashreplace")
    tune_process()
    try:
        with clean_termination():
            _app(next((word for word in sys.argv[1:] if not word.startswith("-")), ""))(prog_name="rtcontrol")
    except (InputError, StateError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
