"""The controller process: receives results and heartbeats, and writes scan tables to the deflector."""

import gc
import math
import time
from contextlib import closing
from typing import Any

import numpy as np
import zmq

from rtcontrol.interfaces.messages import Result, Scanning
from rtcontrol.interfaces.protocols import Clocked, Deflector, Interlocked
from rtcontrol.interfaces.state import capture
from rtcontrol.laser.calibration import Calibration
from rtcontrol.laser.controller import TICK_S, Controller
from rtcontrol.recording.journal import Journal, State, Step
from rtcontrol.runtime.live.messages import Timing, View, decode_desired
from rtcontrol.runtime.live.stage import Stage
from rtcontrol.runtime.rig import Rig
from rtcontrol.transport.links import Broadcaster, Receiver

_INTERLOCK = "the interlock is open"
_SHOW_AGAIN_S = 0.2  # resend interval without new results, as in a paused replay


def work(stage: Stage, rig: Rig, calibration: Calibration | None, history: Any) -> None:
    """`history` is the supervisor's shared memory for the sample's history."""
    results = Receiver(Result, zmq.SUB, stage.addresses["results"], newest=not rig.takes_every_frame)
    kind, settings = rig.policy.kind, rig.policy.settings
    sensor = stage.wait_for_camera().sensor
    policy = kind(settings, sensor)
    deflector: Deflector = rig.deflector.build(stage.addresses)
    with closing(Journal(stage.addresses)) as journal, closing(deflector):
        scanning = deflector.scanning if isinstance(deflector, Clocked) else Scanning()
        controller = Controller(policy, sensor, rig.laser, calibration, scanning, np.frombuffer(history))
        gc.freeze()
        _Loop(stage, controller, deflector, journal).run(results)


class _Loop:
    def __init__(self, stage: Stage, controller: Controller, deflector: Deflector, journal: Journal) -> None:
        self._stage, self._controller, self._deflector, self._journal = stage, controller, deflector, journal
        self._clocked = deflector if isinstance(deflector, Clocked) else None
        self._interlocked = deflector if isinstance(deflector, Interlocked) else None
        self._views = Broadcaster(stage.addresses["views"])
        self._pushes = Broadcaster(stage.addresses["pushes"])
        self._revision, self._recording = -1, 0
        self._written_s = self._shown_s = 0.0
        self._blocked_by: str | None = None
        self._newest: Result | None = None
        self._timings: list[Timing] = []

    def run(self, results: Receiver[Result]) -> None:
        stage, controller, poller = self._stage, self._controller, zmq.Poller()
        poller.register(results.socket, zmq.POLLIN)
        poller.register(stage.heartbeats.socket, zmq.POLLIN)
        while stage.running:
            due_s = min(self._written_s + TICK_S, controller.lit_until_s)
            waiting = dict(poller.poll(max(1, round(1000 * (due_s - time.perf_counter())))))
            # Heartbeats come first, so that a result cannot turn the light on after a disarm that has already arrived.
            changed = stage.heartbeats.socket in waiting and self._take_heartbeat()
            if self._revision < 0:
                continue
            changed |= self._watch_interlock()
            result = results.receive() if results.socket in waiting else None
            now_s = time.perf_counter()
            if result or changed or now_s >= min(self._written_s + 0.9 * TICK_S, controller.lit_until_s):
                self._step(result)
            if changed or stage.report_is_due or not stage.running:
                stage.report(
                    control=controller.status(),
                    revision=self._revision,
                    scanning=controller.scanning,
                    timings=self._timings,
                    fault=controller.fault,
                    blocked_by=self._blocked_by,
                )
                self._timings = []

    def _take_heartbeat(self) -> bool:
        """Returns whether the desired state has changed."""
        if (heartbeat := self._stage.heartbeats.receive()) is None:
            return False
        self._controller.lease_until_s = heartbeat.lease_until_s
        if changed := heartbeat.revision != self._revision:
            self._revision = heartbeat.revision
            self._controller.apply(decode_desired(heartbeat.desired))
        return changed

    def _watch_interlock(self) -> bool:
        """Returns whether the interlock's state has changed."""
        before = self._blocked_by
        self._blocked_by = _INTERLOCK if self._interlocked and self._interlocked.interlock_opened() else None
        if self._blocked_by:
            self._controller.trip(self._blocked_by)
        return self._blocked_by != before

    def _step(self, result: Result | None) -> None:
        controller, decided_s = self._controller, math.nan
        if result is not None:
            self._newest, self._recording = result, result.stamps.recording
            if self._journal.begins(self._recording):
                self._journal.add(self._recording, State("controller", result.stamps.frame, capture(controller)))
            controller.decide(result, decided_s := time.perf_counter())
        before, self._written_s = controller.sent[-1], time.perf_counter()
        self._deflector.write(controller.table(self._written_s))
        # The table has been written. The rest is bookkeeping.
        done_ns, sent = time.perf_counter_ns(), controller.sent[-1]
        lead_s = self._clocked.lead_s if self._clocked else 0.0
        if sent is not before and self._pushes.has_readers:
            self._pushes.send(sent.spots.pushes)
        if result is not None:
            at = result.stamps
            waiting_ms, analysis_ms = (at.taken_ns - at.exposed_ns) / 1e6, (at.analysed_ns - at.taken_ns) / 1e6
            control_ms = (done_ns - at.analysed_ns) / 1e6
            self._timings.append((at.frame, at.covers, waiting_ms, analysis_ms, control_ms, 1000 * lead_s))
        if self._recording:
            step = Step(
                result.stamps.frame if result else -1,
                self._revision,
                decided_s,
                self._written_s,
                done_ns / 1e9 + lead_s,
                controller.lease_until_s,
                controller.fault is not None,
                controller.dark_because or "",
                None if sent is before else sent,
            )
            self._journal.add(self._recording, step)
        self._journal.tick()
        if self._newest and (result or self._written_s - self._shown_s > _SHOW_AGAIN_S) and self._views.has_readers:
            self._views.send(View(self._newest, sent.spots))
            self._shown_s = self._written_s
