"""Run a command's job for a Python caller: its warnings become Python's, and its messages name keywords."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rtcontrol.interfaces.errors import InputError
from rtcontrol.runtime.batch import cores
from rtcontrol.runtime.file_runner import FileRun, WarningLine, run_video
from rtcontrol.storage.videos.video import Video

Result = TypeVar("Result")
_OPTION = re.compile(r"(?<!\S)--([a-z]+(?:-[a-z]+)*)")


def run_job(job: Callable[..., tuple[Result, list[str]]], video: Video, *outputs: Path | None) -> tuple[Result, str]:
    """`job` takes a `FileRun` and the outputs, and returns its result and the lines of its summary."""
    result, lines = run_video(job, FileRun(video, cores(), lambda **_: None), outputs)
    for line in lines:
        if isinstance(line, WarningLine):
            warnings.warn(_with_keywords(line.removeprefix("Warning: ")), stacklevel=3)
    return result, _with_keywords("\n".join(lines))


@contextmanager
def keyword_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (_with_keywords(str(error)),)
        raise


def as_paths(*names: str | Path | None) -> list[Path | None]:
    return [None if name is None else Path(name) for name in names]


def _with_keywords(text: str) -> str:
    """For example, --pixel-size-um becomes `pixel_size_um`."""
    return _OPTION.sub(lambda found: f"`{found[1].replace('-', '_')}`", text)
