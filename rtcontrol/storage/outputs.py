"""Write results so that a failure never destroys an earlier file or leaves half of a new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rtcontrol.interfaces.errors import InputError


def check_writable(path: Path) -> None:
    """Fail now rather than after the work is done."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        _partial(path).touch()
        _partial(path).unlink()
        if path.is_file():  # Windows replaces no file that is read-only, or that a spreadsheet holds open
            path.open("r+b").close()
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` when the block ends without an error."""
    check_writable(path)
    try:
        yield _partial(path)
        _partial(path).replace(path)
    except OSError as error:  # a full disk, or a file that a spreadsheet holds open
        raise InputError(f"{path} cannot be written: {error.strerror}") from None
    finally:
        _partial(path).unlink(missing_ok=True)


def _partial(path: Path) -> Path:
    """With the same suffix, from which some writers take the format."""
    return path.with_name(f".partial-{os.getpid()}-{path.name}")
