"""Run any analysis over a video file, without a ring buffer or a clock."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rtcontrol.interfaces.errors import naming
from rtcontrol.storage.outputs import check_writable
from rtcontrol.storage.videos.opening import open_video
from rtcontrol.storage.videos.video import Video
from rtcontrol.transport.tuning import keep_opencv_to_one_thread

Item = TypeVar("Item")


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
    video, written = open_video(source, **choice), list(filter(None, outputs))
    for path in written:
        check_writable(path)
    with naming(source, *written):
        return job(FileRun(video, cores, update), *outputs)
