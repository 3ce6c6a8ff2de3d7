"""Run the live service's stages on a virtual clock: seeded, and as fast as the CPU allows."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rtcontrol.geometry.pattern import pattern_of
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.discovery import demo_cameras
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Frame, Result, Stamps
from rtcontrol.interfaces.protocols import Analyzer, AnalyzerMembers, analyse_fully, optional
from rtcontrol.laser.controller import TICK_S, Controller
from rtcontrol.physics.profiles import PROFILES
from rtcontrol.runtime.calibration.for_rig import calibration_for
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.goal_methods import GoalMethods
from rtcontrol.runtime.rig import Table, make_rig, read_rig
from rtcontrol.storage.toml import read_toml
from rtcontrol_drivers.simulated.world import BaseWorld


@dataclass(frozen=True)
class Trace:
    """The ground truth at the end of each exposure, for scoring."""

    time_s: Array  # (frames,)
    positions_um: Array  # (frames, particles, 2)
    classes: Array  # (particles,)
    power_mw: Array  # (frames,): total power on the sample
    targets_um: Array  # (frames, targets, 2)
    in_view: Array  # (frames, particles): wholly in the lit field, and near enough to the focus

    def errors_um(self, kind: str = "ring") -> Array:
        """(frames, targets): from each target to the nearest particle of that class."""
        offsets = self.positions_um[:, None, self.classes == kind] - self.targets_um[:, :, None]
        return np.asarray(np.linalg.norm(offsets, axis=3).min(axis=2))

    def rms_error_um(self, kind: str = "ring") -> float:
        return float(np.sqrt(np.mean(self.errors_um(kind) ** 2)))


class Simulation(GoalMethods):
    """A simulated rig, armed from the start.

    `latency_ms` runs from the end of an exposure to the deflector's write, and may exceed the frame time.
    Other keywords are the tables of a rig file, such as `camera={"swimmers": 25}`, and override those of `rig`.
    """

    def __init__(
        self,
        rig: str | Path | None = None,
        *,
        seed: int = 0,
        frame_ms: float | None = None,
        latency_ms: float = 4.0,
        **tables: Table,
    ) -> None:
        if not 0 <= latency_ms <= 1000 or (frame_ms is not None and not 0.2 <= frame_ms <= 1000):
            raise InputError("latency_ms must be from 0 to 1000, and frame_ms from 0.2 to 1000.")
        rate = {"fps": 1000 / frame_ms} if frame_ms else {}
        kind = read_toml(Path(rig)).get("camera", {}).get("type") if rig else None
        camera = {"type": kind if kind in demo_cameras() else "simulated", "seed": seed}
        tables["camera"] = camera | rate | tables.get("camera", {})
        parts = read_rig(Path(rig), tables) if rig else make_rig(tables)
        calibration = calibration_for(parts)
        self.world: BaseWorld = parts.camera.kind.World(parts.camera.settings)
        self.sensor = self.world.sensor
        if calibration:
            calibration.check_fits(self.sensor, parts.laser.objective)
        self.analyzer: Analyzer = parts.analyzer.build(self.sensor)
        self.controller = Controller(parts.policy.build(self.sensor), self.sensor, parts.laser, calibration)
        self.controller.lease_until_s = math.inf
        self.control = ControlState(parts, calibration)
        self.control.set_camera(self.sensor, self.world.controls)
        self.control.classes = list(self.analyzer.classes)
        self._latency_s, self._frames, self._written_s = latency_ms / 1000, 0, 0.0
        self._pending_results: deque[Result] = deque()
        self.time_s = 0.0
        self.frame: Array | None = None  # the newest frame
        self.result: Result | None = None
        self.arm()

    def arm(self) -> None:
        self._change(self.control.arming.arm)

    def disarm(self) -> None:
        self._change(self.control.arming.disarm, self.time_s)

    def send_goal(self, slot: str, body: Mapping[str, Any] | None) -> None:
        self._change(self.control.set_goal, slot, _plain(body), self.time_s)

    def new_sample(self) -> None:
        """As `POST /sample`: forgets the dose, the baselines and what was reached. The simulated sample stays."""
        self._change(self.control.new_sample)

    def change_settings(self, **fields: Any) -> None:
        """As `PATCH /settings`."""
        self._change(self.control.settings.change, _plain(fields))

    @property
    def particles(self) -> Array:
        """The newest tracks, as a structured array."""
        return self.result.tables[particle_table.NAME] if self.result else np.zeros(0, particle_table.columns(["ring"]))

    def status(self) -> dict[str, Any]:
        """`laser`, `trouble`, `beam`, `pattern` and `policy`, as in `GET /status`."""
        return {"laser": self.control.arming.laser.state, **self.controller.status()}

    def run(self, seconds: float) -> Trace:
        """Advance by whole frames."""
        pattern, rows = pattern_of(self.control.goal, self.sensor), []
        for _ in range(max(1, round(seconds * self.sensor.fps))):
            self.step()
            targets = pattern.targets(self.time_s)
            positions, power = self.world.sample.positions_um.copy(), self.world.foci[:, 2].sum()
            rows.append((self.time_s, positions, power, targets, self.world.in_view()))
        time_s, positions, power, targets, in_view = map(np.array, zip(*rows, strict=True))
        return Trace(time_s, positions, np.array(PROFILES)[self.world.sample.kinds], power, targets, in_view)

    def step(self) -> None:
        """Run the controller until the next exposure ends, and then analyse that frame."""
        self._frames += 1
        until_s = self._frames / self.sensor.fps
        while True:
            due_s = (
                self._pending_results[0].stamps.exposed_ns / 1e9 + self._latency_s
                if self._pending_results
                else math.inf
            )
            now_s = max(self.time_s, min(due_s, self._written_s + TICK_S))
            if now_s >= until_s:
                break
            if due_s <= now_s:
                self.controller.decide(self._pending_results.popleft(), now_s)
            self._write(now_s)
        self.time_s, self.frame = until_s, self.world.expose(until_s).copy()
        stamps = Stamps(self._frames - 1, round(until_s * 1e9), period_s=1 / self.sensor.fps)
        armed = self.control.arming.laser.state == "armed"
        frame = Frame(self.frame, stamps, armed, self.controller.sent[-1].spots.pushes)
        result = analyse_fully(self.analyzer, frame, self.control.settings.live)
        if result is not None:
            # The simulated latency is intended, so it must not make the result stale.
            self.result = msgspec.structs.replace(result, stale_after_s=result.stale_after_s + self._latency_s)
            self._pending_results.append(self.result)

    def _change(self, change: Callable[..., object], *arguments: object) -> None:
        self.control.measures = list(optional(AnalyzerMembers, self.analyzer).measures)
        change(*arguments)
        self.world.set_exposure(self.control.settings.live.exposure_ms or 0)
        self.controller.apply(self.control.desired(self.time_s))
        self._write(self.time_s)

    def _write(self, now_s: float) -> None:
        self.world.receive(self.controller.table(now_s))
        self._written_s = now_s


def _plain(body: Mapping[str, Any] | None) -> Any:
    """Convert NumPy values to plain values, as JSON would deliver them."""
    return msgspec.to_builtins(body, enc_hook=lambda value: np.asarray(value).tolist())
