"""Save pictures as an H.264 video that any player opens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.images import SOFTWARE
from rtcontrol.storage.outputs import atomic_write

MOVIE_SUFFIXES = (".mp4", ".mov", ".mkv")


@contextmanager
def movie_writer(path: Path, fps: float) -> Iterator[Callable[[Array], None]]:
    """Yields a function that appends one BGR uint8 picture."""
    with atomic_write(path) as partial, av.open(str(partial), "w") as container:
        container.metadata["comment"] = SOFTWARE
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("h264", rate, {"crf": "18", "preset": "veryfast"})

        def append(picture: Array) -> None:
            # The colour planes have half the resolution, so both sides must be even.
            even = np.pad(picture, ((0, picture.shape[0] % 2), (0, picture.shape[1] % 2), (0, 0)))
            if not (encoder := stream.codec_context).is_open:
                encoder.height, encoder.width = even.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(even, format="bgr24")))

        yield append
        container.mux(stream.encode())
