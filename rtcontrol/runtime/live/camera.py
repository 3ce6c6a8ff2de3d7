"""The camera process: writes frames to the ring buffer and notifies the readers."""

import sys
import time
from contextlib import closing
from typing import Any

import zmq
from msgspec.structs import replace

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.frame_rate import PeriodMeter
from rtcontrol.interfaces.messages import Frame, Playback, Stamps
from rtcontrol.interfaces.protocols import Adjustable, Camera, DriverMembers, Playable, optional
from rtcontrol.recording.journal import Exposed, Journal
from rtcontrol.runtime.live.messages import Heartbeat, Refusal
from rtcontrol.runtime.live.stage import Stage
from rtcontrol.runtime.rig import Rig
from rtcontrol.transport.links import Sender

_READ_TIMEOUT_S = 0.02
_STALLED_AFTER_S, _STALLED_AFTER_FRAMES, _FIRST_FRAME_WITHIN_S = 1.0, 3, 10.0
_TRIGGER_WAIT_S = 10.0
_AHEAD_FRAMES = 2  # the most that a replay may lead the analyzer when no frame may be dropped


def work(stage: Stage, rig: Rig) -> None:
    notices = Sender(zmq.XPUB, stage.addresses["frames"], bind=True)
    camera: Camera = rig.camera.build(stage.addresses)
    with closing(camera), closing(notices), closing(Journal(stage.addresses)) as journal:
        controls, periods = _CameraControls(camera, stage), PeriodMeter(camera.sensor)
        for remark in (remarks := list(optional(DriverMembers, camera).remarks)):
            print(f"Camera: {remark}", file=sys.stderr, flush=True)
        # An XPUB socket becomes readable when a reader has subscribed.
        layout = stage.wait_for(
            lambda heartbeat: heartbeat.layout if heartbeat.acquire and notices.socket.poll(0) else None,
            ready=lambda: stage.report(sensor=camera.sensor, controls=controls.controls),
        )
        # The frame rate and the exposure may be measured, and so vary a little.
        if replace(camera.sensor, fps=layout.sensor.fps, exposure_s=layout.sensor.exposure_s) != layout.sensor:
            raise InputError("The camera, its region or its pixel type has changed. Restart the service.")
        with closing(layout.open()) as ring:
            first, finished = ring.newest + 1, False  # a restarted camera carries on with the numbering
            newest: Stamps | None = None
            number, lost, waits = first - 1, 0, rig.drops_no_frame
            controls.apply(stage.heartbeat)
            camera.start()
            due_s = time.perf_counter() + _FIRST_FRAME_WITHIN_S + controls.timeout_s
            while stage.running:
                frame: Frame | None = None
                if finished or (waits and number - ring.analysed >= _AHEAD_FRAMES):
                    time.sleep(_READ_TIMEOUT_S if finished else 0.0005)
                else:
                    try:
                        frame = camera.read(_READ_TIMEOUT_S)
                    except EOFError:
                        finished = True
                if frame is not None:
                    newest = replace(frame.stamps, frame=first + frame.stamps.frame, period_s=periods.add(frame.stamps))
                    newest = replace(newest, recording=stage.heartbeat.recording)
                    ring.write(newest.frame, frame.pixels)
                    notices.send(newest)
                    journal.add(newest.recording, Exposed(newest))
                    number, lost = newest.frame, lost + newest.frame - number - 1
                    due_s = time.perf_counter() + controls.timeout_s
                elif time.perf_counter() > due_s and not finished and not controls.may_be_silent:
                    raise InputError("the camera has stopped sending frames")
                journal.tick()
                if stage.receive_heartbeat() and controls.apply(stage.heartbeat):
                    due_s = max(due_s, time.perf_counter()) + controls.timeout_s
                    periods.restart()
                if stage.report_is_due:
                    mark = newest and (newest.frame, newest.exposed_ns / 1e9, lost)
                    detail = {"type": rig.camera.type, "name": camera.sensor.name, "finished": finished}
                    stage.report(detail=detail | {"remarks": remarks} | controls.detail(), newest=mark)


class _CameraControls:
    """What the user may change on a running camera."""

    def __init__(self, camera: Camera, stage: Stage) -> None:
        self._sensor, self._stage, self._playback = camera.sensor, stage, Playback()
        self._adjustable = camera if isinstance(camera, Adjustable) else None
        self._playable = camera if isinstance(camera, Playable) else None
        self.controls = self._adjustable.controls if self._adjustable else {}
        self._asked = {name: control.value for name, control in self.controls.items()}
        self.may_be_silent = self._playable is not None or camera.sensor.triggered

    @property
    def timeout_s(self) -> float:
        frame_s = max(1 / self._sensor.fps, self._asked.get("exposure_ms", 0) / 1000)
        return _STALLED_AFTER_S + _STALLED_AFTER_FRAMES * frame_s

    def apply(self, heartbeat: Heartbeat) -> bool:
        """Returns whether a control was changed."""
        if self._playable and heartbeat.playback != self._playback:
            self._playback = heartbeat.playback
            self._playable.play(heartbeat.playback)
        changed = False
        for name, asked in self._asked.items():
            if self._adjustable and (wanted := getattr(heartbeat.live, name)) not in (None, asked):
                # A camera may first finish its exposure, or its wait for a trigger.
                self._stage.report(busy_s=self.timeout_s + _TRIGGER_WAIT_S * self._sensor.triggered)
                try:
                    self._adjustable.adjust(name, wanted)
                except InputError as error:
                    self._adjustable.adjust(name, before := self.controls[name].value)
                    self._stage.report(refusal=Refusal(name, wanted, before, str(error)))
                self._asked[name], self.controls, changed = wanted, self._adjustable.controls, True
        return changed

    def detail(self) -> dict[str, Any]:
        values = {name: control.value for name, control in self.controls.items()}
        return values | ({"replay": self._playable.progress()} if self._playable else {})
