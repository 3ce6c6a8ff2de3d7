"""Keep up with a fast camera: refit known particles at their last positions, and search one tile per frame.

An uncertain particle is verified and reviewed as in a search. If one is lost, a window around it is searched at once,
or the whole frame if that is quicker.
"""

import math
from typing import NamedTuple

import numpy as np

from rtcontrol.analyses.particles import rays, refine, rows
from rtcontrol.analyses.particles.detector import Detections, Detector
from rtcontrol.analyses.particles.measure import follow
from rtcontrol.analyses.particles.neighbours import cell_list, count_within, within
from rtcontrol.analyses.particles.normalise import CELL_PX, Levels, local_levels, repair_around
from rtcontrol.analyses.particles.search import Search
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.physics import profiles as p
from rtcontrol.physics.compiled import compiled

_FOUND_WITHIN_S = 0.09  # the longest time for a sweep through all tiles, plus one frame
# The cost of a search on a typical core. It is not measured, so that a recording reruns the same on any machine.
_SEARCH_PX_S, _SEARCH_OVERHEAD_PX, _SHARE_OF_A_FRAME = 60e6, 30_000, 0.4
_ALWAYS_FROM_FPS, _MIN_TILES = 80, 3
_GRID_PX = CELL_PX  # windows keep to the network's coarsest grid, so it sees what it would in the whole frame
_LOGIT_MARGIN = 2.0  # logits below the threshold, down to which a candidate is kept for the next frame
_CLEAR_LOGIT, _CLEAR_SIGNIFICANCE = 3.0, 13.0  # above both, a particle is only refitted
_TOUCHING_PX, _MAX_CHI2 = 56.0, 2.5
_MAX_MISSED_FRAMES = 3  # frames in which a lost particle is looked for


class _Region(NamedTuple):
    """Arrays of x and y. The window at `start` is searched, and the particles from `low` to `high` are kept."""

    start: Array
    size: Array
    low: Array
    high: Array


def follower_for(detector: Detector, shape: tuple[int, int], fps: float) -> "Follower | None":
    """None if the camera is slow, or if the model cannot verify a known particle."""
    layout, search = detector.spec, detector.search
    if not isinstance(search, Search):
        return None
    can_verify = layout.verified or (layout.refine and all(each.profile for each in layout.classes))
    if (
        not can_verify
        or detector.scales_for(shape) not in (None, (1.0,))
        or int(_FOUND_WITHIN_S * fps) - 1 < _MIN_TILES
    ):
        return None
    follower = Follower(detector, search, shape, fps)
    return follower if fps >= _ALWAYS_FROM_FPS or len(follower.tiles) > 1 else None


