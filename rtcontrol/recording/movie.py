"""A film of a recording for a talk, drawn from the recorded results."""

import bisect
import contextlib
import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rtcontrol.interfaces import molecule_table, particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.recording.drawing import LASER, WHITE, Canvas, Colour
from rtcontrol.recording.reader import Recording
from rtcontrol.storage.display import class_colour, display_range
from rtcontrol.storage.movie_writer import movie_writer
from rtcontrol.storage.recording.folder import RecordingFolder

FPS = 30
_TRAIL_S = 2.0  # of the film
_MAX_HELD_S = 0.21  # of the film; if frames were stored less often, the marks move on over the last one
_MAX_FILM_S = 3 * 3600
_MAX_SKIPPED = 8  # frames; for a longer jump, opening the file again is faster than reading on


@dataclass(frozen=True)
class MovieJob:
    speed: float = 1.0
    start_s: float = 0.0
    stop_s: float | None = None
    trail_s: float | None = None
    height_px: int = 1080

    def __call__(
        self, source: Path, outputs: Sequence[Path], cores: int, update: Callable[..., None] = lambda **_: None
    ) -> str:
        recording, (film,) = Recording(source), outputs
        moments = self._moments(recording.folder)
        update(total=len(moments.rows))
        with movie_writer(film, FPS) as append, contextlib.closing(self._pictures(recording, moments)) as pictures:
            for picture in pictures:
                append(picture)
                update(advance=1)
        return f"Saved {film}: {len(moments.rows) / FPS:.1f} s, {_speed_text(self.speed) or 'in real time'}."

    def _moments(self, folder: RecordingFolder) -> "Moments":
        if not len(folder.frames):
            raise InputError(f"{folder.path} ended before its first frame.")
        times_s = _times_s(folder)
        if not self.start_s < (stop_s := min(self.stop_s or math.inf, length_s := times_s[-1] + 1 / folder.fps)):
            raise InputError(f"--start-s must be before --stop-s, and {folder.path} ends at {length_s:.2f} s.")
        if (film_s := (stop_s - self.start_s) / self.speed) > _MAX_FILM_S:
            raise InputError(f"The film would last {film_s / 3600:.3g} hours. Raise --speed, or give --stop-s.")
        clock_s = self.start_s + np.arange(max(1, round(film_s * FPS))) * self.speed / FPS
        rows = np.maximum(np.searchsorted(times_s, clock_s + 1e-9, "right") - 1, 0)
        stored = np.flatnonzero(folder.frames["file"] >= 0)
        images = np.searchsorted(stored, rows, "right") - 1
        if len(stored) > 1 and np.median(np.diff(times_s[stored])) <= (held_s := _MAX_HELD_S * self.speed):
            is_recent = (images >= 0) & (times_s[rows] - times_s[stored[images]] <= 1.5 * held_s)
            rows = np.where(is_recent, stored[images], rows)  # so that the marks lie on the particles in the image
        ages_s = np.where(images >= 0, times_s[rows] - times_s[stored[images]], 0) if len(stored) else 0 * clock_s
        return Moments(clock_s, rows, images, ages_s)

    def _pictures(self, recording: Recording, moments: "Moments") -> Generator[Array, None, None]:
        folder, sensor = recording.folder, recording.sensor
        frames, laser = folder.frames[moments.rows], _Laser(folder)
        host_s = frames["exposed_ns"] / 1e9
        particles = _Particles(folder, _TRAIL_S * self.speed if self.trail_s is None else self.trail_s)
        canvas = Canvas(sensor, self.height_px, _display_range(folder, moments.images))
        legend = [(name, colour) for name, colour in particles.colours.items()]
        legend += [("localisation", class_colour(0))] * (molecule_table.NAME in folder.results)
        legend += [("target", WHITE)] * any(len(pattern) for pattern in recording.patterns_at(host_s))
        legend += [("laser", LASER)] * bool(len(folder.spots))
        shown = zip(_images(folder, moments.images), recording.patterns_at(host_s), strict=True)
        for n, (image, pattern) in enumerate(shown):
            canvas.start(image)
            particles.draw(canvas, int(frames["frame"][n]), moments.clock_s[n])
            if len(molecules := _rows_at(folder, molecule_table.NAME, int(frames["frame"][n]))):
                canvas.circles(
                    molecules["position_um"], np.full(len(molecules), 3 * sensor.pixel_size_um), class_colour(0)
                )
            canvas.crosses(pattern.targets(host_s[n]), WHITE)
            canvas.dots(laser.spots_um(host_s[n]), LASER)
            notes = [_speed_text(self.speed), f"image {age_s:.1f} s old" if (age_s := moments.ages_s[n]) else ""]
            clock = _clock_text(moments.clock_s[n], self.speed)
            if "fps" in sensor.assumed:
                clock = f"frame {frames['frame'][n] - folder.first}"
            yield canvas.finish(clock, list(filter(None, notes)), legend)


