"""The table of `rtcontrol track`. Rows wait in a temporary file until tracks can be classified and filtered.

Detections slightly below the threshold are linked too, so that a fading particle keeps its id. They are not written.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from scipy.special import logit

from rtcontrol.analyses.particles.detector import Detections
from rtcontrol.analyses.particles.linking import Links
from rtcontrol.interfaces.arrays import Array
from rtcontrol.storage.spreadsheets import as_text
from rtcontrol.storage.videos.video import Video

COLUMNS = ("frame", "particle", "x", "y", "class", "radius", "angle", "confidence")
COLUMNS_ADDED = ("contrast", "intensity", "error", "track_class")
FRAME, ID, X, Y, LABEL, RADIUS, ANGLE, CONFIDENCE, CONTRAST, INTENSITY, ERROR, _NUMBERS = range(12)
LINKING_MARGIN = 1.5  # logits below the threshold
SHORT = 5  # frames
_MIN_TRACK_EVIDENCE = 4.0  # to keep a track: logits above the threshold, summed over its best run of frames
_CHUNK = 2048  # rows


class TrackTable:
    """Collects the rows. With `prunes`, faint tracks are dropped if over 80% of detections are in long tracks."""

    def __init__(self, max_classes: int, min_logit: float, prunes: bool, spool: IO[bytes]) -> None:
        self._min_logit, self._prunes, self._spool = min_logit, prunes, spool
        self._votes: Array = np.zeros((0, max_classes), np.int32)  # for each track, its frames in each class
        self._evidence: Array = np.zeros((0, 2), np.float32)  # summed logits of the current run and the best run

    def add(self, number: int, found: Detections, links: Links) -> Array:
        """Add a frame's detections. Returns which of them reach the threshold."""
        ids, excess = links.ids, np.minimum(logit(found.confidence) - self._min_logit, _MIN_TRACK_EVIDENCE)
        if (last := int(ids.max(initial=-1))) >= len(self._votes):
            self._votes, self._evidence = (
                np.pad(each, ((0, last + 1), (0, 0))) for each in (self._votes, self._evidence)
            )
        stretch, confident = np.maximum(self._evidence[ids, 0] + excess, 0), excess > 0
        self._evidence[ids] = np.column_stack([stretch, np.maximum(stretch, self._evidence[ids, 1])])
        self._votes[ids, found.labels] += confident
        columns = (np.full(len(ids), number), ids, found.centres, found.labels, found.radii, found.angles)
        numbers = np.column_stack([*columns, found.confidence, links.contrasts, found.intensities, found.errors])
        self._spool.write(numbers[confident].tobytes())
        return np.asarray(confident)

    @property
    def _kept(self) -> Array:
        lengths = self._votes.sum(axis=1)
        well_tracked = lengths[lengths >= SHORT].sum() > 0.8 * lengths.sum()
        return np.asarray(self._evidence[:, 1] >= _MIN_TRACK_EVIDENCE if self._prunes and well_tracked else lengths > 0)

    @property
    def lengths(self) -> Array:
        """The number of rows of each track."""
        return np.asarray(self._votes.sum(axis=1)[self._kept])

    @property
    def left_out(self) -> int:
        return int(self._votes.sum() - self.lengths.sum())

    def chunks(self) -> Iterator[Array]:
        """(rows, columns) in order, with the tracks numbered from 0."""
        kept = self._kept
        ids = kept.cumsum() - 1
        self._spool.seek(0)
        while chunk := self._spool.read(_CHUNK * _NUMBERS * 8):
            numbers = np.frombuffer(chunk).reshape(-1, _NUMBERS)
            numbers = numbers[kept[numbers[:, ID].astype(int)]]
            numbers[:, ID] = ids[numbers[:, ID].astype(int)]
            yield numbers

    def frames(self, numbers: Iterator[int]) -> Iterator[Array]:
        """The rows of each of these frames, which are in order."""
        chunks, waiting = self.chunks(), np.zeros((0, _NUMBERS))
        for number in numbers:
            while not (waiting[-1:, FRAME] > number).any() and (more := next(chunks, None)) is not None:
                waiting = np.concatenate([waiting, more])
            rows, waiting = np.split(waiting, [np.searchsorted(waiting[:, FRAME], number, "right")])
            yield rows

    def lines(
        self, classes: Sequence[str], video: Video, pixel_size_um: float | None, fps: float | None
    ) -> Iterator[str]:
        """The CSV text, in pieces. `fps` is the rate of the column `frame`."""
        cells = np.array([_cell(as_text(name)) for name in classes], object)
        units = (["x_um", "y_um"] if pixel_size_um else []) + (["time_s"] if fps else [])
        yield ",".join([*COLUMNS, *COLUMNS_ADDED, *units]) + "\r\n"
        line = "%d,%d,%.3f,%.3f,%s,%.2f,%s,%.3f,%s,%.5g,%.3g,%s" + ",%.9g" * len(units) + "\r\n"
        settled = self._votes.argmax(axis=1)[self._kept]
        for chunk in self.chunks():
            chunk[:, X : Y + 1] += video.origin_px
            numbers = chunk.T
            columns: list[Any] = numbers.tolist()
            columns[LABEL] = cells[numbers[LABEL].astype(int)]
            columns[ANGLE] = [f"{angle:.4f}" if angle == angle else "" for angle in columns[ANGLE]]
            columns[CONTRAST] = np.where(numbers[CONTRAST] > 0, "bright", "dark").tolist()
            columns.append(cells[settled[numbers[ID].astype(int)]])
            columns += (
                (numbers[X : Y + 1].round(3) * pixel_size_um / [[1], [video.pixel_aspect]]).tolist()
                if pixel_size_um
                else []
            )
            columns += [(numbers[FRAME] / fps).tolist()] if fps else []
            yield "".join(map(line.__mod__, zip(*columns, strict=True)))


def _cell(text: str) -> str:
    csv.writer(out := io.StringIO()).writerow([text])
    return out.getvalue().removesuffix("\r\n")
