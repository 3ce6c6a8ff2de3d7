"""The controller stage. The beam is off unless every safety condition holds."""

import math
from collections import deque
from typing import Any

import msgspec
import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.declarations import StoredState
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Command, Goal, Result, Scanning, ScanTable, Sensor, Spots
from rtcontrol.interfaces.protocols import Policy
from rtcontrol.interfaces.status import Beam, ControllerStatus
from rtcontrol.laser.calibration import BeamMap, Calibration
from rtcontrol.laser.desired_state import Alignment, DesiredState
from rtcontrol.laser.dose import DoseLimits
from rtcontrol.laser.gate import apply_limits
from rtcontrol.laser.history import DoseLimiting, SampleHistory
from rtcontrol.laser.multiplexer import Multiplexer
from rtcontrol.laser.settings import LaserSettings

TICK_S = 0.01  # the deflector is refreshed at least this often
_NO_SPOTS, _DARK = Spots.none(), np.zeros((0, 3))
_COMMANDS_KEPT = 256
_IDEAL = Scanning()
# Reasons why the beam is off. A recording keeps 40 ASCII characters of each.
_NOTHING_TO_LIGHT = "there is nothing to light"
_KEPT_OUT = "every spot is kept out or off the field"
_OUT_OF_REACH = "no spot is within the deflector's reach"
_SPENT = "the dose limit is spent"
_PER_SPOT_CAUSES = (_NOTHING_TO_LIGHT, _KEPT_OUT, _OUT_OF_REACH, _SPENT)


