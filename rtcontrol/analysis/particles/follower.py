"""Keep up with a fast camera: fit known particles where they were, and search the rest of the field a tile at a time.

The network still decides what is a particle. It looks again at once wherever a fit is in doubt, and at the whole frame
when that is quicker, so faint or unusual particles cost speed and never accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from rtcontrol.analysis.particles import refine
from rtcontrol.analysis.particles.detector import Detections, Detector, Sightings
from rtcontrol.analysis.particles.normalise import Normalised, copy_around
from rtcontrol.interfaces.arrays import Array
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_FOUND_WITHIN_S = 0.09  # one frame after the sweep has come round
# What a search costs on a usual core. Fixed figures, so that a recording repeats on any machine.
_SEARCH_PX_S, _SEARCH_OVERHEAD_PX, _SHARE_OF_A_FRAME = 90e6, 30_000, 0.6
_ALWAYS_FROM_FPS, _FEWEST_TILES = 80, 3
_GRID_PX = 16  # windows keep to the network's coarsest grid, so it sees what it would in the whole frame
_CLEAR, _STILL_CLEAR = 13.0, 9.0  # significances
_BRIGHTER, _WORSE = 1.6, 1.5  # the factors of peak and misfit by which a particle is no longer the same
_OFF_CENTRE_PX, _OVERLAP_PX = 1.5, 2.0
_PATIENCE = 3  # frames in which a lost particle is looked for

# Columns of a track, after its shape.
_LABEL, _LOGIT, _ERROR, _PEAK, _MISFIT, _IS_CLEAR, _MISSED = range(p.SHAPE_COLUMNS, p.SHAPE_COLUMNS + 7)


class _Region(NamedTuple):
    """Arrays of x and y. The search of the window from `start` decides on the particles from `low` to `high`."""

    start: Array
    size: Array
    low: Array
    high: Array


def follower_for(detector: Detector, shape: tuple[int, int], fps: float) -> "Follower | None":
    """None where it would gain nothing: with a slow camera, or a model whose particles cannot be fitted."""
    if not detector.fits_every_class or int(_FOUND_WITHIN_S * fps) - 1 < _FEWEST_TILES:
        return None
    follower = Follower(detector, shape, fps)
    return follower if fps >= _ALWAYS_FROM_FPS or len(follower.tiles) > 1 else None


class Follower:
    remembers = ("_tracks", "_background", "_noises", "_next_tile", "_due")

    def __init__(self, detector: Detector, shape: tuple[int, int], fps: float) -> None:
        self._detector, self._size, binning = detector, np.array(shape[::-1]), detector.spec.binning
        self._margin = _GRID_PX * math.ceil(1.4 * max(each.radius_px[1] for each in detector.spec.classes) / _GRID_PX)
        self._window = np.minimum(2 * self._margin + 2 * _GRID_PX, self._size)
        self._whole = _Region(np.zeros(2, int), self._size, np.full(2, -np.inf), np.full(2, np.inf))
        self._cycle = int(_FOUND_WITHIN_S * fps) - 1
        self.tiles = self._tiling(_SHARE_OF_A_FRAME * _SEARCH_PX_S / fps)
        self._most_windows = self._size.prod() // (self._window.prod() + _SEARCH_OVERHEAD_PX) * 2 // 3
        self._canvas = np.zeros(shape, np.float32)  # holds the pixels around the particles, and no others
        self._background = np.zeros((shape[0] // binning, shape[1] // binning), np.float32)
        self._noises = np.zeros(len(self.tiles))
        self.forget()

    def forget(self) -> None:
        self._tracks, self._next_tile, self._due = np.zeros((0, _MISSED + 1)), 0, -math.inf

    def warm_up(self, frame: Array) -> None:
        """Plan the network for every size of window."""
        for region in (self._whole, self.tiles[0], self._around(self._size / 2, self._size / 2, self._window)):
            self._search(frame, region)
        self._fit(frame, np.ones(len(self._tracks), bool))
        self.forget()

    def __call__(self, frame: Array, number: int) -> Detections:
        """Call `sweep` with the same frame afterwards."""
        clear = (self._tracks[:, _IS_CLEAR] > 0) & (self._tracks[:, _MISSED] == 0)
        doubted = np.flatnonzero(~clear)
        neglected = number > self._due + self._cycle
        if not neglected and len(doubted) <= self._most_windows and clear.any():
            doubted = np.flatnonzero(~self._fit(frame, clear))
        if neglected or len(doubted) > self._most_windows:
            self._survey(frame, self._whole)
            self._due = number + self._cycle // len(self.tiles)
        elif len(doubted):
            self._look_again(frame, self._tracks[doubted, :2])
        rows = self._tracks[self._tracks[:, _MISSED] == 0]
        shapes, labels = rows[:, : p.SHAPE_COLUMNS], rows[:, _LABEL].astype(int)
        return self._detector.describe(shapes, labels, rows[:, _LOGIT], rows[:, _ERROR], frame.shape)

    def sweep(self, frame: Array, number: int) -> None:
        """Search the next tile if it is due. What it finds shows in the next frame."""
        if number >= self._due:
            self._survey(frame, self.tiles[self._next_tile])
            self._next_tile = (self._next_tile + 1) % len(self.tiles)
            self._due = number + self._cycle // len(self.tiles)

    def _tiling(self, most_px: float) -> list[_Region]:
        """The fewest tiles that each take a part of a frame's time; or the smallest that a cycle has frames for."""
        grids = np.array([(a, b) for a in range(1, 33) for b in range(1, 33) if a * b <= self._cycle])
        cores = _GRID_PX * np.ceil(self._size / grids / _GRID_PX).astype(int)
        sizes = np.minimum(cores + self._margin * np.minimum(grids - 1, 2) + self._size % _GRID_PX, self._size)
        areas = sizes.prod(axis=1)
        best = np.lexsort((areas, grids.prod(axis=1), np.maximum(areas, most_px)))[0]
        corners = cores[best] * np.indices(grids[best]).reshape(2, -1).T
        return [self._around(low - 0.5, low + cores[best] - 0.5, sizes[best]) for low in corners]

    def _around(self, low: Array, high: Array, size: Array) -> _Region:
        """At the frame's edge, a region decides on all that lies beyond it too."""
        start = np.clip(_GRID_PX * np.rint((low + high - size) / 2 / _GRID_PX).astype(int), 0, self._size - size)
        return _Region(start, size, np.where(low < 0, -np.inf, low), np.where(high >= self._size - 1, np.inf, high))

    def _fit(self, frame: Array, chosen: Array) -> Array:
        """Move the `chosen` tracks to their fits. Returns which tracks are beyond doubt."""
        tracks, detector = self._tracks, self._detector
        shapes = tracks[:, : p.SHAPE_COLUMNS].astype(np.float32)
        kinds = np.where(tracks[:, _MISSED] == 0, detector.kinds[tracks[:, _LABEL].astype(int)], -1)
        noise = float(self._noises.sum()) / len(self._noises)
        view = Normalised(self._canvas, self._canvas, noise, self._background, detector.spec.binning)
        copy_around(frame, refine.windows(kinds, shapes), detector.invert, view)
        report = refine.refine(view, kinds, shapes)
        moved = np.abs(shapes[:, :2] - tracks[:, :2]).max(axis=1) > _OFF_CENTRE_PX
        if moved.any():  # a window that lay to one side missed some of the light
            again = (kinds >= 0) & (report[:, refine.PEAK] > 0) & (moved | (report[:, refine.NEIGHBOURS] > 0))
            copy_around(frame, refine.windows(np.where(again, kinds, -1), shapes), detector.invert, view)
            report[again] = refine.refine(view, np.where(again, kinds, -1), shapes)[again]
        return _accept(tracks, chosen, shapes, report, frame.shape[1], frame.shape[0])

    def _look_again(self, frame: Array, places: Array) -> None:
        while len(places):
            region = self._around(places[0] - _GRID_PX, places[0] + _GRID_PX, self._window)
            self._search(frame, region)
            places = places[~((places >= region.low) & (places < region.high)).all(axis=1)]

    def _survey(self, frame: Array, region: _Region) -> None:
        """Search, and keep the background and the noise for the fits."""
        seen = self._search(frame, region)
        left, top = region.start // seen.binning
        self._background[top : top + len(seen.background), left : left + seen.background.shape[1]] = seen.background
        self._noises[slice(None) if region is self._whole else self._next_tile] = seen.noise

    def _search(self, frame: Array, region: _Region) -> Normalised:
        (left, top), (right, bottom) = region.start, region.start + region.size
        found = self._detector.search(frame[top:bottom, left:right])
        rows = _as_tracks(found)
        rows[:, :2] += region.start
        self._tracks = _merged(self._tracks, rows, region.low, region.high)
        return found.frame


