"""A camera that runs the simulation in real time."""

import time
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import zmq

from rtcontrol.interfaces.messages import Control, Frame, ScanTable, Stamps
from rtcontrol.interfaces.protocols import Addresses, Strict
from rtcontrol.transport.codec import encode
from rtcontrol.transport.links import Receiver
from rtcontrol_drivers.pacing import Pacer
from rtcontrol_drivers.simulated.settings import RigSettings, SimulatedSettings
from rtcontrol_drivers.simulated.world import BaseWorld, World


class SimulatedCamera:
    Settings: ClassVar[type[Strict]] = SimulatedSettings
    simulated: ClassVar[bool] = True
    World: ClassVar[Callable[..., BaseWorld]] = World

    def __init__(self, settings: RigSettings, addresses: Addresses) -> None:
        self._settings, self._count = settings, 0
        # A temporary world, so that the physics is compiled before the first frame is due.
        warm_up = type(self).World(settings)
        warm_up.receive(ScanTable(np.ones((1, 3)), 1e-5, 0))
        warm_up.expose(1e-3)
        self._world, self.sensor = warm_up, warm_up.sensor
        self._light = Receiver(ScanTable, zmq.SUB, addresses["light"], bind=True)
        self._questions = Receiver(str, zmq.REP, addresses["truth"], bind=True)

    @property
    def controls(self) -> dict[str, Control]:
        return self._world.controls

    def adjust(self, name: str, value: float) -> None:
        self._world.set_exposure(value)

    def start(self) -> None:
        exposure_ms = self.controls["exposure_ms"].value
        self._world = type(self).World(self._settings, time.perf_counter())
        self._world.set_exposure(exposure_ms)
        self._pacer = Pacer(self.sensor.fps)

    def read(self, timeout_s: float) -> Frame | None:
        due = self._pacer.wait(timeout_s)
        while (table := self._light.receive()) is not None:
            self._world.receive(table)
        if not due:
            self._answer()
            return None
        pixels = self._world.expose(time.perf_counter())
        self._count += 1
        frame = Frame(pixels, Stamps(self._count - 1, time.perf_counter_ns()))
        self._answer()
        return frame

    def _answer(self) -> None:
        if self._questions.receive() is not None:
            # Stop before the next exposure, which has yet to be rendered.
            self._world.advance(time.perf_counter() - self._world.exposure_s)
            self._questions.socket.send(encode(self._world.truth()))

    def close(self) -> None:
        self._light.close()
        self._questions.close()