class Controller:
    """Call `apply` first. After each `decide`, and on every tick, write what `table` returns.

    `memory` stores the sample's history, if that must outlive this controller.
    """

    remembers = StoredState(
        1,
        policy="_policy",
        sent="sent",
        planned="_planned",
        volts="_volts",
        fresh_until_s="_fresh_until_s",
        history="history",
    )

    def __init__(
        self,
        policy: Policy,
        sensor: Sensor,
        laser: LaserSettings,
        calibration: Calibration | None,
        scanning: Scanning = _IDEAL,
        memory: Array | None = None,
    ) -> None:
        assert laser.power_table is not None
        if laser.keep_out and not scanning.deflects:
            raise InputError("laser.keep_out: a laser that is not deflected cannot avoid any region.")
        self._policy, self._laser, self.scanning = policy, laser, scanning
        self._field_um = np.array(sensor.field_um)
        self._beam_map = BeamMap(calibration, sensor) if calibration else None
        self._multiplexer = Multiplexer(laser.power_table, laser.max_deflection_v)
        # A round trip is measured to the frame's stamp, and the policy allows for half an exposure itself.
        trip_s = (calibration.round_trip_ms or 0) / 1000 if calibration else 0
        self._delay_s = max(0.0, trip_s - sensor.exposure_s / 2)
        self.history = SampleHistory(sensor, scanning.deflects, memory)
        self._dose_policy = policy if isinstance(policy, DoseLimiting) else None
        self._planned_limits: DoseLimits | None = None  # they apply to the planned spots even after a goal change
        self._goal: Goal | None = None
        self.lease_until_s = -math.inf
        self._planned, self._volts, self._unlit_because = _NO_SPOTS, _DARK, _NOTHING_TO_LIGHT
        self._aligned_um: Array = np.zeros((0, 2))  # where the spots of an alignment fall, or NaN
        self._fresh_until_s, self._decided_s = -math.inf, math.inf
        self.sent: deque[Command] = deque([Command(-math.inf, _NO_SPOTS)], _COMMANDS_KEPT)
        self.dark_because: str | None = "disarmed"
        self.changed_s: float | None = None  # when the output last changed
        self._failures, self._failure = 0, ""
        self.fault: str | None = None  # detected here, and kept until the supervisor has latched it
        # Compile now, rather than at the first light.
        self._multiplexer.scan(self._beam_map(np.zeros((0, 2))) if self._beam_map else _DARK, np.zeros(0), 0.0)

    def apply(self, desired: DesiredState) -> None:
        self.scanning.check(desired.live.dwell_us / 1e6)
        self._desired = desired
        if desired.laser != "armed":
            self.fault = None
        if self.history.select_sample(desired.goal.sample) or self._goal is None:
            self._planned, self._planned_limits = _NO_SPOTS, None
            if self._dose_policy:
                self._dose_policy.begin(self.history)
        if desired.goal != self._goal:
            self._goal = desired.goal
            self._policy.aim(desired.goal)
        if desired.alignment is not None:
            self._plan_alignment(desired.alignment)
        elif desired.laser != "armed" or self._fresh_until_s == math.inf:
            self._planned, self._volts, self._fresh_until_s = _NO_SPOTS, _DARK, -math.inf
        else:
            self._plan(self._planned)  # a lower power limit applies at once

    def trip(self, cause: str) -> None:
        """Set a fault, which turns the beam off, if the laser is armed."""
        if self._desired.laser == "armed":
            self.fault = cause

    @property
    def dose_limits(self) -> DoseLimits | None:
        return self._dose_policy.dose_limits if self._dose_policy else None

    @property
    def lit_until_s(self) -> float:
        """When the beam must turn off, unless the lease and the result are renewed."""
        return math.inf if self.dark_because else min(self.lease_until_s, self._fresh_until_s)

    def decide(self, result: Result, now_s: float) -> None:
        desired = self._desired
        fresh_until_s = result.stamps.exposed_ns / 1e9 + result.stale_after_s
        if desired.laser != "armed" or desired.alignment is not None or not now_s < fresh_until_s:
            return
        self._fresh_until_s, self._decided_s = fresh_until_s, now_s
        self._planned_limits, self._unlit_because = self.dose_limits, _NOTHING_TO_LIGHT
        try:
            self._plan(self._policy.step(result, now_s + self._delay_s, self.sent, desired.live))
        except Exception as error:
            cause = f"the policy raised {type(error).__name__}: {error}"
            self._fail(str(error) if isinstance(error, InputError) else cause)

    def table(self, now_s: float) -> ScanTable:
        took_ms, self._decided_s = 1000 * (now_s - self._decided_s), math.inf
        if took_ms > self._laser.policy_budget_ms:
            subject = f"rule {rule['name']}" if (rule := self._desired.goal.rule) else "the policy"
            self._fail(f"{subject} took {took_ms:.0f} ms, over laser.policy_budget_ms")
        if self._desired.alignment is None and not self._dark_reason(now_s):
            self._keep_within_dose(now_s)
        self.dark_because = self._dark_reason(now_s)
        spots, volts = (_NO_SPOTS, _DARK) if self.dark_because else (self._planned, self._volts)
        self._count_dose(spots, now_s)
        if spots is not self.sent[-1].spots:
            self.sent.append(Command(now_s + self._delay_s, spots))
            self.changed_s = now_s
        return ScanTable(volts, self._desired.live.dwell_us / 1e6, round(now_s * 1e9))

    def status(self) -> ControllerStatus:
        power = self.sent[-1].spots.power_mw
        beam: Beam = {
            "spots": int(np.count_nonzero(power)),
            "power_mw": float(power.sum()),
            "dose_mj": self.history.dose.sum_mj(),
            "dark_because": self.dark_because,
            "changed_s": self.changed_s,
        }
        policy = self._policy.status() | {"failures": self._failures, "last_failure": self._failure or None}
        if self._dose_policy:
            cause = "aligning" if self._desired.alignment else self.dark_because
            policy["regions"] = self._dose_policy.regions(None if cause in _PER_SPOT_CAUSES else cause)
        # The policy does not run while disarmed, so its pattern status is stale.
        pattern: Any = policy.pop("pattern", None)
        if pattern and self.dark_because not in (None, _NOTHING_TO_LIGHT):
            pattern["settled"] = False
        limit_message = self.dose_limits.limit_message if self.dose_limits else None
        return {"beam": beam, "pattern": pattern, "policy": policy, "trouble": limit_message}

    def _dark_reason(self, now_s: float) -> str | None:
        alignment = self._desired.alignment
        if self._desired.laser != "armed":
            return self._desired.laser
        if self.fault:
            return self.fault
        if not now_s < self.lease_until_s:
            return "the supervisor's lease has lapsed"
        if alignment is not None and not now_s < alignment.until_s:
            return "the alignment time is over"
        if alignment is None and self.scanning.deflects and self._beam_map is None:
            return "this rig has no deflector"  # a rig with a deflector cannot be armed without a calibration
        if not now_s < self._fresh_until_s:
            return "there is no fresh result"
        if len(self._volts):
            return None
        if not (alignment.power_mw if alignment else self._desired.live.power_mw):
            return "power_mw is 0"
        return self._unlit_because if alignment or self._desired.live.particle_power_mw else "particle_power_mw is 0"

    def _keep_within_dose(self, now_s: float) -> None:
        for limits in dict.fromkeys((self._planned_limits, self.dose_limits)):
            spots = self._planned
            if limits and (forbidden := limits.check(spots.positions_um, spots.power_mw, now_s)).any():
                self._unlit_because = _SPENT
                self._plan(msgspec.structs.replace(spots, power_mw=np.where(forbidden, 0.0, spots.power_mw)))

    def _count_dose(self, spots: Spots, now_s: float) -> None:
        positions_um, power_mw = spots.positions_um, spots.power_mw
        if self._desired.alignment is not None and len(power_mw) and self.scanning.deflects:
            inside = ((self._aligned_um >= 0) & (self._aligned_um <= self._field_um)).all(axis=1)
            positions_um, power_mw = self._aligned_um[inside], power_mw[inside]
        self.history.dose.set_spots(positions_um, power_mw, now_s)

    def _plan(self, spots: Spots) -> None:
        live, wanted, keep_out = self._desired.live, spots, self._laser.keep_out
        spots = apply_limits(spots, np.zeros(2), self._field_um, live.particle_power_mw, live.power_mw, keep_out)
        if not self.scanning.deflects:
            self._emit_undeflected(spots)
        elif self._beam_map is not None:
            self._scan(spots, self._beam_map(spots.positions_um), live.power_mw)
        has_power = live.power_mw and live.particle_power_mw
        if not len(self._volts) and has_power and np.any(np.asarray(wanted.power_mw) > 0):
            self._unlit_because = _OUT_OF_REACH if len(spots.power_mw) else _KEPT_OUT

    def _plan_alignment(self, alignment: Alignment) -> None:
        """Apply the safety gate in volts. No result is needed, since there may be nothing to see yet."""
        limit_v = np.full(2, self._laser.max_deflection_v)
        cap_mw = self._laser.alignment_cap_mw
        wanted = Spots.at(alignment.volts, alignment.power_mw / len(alignment.volts))
        spots = apply_limits(wanted, -limit_v, limit_v, cap_mw, cap_mw)
        if self.scanning.deflects:
            volts = spots.positions_um
            self._scan(spots, np.column_stack([volts, np.ones(len(volts))]), float(spots.power_mw.sum()))
            self._aligned_um = self._beam_map.positions_um(volts) if self._beam_map else np.full_like(volts, np.nan)
        else:
            self._emit_undeflected(spots)
        self._fresh_until_s = math.inf

    def _scan(self, spots: Spots, deflections: Array, peak_mw: float) -> None:
        duty = self.scanning.duty(self._desired.live.dwell_us / 1e6)  # more dwells make up for the blanking
        self._volts, delivered = self._multiplexer.scan(deflections, spots.power_mw / duty, peak_mw)
        self._planned = msgspec.structs.replace(spots, power_mw=delivered * duty)

    def _emit_undeflected(self, spots: Spots) -> None:
        """An undeflected laser emits the total power of all spots continuously."""
        total = spots.power_mw.sum(keepdims=True)
        self._volts, delivered = self._multiplexer.scan(np.array([[0.0, 0.0, 1.0]]), total, total[0])
        self._planned = msgspec.structs.replace(spots, power_mw=spots.power_mw * delivered / max(total[0], 1e-300))

    def _fail(self, cause: str) -> None:
        self._planned, self._volts = _NO_SPOTS, _DARK
        self._unlit_because = f"the {'rule' if self._desired.goal.rule else 'policy'} failed; see last_failure"
        self._failures, self._failure = self._failures + 1, cause
