"""Track every frame of a video, with no ring and no clock."""

import csv
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from rtcontrol.analysis.particles import overlay
from rtcontrol.analysis.particles.analyzer import ParticleSettings
from rtcontrol.analysis.particles.detector import Detections, Detector
from rtcontrol.analysis.particles.linking import Linker, Links
from rtcontrol.interfaces.arrays import Array
from rtcontrol.pipeline.threads import in_order
from rtcontrol.storage.movie_writer import movie_writer
from rtcontrol.storage.outputs import replacing
from rtcontrol.storage.spreadsheets import as_text
from rtcontrol.storage.videos.opening import open_video
from rtcontrol.storage.videos.video import Video

COLUMNS = ("frame", "particle", "x", "y", "class", "radius", "angle", "confidence")


class Tracked(NamedTuple):
    number: int
    frame: Array
    found: Detections
    links: Links


class Totals(NamedTuple):
    frames: int
    detections: int
    tracks: int


@dataclass(frozen=True)
class Tracking:
    """How to track, for any number of videos. `choice` has the keywords of `open_video`."""

    settings: ParticleSettings
    threshold: float | None
    memory: int
    choice: dict[str, str]

    def run(
        self, path: Path, table: Path, film: Path | None, cores: int, update: Callable[..., None] = lambda **_: None
    ) -> str:
        """Returns what to tell the user. `update` takes the keywords of a progress bar."""
        cv2.setNumThreads(1)  # the cores are used by whole frames instead
        video = open_video(path, **self.choice)
        update(total=video.count)
        detector = self.settings.detector(self.threshold)
        linker = Linker(len(detector.classes), self.settings.max_step_px, self.memory)
        totals = track_to_files(video, detector, linker, table, film, cores, lambda: update(advance=1))
        lines = [
            f"Saved {table}: {totals.detections} detections in {totals.tracks} tracks over {totals.frames} frames."
        ]
        step = 1 if video.numbers is None else max(1, np.gcd.reduce(video.numbers))  # the rate of the column `frame`
        said = [
            f"{video.pixel_size_um:.5g} µm a pixel" if video.pixel_size_um else "",
            f"{video.fps * step:.5g} fps" if video.fps else "",
        ]
        if any(said):
            lines.append(f"The file states {' and '.join(filter(None, said))}.")
        lines.append(f"Provider: {detector.model.provider}")
        if not totals.detections and not self.settings.invert:
            lines.append("If the particles are darker than their background, add --invert.")
        return "\n".join(lines)


def track(
    frames: Iterable[Array], detector: Detector, linker: Linker, workers: int = 1, numbers: Array | None = None
) -> Iterator[Tracked]:
    """In order. Several frames are detected at once, since the detector releases the interpreter's lock.

    `numbers` are those of the frames, where some have been left out.
    """
    before = -1
    counted = itertools.count() if numbers is None else map(int, numbers)
    for (frame, found), number in zip(in_order(detector, frames, workers), counted, strict=False):
        yield Tracked(number, frame, found, linker.link(found, number - before))
        before = number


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
    frames = detections = tracks = 0
    class_cells = tuple(map(as_text, detector.classes))
    with ExitStack() as stack:
        writer = csv.writer(
            stack.enter_context(stack.enter_context(replacing(table)).open("w", encoding="utf-8", newline=""))
        )
        writer.writerow(COLUMNS)
        append = stack.enter_context(movie_writer(film, min(video.fps or 25, 60))) if film else None
        levels = overlay.display_range(video.first())
        for tracked in track(video, detector, linker, workers, video.numbers):
            writer.writerows(_rows(tracked, class_cells))
            if append:
                append(_picture(tracked, levels, detector.classes))
            frames, detections = frames + 1, detections + len(tracked.links.ids)
            tracks = max(tracks, int(tracked.links.ids.max(initial=-1)) + 1)
            on_frame()
    return Totals(frames, detections, tracks)


def _rows(tracked: Tracked, classes: tuple[str, ...]) -> Iterator[tuple[object, ...]]:
    number, found = tracked.number, tracked.found
    columns = (tracked.links.ids, found.centres, found.labels, found.radii, found.angles, found.confidence)
    for particle, (x, y), label, radius, angle, confidence in zip(*(each.tolist() for each in columns), strict=True):
        heading = "" if math.isnan(angle) else f"{angle:.4f}"
        yield (number, particle, f"{x:.3f}", f"{y:.3f}", classes[label], f"{radius:.2f}", heading, f"{confidence:.3f}")


def _picture(tracked: Tracked, levels: tuple[float, float], classes: tuple[str, ...]) -> Array:
    _, frame, found, links = tracked
    zoom = max(1, min(6, 1280 // max(frame.shape)))
    picture = overlay.to_picture(frame, levels, zoom)
    overlay.mark(picture, found.labels, found.centres, found.radii, found.angles, zoom)
    if len(links.ids) <= 100:  # more numbers would hide the particles
        for particle, label, centre, radius in zip(links.ids, found.labels, found.centres, found.radii, strict=True):
            overlay.write(picture, str(particle), label, (centre + (0.8 * radius + 2, -0.8 * radius - 2)) * zoom)
    return overlay.with_legend(picture, classes)
