"""The errors that are shown to users as a message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something the user gave cannot be used. The message names it, the cause and the remedy."""


class StateError(RuntimeError):
    """A valid request that the rig's present state does not allow."""


@contextmanager
def error_prefix(subject: object, *others: object) -> Iterator[None]:
    """Prefix an `InputError` from the block with `subject`, unless it already names that or one of `others`."""
    try:
        yield
    except InputError as error:
        if any(str(each) in str(error) for each in (subject, *others)):
            raise
        raise InputError(f"{subject}: {error}") from None


def message_of(error: BaseException) -> str:
    """An `InputError`'s message, or another error's type and message."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def check_format(file: object, kind: str, version: int, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise InputError(f"{file} has {kind} format {version}; this release reads up to {newest}. Upgrade rtcontrol.")
