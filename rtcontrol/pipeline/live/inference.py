"""The inference process: a frame from the ring, through the analyzer, to whoever wants results."""

import gc
import time
from contextlib import closing

import cv2
import zmq
from msgspec.structs import replace

from rtcontrol.control.intent import Intent
from rtcontrol.interfaces.messages import Frame, Stamps
from rtcontrol.interfaces.protocols import Analyzer
from rtcontrol.pipeline.live.stage import Stage
from rtcontrol.pipeline.rig import Rig
from rtcontrol.transport.codec import Decoder
from rtcontrol.transport.links import Receiver, Sender
from rtcontrol.transport.ring import Ring


def work(stage: Stage, rig: Rig) -> None:
    cv2.setNumThreads(1)  # its pool would compete with the other stages
    results = Sender(zmq.PUB, stage.addresses["results"], bind=True)
    kind, settings = rig.analyzer.load()
    orders = stage.wait_for(lambda orders: orders.layout)
    assert orders.layout is not None
    analyzer: Analyzer = kind(settings, orders.layout.sensor)
    notices = Receiver(Stamps, zmq.SUB, stage.addresses["frames"], newest=not analyzer.takes_every_frame)
    decode_intent = Decoder(Intent)
    revision, live = orders.revision, decode_intent(orders.intent).live
    detail = {"type": rig.analyzer.type, "provider": analyzer.provider, "classes": list(analyzer.classes)}
    gc.freeze()  # so that no collection has to walk through everything that was imported
    with closing(Ring(stage.instance.ring_name, orders.layout.sensor, orders.layout.slots)) as ring:
        while stage.running:
            stamps = notices.receive() if notices.socket.poll(50) else None
            taken_ns = time.perf_counter_ns()
            if stamps is not None and (pixels := ring.read(stamps.frame)) is not None:
                result = analyzer.analyse(Frame(pixels, stamps), live)
                if result is not None:
                    results.send(
                        replace(result, stamps=replace(stamps, taken_ns=taken_ns, analysed_ns=time.perf_counter_ns()))
                    )
            if (newer := stage.orders.receive()) and newer.revision != revision:
                revision, live = newer.revision, decode_intent(newer.intent).live
            if stage.report_is_due:
                stage.report(detail=detail, revision=revision)
