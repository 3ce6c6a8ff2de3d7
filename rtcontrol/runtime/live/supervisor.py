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
from rtcontrol.runtime.live.process_group import LOOP, ProcessGroup
from rtcontrol.runtime.live.request_handler import Action, ReplayRequest, RequestHandler, changed_playback
from rtcontrol.runtime.live.status import rig_status
from rtcontrol.runtime.rig import Rig
from rtcontrol.runtime.termination import STOP_SIGNALS
from rtcontrol.storage.token_file import persistent_token
from rtcontrol.transport.codec import encode
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver, Sender
from rtcontrol.transport.ring import Ring, slots_for
from rtcontrol.transport.tuning import limit_thread_pools, raise_priority

_MAX_FIRST_RESULT_WAIT_S = 2.0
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
        self.shared = Heartbeat(rig.live)  # the state that the stages get
        self._prepare, self._stopping, self._sent_s = prepare, False, 0.0
        self._ring: Ring | None = None
        self._acquiring_since_s = self._checked_s = math.inf
        self._goal_key: object = None
        self._goal_revision = 0
        self._dose_message: str | None = None

    def stop(self, *_: object) -> None:
        """Callable from any thread, or as a signal handler."""
        self._stopping = True

    def run(
        self,
        on_ready: Callable[[], None],
        on_problem: Callable[[str], None],
        seconds: float | None = None,
        on_disarm: Callable[[], None] = lambda: None,
    ) -> Status | None:
        """Run until stopped, for `seconds`, or to a replay's end. Returns the last status, or None if never ready."""
        limit_thread_pools()
        self._on_problem = on_problem
        with ExitStack() as self._cleanup:
            handler = self._open()
            poller = zmq.Poller()
            poller.register(self._reports.socket, zmq.POLLIN)
            poller.register(self._requests.socket, zmq.POLLIN)
            while not self._stopping and time.perf_counter() - self._acquiring_since_s < (seconds or math.inf):
                poller.poll(max(1, round(1000 * (self._sent_s + HEARTBEAT_EVERY_S - time.perf_counter()))))
                self._read_reports()
                self._check_processes()
                self._advance_phase(on_ready)
                request = self._requests.receive()
                answer = request and handler.answer(request, time.perf_counter())
                self._send_heartbeat()
                if request:
                    self._requests.socket.send(encode(answer))
                    if request.action == "disarm":
                        on_disarm()
            status = self.status() if self.shared.serve else None
        return status | {"recording": self._session.status} if status else None

    def _open(self) -> RequestHandler:
        enter, rig = self._cleanup.enter_context, self._rig
        for number in (signal.SIGINT, *STOP_SIGNALS):
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it
                self._cleanup.callback(signal.signal, number, signal.signal(number, self.stop))
        token = persistent_token(rig.api.token_file) if rig.api.token_file else None
        self.instance = instance = enter(Instance.create(token))
        self._heartbeat = enter(closing(Sender(zmq.PUB, instance.addresses["heartbeat"], bind=True)))
        self._reports = enter(closing(Receiver(Report, zmq.PULL, instance.addresses["reports"], bind=True)))
        self._requests = enter(closing(Receiver(Request, zmq.REP, instance.addresses["requests"], bind=True)))
        journal = enter(closing(Journal(instance.addresses)))
        self._session = RecordingSession(rig.recording, journal, self.control, self._newest_frame, self._on_problem)
        self._cleanup.callback(self._shut_down)
        stages: dict[str, tuple[object, ...]] = {
            "camera": (rig,),
            "inference": (rig,),
            "controller": (rig, self._calibration, multiprocessing.RawArray("d", HISTORY_LENGTH)),
        }
        if self._api or self._record:
            stages["recorder"] = (provenance_of(rig, self._calibration),)
        # A simulation or a replay may fill the cores, and would then starve the API and the desktop.
        if is_real := not (rig.is_simulated or rig.is_replay):
            raise_priority(os.getpid())
        for name, arguments in stages.items():
            work, high_priority = f"rtcontrol.runtime.live.{name}:work", is_real and name in LOOP
            self._processes[name] = Child(name, work, instance, *arguments, high_priority=high_priority)
        if self._api:
            self._processes["api"] = Child("api", self._api[0], instance, *self._api[1:])
        actions: dict[str, Action] = {
            "status": lambda _: self.status(),
            "overview": self._overview,
            "beam": lambda _: (status := self._processes.control(self.shared.revision)) and status["beam"],
            "api_has_caught_up": lambda _: self.shared.port_empty_s >= self.control.arming.disarmed_s,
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
        self._session.mark_failed("the recorder did not finish")
        if self._ring:
            self._ring.close()

    def _read_reports(self) -> None:
        while report := self._reports.receive():
            if not self._processes[report.stage].update(report):
                continue
            self._stats.add_timings(report.timings, time.perf_counter())
            if report.newest:
                self._stats.add_mark(*report.newest, report.pid)
            if report.names:
                self.control.classes, self.control.measures = report.names
                self._session.log_scales(report.detail.get("scales"))
            if report.control:
                before, self._dose_message = self._dose_message, report.control["trouble"]
                if self._dose_message and self._dose_message != before:
                    self._report_problem(self._dose_message)
            if report.recording:
                self._session.update(report.recording)
            if (refusal := report.refusal) and getattr(self.control.settings.live, refusal.name) == refusal.wanted:
                self.control.settings.live = replace(self.control.settings.live, **{refusal.name: refusal.kept})
                self._report_problem(refusal.cause)
            self.shared.port_empty_s = max(self.shared.port_empty_s, report.port_empty_s)
            if report.scanning:
                self.control.settings.scanning, self.control.arming.deflects = report.scanning, report.scanning.deflects
            if report.fault and self.control.arming.laser.state != "fault":
                self.control.arming.trip(report.fault, time.perf_counter())
                self._report_problem(report.fault)
            if report.sensor and self._ring is None:
                self._rig.check_sensor(report.sensor)
                if self._calibration:
                    self._calibration.check_fits(report.sensor, self._rig.laser.objective)
                self.control.set_camera(report.sensor, report.controls)
                self.shared.layout = RingLayout(self.instance.ring_name, report.sensor, slots_for(report.sensor))
                self._ring = self.shared.layout.open(create=True)

    def _check_processes(self) -> None:
        now_s = time.perf_counter()
        stall_s, self._checked_s = now_s - self._checked_s, now_s
        self.instance.touch_files()
        if stall_s > _OWN_STALL_S:  # all processes were suspended together, so no stage has frozen
            for child in self._processes.values():
                child.reported_s = now_s
        if stall_s > FROZEN_AFTER_S and self.control.arming.laser.state == "armed":
            self.control.arming.trip(fault := f"the supervisor froze for {stall_s:.0f} s", now_s)
            self._report_problem(fault)
        elif stall_s > FROZEN_AFTER_S and self.shared.serve:
            # A disarm may have timed out meanwhile, while an earlier arm is still queued.
            self.control.arming.disarm(now_s)
        for name, child in self._processes.items():
            if self._stopping or not (cause := child.check(now_s)):
                continue
            # A restarted replay would give its first frames again, under later numbers.
            if not self.shared.serve or (name == "camera" and self._rig.is_replay):
                raise InputError(cause)
            if name == "controller" and self.control.goal.rule:
                cause += f" while running the rule {self.control.goal.rule['name']}"
            if name in LOOP:
                self.control.arming.trip(cause, now_s)
            self._report_problem(cause)
            if name == "recorder":
                self._session.mark_failed(cause)

    def _report_problem(self, cause: str) -> None:
        self._session.note("trouble", {"cause": cause})
        self._on_problem(cause)

    def _advance_phase(self, on_ready: Callable[[], None]) -> None:
        """Advance from start-up to acquisition to serving, and stop at the end of a replay."""
        now_s = time.perf_counter()
        if not self.shared.acquire:
            if self._processes.is_ready and (self._record is None or self._session.is_recording_in(self._record)):
                self._prepare()
                self.shared.acquire, self._acquiring_since_s = True, now_s
        elif not self.shared.serve:
            if self._stats.processed or now_s - self._acquiring_since_s > _MAX_FIRST_RESULT_WAIT_S:
                self.shared.serve = True
                on_ready()
        elif self._processes.detail("camera").get("finished") and self._stats.newest_processed == self._newest_frame():
            self.stop()

    def _send_heartbeat(self) -> None:
        now_s, shared, goal = time.perf_counter(), self.shared, self.control.goal
        encoded = encode(desired := self.control.desired(now_s))
        if changed := encoded != shared.desired:
            shared.revision, shared.desired = shared.revision + 1, encoded
            shared.live, shared.armed = desired.live, desired.laser == "armed"
            if (key := (goal.pattern, goal.times_s.get("pattern"))) != self._goal_key:
                self._goal_key, self._goal_revision = key, shared.revision
        self._session.log_changes(shared.revision, desired)
        if changed or now_s - self._sent_s >= 0.9 * HEARTBEAT_EVERY_S:
            # A suspended stage stops updating `alive_s`, so the lease expires even if a result is still fresh.
            shared.lease_until_s = min(now_s, self._processes.alive_s) + LEASE_S
            shared.job, shared.recording = self._session.job, self._session.recording
            self._heartbeat.send(shared)
            self._sent_s = now_s

    def _newest_frame(self) -> int:
        return self._ring.newest if self._ring else -1

    def _clear_picture(self, _: object) -> None:
        self.shared.picture_resets += 1

    def _play(self, body: dict[str, Any]) -> Any:
        request, progress = validated(ReplayRequest, body), self._processes.detail("camera").get("replay")
        self.shared.playback = changed_playback(self.shared.playback, request, progress)
        self._session.note("replay", {"value": body})
        return {**(self.status()["replay"] or {}), **request.model_dump(exclude_none=True)}

    def _overview(self, _: object) -> dict[str, Any]:
        goal, settings = self.control.goal, self.control.settings.live.to_dict()
        goals = goal.requests | {"since_s": goal.since_s, "sample": goal.sample}
        return {"status": self.status(), "settings": settings, "goal": goals}

    def status(self) -> Status:
        frames, session = self._stats.status(self._newest_frame() + 1, time.perf_counter()), self._session
        progress = self._processes.detail("camera").get("replay")
        replay = progress and progress | {"paused": self.shared.playback.paused}
        return rig_status(self._rig, self.control, self._processes, self._goal_revision, frames, session.status, replay)
