"""Turn a decoder's errors into an `InputError` that names the file."""

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path

from rtcontrol.interfaces.errors import InputError


@contextlib.contextmanager
def read_errors(path: Path, *others: type[Exception]) -> Iterator[None]:
    damage: tuple[type[Exception], ...] = (OSError, ValueError, RuntimeError, IndexError, struct.error, *others)
    try:
        yield
    except InputError:
        raise
    except damage as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
