"""Start and stop the stages, keep the state that must survive their restarts, and renew the laser's lease."""

import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import zmq
from msgspec.structs import replace

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Playback
from rtcontrol.interfaces.status import Status
from rtcontrol.interfaces.validation import validated
from rtcontrol.laser.calibration import Calibration
from rtcontrol.laser.history import HISTORY_LENGTH
from rtcontrol.recording.journal import Journal
from rtcontrol.recording.provenance import provenance_of
from rtcontrol.recording.session import RecordingSession
from rtcontrol.runtime.control_state import ControlState
from rtcontrol.runtime.live.child import FROZEN_AFTER_S, Child
from rtcontrol.runtime.live.frame_stats import FrameStats
from rtcontrol.runtime.live.messages import HEARTBEAT_EVERY_S, LEASE_S, Heartbeat, Report, Request, RingLayout
from rtcontrol.runtime.live.playback import ReplayRequest, changed_playback
from rtcontrol.runtime.live.process_group import LOOP, ProcessGroup
from rtcontrol.runtime.live.request_handler import Action, RequestHandler
from rtcontrol.runtime.live.status import rig_status
from rtcontrol.runtime.rig import Rig
from rtcontrol.storage.token_file import kept_token
from rtcontrol.transport.codec import encode
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver, Sender
from rtcontrol.transport.priority import put_first
from rtcontrol.transport.ring import Ring, slots_for
from rtcontrol.transport.tuning import limit_thread_pools

_SERVE_AT_THE_LATEST_S = 2.0
_OWN_STALL_S = 0.5


