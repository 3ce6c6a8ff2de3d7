"""The recorder's process: the stages' journal and the ring's frames go to a recording, off the control path."""

import os
import time
from contextlib import closing

import zmq

from rtcontrol.pipeline.live.crew import RECORDER_STOPS_WITHIN_S
from rtcontrol.pipeline.live.stage import Stage
from rtcontrol.pipeline.recordings.journal import Page
from rtcontrol.pipeline.recordings.provenance import Provenance
from rtcontrol.pipeline.recordings.recorder import Recorder
from rtcontrol.transport.links import Receiver
from rtcontrol.transport.ring import Ring

_NAP_S = 0.02
_STRAGGLERS_S = 0.3  # the last frames are still being analysed when the camera stops marking them


def work(stage: Stage, provenance: Provenance) -> None:
    stage.grace_s = RECORDER_STOPS_WITHIN_S
    journal = Receiver(Page, zmq.PULL, stage.addresses["journal"], bind=True)
    orders = stage.wait_for(lambda orders: orders.layout)
    assert orders.layout is not None
    sensor, recorder, wanted_s = orders.layout.sensor, None, 0.0
    if hasattr(os, "nice"):
        os.nice(3)  # behind the loop, and ahead of the API
    with closing(Ring(stage.instance.ring_name, sensor, orders.layout.slots)) as ring:
        while stage.running or (recorder and recorder.is_open):
            time.sleep(_NAP_S)
            orders = stage.orders.receive() or orders
            if stage.running and orders.take:
                wanted_s = time.perf_counter()
                if recorder is None or recorder.take.id != orders.take.id:
                    recorder = Recorder(orders.take, sensor, provenance, ring.read)
            while page := journal.receive():
                if recorder and page.take == recorder.take.id:
                    recorder.accept(page.entries)
            if recorder and time.perf_counter() - wanted_s > _STRAGGLERS_S:
                recorder.finish("it was stopped" if stage.running else "the service stopped")
            if stage.report_is_due:
                stage.report(detail=recorder.status() if recorder else {})
        stage.report(detail=recorder.status() if recorder else {})
