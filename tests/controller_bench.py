"""A control state and a controller on a virtual clock, with a power meter that reads the scan tables."""

import math

import numpy as np

from rtcontrol.interfaces.messages import Result, Scanning, Stamps
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol.laser.controller import Controller
from rtcontrol.laser.history import HISTORY_LENGTH
from rtcontrol.runtime.calibration.for_rig import calibration_for
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.rig import make_rig
from rtcontrol_drivers.simulated.optics import Optics

STALE_AFTER_S = 0.05
DARK = np.zeros((0, 3))


class Meter:
    """The light on the sample, from the voltages alone, behind a deflector's dead-man timer."""

    def __init__(self, rig, sensor):
        self._optics = Optics(rig.camera.settings.beam, sensor.field_um)
        self.foci, self._written_s, self._counted_s, self.fallen = DARK, -math.inf, 0.0, [DARK]

    def write(self, table, now_s):
        self.advance(now_s)
        self.foci, self._written_s = self._optics.foci(table.volts), now_s

    def advance(self, now_s):
        if len(self.foci):
            self.fallen.append(self.foci * (1, 1, min(now_s, self._written_s + DEAD_MAN_S) - self._counted_s))
        self.foci, self._counted_s = self.foci if now_s < self._written_s + DEAD_MAN_S else DARK, now_s

    def dose_mj(self, region=None):
        fallen = np.concatenate(self.fallen)
        self.fallen = [fallen]
        return fallen[inside(fallen, region) if region else slice(None), 2].sum()


def inside(foci, region):
    low, high = np.sort(region["corners_um"], axis=0)
    return ((foci[:, :2] > low) & (foci[:, :2] < high)).all(axis=1)


def result_at(now_s, level):
    images = dict.fromkeys(("level", "other"), np.atleast_2d(np.asarray(level, float)))
    return Result(Stamps(0, round(now_s * 1e9)), STALE_AFTER_S, images=images)


class Bench:
    """Armed, with the policy `regulate`. Each step's result has the images `level` and `other`."""

    def __init__(self, sensor, deflects=True, **laser):
        tables = {"laser": {"max_particle_power_mw": 1} | laser, "settings": {"particle_power_mw": 1}}
        self.rig = make_rig({"camera": {"type": "simulated"}, "policy": {"type": "regulate"}} | tables)
        self.sensor, self.calibration, self.scanning = sensor, calibration_for(self.rig), Scanning(deflects=deflects)
        self.control, self.meter = ControlState(self.rig, self.calibration), Meter(self.rig, sensor)
        self.control.set_camera(sensor, {})
        self.control.arming.arm()
        self.now_s, self.memory = 0.0, np.zeros(HISTORY_LENGTH)
        self.restart()

    def restart(self):
        """A new controller, which has nothing of the old one but the supervisor's memory."""
        policy = self.rig.policy.build(self.sensor)
        self.controller = Controller(policy, self.sensor, self.rig.laser, self.calibration, self.scanning, self.memory)
        self.controller.lease_until_s = math.inf
        self.apply()

    def apply(self):
        self.controller.apply(self.control.desired(self.now_s))
        self.meter.write(self.controller.table(self.now_s), self.now_s)

    def regulate(self, **request):
        self.control.set_goal("regulation", {"value": "level"} | request if request else None, self.now_s)
        self.apply()

    def step(self, level):
        """10 ms on. Returns the spots that were sent, as rows of x, y and power."""
        self.now_s += 0.01
        self.controller.decide(result_at(self.now_s, level), self.now_s)
        self.meter.write(self.controller.table(self.now_s), self.now_s)
        spots = self.controller.sent[-1].spots
        return np.column_stack([spots.positions_um, spots.power_mw])

    def run(self, seconds, level=0.0):
        return [self.step(level) for _ in range(round(100 * seconds))][-1]

    @property
    def regions(self):
        return self.controller.status()["policy"]["regions"]
