"""The command that sends a pattern file to a running service."""

from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.interfaces.errors import InputError, StateError


def pattern(
    file: Annotated[Path, typer.Argument(help="CSV with the columns x_um and y_um, or the JSON of PUT /pattern.")],
    url: Annotated[str | None, typer.Option(help="Default: your running service on this computer.")] = None,
) -> None:
    """Send a pattern file to the running service."""
    from rtcontrol.client import Client
    from rtcontrol.storage.pattern_files import read_pattern

    body = read_pattern(file)
    with Client(url) as rig:
        try:
            rig.call("PUT", "/pattern", body)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        except ConnectionError as error:
            raise StateError(str(error)) from None
        print(f"{rig.url} has the pattern of {file}. The laser is {rig.status()['laser']}.")