def _as_tracks(found: Sightings) -> Array:
    peaks, misfits = found.report[:, refine.PEAK], found.report[:, refine.MISFIT]
    clear = (peaks > 0) & (found.report[:, refine.SIGNIFICANCE] > _CLEAR) & np.isfinite(misfits)
    return np.column_stack([found.shapes, found.labels, found.logits, found.errors, peaks, misfits, clear, 0 * clear])


@compiled
def _accept(tracks: Array, chosen: Array, shapes: Array, report: Array, width: int, height: int) -> Array:
    good = np.zeros(len(tracks), np.bool_)
    for n in range(len(tracks)):
        track, fit = tracks[n], report[n]
        good[n] = (
            chosen[n]
            and track[_PEAK] / _BRIGHTER < fit[refine.PEAK] < track[_PEAK] * _BRIGHTER
            and fit[refine.MISFIT] < _WORSE * max(1.0, track[_MISFIT])
            and fit[refine.SIGNIFICANCE] > _STILL_CLEAR
            and 0 < shapes[n, p.X] < width - 1
            and 0 < shapes[n, p.Y] < height - 1
        )
        if good[n]:  # the peak and the misfit stay those that the network vouched for
            for column in range(p.SHAPE_COLUMNS):
                track[column] = shapes[n, column]
            track[_ERROR] = fit[refine.ERROR]
    return good