class Moments(NamedTuple):
    """What each picture of the film shows."""

    clock_s: Array
    rows: Array  # of the table `frames`
    images: Array  # of the table `stored`, or −1 for none
    ages_s: Array  # of that image, if the marks are newer


class _Particles:
    """Draws each particle in its class's colour, with the path that it took."""

    def __init__(self, folder: RecordingFolder, trail_s: float) -> None:
        self._folder, self._trail_s = folder, trail_s
        self._trails = defaultdict[int, deque[tuple[float, ...]]](deque)  # time, x and y
        self._classes: dict[int, str] = {}
        rows = folder.results.get(particle_table.NAME)
        names = () if rows is None else np.unique(rows["class"][:: 1 + len(rows) // 100_000]).tolist()
        self.colours: dict[str, Colour] = {name: class_colour(label) for label, name in enumerate(names)}

    def draw(self, canvas: Canvas, frame: int, time_s: float) -> None:
        rows = _rows_at(self._folder, particle_table.NAME, frame)
        for row in rows:
            self._trails[row["id"]].append((time_s, *row["position_um"]))
            self._classes[row["id"]] = row["class"]
        for particle, trail in list(self._trails.items()):
            while trail and trail[0][0] < time_s - self._trail_s:
                trail.popleft()
            if trail:
                canvas.trail(np.array(trail)[:, 1:], self.colours.get(self._classes[particle], WHITE))
            else:
                del self._trails[particle], self._classes[particle]
        for name in np.unique(rows["class"]) if len(rows) else ():
            own = rows[rows["class"] == name]
            canvas.circles(own["position_um"], own["radius_um"], self.colours.get(name, WHITE))


class _Laser:
    """The light that was really sent. A command lasts until the next one, or until its lease ends."""

    def __init__(self, folder: RecordingFolder) -> None:
        self._steps, self._spots = folder.steps, folder.spots
        self._commands = np.flatnonzero(~np.isnan(folder.steps["shines_s"]))

    def spots_um(self, host_s: float) -> Array:
        step = bisect.bisect_right(self._steps["time_s"], host_s) - 1
        command = np.searchsorted(self._commands, step, "right") - 1
        if command < 0 or host_s > self._steps["lease_until_s"][step]:
            return np.zeros((0, 2))
        spots = _rows_with(self._spots, "step", self._commands[command])
        return np.asarray(spots["position_um"][spots["power_mw"] > 0])


def _times_s(folder: RecordingFolder) -> Array:
    """The time of each row of `frames`. A replay has the times at which it was filmed."""
    if period_s := folder.sensor.filmed_period_s:
        return np.asarray((folder.frames["frame"] - folder.first) * period_s)
    return np.asarray(folder.frames["exposed_ns"] / 1e9 - folder.origin_s)


def _rows_at(folder: RecordingFolder, name: str, frame: int) -> Array:
    """A result's rows for the newest analysed frame up to `frame`."""
    analysed = bisect.bisect_right(folder.analyses["frame"], frame) - 1
    if analysed < 0 or name not in folder.results:
        return np.zeros(0)
    return _rows_with(folder.results[name], "frame", folder.analyses["frame"][analysed])


def _rows_with(table: Array, column: str, value: int) -> Array:
    """The column is sorted. NumPy's search would copy all of it from the disk."""
    return table[bisect.bisect_left(table[column], value) : bisect.bisect_right(table[column], value)]


def _images(folder: RecordingFolder, indices: Array) -> Iterator[Array | None]:
    image, at, frames = None, -1, folder.pixels()
    try:
        for index in indices.tolist():
            if index > at + _MAX_SKIPPED:
                frames.close()
                at, frames = index - 1, folder.pixels(index)
            while at < index:
                at, image = at + 1, next(frames)
            yield image
    finally:
        frames.close()


def _display_range(folder: RecordingFolder, indices: Array) -> tuple[float, float]:
    """One range for the whole film, from a few of its frames."""
    sampled = indices[np.linspace(0, len(indices) - 1, 5).astype(int)]
    ranges = [display_range(image) for image in _images(folder, sampled) if image is not None] or [(0.0, 1.0)]
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _speed_text(speed: float) -> str:
    return "" if speed == 1 else f"{speed:.3g}× faster" if speed > 1 else f"{1 / speed:.3g}× slower"


def _clock_text(time_s: float, speed: float) -> str:
    """The last digit changes about ten times in a second of the film."""
    decimals = max(0, math.ceil(1 - math.log10(speed)))
    minutes, seconds = divmod(round(time_s, decimals), 60)
    if not minutes:
        return f"{seconds:.{decimals}f} s"
    return f"{minutes:.0f} min {seconds:0{2 + bool(decimals) + decimals}.{decimals}f} s"
