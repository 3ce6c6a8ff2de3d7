"""The controller's process: results and orders in, scan tables out to the deflector."""

import gc
import time
from contextlib import closing

import zmq

from rtcontrol.control.calibration import Calibration
from rtcontrol.control.controller import TICK_S, Controller
from rtcontrol.control.intent import Intent
from rtcontrol.interfaces.messages import Result
from rtcontrol.interfaces.protocols import Deflector
from rtcontrol.pipeline.live.stage import Stage
from rtcontrol.pipeline.rig import Rig
from rtcontrol.transport.codec import Decoder
from rtcontrol.transport.links import Receiver


def work(stage: Stage, rig: Rig, calibration: Calibration | None) -> None:
    results = Receiver(Result, zmq.SUB, stage.addresses["results"], newest=True)
    kind, settings = rig.policy.load()
    layout = stage.wait_for(lambda orders: orders.layout).layout
    assert layout is not None
    controller = Controller(kind(settings, layout.sensor), layout.sensor, rig.laser, calibration)
    deflector: Deflector = rig.deflector.build(stage.addresses)
    with closing(deflector):
        gc.freeze()
        _control(stage, controller, deflector, results)


def _control(stage: Stage, controller: Controller, deflector: Deflector, results: Receiver[Result]) -> None:
    poller, decode_intent = zmq.Poller(), Decoder(Intent)
    poller.register(results.socket, zmq.POLLIN)
    poller.register(stage.orders.socket, zmq.POLLIN)
    orders = stage.wait_for(lambda _: True)
    revision, written_s = orders.revision, 0.0
    controller.obey(decode_intent(orders.intent))
    timings: list[tuple[int, float, float, float]] = []
    while stage.running:
        waiting = dict(poller.poll(max(1, round(1000 * (written_s + TICK_S - time.perf_counter())))))
        changed = False
        # Orders come first, so that a result cannot bring light after a disarm that has already arrived.
        if stage.orders.socket in waiting and (newer := stage.orders.receive()):
            controller.lease_until_s, changed = newer.lease_until_s, newer.revision != revision
            if changed:
                revision = newer.revision
                controller.obey(decode_intent(newer.intent))
        result = results.receive() if results.socket in waiting else None
        if result is not None:
            controller.decide(result, time.perf_counter())
        now_s = time.perf_counter()
        if result is not None or changed or now_s - written_s >= 0.9 * TICK_S:
            deflector.write(controller.table(now_s))
            written_s = now_s
        if result is not None:
            at = result.stamps
            spans_ns = (
                at.taken_ns - at.exposed_ns,
                at.analysed_ns - at.taken_ns,
                time.perf_counter_ns() - at.analysed_ns,
            )
            timings.append((at.frame, spans_ns[0] / 1e6, spans_ns[1] / 1e6, spans_ns[2] / 1e6))
        if changed or stage.report_is_due or not stage.running:
            stage.report(detail=controller.status(), revision=revision, timings=timings)
            timings = []
