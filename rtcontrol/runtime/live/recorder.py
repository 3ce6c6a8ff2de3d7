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

_POLL_S = 0.02
_LAST_RESULTS_S = 0.3  # the last frames are still being analysed when the camera stops marking them


def work(stage: Stage, provenance: Provenance) -> None:
    stage.grace_s = RECORDER_STOPS_WITHIN_S
    journal = Receiver(Page, zmq.PULL, stage.addresses["journal"], bind=True)
    layout, recorder, wanted_s = stage.wait_for_camera(), None, 0.0
    if hasattr(os, "nice"):
        os.nice(3)  # lower priority than the control loop, higher than the API
    with closing(layout.open()) as ring:
        while stage.running or (recorder and recorder.is_open):
            time.sleep(_POLL_S)
            stage.receive_heartbeat()
            if stage.running and (job := stage.heartbeat.job):
                wanted_s = time.perf_counter()
                if recorder is None or recorder.job.id != job.id:
                    recorder = Recorder(job, layout.sensor, provenance, ring.read)
            while page := journal.receive():
                if recorder and page.recording == recorder.job.id:
                    recorder.accept(page.entries)
            if recorder and time.perf_counter() - wanted_s > _LAST_RESULTS_S:
                recorder.finish("it was stopped" if stage.running else "the service stopped")
            if stage.report_is_due:
                stage.report(recording=recorder and recorder.status())
        stage.report(recording=recorder and recorder.status())
