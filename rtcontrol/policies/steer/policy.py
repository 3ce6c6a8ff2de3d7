"""The default policy: predict positions, assign targets, avoid obstacles, and set each particle's laser power."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from rtcontrol.geometry.pattern import PatternRequest
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.messages import Command, Goal, LiveSettings, Result, Sensor, Spots, Stamps
from rtcontrol.interfaces.protocols import Strict
from rtcontrol.interfaces.rig_paths import CodeName
from rtcontrol.policies.steer.assignment import optimal
from rtcontrol.policies.steer.budget import share_by_need
from rtcontrol.policies.steer.motion import Estimate, Motion
from rtcontrol.policies.steer.paths import directions
from rtcontrol.policies.steer.progress import PatternProgress, confirmed_particles, focus_offsets_um
from rtcontrol.policies.steer.requests import Rule, RuleRequest, VelocityRequest, load_rules
from rtcontrol.policies.steer.swarm import Swarm, unit_vectors
from rtcontrol.policies.steer.track_state import TrackState

_MEMORY_S = 0.15  # a lost particle keeps its target for this long
_REASSIGN_EVERY_S = 0.05
_MAX_PUSH = 0.5  # in radii; in a longer push, a swimmer moves out of the stationary focus
_HORIZON = 1.1  # in frames; a little over one, because a late frame prolongs the push
_MIN_NUDGE_COSINE = math.cos(math.radians(80))


class SteeringSettings(Strict):
    speed_um_s_per_mw: float = Field(40.0, gt=0, description="Initial guess; each particle's speed is then measured")
    janus_class: str = Field("janus", description="Particles of this class swim along their own axis")
    janus_front: Literal["dark", "bright"] = Field(
        "dark", description="The side that a lit Janus particle swims towards"
    )
    rules: dict[str, CodeName | Callable[..., Any]] = Field({}, description="A lab's own rules, by name")
    seed: int = Field(0, ge=0, description="Seed of the rules' random number generator")

    @cached_property
    def loaded_rules(self) -> dict[str, Rule]:
        return load_rules(self.rules)

    def describe_rules(self) -> dict[str, Any]:
        """The rules that this rig offers, and their parameters."""
        return {name: rule.description for name, rule in self.loaded_rules.items()}

    @model_validator(mode="after")
    def _rules_load(self) -> Self:
        self.describe_rules()
        return self


class _Moves(NamedTuple):
    rows: Array  # of the particles
    aims: Array  # (n, 2) unit vectors
    lengths_um: Array  # how far each should go within the horizon


class Steering:
    Settings = SteeringSettings
    needs, goals, is_default = (particle_table.NAME,), (PatternRequest, RuleRequest, VelocityRequest), True
    queries = {"rules": SteeringSettings.describe_rules}
    remembers = StoredState(
        1,
        {"roster": "_tracks"},
        tracks="_tracks",
        motion="_motion",
        frame_s="_frame_s",
        last_s="_last_s",
        assigned_s="_assigned_s",
        swarm="_swarm",
    )

    def __init__(self, settings: SteeringSettings, sensor: Sensor) -> None:
        self._settings, self._sensor = settings, sensor
        self._reset()
        # Run one step with a dummy particle, so that nothing is compiled while the laser is on.
        table = np.full(1, 9, particle_table.columns(["any"]))
        self.aim(Goal({"pattern": {"targets_um": [[0, 0]]}}))
        result = Result(Stamps(0, 0), 1.0, {particle_table.NAME: table})
        self.step(result, 0.0, [Command(0.0, Spots.none())], LiveSettings(1.0, 1.0, None, 10.0, None))
        self._reset()

    def _reset(self) -> None:
        self._tracks = TrackState(_MEMORY_S)
        self._motion = Motion(self._tracks, self._sensor, self._settings.speed_um_s_per_mw)
        self._frame_s, self._last_s = 1 / self._sensor.fps, -math.inf
        self._pattern_key: object = None
        self._rule: RuleRequest | None = None
        self._estimate = Estimate(np.zeros((0, 2)), np.zeros(0), np.zeros(0, bool), np.zeros(0, bool))
        self._short_of_power = False

    def aim(self, goal: Goal) -> None:
        if (
            key := (goal.pattern, max(goal.times_s.get(slot, 0.0) for slot in ("pattern", "rule")))
        ) != self._pattern_key:
            self._pattern_key, self._progress, self._assigned_s = key, PatternProgress(goal, self._sensor), -math.inf
            self._tracks.rows("target")[:] = -1
            self._motion.unblock()
        rule = RuleRequest.model_validate(goal.rule) if goal.rule else None
        if rule is not None:
            self._run_rule = self._settings.loaded_rules[rule.name].bind(rule)
            if self._rule is None or self._rule.name != rule.name:  # new parameters alone keep the rule's state
                self._swarm = Swarm(self._sensor.field_um, self._settings.seed)
        self._rule = rule
        commanded = VelocityRequest.model_validate(goal.velocities or {"velocities_um_s": {}})
        self._commanded = commanded.velocities_um_s
        self._commanded_until_s = goal.times_s.get(commanded.slot, 0.0) + commanded.expires_s

    def step(self, result: Result, now_s: float, sent: Sequence[Command], live: LiveSettings) -> Spots:
        pattern = self._progress.pattern
        if particle_table.NAME not in result.tables and not (len(pattern) or self._rule or self._commanded):
            return pattern.spots
        particles = confirmed_particles(result)
        exposed_s = result.stamps.exposed_ns / 1e9 - (live.exposure_ms or 1000 * self._sensor.exposure_s) / 2000
        if self._tracks.update(particles["id"], exposed_s):
            self._assigned_s = -math.inf
        self._estimate = self._motion.update(particles, exposed_s, now_s, sent)
        if exposed_s - self._last_s < 1:
            self._frame_s += 0.1 * (min(exposed_s - self._last_s, 3 * self._frame_s) - self._frame_s)
        self._last_s = exposed_s
        velocities = self._wanted_velocities(particles, now_s)
        parts, budget_mw = [pattern.spots], live.power_mw - pattern.spots.power_mw.sum()
        free = np.ones(len(particles), bool)
        self._short_of_power = False
        if velocities is not None:
            free = np.isnan(velocities[:, 0])
            speeds = np.hypot(*velocities[~free].T) + 1e-12
            aims = velocities[~free] / speeds[:, None]
            moves = _Moves(np.flatnonzero(~free), aims, speeds * _HORIZON * self._frame_s)
            parts.append(self._spots_for(particles, moves, live, budget_mw, evenly=True))
            budget_mw -= parts[-1].power_mw.sum()
        if len(pattern):
            moves = self._to_targets(particles, free, exposed_s, now_s)
            parts.append(self._spots_for(particles, moves, live, budget_mw, evenly=False))
        return Spots(*(np.concatenate([getattr(part, name) for part in parts]) for name in Spots.__struct_fields__))

    def _wanted_velocities(self, particles: Array, now_s: float) -> Array | None:
        """(n, 2), NaN for the particles that neither the rule nor an outside agent drives."""
        commanded = self._commanded if now_s < self._commanded_until_s else {}
        if self._rule is None and not commanded:
            return None
        velocities = np.full((len(particles), 2), np.nan)
        if self._rule is not None and (members := self._rule.selects(particles)).any():
            self._swarm.advance(now_s, particles[members], self._estimate.positions_um[: len(particles)][members])
            velocities[members] = self._run_rule(self._swarm)
        if commanded:
            for row, particle in enumerate(particles["id"].tolist()):
                velocities[row] = commanded.get(particle, velocities[row])
        return velocities

    def _to_targets(self, particles: Array, free: Array, exposed_s: float, now_s: float) -> _Moves:
        positions, _, stuck, blocked = self._estimate
        targets, count = self._progress.pattern.targets(now_s + _HORIZON * self._frame_s), len(particles)
        assigned = self._tracks.rows("target")
        if now_s - self._assigned_s >= _REASSIGN_EVERY_S:
            selected = self._progress.pattern.request.selects(particles) & free
            available = np.concatenate([selected, assigned[count:] >= 0]) & ~(stuck | blocked)
            before = np.fmax(assigned[available], -1).astype(int)
            assigned[:] = -1
            assigned[available], self._assigned_s = optimal(positions[available], targets, before), now_s
        rows = np.flatnonzero((assigned[:count] >= 0) & free)
        goals = assigned[rows].astype(int)
        self._progress.observe(exposed_s, goals, particles["id"][rows], particles["position_um"][rows])
        ways = directions(rows, targets[goals], positions, particles["radius_um"].copy())
        return _Moves(rows, ways[:, :2].copy(), ways[:, 2].copy())

    def _spots_for(self, particles: Array, moves: _Moves, live: LiveSettings, budget_mw: float, evenly: bool) -> Spots:
        """The spots for these moves. If power is short, all are slowed `evenly`, or the furthest get priority."""
        rows, aims, lengths_um = moves
        radii = particles["radius_um"][rows]
        offsets = focus_offsets_um(radii, live)
        janus = (particles["class"][rows] == self._settings.janus_class) & np.isfinite(particles["angle_rad"][rows])
        if janus.any():
            # Photon nudging: light cannot turn a Janus particle, so it is lit only while it faces the right way.
            sign = 1 if self._settings.janus_front == "bright" else -1
            facing = sign * unit_vectors(particles["angle_rad"][rows][janus])
            agreement = (facing * aims[janus]).sum(axis=1)
            lengths_um[janus] *= np.where(agreement > _MIN_NUDGE_COSINE, agreement, 0)
            aims[janus], offsets[janus] = np.nan_to_num(facing), 0
        mw_per_um = 1 / (self._estimate.speeds_um_s_per_mw[rows] * _HORIZON * self._frame_s)
        caps = np.minimum(live.particle_power_mw, _MAX_PUSH * radii * mw_per_um) * ~self._estimate.stuck[rows]
        if evenly:
            power = np.minimum(lengths_um * mw_per_um, caps)
            self._short_of_power = bool(power.sum() > budget_mw or (lengths_um * mw_per_um > caps)[caps > 0].any())
            power *= min(1.0, max(budget_mw, 0.0) / (power.sum() + 1e-12))
        else:
            power = share_by_need(lengths_um, mw_per_um, caps, max(float(budget_mw), 0.0))
        # The focus is placed for the middle of the push.
        behind = offsets - power / mw_per_um / 2
        return Spots(self._estimate.positions_um[rows] - aims * behind[:, None], power, particles["id"][rows], aims)

    def status(self) -> dict[str, Any]:
        ids, (_, speeds, stuck, blocked) = self._tracks.ids, self._estimate
        return self._progress.status() | {
            "stuck": ids[stuck].tolist(),
            "blocked": ids[blocked].tolist() if len(self._progress.pattern) else [],
            "speeds_um_s_per_mw": dict(zip(map(str, ids.tolist()), speeds.round(2).tolist(), strict=True)),
            "short_of_power": self._short_of_power,
        }
