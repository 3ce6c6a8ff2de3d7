"""The recorder process: writes the stages' journal and the frames to a recording, outside the control loop."""

import os
import time
from contextlib import closing

import zmq

from rtcontrol.recording.journal import Page
from rtcontrol.recording.provenance import Provenance
from rtcontrol.recording.recorder import Recorder
from rtcontrol.runtime.live.process_group import RECORDER_STOPS_WITHIN_S
from rtcontrol.runtime.live.stage import Stage
from rtcontrol.transport.links import Receiver
from rtcontrol.transport.ring import Ring

_POLL_S = 0.02
_LAST_RESULTS_S = 0.3  # the last frames are still being analysed when the camera stops marking them


def work(stage: Stage, provenance: Provenance) -> None:
    stage.grace_s = RECORDER_STOPS_WITHIN_S
    journal = Receiver(Page, zmq.PULL, stage.addresses["journal"], bind=True)
    heartbeat = stage.wait_for(lambda heartbeat: heartbeat.layout)
    assert heartbeat.layout is not None
    sensor, recorder, wanted_s = heartbeat.layout.sensor, None, 0.0
    if hasattr(os, "nice"):
        os.nice(3)  # lower priority than the control loop, higher than the API
    with closing(Ring(stage.instance.ring_name, sensor, heartbeat.layout.slots)) as ring:
        while stage.running or (recorder and recorder.is_open):
            time.sleep(_POLL_S)
            heartbeat = stage.heartbeat.receive() or heartbeat
            if stage.running and heartbeat.job:
                wanted_s = time.perf_counter()
                if recorder is None or recorder.job.id != heartbeat.job.id:
                    recorder = Recorder(heartbeat.job, sensor, provenance, ring.read)
            while page := journal.receive():
                if recorder and page.recording == recorder.job.id:
                    recorder.accept(page.entries)
            if recorder and time.perf_counter() - wanted_s > _LAST_RESULTS_S:
                recorder.finish("it was stopped" if stage.running else "the service stopped")
            if stage.report_is_due:
                stage.report(recording=recorder and recorder.status())
        stage.report(recording=recorder and recorder.status())
