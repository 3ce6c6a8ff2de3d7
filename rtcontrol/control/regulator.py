"""The regulate policy: scan light over each region, as strongly as holds a measured value at its set point."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from rtcontrol.control.regulation import RegulationRequest, patches
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import Command, Goal, LiveSettings, Result, Sensor, Spots
from rtcontrol.interfaces.protocols import Strict

_MOST_SPOTS = 400
_FAINTEST = 1e-3  # of the most that a region may have. Below it the light is off
_STEEPEST = 3.0  # e-foldings of the power in a response time
_GENTLEST = 0.15  # of the most that a region may have, as it comes up to a set point that it is to reach
_NO_OWNER = -1
_AIM = ("set_point", "relative", "mode", "light")
# What is known of each region, and how it starts.
_STATE = {
    "_power_mw": 0.0,
    "_dose_mj": 0.0,
    "_smoothed": math.nan,
    "_baseline": 0.0,
    "_watched_s": 0.0,
    "_reached": False,
}


class RegulatorSettings(Strict):
    spacing_um: float = Field(2.5, gt=0, description="Between the spots that cover a region; up to twice the beam's σ")


class Regulator:
    """To hold a value: an integral controller on the logarithm of the power, since the light that is needed changes a
    hundredfold as a sample bleaches. The power is kept within its limits, so nothing can wind up.

    To reach one: the sample itself integrates the light, so the power falls with the distance that is left.
    """

    Settings: ClassVar[type[Strict]] = RegulatorSettings
    remembers = (*_STATE, "_last_s")

    _power_mw: Array
    _dose_mj: Array
    _smoothed: Array
    _baseline: Array
    _watched_s: Array  # how long the baseline has been measured
    _reached: Array

    def __init__(self, settings: RegulatorSettings, sensor: Sensor) -> None:
        self._spacing_um, self._sensor = settings.spacing_um, sensor
        self._request: RegulationRequest | None = None
        self._last_s = -math.inf

    def aim(self, goal: Goal) -> None:
        """A region that stays keeps its dose, its power and its baseline, whatever others come or go."""
        before = self._request
        request = self._request = RegulationRequest.model_validate(goal.regulation) if goal.regulation else None
        if request is None:
            return
        if not before or (before.regions, before.value) != (request.regions, request.value):
            self._lay_out(request, before if before and before.value == request.value else None)
        if before and any(getattr(before, name) != getattr(request, name) for name in _AIM):
            self._reached[:] = False

    def _lay_out(self, request: RegulationRequest, before: RegulationRequest | None) -> None:
        self._patches = patches(request, self._sensor)
        spacing_um = max(self._spacing_um, math.sqrt(sum(patch.area_um2 for patch in self._patches) / _MOST_SPOTS))
        grids = [patch.spots_um(spacing_um) for patch in self._patches]
        self._spots_um, self._counts = np.concatenate(grids), np.array(list(map(len, grids)))
        self._regions = np.repeat(np.arange(len(grids)), self._counts)
        old = before.regions if before else []
        for name, start in _STATE.items():
            values = np.full(len(grids), start)
            for number, region in enumerate(request.regions):
                if region in old:
                    values[number] = getattr(self, name)[old.index(region)]
            setattr(self, name, values)
        self._last_s = -math.inf

    def step(self, result: Result, now_s: float, sent: Sequence[Command], live: LiveSettings) -> Spots:
        if (request := self._request) is None:
            return Spots.none()
        self._count_dose(now_s, sent)
        measured = np.array([patch.measure(result, request.value) for patch in self._patches])
        # A pause counts as a short step, so that the light does not come back with a leap.
        passed_s = now_s - self._last_s if self._last_s > -math.inf else 0.0
        steps = min(passed_s / request.response_s, 0.25)
        self._last_s, known = now_s, ~np.isnan(measured)
        self._smoothed = np.where(
            np.isnan(self._smoothed), measured, self._smoothed + min(1.0, 2 * steps) * (measured - self._smoothed)
        )
        self._limit_mw = np.minimum(live.power_mw * self._counts / self._counts.sum(), request.max_power_mw or np.inf)
        self._limit_mw = np.minimum(self._limit_mw, live.particle_power_mw * self._counts)
        wanted = self._wanted(request, measured, min(passed_s, result.stale_after_s))
        sign = 1 if request.light == "raises" else -1
        distance = sign * (1 - self._smoothed / wanted)
        if request.mode == "reach":
            self._reached = self._reached | (distance <= 0)
            self._power_mw = np.where(self._reached, 0, self._limit_mw * np.nan_to_num(distance.clip(_GENTLEST, 1)))
        else:
            # Clipping the mean, rather than one frame's count, leaves the mean of a noisy value where it should be.
            haste = np.where(np.abs(distance) > 0.5, _STEEPEST, 1.0)
            growth = np.exp(np.clip(np.nan_to_num(sign * (1 - measured / wanted) * haste) * steps, -1, 1))
            self._power_mw = np.clip(self._power_mw * growth, _FAINTEST * self._limit_mw, self._limit_mw)
        # The last light must not carry the dose past its limit while it is still fresh.
        affordable = self._dose_mj + self._power_mw * result.stale_after_s <= request.max_dose_mj
        lit = known & affordable & ~np.isnan(wanted) & (self._power_mw > _FAINTEST * self._limit_mw)
        self._spent = ~affordable
        power = np.where(lit, self._power_mw / self._counts, 0)[self._regions]
        return Spots(self._spots_um, power, _NO_OWNER - 1 - self._regions, np.zeros_like(self._spots_um))

    def _wanted(self, request: RegulationRequest, measured: Array, passed_s: float) -> Array:
        """Each region's set point. NaN, and so dark, until there is a baseline for it to be a fraction of."""
        if not request.relative:
            return np.full(len(measured), request.set_point)
        watching = (self._watched_s < request.baseline_s) & ~np.isnan(measured) & (passed_s > 0)
        self._watched_s = self._watched_s + passed_s * watching
        share = passed_s / np.where(watching, self._watched_s, 1)
        self._baseline = np.where(watching, self._baseline + share * (measured - self._baseline), self._baseline)
        # It is final from here on, so that a longer `baseline_s` cannot take in a value that light has changed.
        self._watched_s[self._watched_s >= request.baseline_s] = math.inf
        return np.where(np.isinf(self._watched_s) & (self._baseline > 0), request.set_point * self._baseline, np.nan)

    def _count_dose(self, now_s: float, sent: Sequence[Command]) -> None:
        """From the light that was really sent. A region's spots have the owners −2, −3 and so on."""
        until_s = now_s
        for command in reversed(sent) if self._last_s > -math.inf else ():
            regions = _NO_OWNER - 1 - command.spots.owners
            ours = (regions >= 0) & (regions < len(self._counts))
            seconds = until_s - max(command.time_s, self._last_s)
            self._dose_mj = self._dose_mj + seconds * np.bincount(
                regions[ours], command.spots.power_mw[ours], len(self._counts)
            )
            if (until_s := command.time_s) <= self._last_s:
                break

    def status(self) -> dict[str, Any]:
        if self._request is None or self._last_s == -math.inf:
            return {"regions": []}
        return {"regions": [self._report(number, self._request) for number in range(len(self._counts))]}

    def _report(self, number: int, request: RegulationRequest) -> dict[str, Any]:
        measured, power_mw, limit_mw, baseline = (
            float(each[number]) for each in (self._smoothed, self._power_mw, self._limit_mw, self._baseline)
        )
        watching = request.relative and self._watched_s[number] < math.inf
        dark_because = {
            "reached": self._reached[number],
            "dose spent": self._spent[number],
            "no measurement": math.isnan(measured),
            "measuring the baseline": watching,
            "no baseline": request.relative and not baseline > 0,
            "needs no light": power_mw <= _FAINTEST * limit_mw,
        }
        state = next((cause for cause, holds in dark_because.items() if holds), None)
        return {
            "measured": None if math.isnan(measured) else measured,
            "baseline": baseline if request.relative and not watching else None,
            "power_mw": 0.0 if state else power_mw,
            "dose_mj": float(self._dose_mj[number]),
            "state": state or ("at its power limit" if power_mw >= 0.98 * limit_mw else "regulating"),
        }
