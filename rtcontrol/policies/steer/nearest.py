"""The paper's rule, as a baseline: drive each particle at its nearest target, at a fixed power."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.messages import Command, Goal, LiveSettings, Result, Sensor, Spots
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.policies.steer.assignment import nearest_first
from rtcontrol.policies.steer.progress import PatternProgress, confirmed_particles, focus_offsets_um


class NearestTarget:
    Settings = Strict
    needs = (particle_table.NAME,)

    def __init__(self, settings: Strict, sensor: Sensor) -> None:
        self._sensor = sensor

    def aim(self, goal: Goal) -> None:
        self._progress = PatternProgress(goal, self._sensor)

    def step(self, result: Result, now_s: float, sent: Sequence[Command], live: LiveSettings) -> Spots:
        pattern = self._progress.pattern
        if not len(pattern):
            return pattern.spots
        particles = confirmed_particles(result)
        particles = particles[pattern.request.selects(particles)]
        targets = pattern.targets(now_s)
        assigned = nearest_first(particles["position_um"], targets)
        particles, assigned = particles[assigned >= 0], assigned[assigned >= 0]
        positions, ids = particles["position_um"], particles["id"].copy()
        self._progress.observe(result.stamps.exposed_ns / 1e9, assigned, ids, positions)
        way = targets[assigned] - positions
        aims = way / (np.hypot(*way.T)[:, None] + 1e-12)
        # The power is divided by the number of targets, so it does not rise when particles are lost.
        power = np.full(len(ids), min(live.particle_power_mw, live.power_mw / len(targets)))
        return Spots(positions - aims * focus_offsets_um(particles["radius_um"], live)[:, None], power, ids, aims)

    def status(self) -> dict[str, Any]:
        return self._progress.status()
