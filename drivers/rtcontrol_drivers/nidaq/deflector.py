"""Keep a card's outputs a set lead ahead of their clock, and open its gate only for a fresh table."""

import sys
import threading
import time
from typing import ClassVar

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.messages import ScanTable
from rtcontrol.interfaces.protocols import DEAD_MAN_S, Addresses, Strict
from rtcontrol_drivers.nidaq import waveform
from rtcontrol_drivers.nidaq.card import Card, FellBehindError
from rtcontrol_drivers.nidaq.settings import NiDaqSettings

_DARK = ScanTable.dark(0)
_LONGEST_NAP_S = 0.005
_SWITCH_S = 0.001


class NiDaqDeflector:
    Settings: ClassVar[type[Strict]] = NiDaqSettings

    def __init__(self, settings: NiDaqSettings, addresses: Addresses) -> None:
        self._settings, self._card = settings, Card(settings)
        self.scanning = waveform.scanning(settings, self._card.rate)
        self.lead_s = self._wanted_lead_s = settings.lead_ms / 1000
        self._table, self._queued = _DARK, _DARK
        self._cycle = self._dark = waveform.cycle(_DARK, settings, self.scanning, self._card.rate)
        self._lit_until = self._cancelled_until = 0  # in samples
        self._error: Exception | None = None
        self._running, self._news = True, threading.Event()
        try:
            self._interlock_is_open = self._interlock_opened = not self._card.interlock_is_closed
            self._card.start(self._repeated(self._dark, self._wanted_lead_s))
        except Exception:
            self._card.close(None)
            raise
        # By default a busy policy keeps other threads waiting for 5 ms at a time.
        sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_S))
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()

    def write(self, table: ScanTable) -> None:
        if self._error is not None:
            raise self._error
        before, self._table = self._table, table
        if table.volts is not before.volts:
            self._news.set()

    def interlock_opened(self) -> bool:
        opened = self._interlock_opened
        if opened:
            self._table, self._interlock_opened = _DARK, self._interlock_is_open
        return opened

    def close(self) -> None:
        self._running = False
        self._news.set()
        self._feeder.join()

    def _feed(self) -> None:
        try:
            while self._running:
                self._news.clear()
                was_open = self._card.gate_is_open
                try:
                    self._serve()
                except FellBehindError:
                    if was_open or self._card.gate_is_open:
                        raise
                    self._lit_until = self._cancelled_until = 0
                    self._card.start(self._repeated(self._dark, self._wanted_lead_s))  # no light was lost
                self._news.wait(min(self._wanted_lead_s / 5, _LONGEST_NAP_S))
        except Exception as error:
            self._error = error
        finally:
            self._card.close(self._repeated(self._dark, 0.01))

    def _serve(self) -> None:
        card = self._card
        self._interlock_is_open = not card.interlock_is_closed
        if self._interlock_is_open:
            self._interlock_opened = True
        table = self._table
        if self._interlock_opened or time.perf_counter() - table.written_ns / 1e9 > DEAD_MAN_S:
            table = _DARK
        lit = len(table.volts) > 0
        if not lit:  # at once, ahead of the samples that are still queued
            card.set_gate(False)
            self._cancelled_until = self._lit_until
        card.feed_watchdog()  # so it is fed only under a fresh table or behind a closed gate
        generated = card.generated
        if (queued_s := (card.written - generated) / card.rate) < self._wanted_lead_s:
            if table.volts is not self._queued.volts or table.dwell_s != self._queued.dwell_s:
                self._cycle, self._queued = waveform.cycle(table, self._settings, self.scanning, card.rate), table
                if lit:
                    self.lead_s = time.perf_counter() - table.written_ns / 1e9 + queued_s
            card.write(self._repeated(self._cycle, self._wanted_lead_s - queued_s))
            self._lit_until = card.written if lit else self._lit_until
        card.set_gate(lit and generated >= self._cancelled_until)  # light that was called off never comes back

    def _repeated(self, cycle: Array, seconds: float) -> Array:
        """Whole cycles, so that every spot gets its share."""
        return np.tile(cycle, 1 + int(seconds * self._card.rate / cycle.shape[1]))
