"""The table of `rtcontrol track`. Rows wait in a temporary file until each track's class is settled."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from rtcontrol.analyses.particles.detector import Detections
from rtcontrol.analyses.particles.linking import Links
from rtcontrol.interfaces.arrays import Array

COLUMNS = ("frame", "particle", "x", "y", "class", "radius", "angle", "confidence")
COLUMNS_ADDED = ("contrast", "intensity", "error", "track_class")
_FRAME, _ID, _X, _Y, _LABEL, _RADIUS, _ANGLE, _CONFIDENCE, _CONTRAST, _INTENSITY, _ERROR, _NUMBERS = range(12)
_CHUNK = 2048  # rows


class TrackTable:
    def __init__(self, classes: Sequence[str], spool: IO[bytes]) -> None:
        self._cells, self._spool = np.array([_cell(name) for name in classes], object), spool
        self._votes = np.zeros((0, len(classes)), np.int32)  # for each track, its frames in each class

    @property
    def lengths(self) -> Array:
        """The number of rows of each track."""
        lengths = self._votes.sum(axis=1)
        return np.asarray(lengths[lengths > 0])

    def add(self, number: int, found: Detections, links: Links) -> None:
        columns = (np.full(len(links.ids), number), links.ids, found.centres, found.labels, found.radii, found.angles)
        self._spool.write(
            np.column_stack([*columns, found.confidence, links.contrasts, found.intensities, found.errors]).tobytes()
        )
        if (last := int(links.ids.max(initial=-1))) >= len(self._votes):
            self._votes = np.pad(self._votes, ((0, last + 1), (0, 0)))
        self._votes[links.ids, found.labels] += 1

    def lines(self, pixel_size_um: float | None, fps: float | None) -> Iterator[str]:
        """The CSV text, in pieces. `fps` is the rate of the column `frame`."""
        units = (["x_um", "y_um"] if pixel_size_um else []) + (["time_s"] if fps else [])
        yield ",".join([*COLUMNS, *COLUMNS_ADDED, *units]) + "\r\n"
        line = "%d,%d,%.3f,%.3f,%s,%.2f,%s,%.3f,%s,%.5g,%.3g,%s" + ",%.9g" * len(units) + "\r\n"
        settled = self._votes.argmax(axis=1)
        self._spool.seek(0)
        while chunk := self._spool.read(_CHUNK * _NUMBERS * 8):
            numbers = np.frombuffer(chunk).reshape(-1, _NUMBERS).T
            columns: list[Any] = numbers.tolist()
            columns[_LABEL] = self._cells[numbers[_LABEL].astype(int)]
            columns[_ANGLE] = [f"{angle:.4f}" if angle == angle else "" for angle in columns[_ANGLE]]
            columns[_CONTRAST] = np.where(numbers[_CONTRAST] > 0, "bright", "dark").tolist()
            columns.append(self._cells[settled[numbers[_ID].astype(int)]])
            columns += (numbers[_X : _Y + 1].round(3) * pixel_size_um).tolist() if pixel_size_um else []
            columns += [(numbers[_FRAME] / fps).tolist()] if fps else []
            yield "".join(map(line.__mod__, zip(*columns, strict=True)))


def _cell(text: str) -> str:
    csv.writer(out := io.StringIO()).writerow([text])
    return out.getvalue().removesuffix("\r\n")
