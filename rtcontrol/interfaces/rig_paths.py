"""Field types for paths in a rig file, which are relative to that file."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Resolve paths against `folder` while settings are validated in this block."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def _path(path: Path) -> Path:
    return ((_folder.get() or Path()) / path.expanduser()).absolute()


def name_or_path(name: str) -> str:
    return str(_path(Path(name))) if Path(name).suffix else name


def code_name(name: str) -> str:
    source, _, attribute = name.rpartition(":")
    return f"{_path(Path(source))}:{attribute}" if source.endswith(".py") else name


RigPath = Annotated[Path, AfterValidator(_path)]
NameOrPath = Annotated[str, AfterValidator(name_or_path)]  # a file if it has a suffix
CodeName = Annotated[str, AfterValidator(code_name)]  # what `discovery.load` takes
