"""Keep a set lead time of samples queued on the card, and open the gate only for a recent scan table."""

import time

import numpy as np

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import ScanTable
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol_drivers.nidaq import waveform
from rtcontrol_drivers.nidaq.card import Card, FellBehindError
from rtcontrol_drivers.nidaq.settings import NiDaqSettings

DARK = ScanTable.dark(0)
_MAX_SLEEP_S = 0.005
_SLEEP_SHARE, _SLACK_SHARE = 0.2, 0.1  # fractions of the lead that may drain between rounds, and before a write
_STEADY_ROUNDS, _MAX_FAILED_STARTS = 25, 10  # a start fails if the card falls behind within the steady rounds
_MAX_FAILING_S = 2.0  # so that a brief host stall with the beam off is not a fault


class Feeder:
    """One thread calls `serve`. Another may set `table`, and clear `interlock_opened`."""

    def __init__(self, settings: NiDaqSettings) -> None:
        self._settings, self.card = settings, Card(settings)
        self.scanning = waveform.scanning(settings, self.card.rate)
        self.lead_s = self._wanted_lead_s = settings.lead_ms / 1000
        self.table = self._queued = DARK
        self._cycle = self._dark = waveform.cycle(DARK, settings, self.scanning, self.card.rate)
        self.restarts = self._failed_starts = 0
        self._steady_s = time.perf_counter()
        try:
            self.interlock_is_open = self.interlock_opened = not self.card.interlock_is_closed
            self._start()
        except Exception:
            self.card.close(None)
            raise

    def serve(self) -> float:
        """Run one round of driver calls. Returns the seconds until the next is due."""
        was_open = self.card.gate_is_open
        try:
            self._round()
        except FellBehindError as error:
            if was_open or self.card.gate_is_open:
                raise
            self._count_restart(error)  # the gate was closed
            self._start()
        return min(max(0.0, self.card.queued_s - (1 - _SLEEP_SHARE) * self._wanted_lead_s), _MAX_SLEEP_S)

    def close(self) -> None:
        self.card.close(self._repeated(self._dark, 0.01))

    def _start(self) -> None:
        while True:
            self._lit_until = self._cancelled_until = 0  # in samples
            self._rounds = 0
            try:
                return self.card.start(self._repeated(self._dark, self._wanted_lead_s))
            except FellBehindError as error:
                self._count_restart(error)

    def _count_restart(self, cause: FellBehindError) -> None:
        self.restarts += 1
        self._failed_starts = self._failed_starts + 1 if self._rounds < _STEADY_ROUNDS else 0
        if not self._failed_starts:
            self._steady_s = time.perf_counter()
        if self._failed_starts >= _MAX_FAILED_STARTS and time.perf_counter() > self._steady_s + _MAX_FAILING_S:
            raise InputError(
                f"{self._settings.device} cannot keep a lead of {self._settings.lead_ms:g} ms: it fell behind right "
                f"after each of {self._failed_starts} starts, and its calls take {1000 * self.card.refill_s:.1f} ms "
                f"for each refill. {cause}"
            )

    def _round(self) -> None:
        """On USB each call can take milliseconds, so the outputs are refilled between any two."""
        card, slack_s = self.card, _SLACK_SHARE * self._wanted_lead_s
        self._follow_table(0.0)
        card.feed_watchdog()  # only with a recent table or a closed gate
        self._follow_table(slack_s)
        card.read_position()
        self._follow_table(slack_s)
        self.interlock_is_open = not card.interlock_is_closed
        if self.interlock_is_open:
            self.interlock_opened = True
        lit = self._follow_table(slack_s)
        card.set_gate(lit and card.generated >= self._cancelled_until)  # never emit cancelled samples
        self._rounds += 1

    def _follow_table(self, slack_s: float) -> bool:
        """Refill the outputs. Returns whether the table is recent and has light; if not, closes the gate."""
        card = self.card
        is_interlocked, table = self.interlock_opened, self.table  # flag first: it is cleared after the table
        if is_interlocked or time.perf_counter() - table.written_ns / 1e9 > DEAD_MAN_S:
            table = DARK
        lit = len(table.volts) > 0
        if not lit:  # at once, ahead of the samples that are still queued
            card.set_gate(False)
            self._cancelled_until = self._lit_until
        if card.queued_s < self._wanted_lead_s - slack_s:
            if table.volts is not self._queued.volts or table.dwell_s != self._queued.dwell_s:
                self._cycle, self._queued = waveform.cycle(table, self._settings, self.scanning, card.rate), table
                if lit:
                    self.lead_s = time.perf_counter() - table.written_ns / 1e9 + card.queued_s
            card.write(self._repeated(self._cycle, self._wanted_lead_s - card.queued_s))
            self._lit_until = card.written if lit else self._lit_until
        return lit

    def _repeated(self, cycle: Array, seconds: float) -> Array:
        """Repeat whole cycles, so that every spot gets equal time."""
        return np.tile(cycle, 1 + int(seconds * self.card.rate / cycle.shape[1]))
