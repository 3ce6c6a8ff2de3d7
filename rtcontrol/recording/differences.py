"""Compare a rerun with its recording."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Result
from rtcontrol.recording.rerun import Commanded, Detected

SAME_WITHIN_PX, SAME_WITHIN_MW = 0.01, 1e-4
# A fit that starts from the previous frame ends slightly elsewhere if that frame was not stored.
_THINNED_WITHIN_PX = 0.2
_PAIRED_WITHIN_PX, _ROUNDING = 3.0, 1e-4
COLUMNS = ("frame", "what", "then", "now", "unpaired", "largest_shift_um", "largest_change_mw")

Row = tuple[int, str, int, int, int, float, float]


@dataclass
class DifferenceStats:
    compared: int = 0
    differing: int = 0
    first_frame: int | None = None
    then: int = 0
    now: int = 0
    paired: int = 0
    changed: int = 0  # pairs that differ in class, radius or angle
    squares_um2: float = 0.0
    largest_mw: float = 0.0

    def add(self, frame: int, then: int, now: int, shifts_um: Array, differs: bool) -> None:
        self.compared, self.differing = self.compared + 1, self.differing + differs
        self.then, self.now, self.paired = self.then + then, self.now + now, self.paired + len(shifts_um)
        self.squares_um2 += float(np.square(shifts_um).sum())
        if differs and self.first_frame is None:
            self.first_frame = frame

    def describe(self, steps: str, things: str) -> str:
        if not self.differing:
            count = f" ({self.then} {things})" if self.then else ""
            return f"the same in all {self.compared} {steps}{count}" if self.compared else f"no {steps} to compare"
        moved = f", {1000 * (self.squares_um2 / self.paired) ** 0.5:.1f} nm RMS apart" if self.paired else ""
        power = f", powers differ by up to {self.largest_mw:.3g} mW" if self.largest_mw else ""
        power += f", {self.changed} with another class, radius or angle" if self.changed else ""
        found = f". {self.then} {things} then and {self.now} now; {self.paired} pair up"
        counts = found if self.then + self.now else ""
        differ = f"{self.differing} of {self.compared} {steps} differ, first at frame {self.first_frame}"
        return f"{differ}{counts}{moved}{power}"


@dataclass
class Differences:
    pixel_size_um: float
    whole: bool  # every frame was stored
    follows: bool  # the analyzer starts its fits from the previous frame
    detections: DifferenceStats = field(default_factory=DifferenceStats)
    commands: DifferenceStats = field(default_factory=DifferenceStats)

    def add(self, pair: Detected | Commanded) -> Row | None:
        """Returns the row of `COLUMNS`, if the two differ."""
        within_um: Array | float = SAME_WITHIN_PX * self.pixel_size_um
        if isinstance(pair, Detected):
            stats, what, change_mw = self.detections, "detections", 0.0
            then, now = _table_with_positions(pair.then), _table_with_positions(pair.now)
            old, new, shifts = _pairs(then["position_um"], now["position_um"], _PAIRED_WITHIN_PX * self.pixel_size_um)
            counts, differs = (len(then), len(now)), not _others_agree(pair.then, pair.now)
            if self.whole:
                changed = _count_changed_shapes(then[old], now[new], SAME_WITHIN_PX * self.pixel_size_um)
                stats.changed, differs = stats.changed + changed, differs or changed > 0
            elif self.follows and "error_um" in (then.dtype.names or ()):
                within_um = _THINNED_WITHIN_PX * self.pixel_size_um + then["error_um"][old]
        else:
            stats, what = self.commands, "commands"
            (then_um, then_mw), (now_um, now_mw) = (
                (spots.positions_um[spots.power_mw > 0], spots.power_mw[spots.power_mw > 0]) for spots in pair[1:]
            )
            old, new, shifts = _pairs(then_um, now_um, np.inf)
            change_mw = float(np.abs(then_mw[old] - now_mw[new]).max(initial=0))
            stats.largest_mw = max(stats.largest_mw, change_mw)
            counts, differs = (len(then_mw), len(now_mw)), change_mw > SAME_WITHIN_MW
        unpaired, largest_um = sum(counts) - 2 * len(shifts), float(shifts.max(initial=0))
        differs = differs or unpaired > 0 or bool((shifts > within_um).any())
        stats.add(pair.frame, *counts, shifts, differs)
        return (pair.frame, what, *counts, unpaired, largest_um, change_mw) if differs else None


def _table_with_positions(result: Result | None) -> Array:
    """The first table with positions."""
    tables = (each for each in (result.tables if result else {}).values() if "position_um" in (each.dtype.names or ()))
    return next(tables, np.zeros(0, particle_table.columns(["ring"])))


def _count_changed_shapes(then: Array, now: Array, within_um: float) -> int:
    if not all("angle_rad" in (each.dtype.names or ()) for each in (then, now)):
        return 0
    turned = np.abs(np.sin((then["angle_rad"] - now["angle_rad"]) / 2)) > 0.005
    turned |= np.isnan(then["angle_rad"]) != np.isnan(now["angle_rad"])
    resized = np.abs(then["radius_um"] - now["radius_um"]) > within_um
    return int((turned | resized | (then["class"] != now["class"])).sum())


def _pairs(then_um: Array, now_um: Array, within_um: float) -> tuple[Array, Array, Array]:
    distances = cdist(then_um, now_um)
    old, new = linear_sum_assignment(np.minimum(distances, within_um))
    near = distances[old, new] < within_um
    return old[near], new[near], distances[old, new][near]


def _others_agree(then: Result | None, now: Result | None) -> bool:
    """Compare all outputs except the particle table, number by number."""
    old, new = (_numbers(each) for each in (then, now))
    return old.keys() == new.keys() and all(_all_close(old[key], new[key]) for key in old)


def _all_close(then: Array, now: Array) -> bool:
    """The tolerance is relative to the largest value, also for values near zero."""
    within = _ROUNDING * np.abs(then[np.isfinite(then)].astype(float)).max(initial=0)
    return then.shape == now.shape and np.allclose(then, now, rtol=0, atol=within, equal_nan=True)


def _numbers(result: Result | None) -> dict[tuple[str, str], Array]:
    if result is None:
        return {}
    tables = {name: table for name, table in result.tables.items() if name != particle_table.NAME and len(table)}
    columns = {(name, column): table[column] for name, table in tables.items() for column in table.dtype.names or ()}
    images = {(name, ""): image for name, image in result.images.items()}
    return {key: each for key, each in columns.items() if each.dtype.kind in "buif"} | images
