"""Write results so that a failure never destroys an earlier file or leaves half of a new one."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rtcontrol.interfaces.errors import InputError

_PROBE_BYTES = 1 << 20


@contextlib.contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turn an `OSError` into an `InputError` that names the path."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {cause_of(error)}") from None


def free_bytes(folder: Path) -> int:
    """The free space on the disk of a folder, which need not exist yet."""
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free


def check_writable(path: Path, may_be_folder: bool = False) -> None:
    """Fail now rather than after the work is done."""
    with write_errors(path):
        if path.exists() and not path.is_file() and not (may_be_folder and path.is_dir()):
            raise InputError(f"{path} is a {'folder' if path.is_dir() else 'device or a pipe'}. Name a file.")
        _partial(path).touch()
        _partial(path).unlink()
        if path.is_file():  # Windows cannot replace a file that is read-only or open in a spreadsheet
            path.open("r+b").close()


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` when the block ends without an error."""
    check_writable(path)
    partial = _partial(path)
    try:
        yield partial
        partial.replace(path)
    except Exception as error:
        if isinstance(error, InputError) and not isinstance(error.__cause__, OSError):
            raise
        # Libraries often report a full disk without the cause, and either of two open outputs may have failed. A test
        # write shows both the cause and the file.
        with write_errors(path), partial.open("ab") as file:
            file.write(os.urandom(_PROBE_BYTES))  # zeros would take no space on a compressed disk
        if isinstance(error, OSError):  # such as a file that a spreadsheet holds open
            raise InputError(f"{path} cannot be written: {cause_of(error)}") from error
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """As `atomic_write`, for a format that is a folder."""
    check_writable(path, may_be_folder=True)
    with write_errors(path), tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        yield (partial := Path(folder, path.name))
        with contextlib.suppress(FileNotFoundError):
            path.rename(earlier := Path(folder, "earlier"))
        try:
            partial.rename(path)
        except BaseException:
            with contextlib.suppress(OSError):
                earlier.rename(path)
            raise


def cause_of(error: Exception) -> str:
    """Why a write failed, with the operating system's message if there is one."""
    if isinstance(error, OSError) and " requested and " in str(error):  # NumPy's short write
        return "the disk is full"
    return getattr(error, "strerror", None) or str(error)


def _partial(path: Path) -> Path:
    """A temporary name with the same suffix, from which some writers take the format."""
    return path.with_name(f".partial-{os.getpid()}-{path.name}")
