"""The camera's process: frames into the ring, and a notice for each to its readers."""

import time
from contextlib import closing

import msgspec
import zmq

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.protocols import Camera
from rtcontrol.pipeline.live.stage import Stage
from rtcontrol.pipeline.rig import Rig
from rtcontrol.transport.links import Sender
from rtcontrol.transport.ring import Ring

_READ_TIMEOUT_S = 0.02


def work(stage: Stage, rig: Rig) -> None:
    notices = Sender(zmq.XPUB, stage.addresses["frames"], bind=True)
    camera: Camera = rig.camera.build(stage.addresses)
    with closing(camera), closing(notices):
        # An XPUB socket becomes readable when a reader has subscribed.
        layout = stage.wait_for(
            lambda orders: orders.acquire and notices.socket.poll(0), ready=lambda: stage.report(sensor=camera.sensor)
        ).layout
        assert layout is not None
        if layout.sensor != camera.sensor:
            raise InputError("The camera came back with another size, rate or pixel type. Restart the service.")
        stage.orders.close()
        with closing(Ring(stage.instance.ring_name, layout.sensor, layout.slots)) as ring:
            first, finished = ring.newest + 1, False  # a restarted camera carries on with the numbering
            newest = None
            camera.start()
            while stage.running:
                try:
                    frame = None if finished else camera.read(_READ_TIMEOUT_S)
                except EOFError:
                    frame, finished = None, True
                if frame is not None:
                    newest = msgspec.structs.replace(frame.stamps, frame=first + frame.stamps.frame)
                    ring.write(newest.frame, frame.pixels)
                    notices.send(newest)
                elif finished:
                    time.sleep(_READ_TIMEOUT_S)
                if stage.report_is_due:
                    mark = newest and (newest.frame, newest.exposed_ns / 1e9)
                    stage.report(detail={"type": rig.camera.type, "finished": finished, "newest": mark})
