"""The regulate policy: adjust the laser power in each region to hold a measured value at a set point."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from rtcontrol.geometry.measurement import patches
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.messages import Command, Goal, LiveSettings, Result, Sensor, Spots
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.laser.dose import DoseLimits
from rtcontrol.laser.history import SampleHistory
from rtcontrol.policies.regulate.request import RegulationRequest

_MAX_SPOTS = 400
_MIN_POWER_FRACTION = 1e-3  # fraction of a region's power limit; below it the laser is off
_HIGH_GAIN = 3.0  # e-foldings of the power in a response time
_MIN_REACH_FRACTION = 0.15  # the lowest fraction of a region's power limit, on the approach in `reach` mode
_NO_OWNER = -1
_TARGET_FIELDS = ("set_point", "relative", "mode", "light")


class RegulatorSettings(Strict):
    spacing_um: float = Field(2.5, gt=0, description="Distance between the spots in a region; up to twice the beam's σ")


class Regulator:
    """Controls the laser power in each region, in one of two modes.

    `hold` is an integral controller on the logarithm of the power, because the power needed changes a hundredfold as a
    sample bleaches. The power is clamped to its limits, so there is no integrator windup.

    `reach` is a proportional controller, because the sample itself integrates the light.
    """

    Settings = RegulatorSettings
    goals, is_default, view = (RegulationRequest,), True, Path(__file__).parent / "view" / "regulation.js"
    remembers = StoredState(
        1,
        {"dose_mj": "_earlier_doses_mj"},
        power_mw="_power_mw",
        limit_mw="_limit_mw",
        smoothed="_smoothed",
        baseline="_baseline",
        watched_s="_dark_time_s",
        reached="_reached",
        last_s="_last_s",
        dose_limits="dose_limits",
    )

    def __init__(self, settings: RegulatorSettings, sensor: Sensor) -> None:
        self._spacing_um, self._sensor = settings.spacing_um, sensor
        self.dose_limits: DoseLimits | None = None
        empty: Array = np.zeros(0)  # these have one value for each region
        self._power_mw = self._limit_mw = self._smoothed = self._baseline = self._dark_time_s = self._reached = empty

    def _assume_doses(self, doses_mj: Array) -> None:
        """A recording of release 0.2 has a dose for each region, and no dose map."""
        if self.dose_limits:
            self.dose_limits.assume(doses_mj)

    _earlier_doses_mj = property(fset=_assume_doses)

    def begin(self, history: SampleHistory) -> None:
        self._history, self._last_s = history, -math.inf
        self._request: RegulationRequest | None = None
        self.dose_limits = None

    def aim(self, goal: Goal) -> None:
        """Apply a goal. An unchanged region keeps its power. Dose, baseline and `reached` stay with the sample."""
        before = self._request
        request = self._request = RegulationRequest.model_validate(goal.regulation) if goal.regulation else None
        if request is None:
            self.dose_limits = None
            return

        def differs(*names: str) -> bool:
            return not before or any(getattr(before, name) != getattr(request, name) for name in names)

        if differs("regions", "value"):
            self._place_spots(request, None if differs("value") else before)
        if differs("regions", "max_dose_mj"):
            self._limit_dose(request, before)
        if differs(*_TARGET_FIELDS):
            self._reached[:] = False
        self._reached |= self._majority_in(self._history.is_finished(self._spots_um))

    def _place_spots(self, request: RegulationRequest, before: RegulationRequest | None) -> None:
        self._patches = patches(request, self._sensor)
        spacing_um = max(self._spacing_um, math.sqrt(sum(patch.area_um2 for patch in self._patches) / _MAX_SPOTS))
        grids = [patch.spots_um(spacing_um) for patch in self._patches]
        self._spots_um, self._counts = np.concatenate(grids), np.array(list(map(len, grids)))
        self._regions = np.repeat(np.arange(len(grids)), self._counts)
        old = before.regions if before else []

        def kept(values: Array, initial: float) -> Array:
            found = [values[old.index(each)] if each in old else initial for each in request.regions]
            return np.array(found or [initial])  # no regions means the whole field

        self._power_mw, self._limit_mw = kept(self._power_mw, 0.0), kept(self._limit_mw, 0.0)
        self._baseline, self._dark_time_s = kept(self._baseline, 0.0), kept(self._dark_time_s, 0.0)
        self._smoothed, self._reached = kept(self._smoothed, math.nan), kept(self._reached, False)
        for number, patch in enumerate(self._patches):
            if (baseline := self._history.baseline(patch.key(request.value))) is not None:
                self._baseline[number], self._dark_time_s[number] = baseline, math.inf
        self._last_s = -math.inf

    def _limit_dose(self, request: RegulationRequest, before: RegulationRequest | None) -> None:
        covers = [
            np.concatenate([patch.samples_um, self._spots_um[self._regions == number]])
            for number, patch in enumerate(self._patches)
        ]
        old, self.dose_limits = self.dose_limits, DoseLimits(self._history.dose, covers, request.max_dose_mj)
        if before and old and request.max_dose_mj <= old.max_mj:  # spent regions stay spent after an edit
            # As slices, because the whole field is an empty list.
            spent = [before.regions[number : number + 1] for number in np.flatnonzero(old.spent)]
            self.dose_limits.spent |= [request.regions[number : number + 1] in spent for number in range(len(covers))]

    def step(self, result: Result, now_s: float, sent: Sequence[Command], live: LiveSettings) -> Spots:
        if (request := self._request) is None:
            return Spots.none()
        measured = np.array([patch.measure(result, request.value, request.contrast) for patch in self._patches])
        # Limit the time step, so that the power does not jump after a pause.
        passed_s = now_s - self._last_s if self._last_s > -math.inf else 0.0
        steps = min(passed_s / request.response_s, 0.25)
        self._last_s, known = now_s, ~np.isnan(measured)
        smoothed = self._smoothed + min(1.0, 2 * steps) * (measured - self._smoothed)
        self._smoothed = np.where(np.isnan(self._smoothed), measured, smoothed)
        self._limit_mw = np.minimum(live.power_mw * self._counts / self._counts.sum(), request.max_power_mw or np.inf)
        self._limit_mw = np.minimum(self._limit_mw, live.particle_power_mw * self._counts)
        wanted = self._set_points(request, measured, min(passed_s, result.stale_after_s))
        sign = 1 if request.light == "raises" else -1
        distance = sign * (1 - self._smoothed / wanted)
        if request.mode == "reach":
            self._finish(np.flatnonzero(~self._reached & (distance <= 0)))
            fraction = np.nan_to_num(distance.clip(_MIN_REACH_FRACTION, 1))
            self._power_mw = np.where(self._reached, 0, self._limit_mw * fraction)
        else:
            # The gain depends on the smoothed value, not on one frame's, so that noise does not bias the mean.
            gain = np.where(np.abs(distance) > 0.5, _HIGH_GAIN, 1.0)
            growth = np.exp(np.clip(np.nan_to_num(sign * (1 - measured / wanted) * gain) * steps, -1, 1))
            self._power_mw = np.clip(self._power_mw * growth, _MIN_POWER_FRACTION * self._limit_mw, self._limit_mw)
        lit = known & ~np.isnan(wanted) & (self._power_mw > _MIN_POWER_FRACTION * self._limit_mw)
        power = np.where(lit, self._power_mw / self._counts, 0)[self._regions]
        if request.mode == "reach":
            power[self._history.is_finished(self._spots_um)] = 0
        return Spots(self._spots_um, power, _NO_OWNER - 1 - self._regions, np.zeros_like(self._spots_um))

    def _finish(self, numbers: Array) -> None:
        """Mark regions as having reached the set point. One that needed no light may still get a new set point."""
        if len(numbers) and self.dose_limits:
            self._reached[numbers] = True
            for number in numbers[self.dose_limits.doses_mj()[numbers] > 0]:
                self._history.finish(self._patches[number].samples_um)
            self._reached |= self._majority_in(self._history.is_finished(self._spots_um))

    def _majority_in(self, spots: Array) -> Array:
        """The regions that have more than half of their spots in this mask."""
        return np.asarray(np.bincount(self._regions, spots) > self._counts / 2)

    def _set_points(self, request: RegulationRequest, measured: Array, passed_s: float) -> Array:
        """Each region's set point. A relative one is NaN, which keeps the laser off, until there is a baseline."""
        if not request.relative:
            return np.full(len(measured), request.set_point)
        in_baseline = (self._dark_time_s < request.baseline_s) & ~np.isnan(measured) & (passed_s > 0)
        self._dark_time_s = self._dark_time_s + passed_s * in_baseline
        share = passed_s / np.where(in_baseline, self._dark_time_s, 1)
        self._baseline = np.where(in_baseline, self._baseline + share * (measured - self._baseline), self._baseline)
        # Freeze the baseline, so that a longer `baseline_s` cannot include values that the laser has changed.
        for number in np.flatnonzero((request.baseline_s <= self._dark_time_s) & (self._dark_time_s < math.inf)):
            self._dark_time_s[number] = math.inf
            if self._baseline[number] > 0:  # otherwise nothing was lit, and a later request may measure again
                self._history.keep_baseline(self._patches[number].key(request.value), self._baseline[number])
        return np.where(np.isinf(self._dark_time_s) & (self._baseline > 0), request.set_point * self._baseline, np.nan)

    def status(self) -> dict[str, Any]:
        return {}

    def regions(self, dark_because: str | None) -> list[dict[str, Any]]:
        if self._request is None or self.dose_limits is None:
            return []
        # A region inside another is also dark once the outer region reaches its dose limit.
        spent = np.bincount(self._regions, self.dose_limits.forbids(self._spots_um)) == self._counts
        request, regions = self._request, self.dose_limits.status()
        for n, region in enumerate(regions):
            measured, baseline = float(self._smoothed[n]), float(self._baseline[n])
            in_baseline = request.relative and self._dark_time_s[n] < math.inf
            states = {
                "reached": request.mode == "reach" and self._reached[n],
                "dose spent": spent[n],
                dark_because or "": dark_because,
                "no measurement": math.isnan(measured),
                "measuring the baseline": in_baseline,
                "no baseline": request.relative and not baseline > 0,
                "needs no light": self._power_mw[n] <= _MIN_POWER_FRACTION * self._limit_mw[n],
                "kept out": not region["power_mw"],
                "at its power limit": self._power_mw[n] >= 0.98 * self._limit_mw[n],
            }
            region["measured"] = None if math.isnan(measured) else measured
            region["baseline"] = baseline if request.relative and not in_baseline else None
            region["state"] = next((state for state, holds in states.items() if holds), "regulating")
        return regions
