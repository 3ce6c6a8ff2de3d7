"""Rigs in alignment mode, for calibration: a running rig, and a simulated rig on a virtual clock."""

import time
from typing import Any

import numpy as np
import zmq

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Frame, ScanTable, Stamps
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol.laser.multiplexer import Multiplexer
from rtcontrol.runtime.live.messages import RingLayout, request
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver
from rtcontrol_drivers.simulated.optics import power_meter_table
from rtcontrol_drivers.simulated.settings import SimulatedSettings
from rtcontrol_drivers.simulated.world import World

_TIMEOUT_S = 5.0


WITHOUT_FILTER: dict[str, Any] = {"leak_snr_per_mw": 2000.0}  # makes the simulated camera see the laser


class SimulatedAlignmentRig:
    def __init__(self, settings: SimulatedSettings, power_mw: float) -> None:
        self.world = World(settings)
        self.sensor = self.world.sensor
        self._multiplexer, self._power_mw = Multiplexer(power_meter_table(), np.inf), power_mw
        self._volts: Array = np.zeros((0, 3))
        self._now_s = 0.0

    def light(self, volts: Array | None) -> float:
        deflections = np.zeros((0, 3)) if volts is None else np.array([[*volts, 1.0]])
        self._volts, _ = self._multiplexer.scan(deflections, np.full(len(deflections), self._power_mw), self._power_mw)
        self.pause(0)
        return self._now_s

    def frame(self, after_s: float) -> Frame:
        number = int(max(after_s, self._now_s) * self.sensor.fps + 1e-6) + 1
        self.pause(number / self.sensor.fps - self._now_s)
        return Frame(self.world.expose(self._now_s).copy(), Stamps(number, round(self._now_s * 1e9)))

    def pause(self, seconds: float) -> None:
        for written_s in np.arange(self._now_s, self._now_s + seconds + 1e-9, DEAD_MAN_S / 2):
            self.world.receive(ScanTable(self._volts, 1e-5, round(written_s * 1e9)))
        self._now_s += seconds


class LiveAlignmentRig:
    """Requests light like any client, so the lease, the safety gate and the time limit all apply.

    Its requests are dated before the supervisor's start, so all are refused after the first disarm.
    """

    def __init__(self, instance: Instance, layout: RingLayout, power_mw: float | None, seconds: float) -> None:
        self.sensor = layout.sensor
        self._instance = instance
        self._light: dict[str, Any] = {"power_mw": power_mw, "seconds": seconds}
        self._ring = layout.open()
        self._notices = Receiver(Stamps, zmq.SUB, instance.addresses["frames"])

    def light(self, volts: Array | None) -> float:
        asked_s = time.perf_counter()
        wanted = {"power_mw": 0.0} if volts is None else {"volts": volts.tolist()}
        request(self._instance, "align", self._light | wanted)
        while time.perf_counter() < asked_s + _TIMEOUT_S:
            beam = request(self._instance, "beam")
            if beam is not None and beam["spots"] == (volts is not None):
                return float(max(asked_s, beam["changed_s"] or 0))
            time.sleep(0.001)
        raise InputError("The controller did not move the beam. Is --power-mw above zero?")

    def frame(self, after_s: float) -> Frame:
        while self._notices.socket.poll(round(1000 * (_TIMEOUT_S + 1 / self.sensor.fps))):
            stamps = self._notices.receive()
            if stamps and stamps.exposed_ns / 1e9 > after_s and (pixels := self._ring.read(stamps.frame)) is not None:
                return Frame(pixels, stamps)
        raise InputError("The camera has stopped delivering frames.")

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        self._notices.close()
        self._ring.close()
