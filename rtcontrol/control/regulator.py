"""The regulate policy: scan light over each region, as strongly as holds a measured value at its set point."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from rtcontrol.control.regulation import RegulationRequest, patches
from rtcontrol.interfaces.messages import Command, Goal, LiveSettings, Result, Sensor, Spots
from rtcontrol.interfaces.protocols import Strict

_MOST_SPOTS = 400
_FAINTEST = 1e-3  # of the most that a region may have. Below it the light is off
_STEEPEST = 3.0  # e-foldings of the power in a response time
_NO_OWNER = -1


class RegulatorSettings(Strict):
    spacing_um: float = Field(2.5, gt=0, description="Between the spots that cover a region; up to twice the beam's σ")


class Regulator:
    """An integral controller on the logarithm of the power, since the light that is needed changes a hundredfold as a
    sample bleaches. The power itself is the only state and is kept within its limits, so nothing can wind up.
    """

    Settings: ClassVar[type[Strict]] = RegulatorSettings
    remembers = ("_power_mw", "_dose_mj", "_smoothed", "_last_s")

    def __init__(self, settings: RegulatorSettings, sensor: Sensor) -> None:
        self._spacing_um, self._sensor = settings.spacing_um, sensor
        self._request: RegulationRequest | None = None
        self._last_s = -math.inf

    def aim(self, goal: Goal) -> None:
        """The same regions keep their dose and their power."""
        before, self._request = (
            self._request,
            RegulationRequest.model_validate(goal.regulation) if goal.regulation else None,
        )
        if self._request is None or (
            before and (before.regions, before.value) == (self._request.regions, self._request.value)
        ):
            return
        self._patches = patches(self._request, self._sensor)
        spacing_um = max(self._spacing_um, math.sqrt(sum(patch.area_um2 for patch in self._patches) / _MOST_SPOTS))
        grids = [patch.spots_um(spacing_um) for patch in self._patches]
        self._spots_um, self._counts = np.concatenate(grids), np.array(list(map(len, grids)))
        self._regions = np.repeat(np.arange(len(grids)), self._counts)
        self._power_mw, self._dose_mj, self._limit_mw = np.zeros((3, len(grids)))
        self._smoothed, self._last_s = np.full(len(grids), np.nan), -math.inf

    def step(self, result: Result, now_s: float, sent: Sequence[Command], live: LiveSettings) -> Spots:
        if (request := self._request) is None:
            return Spots.none()
        self._count_dose(now_s, sent)
        measured = np.array([patch.measure(result, request.value) for patch in self._patches])
        # A pause counts as a short step, so that the light does not come back with a leap.
        steps = (
            min(now_s - self._last_s, request.response_s / 4) / request.response_s if self._last_s > -math.inf else 0.0
        )
        self._last_s, known = now_s, ~np.isnan(measured)
        self._smoothed = np.where(
            np.isnan(self._smoothed), measured, self._smoothed + min(1.0, 2 * steps) * (measured - self._smoothed)
        )
        self._limit_mw = np.minimum(live.power_mw * self._counts / self._counts.sum(), request.max_power_mw or np.inf)
        self._limit_mw = np.minimum(self._limit_mw, live.particle_power_mw * self._counts)
        shortfall = (1 - measured / request.set_point) * (1 if request.light == "raises" else -1)
        # Clipping the mean, rather than one frame's count, leaves the mean of a noisy value where it should be.
        haste = np.where(np.abs(self._smoothed / request.set_point - 1) > 0.5, _STEEPEST, 1.0)
        growth = np.exp(np.clip(np.nan_to_num(shortfall * haste) * steps, -1, 1))
        self._power_mw = np.clip(self._power_mw * growth, _FAINTEST * self._limit_mw, self._limit_mw)
        # The last light must not carry the dose past its limit while it is still fresh.
        affordable = self._dose_mj + self._power_mw * result.stale_after_s <= request.max_dose_mj
        lit = known & affordable & (self._power_mw > _FAINTEST * self._limit_mw)
        self._spent = ~affordable
        power = np.where(lit, self._power_mw / self._counts, 0)[self._regions]
        return Spots(self._spots_um, power, _NO_OWNER - 1 - self._regions, np.zeros_like(self._spots_um))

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
        rows = zip(
            self._smoothed.tolist(),
            self._power_mw.tolist(),
            self._limit_mw.tolist(),
            self._dose_mj.tolist(),
            self._spent.tolist(),
            strict=True,
        )
        regions = []
        for measured, power_mw, limit_mw, dose_mj, spent in rows:
            state = (
                "dose spent"
                if spent
                else "no measurement"
                if math.isnan(measured)
                else "needs no light"
                if power_mw <= _FAINTEST * limit_mw
                else None
            )
            regions.append(
                {
                    "measured": None if math.isnan(measured) else measured,
                    "power_mw": 0.0 if state else power_mw,
                    "dose_mj": dose_mj,
                    "state": state or ("at its power limit" if power_mw >= 0.98 * limit_mw else "regulating"),
                }
            )
        return {"regions": regions}
