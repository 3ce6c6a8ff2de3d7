"""The simulated deflector. It sends the simulation the voltages that a real one would get."""

import time

import zmq

from rtcontrol.interfaces.messages import ScanTable
from rtcontrol.interfaces.protocols import Addresses, Strict
from rtcontrol.transport.links import Sender


class SimulatedDeflector:
    Settings = Strict
    simulated = True

    def __init__(self, settings: Strict, addresses: Addresses) -> None:
        self._link = Sender(zmq.PUB, addresses["light"])

    def write(self, table: ScanTable) -> None:
        self._link.send(table)

    def close(self) -> None:
        if not self._link.socket.closed:
            self.write(ScanTable.dark(time.perf_counter_ns()))
            self._link.close()
