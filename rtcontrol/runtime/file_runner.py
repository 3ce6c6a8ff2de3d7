"""Run any analysis over a video file, without a ring buffer or a clock."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rtcontrol.interfaces.errors import InputError, error_prefix
from rtcontrol.storage.output_formats import GEFF
from rtcontrol.storage.outputs import check_writable
from rtcontrol.storage.videos.opening import open_video
from rtcontrol.storage.videos.video import Video
from rtcontrol.transport.tuning import keep_opencv_to_one_thread

Item = TypeVar("Item")
Result = TypeVar("Result")


class WarningLine(str):
    """A line of a summary that limits trust in the result. A Python caller gets it as a warning."""


@dataclass(frozen=True)
class FileRun:
    video: Video
    cores: int
    update: Callable[..., None]  # takes the keywords of a progress bar

    def numbers(self) -> Iterator[int]:
        """The frame numbers. A recording may have gaps."""
        return itertools.count() if self.video.numbers is None else map(int, self.video.numbers)

    def counted(self, items: Iterable[Item], total: int | None = None) -> Iterator[Item]:
        """Yield the items and advance the progress bar. By default there is one item per frame."""
        self.update(total=total or self.video.count)
        for item in items:
            yield item
            self.update(advance=1)


def run_file(
    job: Callable[..., str],
    source: Path,
    outputs: Sequence[Path | None],
    choice: Mapping[str, str] = {},
    cores: int = 1,
    update: Callable[..., None] = lambda **_: None,
) -> str:
    """`job` takes a `FileRun` and the outputs, and returns what to tell the user. `choice` is for `open_video`."""
    keep_opencv_to_one_thread()
    return run_video(job, FileRun(open_video(source, **choice), cores, update), outputs)


def run_video(job: Callable[..., Result], run: FileRun, outputs: Sequence[Path | None]) -> Result:
    for path in (written := list(filter(None, outputs))):
        check_writable(path, may_be_folder=path.suffix.lower() in GEFF.suffixes)
    with error_prefix(run.video.path, *written):
        return job(run, *outputs)


def require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be above zero.")