class Follower:
    """A replacement for `Detector` in the live loop, at a scale of 1."""

    remembers = StoredState(
        2, known="_known", missed="_missed", maps="_maps", next_tile="_next_tile", sweep_due="_sweep_due"
    )

    def __init__(self, detector: Detector, search: Search, shape: tuple[int, int], fps: float) -> None:
        self._detector, self._search, self._size = detector, search, np.array(shape[::-1])
        self._margin = _GRID_PX * math.ceil(1.4 * max(each.radius_px[1] for each in detector.spec.classes) / _GRID_PX)
        self._window = np.minimum(2 * self._margin + 2 * _GRID_PX, self._size)
        self._whole = _Region(np.zeros(2, int), self._size, np.full(2, -np.inf), np.full(2, np.inf))
        self._cycle = int(_FOUND_WITHIN_S * fps) - 1
        self.tiles = self._tiling(_SHARE_OF_A_FRAME * _SEARCH_PX_S / fps)
        self._max_windows = self._size.prod() // (self._window.prod() + _SEARCH_OVERHEAD_PX) * 2 // 3
        self._image = np.zeros(shape, np.float32)  # the frame, repaired only around the particles
        # For each cell: the noise, the background and the texture, from its last search.
        self._maps = np.zeros((5, *(-(-side // CELL_PX) for side in shape)), np.float32)
        self.reset()

    def reset(self) -> None:
        self._known, self._missed = np.zeros((0, rows.COLUMNS)), np.zeros(0, int)
        self._next_tile, self._sweep_due = 0, -math.inf

    def warm_up(self, frame: Array) -> None:
        """Plan the network for every size of window."""
        for region in (self.tiles[0], self._around(self._size / 2, self._size / 2, self._window)):
            self._search_in(frame, region)
        for number in range(3):
            self._missed[:1] = 1  # so that one is uncertain
            self(frame, number)
            self.sweep(frame, number + self._cycle)
        self.reset()

    def __call__(self, frame: Array, number: int) -> Detections:
        """Call `sweep` with the same frame afterwards."""
        min_logit, known = self._detector.min_logit, self._known
        found = None if number > self._sweep_due + self._cycle else self._follow(frame)
        if found is not None and len(lost := known[_is_lost(known, found, max(min_logit, _CLEAR_LOGIT)), :2]):
            found = self._search_near(frame, lost, found) if len(lost) <= self._max_windows else None
        if found is None:
            found = self._search_in(frame, self._whole)
            self._sweep_due = number + self._cycle // len(self.tiles)
        found = rows.joined(found)
        waiting = _is_lost(known, found, min_logit) & (self._missed < _MAX_MISSED_FRAMES)
        self._known = np.concatenate([found, known[waiting]])
        self._missed = np.concatenate([np.zeros(len(found), int), self._missed[waiting] + 1])
        return self._detector.describe(found[found[:, rows.LOGIT] > min_logit], frame.shape)

    def sweep(self, frame: Array, number: int) -> None:
        """Search the next tile if it is due. New particles are reported with the next frame."""
        if number < self._sweep_due:
            return
        tile, known = self.tiles[self._next_tile], self._known
        found = self._search_in(frame, tile)
        kept = ~_has_successor(known, found)
        unconfirmed = kept & _inside(known, tile)
        if self._detector.spec.verified:
            known[unconfirmed, rows.LOGIT] = np.minimum(known[unconfirmed, rows.LOGIT], _CLEAR_LOGIT)
        else:  # only a search can tell that something is no longer a particle
            kept &= ~unconfirmed
        self._known = np.concatenate([known[kept], found])
        self._missed = np.concatenate([self._missed[kept], np.zeros(len(found), int)])
        self._next_tile = (self._next_tile + 1) % len(self.tiles)
        self._sweep_due = number + self._cycle // len(self.tiles)

    def _tiling(self, max_px: float) -> list[_Region]:
        """The fewest tiles of at most `max_px` pixels, or else the smallest tiles that fit in one cycle."""
        grids = np.array([(a, b) for a in range(1, 33) for b in range(1, 33) if a * b <= self._cycle])
        cores = _GRID_PX * np.ceil(self._size / grids / _GRID_PX).astype(int)
        sizes = np.minimum(cores + self._margin * np.minimum(grids - 1, 2) + self._size % _GRID_PX, self._size)
        areas = sizes.prod(axis=1)
        best = np.lexsort((areas, grids.prod(axis=1), np.maximum(areas, max_px)))[0]
        corners = cores[best] * np.indices(grids[best]).reshape(2, -1).T
        return [self._around(low - 0.5, low + cores[best] - 0.5, sizes[best]) for low in corners]

    def _around(self, low: Array, high: Array, size: Array) -> _Region:
        """A region at the frame's edge also keeps the particles beyond the edge."""
        start = np.clip(_GRID_PX * np.rint((low + high - size) / 2 / _GRID_PX).astype(int), 0, self._size - size)
        return _Region(start, size, np.where(low < 0, -np.inf, low), np.where(high >= self._size - 1, np.inf, high))

    def _follow(self, frame: Array) -> Array:
        """The known particles' rows in this frame."""
        known, search = self._known.copy(), self._search
        shapes, levels = rows.shapes_of(known), Levels(self._image, self._maps[0], *[self._maps[1]] * 3)
        significance = known[:, rows.REPORT + refine.SIGNIFICANCE]
        clear = (
            (known[:, rows.LOGIT] > _CLEAR_LOGIT)
            & (self._missed == 0)
            & ~((significance > 0) & (significance < _CLEAR_SIGNIFICANCE))
        )
        around = local_levels(levels.noise, levels.background, shapes)
        self._copy(frame, shapes)
        repair_around(levels.image, shapes, (1.35 * shapes[:, p.RADIUS] + 6), around)
        good = follow(levels.image, around, known, clear, search.layout.verified)
        if good.all() or not search.layout.verified:
            return np.asarray(known[good])
        repair_around(levels.image, shapes, rays.reach_px(shapes[:, p.RADIUS]) * ~good, around)
        rechecked = search.verified(levels, shapes[~good], np.zeros((~good).sum(), bool), quick=True)
        rechecked = rechecked[~_has_successor(rechecked, known[good])]
        # Their neighbours' light matters to their fits.
        near = good & (known[:, rows.REPORT + refine.CHI2] < _MAX_CHI2)
        near &= count_within(rows.shapes_of(known), rows.shapes_of(rechecked), _TOUCHING_PX) > 0
        rechecked = search.measured(levels, np.concatenate([rechecked, known[near]]))[: len(rechecked)]
        min_logit = self._detector.min_logit - _LOGIT_MARGIN
        return search.reviewed(
            levels, self._maps[2:], np.concatenate([rechecked, known[good]]), min_logit, int(good.sum())
        )

    def _copy(self, frame: Array, shapes: Array) -> None:
        """Copy all that may be read around these shapes, so that no earlier frame affects the result."""
        reaches = 6 * shapes[:, p.RADIUS, None] + 48
        boxes = np.hstack([shapes[:, :2] - reaches, shapes[:, :2] + reaches]).clip(0).astype(int).tolist()
        for left, top, right, bottom in boxes if np.square(2 * reaches).sum() < frame.size else [(0, 0, *self._size)]:
            window = self._image[top:bottom, left:right]
            np.copyto(window, frame[top:bottom, left:right], "unsafe")
            if self._detector.negates:
                np.negative(window, out=window)

    def _search_near(self, frame: Array, places: Array, found: Array) -> Array:
        while len(places):
            region = self._around(places[0] - _GRID_PX, places[0] + _GRID_PX, self._window)
            more = self._search_in(frame, region)
            found, places = (
                np.concatenate([found, more[~_has_successor(more, found)]]),
                places[~_inside(places, region)],
            )
        return found

    def _search_in(self, frame: Array, region: _Region) -> Array:
        """The region's particles, in the frame's pixels. Also updates the region's part of the maps."""
        (left, top), (right, bottom) = region.start, region.start + region.size
        window = frame[top:bottom, left:right]
        levels, textures, found = self._search.candidates(
            -window.astype(np.float32) if self._detector.negates else window
        )
        found = self._search.reviewed(levels, textures, found, self._detector.min_logit - _LOGIT_MARGIN)
        found[:, :2] += region.start
        corners = (np.clip([region.low, region.high], region.start, region.start + region.size) + 0.5) / CELL_PX
        (x0, y0), (x1, y1), (x, y) = (
            corners[0].astype(int),
            np.ceil(corners[1] - 0.04).astype(int),
            region.start // CELL_PX,
        )
        maps = np.concatenate([[levels.noise, levels.background], textures])
        self._maps[:, y0:y1, x0:x1] = maps[:, y0 - y : y1 - y, x0 - x : x1 - x]
        return np.asarray(found[_inside(found, region, 2.0)])


def _inside(points: Array, region: _Region, slack_px: float = 0.0) -> Array:
    return np.asarray(((points[:, :2] >= region.low - slack_px) & (points[:, :2] < region.high + slack_px)).all(axis=1))


@compiled
def _is_lost(before: Array, after: Array, min_logit: float) -> Array:
    lost: Array = (before[:, rows.LOGIT] > min_logit) & ~_has_successor(before, after)
    return lost


@compiled
def _has_successor(before: Array, after: Array) -> Array:
    """For each row of `before`: whether one of `after` lies within half its radius, and is about as large."""
    out, cells, near = np.zeros(len(before), np.bool_), cell_list(after), np.empty(len(after), np.int64)
    for n, row in enumerate(before):
        for m in near[: within(after, cells, row[p.X], row[p.Y], 2.5 + 0.5 * row[p.MINOR], near)]:
            out[n] |= 0.5 < after[m, p.RADIUS] / row[p.RADIUS] < 2
    return out
