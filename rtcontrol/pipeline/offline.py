"""Track every frame of a video, with no ring and no clock."""

import csv
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rtcontrol.analysis.particles import overlay
from rtcontrol.analysis.particles.detector import Detections, Detector
from rtcontrol.analysis.particles.linking import Linker, Links
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.frames import Video
from rtcontrol.storage.movie_writer import movie_writer
from rtcontrol.storage.outputs import replacing

COLUMNS = ("frame", "particle", "x", "y", "class", "radius", "angle", "confidence")


class Tracked(NamedTuple):
    frame: Array
    found: Detections
    links: Links


class Totals(NamedTuple):
    frames: int
    detections: int
    tracks: int


def track(frames: Iterable[Array], detector: Detector, linker: Linker, workers: int = 1) -> Iterator[Tracked]:
    """In order. Several frames are detected at once, since the detector releases the interpreter's lock."""
    waiting: deque[tuple[Array, Future[Detections]]] = deque()

    def finish() -> Tracked:
        frame, future = waiting.popleft()
        return Tracked(frame, future.result(), linker.link(future.result()))

    with ThreadPoolExecutor(workers) as pool:
        for frame in frames:
            waiting.append((frame, pool.submit(detector, frame)))
            if len(waiting) > workers:
                yield finish()
        while waiting:
            yield finish()


def track_to_files(
    video: Video,
    detector: Detector,
    linker: Linker,
    table: Path,
    film: Path | None,
    workers: int,
    on_frame: Callable[[], None],
) -> Totals:
    """Write the CSV table and, if `film` is given, the video with its detections drawn on."""
    for output in (table, film):
        if output is not None and output.resolve() == video.path.resolve():
            raise InputError(f"{output} is the video itself. Choose another name for the output.")
    if film is not None and film.resolve() == table.resolve():
        raise InputError(f"{film} is named for both the table and the overlay.")
    frames = detections = tracks = 0
    with ExitStack() as stack:
        writer = csv.writer(
            stack.enter_context(stack.enter_context(replacing(table)).open("w", encoding="utf-8", newline=""))
        )
        writer.writerow(COLUMNS)
        append = stack.enter_context(movie_writer(film, min(video.fps or 25, 60))) if film else None
        levels = overlay.display_range(video.first())
        for tracked in track(video, detector, linker, workers):
            writer.writerows(_rows(frames, tracked, detector.classes))
            if append:
                append(_picture(tracked, levels, detector.classes))
            frames, detections = frames + 1, detections + len(tracked.links.ids)
            tracks = max(tracks, int(tracked.links.ids.max(initial=-1)) + 1)
            on_frame()
    return Totals(frames, detections, tracks)


def _rows(number: int, tracked: Tracked, classes: tuple[str, ...]) -> Iterator[tuple[object, ...]]:
    found = tracked.found
    columns = (tracked.links.ids, found.centres, found.labels, found.radii, found.angles, found.confidence)
    for particle, (x, y), label, radius, angle, confidence in zip(*(each.tolist() for each in columns), strict=True):
        heading = "" if math.isnan(angle) else f"{angle:.4f}"
        yield (number, particle, f"{x:.3f}", f"{y:.3f}", classes[label], f"{radius:.2f}", heading, f"{confidence:.3f}")


def _picture(tracked: Tracked, levels: tuple[float, float], classes: tuple[str, ...]) -> Array:
    frame, found, links = tracked
    zoom = max(1, min(6, 1280 // max(frame.shape)))
    picture = overlay.to_picture(frame, levels, zoom)
    overlay.mark(picture, found.labels, found.centres, found.radii, found.angles, zoom)
    if len(links.ids) <= 100:  # more numbers would hide the particles
        for particle, label, centre, radius in zip(links.ids, found.labels, found.centres, found.radii, strict=True):
            overlay.write(picture, str(particle), label, (centre + (0.8 * radius + 2, -0.8 * radius - 2)) * zoom)
    return overlay.with_legend(picture, classes)
