"""The NI-DAQmx deflector driver. A separate thread feeds the card."""

import sys
import threading

from rtcontrol.interfaces.messages import ScanTable
from rtcontrol.interfaces.protocols import Addresses
from rtcontrol_drivers.nidaq.feeder import DARK, Feeder
from rtcontrol_drivers.nidaq.settings import NiDaqSettings

_SWITCH_S = 0.001


class NiDaqDeflector:
    Settings = NiDaqSettings

    def __init__(self, settings: NiDaqSettings, addresses: Addresses) -> None:
        # By default, a busy policy holds the GIL for 5 ms at a time.
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_S))
        self._error: Exception | None = None
        self._running, self._new_table = True, threading.Event()
        self._thread = threading.Thread(target=self._feed, daemon=True)
        self._feeder = Feeder(settings)
        self._thread.start()
        self.scanning = self._feeder.scanning

    @property
    def lead_s(self) -> float:
        return self._feeder.lead_s

    @property
    def refill_s(self) -> float:
        return self._feeder.card.refill_s

    @property
    def restarts(self) -> int:
        return self._feeder.restarts

    def write(self, table: ScanTable) -> None:
        if self._error is not None:
            raise self._error
        before, self._feeder.table = self._feeder.table, table
        if table.volts is not before.volts:
            self._new_table.set()

    def interlock_opened(self) -> bool:
        feeder = self._feeder
        if opened := feeder.interlock_opened:
            feeder.table, feeder.interlock_opened = DARK, feeder.interlock_is_open
        return opened

    def close(self) -> None:
        self._running = False
        self._new_table.set()
        self._thread.join()

    def _feed(self) -> None:
        try:
            while self._running:
                self._new_table.clear()
                self._new_table.wait(self._feeder.serve())
        except Exception as error:
            self._error = error
        finally:
            self._feeder.close()