@compiled
def _merged(tracks: Array, found: Array, low: Array, high: Array) -> Array:
    """What was found between `low` and `high` replaces the tracks there. Any without a successor is missed."""
    out, count = np.empty((len(tracks) + len(found), tracks.shape[1]), np.float64), 0
    replaced = np.zeros(len(tracks), np.bool_)
    for row in found:
        # A little beyond the border too, so that a particle on it belongs to at least one side.
        if not _within(row, low, high, _OVERLAP_PX):
            continue
        nearest, least = -1, (10 + 2 * row[p.RADIUS]) ** 2
        for n in range(len(tracks)):
            squared = (tracks[n, p.X] - row[p.X]) ** 2 + (tracks[n, p.Y] - row[p.Y]) ** 2
            same_place = squared < max(3.0, 0.5 * row[p.MINOR]) ** 2
            if squared < least and (same_place or _within(tracks[n], low, high, 0.0)):
                nearest, least = n, squared
        if nearest >= 0:
            replaced[nearest] = True
        for column in range(len(row)):
            out[count, column] = row[column]
        count += 1
    for n in range(len(tracks)):
        missed = tracks[n, _MISSED] + _within(tracks[n], low, high, 0.0)
        if not replaced[n] and missed <= _PATIENCE:
            for column in range(tracks.shape[1]):
                out[count, column] = tracks[n, column]
            out[count, _MISSED] = missed
            count += 1
    return out[:count]


@compiled
def _within(row: Array, low: Array, high: Array, slack: float) -> bool:
    return bool(low[0] - slack <= row[p.X] < high[0] + slack and low[1] - slack <= row[p.Y] < high[1] + slack)
