"""The controller stage: dark unless every condition for light holds."""

import math
from collections import deque
from typing import Any

import msgspec
import numpy as np

from rtcontrol.control.calibration import BeamMap, Calibration
from rtcontrol.control.gate import admit
from rtcontrol.control.intent import Alignment, Intent
from rtcontrol.control.multiplexer import Multiplexer
from rtcontrol.control.settings import LaserSettings
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Command, Goal, Result, Scanning, ScanTable, Sensor, Spots
from rtcontrol.interfaces.protocols import Policy

TICK_S = 0.01  # the deflector is refreshed at least this often
_NO_SPOTS, _DARK = Spots.none(), np.zeros((0, 3))
_COMMANDS_KEPT = 256
_IDEAL = Scanning()
_NOTHING_TO_LIGHT = "there is nothing to light"


class Controller:
    """Call `obey` first. After each `decide`, and on every tick, write what `table` returns."""

    remembers = ("_policy", "sent", "_planned", "_volts", "_fresh_until_s")

    def __init__(
        self,
        policy: Policy,
        sensor: Sensor,
        laser: LaserSettings,
        calibration: Calibration | None,
        scanning: Scanning = _IDEAL,
    ) -> None:
        assert laser.power_table is not None
        if laser.keep_out and not scanning.deflects:
            raise InputError("laser.keep_out: a laser that is not deflected cannot avoid any region.")
        self._policy, self._laser, self._scanning = policy, laser, scanning
        self._field_um = np.array(sensor.field_um)
        self._beam_map = BeamMap(calibration, sensor) if calibration else None
        self._multiplexer = Multiplexer(laser.power_table, laser.max_deflection_v)
        # A round trip is measured to the frame's stamp, and the policy allows for half an exposure itself.
        trip_s = (calibration.round_trip_ms or 0) / 1000 if calibration else 0
        self._delay_s = max(0.0, trip_s - sensor.exposure_s / 2)
        self._goal: Goal | None = None
        self.lease_until_s = -math.inf
        self._planned, self._volts = _NO_SPOTS, _DARK
        self._fresh_until_s, self._decided_s = -math.inf, math.inf
        self.sent: deque[Command] = deque([Command(-math.inf, _NO_SPOTS)], _COMMANDS_KEPT)
        self.dark_because: str | None = "disarmed"
        self.changed_s: float | None = None  # when the light was last written with a change
        self._failures, self._failure = 0, ""
        self.fault: str | None = None  # one that was found here, until the supervisor has latched it
        # Compile now, rather than at the first light.
        self._multiplexer.scan(self._beam_map(np.zeros((0, 2))) if self._beam_map else _DARK, np.zeros(0), 0.0)

    def obey(self, intent: Intent) -> None:
        self._scanning.check(intent.live.dwell_us / 1e6)
        self._intent = intent
        if intent.laser != "armed":
            self.fault = None
        if intent.goal != self._goal:
            self._goal = intent.goal
            self._policy.aim(intent.goal)
        if intent.alignment is not None:
            self._plan_alignment(intent.alignment)
        elif intent.laser != "armed" or self._fresh_until_s == math.inf:
            self._planned, self._volts, self._fresh_until_s = _NO_SPOTS, _DARK, -math.inf
        else:
            self._plan(self._planned)  # a lowered power limit holds at once

    def trip(self, cause: str) -> None:
        """Dark from now on, if the laser is armed."""
        if self._intent.laser == "armed":
            self.fault = cause

    @property
    def lit_until_s(self) -> float:
        """When the present light must end, unless something renews it."""
        return math.inf if self.dark_because else min(self.lease_until_s, self._fresh_until_s)

    def decide(self, result: Result, now_s: float) -> None:
        intent = self._intent
        fresh_until_s = result.stamps.exposed_ns / 1e9 + result.stale_after_s
        if intent.laser != "armed" or intent.alignment is not None or not now_s < fresh_until_s:
            return
        self._fresh_until_s, self._decided_s = fresh_until_s, now_s
        try:
            self._plan(self._policy.step(result, now_s + self._delay_s, self.sent, intent.live))
        except Exception as error:
            self._fail(
                str(error) if isinstance(error, InputError) else f"the policy raised {type(error).__name__}: {error}"
            )

    def table(self, now_s: float) -> ScanTable:
        took_ms, self._decided_s = 1000 * (now_s - self._decided_s), math.inf
        if took_ms > self._laser.policy_budget_ms:
            rule = self._intent.goal.rule
            self._fail(
                f"{'rule ' + rule['name'] if rule else 'the policy'} took {took_ms:.0f} ms, over laser.policy_budget_ms"
            )
        self.dark_because = self._why_dark(now_s)
        spots, volts = (_NO_SPOTS, _DARK) if self.dark_because else (self._planned, self._volts)
        if spots is not self.sent[-1].spots:
            self.sent.append(Command(now_s + self._delay_s, spots))
            self.changed_s = now_s
        return ScanTable(volts, self._intent.live.dwell_us / 1e6, round(now_s * 1e9))

    def status(self) -> dict[str, Any]:
        power = self.sent[-1].spots.power_mw
        beam = {
            "spots": int(np.count_nonzero(power)),
            "power_mw": float(power.sum()),
            "dark_because": self.dark_because,
        }
        beam["changed_s"] = self.changed_s
        policy = self._policy.status() | {"failures": self._failures, "last_failure": self._failure or None}
        # A disarmed policy does not run, so what it last knew of the pattern is out of date.
        pattern: Any = policy.pop("pattern", None)
        if pattern and self.dark_because not in (None, _NOTHING_TO_LIGHT):
            pattern["settled"] = False
        return {"beam": beam, "pattern": pattern, "policy": policy}

    def _why_dark(self, now_s: float) -> str | None:
        alignment = self._intent.alignment
        if self._intent.laser != "armed":
            return self._intent.laser
        if self.fault:
            return self.fault
        if not now_s < self.lease_until_s:
            return "the supervisor's lease has lapsed"
        if alignment is not None and not now_s < alignment.until_s:
            return "the alignment time is over"
        if not now_s < self._fresh_until_s:
            return "there is no fresh result"
        return None if len(self._volts) else _NOTHING_TO_LIGHT

    def _plan(self, spots: Spots) -> None:
        live = self._intent.live
        spots = admit(spots, np.zeros(2), self._field_um, live.particle_power_mw, live.power_mw, self._laser.keep_out)
        if not self._scanning.deflects:
            self._shine(spots)
        elif self._beam_map is not None:
            self._scan(spots, self._beam_map(spots.positions_um), live.power_mw)

    def _plan_alignment(self, alignment: Alignment) -> None:
        """The same gate, in volts. No result is needed, since there may be nothing to see yet."""
        limit_v = np.full(2, self._laser.max_deflection_v)
        cap_mw = self._laser.alignment_cap_mw
        spots = admit(
            Spots.at(alignment.volts, alignment.power_mw / len(alignment.volts)), -limit_v, limit_v, cap_mw, cap_mw
        )
        if self._scanning.deflects:
            self._scan(
                spots, np.column_stack([spots.positions_um, np.ones(len(spots.power_mw))]), float(spots.power_mw.sum())
            )
        else:
            self._shine(spots)
        self._fresh_until_s = math.inf

    def _scan(self, spots: Spots, deflections: Array, peak_mw: float) -> None:
        duty = self._scanning.duty(self._intent.live.dwell_us / 1e6)  # more dwells make up for the blanking
        self._volts, delivered = self._multiplexer.scan(deflections, spots.power_mw / duty, peak_mw)
        self._planned = msgspec.structs.replace(spots, power_mw=delivered * duty)

    def _shine(self, spots: Spots) -> None:
        """An undeflected laser gives the power of all spots together, steadily."""
        total = spots.power_mw.sum(keepdims=True)
        self._volts, delivered = self._multiplexer.scan(np.array([[0.0, 0.0, 1.0]]), total, total[0])
        self._planned = msgspec.structs.replace(spots, power_mw=spots.power_mw * delivered / max(total[0], 1e-300))

    def _fail(self, cause: str) -> None:
        self._planned, self._volts = _NO_SPOTS, _DARK
        self._failures, self._failure = self._failures + 1, cause
