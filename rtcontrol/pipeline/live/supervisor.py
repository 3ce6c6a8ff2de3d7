"""Start the stages, own what must outlive any of them, renew the light's lease, and stop everything cleanly."""

import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import zmq

from rtcontrol.control.calibration import Calibration
from rtcontrol.interfaces.errors import InputError, StateError
from rtcontrol.interfaces.messages import Sensor
from rtcontrol.pipeline.live.child import Child
from rtcontrol.pipeline.live.desk import Desk
from rtcontrol.pipeline.live.ledger import Ledger
from rtcontrol.pipeline.live.orders import LEASE_S, ORDERS_EVERY_S, Orders, Report, Request, RingLayout
from rtcontrol.pipeline.outfit import console_for
from rtcontrol.pipeline.rig import Rig
from rtcontrol.transport.codec import encode
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver, Sender
from rtcontrol.transport.ring import Ring, slots_for

_LOOP = ("camera", "inference", "controller")  # the stages without which there is no control
_SERVE_AT_THE_LATEST_S = 2.0
_STOP_WITHIN_S = 2.5
_OWN_STALL_S = 0.5


class Supervisor:
    """`api` is the API stage's `module:function` and its arguments. `run` must be called in the main thread."""

    def __init__(self, rig: Rig, calibration: Calibration | None, api: tuple[Any, ...] | None = None) -> None:
        self._rig, self._calibration, self._api = rig, calibration, api
        self.console, self._ledger = console_for(rig, calibration), Ledger()
        self._desk = Desk(self.console, {"status": self.status, "beam": self._beam}, self._require_ready)
        self._children: dict[str, Child] = {}
        self.layout: RingLayout | None = None
        self._ring: Ring | None = None
        self._acquiring_since_s, self._serving, self._stopping = math.inf, False, False
        self._revision, self._intent, self._goal_revision, self._ordered_s = 0, b"", 0, 0.0
        self._goal_key: object = None

    def stop(self, *_: object) -> None:
        """From any thread, or as a signal handler."""
        self._stopping = True

    def run(
        self, on_ready: Callable[[], None], on_trouble: Callable[[str], None], seconds: float | None = None
    ) -> dict[str, Any] | None:
        """Until stopped, for `seconds`, or to a recording's end. Returns the last status, if it got going."""
        # One thread for each process: on a small machine, pools only get in each other's way.
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ.setdefault(name, "1")
        with ExitStack() as self._cleanup:
            self._open()
            poller = zmq.Poller()
            poller.register(self._reports.socket, zmq.POLLIN)
            poller.register(self._requests.socket, zmq.POLLIN)
            while not self._stopping and time.perf_counter() - self._acquiring_since_s < (seconds or math.inf):
                poller.poll(max(1, round(1000 * (self._ordered_s + ORDERS_EVERY_S - time.perf_counter()))))
                self._listen()
                self._watch(on_trouble)
                self._proceed(on_ready)
                request = self._requests.receive()
                answer = request and self._desk.answer(request, time.perf_counter())
                self._order()
                if answer:
                    self._requests.socket.send(encode(answer))
            return self.status() if self._serving else None

    def _open(self) -> None:
        enter, rig = self._cleanup.enter_context, self._rig
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
            if (number := getattr(signal, name, None)) and (
                name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
            ):
                self._cleanup.callback(signal.signal, number, signal.signal(number, self.stop))
        self.instance = instance = Instance.create()
        self._cleanup.callback(instance.remove)
        self._orders = enter(closing(Sender(zmq.PUB, instance.addresses["orders"], bind=True)))
        self._reports = enter(closing(Receiver(Report, zmq.PULL, instance.addresses["reports"], bind=True)))
        self._requests = enter(closing(Receiver(Request, zmq.REP, instance.addresses["requests"], bind=True)))
        self._cleanup.callback(self._shut_down)
        for name, arguments in zip(_LOOP, ((rig,), (rig,), (rig, self._calibration)), strict=True):
            self._children[name] = Child(name, f"rtcontrol.pipeline.live.{name}:work", instance, *arguments)
        if self._api:
            self._children["api"] = Child("api", self._api[0], instance, *self._api[1:])

    def _shut_down(self) -> None:
        """The light goes first."""
        self.console.disarm()
        self._order()
        until_s = time.perf_counter() + _STOP_WITHIN_S
        for child in self._children.values():
            child.ask_to_stop()
        for child in self._children.values():
            child.finish(until_s)
        if self._ring:
            self._ring.close()

    def _listen(self) -> None:
        while report := self._reports.receive():
            self._children[report.stage].hear(report)
            self._ledger.add_timings(report.timings, time.perf_counter())
            if report.stage == "camera" and report.detail.get("newest"):
                self._ledger.add_mark(*report.detail.pop("newest"))
            if report.stage == "inference" and report.detail:
                self.console.classes = report.detail["classes"]
            if report.sensor and self.layout is None:
                self._lay_out(report.sensor)

    def _lay_out(self, sensor: Sensor) -> None:
        if self._calibration:
            self._calibration.check_fits(sensor, self._rig.laser.objective)
        self.layout, self.console.sensor = RingLayout(sensor, slots_for(sensor)), sensor
        self._ring = Ring(self.instance.ring_name, sensor, self.layout.slots, create=True)

    def _watch(self, on_trouble: Callable[[str], None]) -> None:
        now_s = time.perf_counter()
        for child in self._children.values():
            if now_s - self._ordered_s > _OWN_STALL_S:  # suspended together, so their silence proves nothing
                child.heard_s = now_s
            cause = None if self._stopping else child.check(now_s)
            # Starting a recording again would pass its first frames off as later ones.
            if cause and (not self._serving or (child.name == "camera" and self._rig.camera.type == "replay")):
                raise InputError(cause)
            if cause:
                if child.name == "controller" and self.console.goal.rule:
                    cause += f" while running the rule {self.console.goal.rule['name']}"
                if child.name in _LOOP:
                    self.console.laser.trip(cause)
                on_trouble(cause)

    def _proceed(self, on_ready: Callable[[], None]) -> None:
        """From start-up to acquisition, to serving, to the end of a recording."""
        now_s = time.perf_counter()
        if self._acquiring_since_s == math.inf:
            if all(child.is_ready for child in self._children.values()):
                self._acquiring_since_s = now_s
        elif not self._serving:
            if self._ledger.processed or now_s - self._acquiring_since_s > _SERVE_AT_THE_LATEST_S:
                self._serving = True
                on_ready()
        elif (
            self._detail("camera").get("finished") and self._ring and self._ledger.newest_processed == self._ring.newest
        ):
            self.stop()

    def _order(self) -> None:
        now_s = time.perf_counter()
        intent = encode(self.console.intent(now_s))
        if intent != self._intent:
            self._revision, self._intent = self._revision + 1, intent
            if (key := (self.console.goal.pattern, self.console.goal.since_s)) != self._goal_key:
                self._goal_key, self._goal_revision = key, self._revision
        elif now_s - self._ordered_s < 0.9 * ORDERS_EVERY_S:
            return
        acquire = self._acquiring_since_s < math.inf
        self._orders.send(Orders(now_s + LEASE_S, self.layout, acquire, self._serving, self._revision, intent))
        self._ordered_s = now_s

    def _require_ready(self) -> None:
        for name in _LOOP:
            if not (child := self._children[name]).is_ready:
                raise StateError(f"The {name} stage is being started again, after this: {child.trouble}.")

    def _detail(self, stage: str, revision: int = 0) -> dict[str, Any]:
        """From the stage's last report, if it had acted on that revision by then."""
        report = self._children[stage].report
        return report.detail if report and report.revision >= revision else {}

    def _beam(self) -> Any:
        return self._detail("controller", self._revision).get("beam")

    def status(self) -> dict[str, Any]:
        now_s, console, control = time.perf_counter(), self.console, self._detail("controller")
        # Until the controller has the new pattern, what it said of the old one must not pass for it.
        progress = self._detail("controller", self._goal_revision).get("pattern")
        if progress is None and console.has_targets:
            progress = {"settled": False, "rms_error_um": None, "targets": []}
        return {
            "laser": console.laser.state,
            "fault": console.laser.fault,
            "alignment_left_s": console.alignment and console.alignment.until_s - now_s,
            **self._ledger.status(self._ring.newest + 1 if self._ring else 0, now_s),
            "provider": self._detail("inference").get("provider"),
            "field_um": console.sensor and console.sensor.field_um,
            "pixel_size_um": console.sensor and console.sensor.pixel_size_um,
            "processes": {"supervisor": os.getpid()} | {name: child.pid for name, child in self._children.items()},
            "stages": {
                name: {"ready": child.is_ready, "restarts": child.restarts, "trouble": child.trouble}
                | ({} if name == "controller" else self._detail(name))
                for name, child in self._children.items()
            },
            "beam": control.get("beam"),
            "pattern": progress,
            "rule": console.goal.rule and console.goal.rule["name"],
            "policy": control.get("policy"),
        }