class Supervisor:
    """`api` is the API stage's `module:function` and its arguments. `run` must be called in the main thread.

    `prepare` is called once every stage is ready, before the first frame.
    `record` is the folder of a recording that begins with that frame.
    """

    def __init__(
        self,
        rig: Rig,
        calibration: Calibration | None,
        api: tuple[Any, ...] | None = None,
        record: Path | None = None,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        self._rig, self._calibration, self._api, self._record = rig, calibration, api, record
        self.control, self._stats, self._processes = ControlState(rig, calibration), FrameStats(), ProcessGroup()
        self._prepare, self._playback, self._picture_resets = prepare, Playback(), 0
        self.layout: RingLayout | None = None
        self._ring: Ring | None = None
        self._acquiring_since_s, self._serving, self._stopping = math.inf, False, False
        self._revision, self._desired, self._goal_revision, self._sent_s = 0, b"", 0, 0.0
        self._goal_key: object = None
        self._dose_trouble: str | None = None
        self._listened_s, self._port_empty_s = math.inf, -math.inf

    def stop(self, *_: object) -> None:
        """Callable from any thread, or as a signal handler."""
        self._stopping = True

    def run(
        self,
        on_ready: Callable[[], None],
        on_trouble: Callable[[str], None],
        seconds: float | None = None,
        on_disarm: Callable[[], None] = lambda: None,
    ) -> Status | None:
        """Run until stopped, for `seconds`, or to a replay's end. Returns the last status, or None if never ready."""
        limit_thread_pools()
        self._on_trouble = on_trouble
        with ExitStack() as self._cleanup:
            handler = self._open()
            poller = zmq.Poller()
            poller.register(self._reports.socket, zmq.POLLIN)
            poller.register(self._requests.socket, zmq.POLLIN)
            while not self._stopping and time.perf_counter() - self._acquiring_since_s < (seconds or math.inf):
                poller.poll(max(1, round(1000 * (self._sent_s + HEARTBEAT_EVERY_S - time.perf_counter()))))
                self._listen()
                self._watch()
                self._proceed(on_ready)
                request = self._requests.receive()
                answer = request and handler.answer(request, time.perf_counter())
                self._send_heartbeat()
                if request:
                    self._requests.socket.send(encode(answer))
                    if request.action == "disarm":
                        on_disarm()
            status = self.status() if self._serving else None
        return status | {"recording": self._session.status} if status else None

    def _open(self) -> RequestHandler:
        enter, rig = self._cleanup.enter_context, self._rig
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
            if (number := getattr(signal, name, None)) and (
                name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
            ):
                self._cleanup.callback(signal.signal, number, signal.signal(number, self.stop))
        self.instance = instance = Instance.create(kept_token(rig.api.token_file) if rig.api.token_file else None)
        self._cleanup.callback(instance.remove)
        self._heartbeat = enter(closing(Sender(zmq.PUB, instance.addresses["heartbeat"], bind=True)))
        self._reports = enter(closing(Receiver(Report, zmq.PULL, instance.addresses["reports"], bind=True)))
        self._requests = enter(closing(Receiver(Request, zmq.REP, instance.addresses["requests"], bind=True)))
        journal = enter(closing(Journal(instance.addresses)))
        self._session = RecordingSession(rig.recording, journal, self.control, self._newest_frame, self._on_trouble)
        self._cleanup.callback(self._shut_down)
        stages: dict[str, tuple[object, ...]] = {
            "camera": (rig,),
            "inference": (rig,),
            "controller": (rig, self._calibration, multiprocessing.RawArray("d", HISTORY_LENGTH)),
        }
        if self._api or self._record:
            stages["recorder"] = (provenance_of(rig, self._calibration),)
        # A simulation or a replay may fill the cores, and would then starve the API and the desktop.
        if urgent := not (rig.is_simulated or rig.is_replay):
            put_first(os.getpid())
        for name, arguments in stages.items():
            work = f"rtcontrol.runtime.live.{name}:work"
            self._processes[name] = Child(name, work, instance, *arguments, urgent=urgent and name in LOOP)
        if self._api:
            self._processes["api"] = Child("api", self._api[0], instance, *self._api[1:])
        actions: dict[str, Action] = {
            "status": lambda _: self.status(),
            "overview": self._overview,
            "beam": lambda _: (status := self._processes.control(self._revision)) and status["beam"],
            "api_has_caught_up": lambda _: self._port_empty_s >= self.control.arming.disarmed_s,
            "play": self._play,
            "clear_picture": self._clear_picture,
            "recording": lambda _: self._session.status,
            "start_recording": lambda body: self._session.start(body, self._processes["recorder"].is_ready),
            "stop_recording": lambda _: self._session.stop(),
            "mark": self._session.mark,
        }
        return RequestHandler(self.control, actions, self._processes.require_ready)

    def _shut_down(self) -> None:
        """Disarm the laser first."""
        self.control.arming.disarm(time.perf_counter())
        self._send_heartbeat()
        self._processes.stop()
        while "recorder" in self._processes and (report := self._reports.receive()):
            if report.recording:
                self._session.update(report.recording)
        self._session.lose("the recorder did not finish")
        if self._ring:
            self._ring.close()

    def _listen(self) -> None:
        while report := self._reports.receive():
            if not self._processes[report.stage].update(report):
                continue
            self._stats.add_timings(report.timings, time.perf_counter())
            if report.newest:
                self._stats.add_mark(*report.newest, report.pid)
            if report.names:
                self.control.classes, self.control.measures = report.names
                self._session.follow_scales(report.detail.get("scales"))
            if report.control:
                before, self._dose_trouble = self._dose_trouble, report.control["trouble"]
                if self._dose_trouble and self._dose_trouble != before:
                    self._trouble(self._dose_trouble)
            if report.recording:
                self._session.update(report.recording)
            if (refusal := report.refusal) and getattr(self.control.settings.live, refusal.name) == refusal.wanted:
                self.control.settings.live = replace(self.control.settings.live, **{refusal.name: refusal.kept})
                self._trouble(refusal.cause)
            self._port_empty_s = max(self._port_empty_s, report.port_empty_s)
            if report.scanning:
                self.control.settings.scanning, self.control.arming.deflects = report.scanning, report.scanning.deflects
            if report.fault and self.control.arming.laser.state != "fault":
                self.control.arming.trip(report.fault, time.perf_counter())
                self._trouble(report.fault)
            if report.sensor and self.layout is None:
                self._rig.check_sensor(report.sensor)
                if self._calibration:
                    self._calibration.check_fits(report.sensor, self._rig.laser.objective)
                self.control.set_camera(report.sensor, report.controls)
                self.layout = RingLayout(report.sensor, slots_for(report.sensor))
                self._ring = Ring(self.instance.ring_name, report.sensor, self.layout.slots, create=True)

    def _watch(self) -> None:
        now_s = time.perf_counter()
        stall_s, self._listened_s = now_s - self._listened_s, now_s
        self.instance.keep_fresh()
        if stall_s > _OWN_STALL_S:  # all processes were suspended together, so no stage has frozen
            for child in self._processes.values():
                child.reported_s = now_s
        if stall_s > FROZEN_AFTER_S and self.control.arming.laser.state == "armed":
            self.control.arming.trip(cause := f"the supervisor froze for {stall_s:.0f} s", now_s)
            self._trouble(cause)
        elif stall_s > FROZEN_AFTER_S and self._serving:
            self.control.arming.disarm(
                now_s
            )  # a disarm may have timed out meanwhile, while an earlier arm is still queued
        for name, cause in () if self._stopping else self._processes.failures(now_s):
            # A restarted replay would give its first frames again, under later numbers.
            if not self._serving or (name == "camera" and self._rig.is_replay):
                raise InputError(cause)
            if name == "controller" and self.control.goal.rule:
                cause += f" while running the rule {self.control.goal.rule['name']}"
            if name in LOOP:
                self.control.arming.trip(cause, now_s)
            self._trouble(cause)
            if name == "recorder":
                self._session.lose(cause)

    def _trouble(self, cause: str) -> None:
        self._session.note("trouble", {"cause": cause})
        self._on_trouble(cause)

    def _proceed(self, on_ready: Callable[[], None]) -> None:
        """Advance from start-up to acquisition to serving, and stop at the end of a replay."""
        now_s = time.perf_counter()
        if self._acquiring_since_s == math.inf:
            if self._processes.is_ready and (self._record is None or self._session.is_recording_in(self._record)):
                self._prepare()
                self._acquiring_since_s = now_s
        elif not self._serving:
            if self._stats.processed or now_s - self._acquiring_since_s > _SERVE_AT_THE_LATEST_S:
                self._serving = True
                on_ready()
        elif self._processes.detail("camera").get("finished") and self._stats.newest_processed == self._newest_frame():
            self.stop()

    def _send_heartbeat(self) -> None:
        now_s, control, session = time.perf_counter(), self.control, self._session
        desired = encode(wanted := control.desired(now_s))
        if changed := desired != self._desired:
            self._revision, self._desired = self._revision + 1, desired
            if (key := (control.goal.pattern, control.goal.since_s)) != self._goal_key:
                self._goal_key, self._goal_revision = key, self._revision
        session.follow(self._revision, wanted)
        if changed or now_s - self._sent_s >= 0.9 * HEARTBEAT_EVERY_S:
            # A suspended stage sends no pulse, so the lease expires even if a result is still fresh.
            lease_until_s = min(now_s, self._processes.alive_s) + LEASE_S
            phase = self.layout, self._acquiring_since_s < math.inf, self._serving
            self._heartbeat.send(
                Heartbeat(
                    lease_until_s,
                    *phase,
                    self._revision,
                    desired,
                    wanted.live,
                    self._playback,
                    self._picture_resets,
                    session.job,
                    session.recording,
                    self._port_empty_s,
                    wanted.laser == "armed",
                )
            )
            self._sent_s = now_s

    def _newest_frame(self) -> int:
        return self._ring.newest if self._ring else -1

    def _clear_picture(self, _: object) -> None:
        self._picture_resets += 1

    def _play(self, body: dict[str, Any]) -> Any:
        request, progress = validated(ReplayRequest, body), self._processes.detail("camera").get("replay")
        self._playback = changed_playback(self._playback, request, progress)
        self._session.note("replay", {"value": body})
        return {**(self.status()["replay"] or {}), **request.model_dump(exclude_none=True)}

    def _overview(self, _: object) -> dict[str, Any]:
        return {"status": self.status(), "settings": self.control.settings.live.to_dict(), "goal": self.control.goal}

    def status(self) -> Status:
        frames = self._stats.status(self._newest_frame() + 1, time.perf_counter())
        replay = (progress := self._processes.detail("camera").get("replay")) and progress | {
            "paused": self._playback.paused
        }
        return rig_status(
            self._rig, self.control, self._processes, self._goal_revision, frames, self._session.status, replay
        )
