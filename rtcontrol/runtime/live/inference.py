"""The inference process: reads frames from the ring buffer, analyses them and publishes the results."""

import gc
import time
from contextlib import closing, nullcontext

import zmq
from msgspec.structs import replace

from rtcontrol.inference.live import LiveNetworks, live_networks
from rtcontrol.interfaces.messages import Frame, Pushes, Stamps
from rtcontrol.interfaces.protocols import Analyzer, AnalyzerMembers, Hurrying, Picturing, optional
from rtcontrol.interfaces.state import capture
from rtcontrol.recording.journal import Analysed, Journal, State
from rtcontrol.runtime.live.image_server import image_server
from rtcontrol.runtime.live.stage import Stage
from rtcontrol.runtime.rig import Rig
from rtcontrol.transport.links import Receiver, Sender
from rtcontrol.transport.tuning import keep_opencv_to_one_thread


def work(stage: Stage, rig: Rig) -> None:
    with live_networks() as networks:
        _analyse_frames(stage, rig, networks)


def _analyse_frames(stage: Stage, rig: Rig, networks: LiveNetworks) -> None:
    keep_opencv_to_one_thread()
    results = Sender(zmq.PUB, stage.addresses["results"], bind=True)
    kind, settings = rig.analyzer.kind, rig.analyzer.settings
    layout = stage.wait_for_camera()
    analyzer: Analyzer = kind(settings, layout.sensor)
    networks.has_begun = True
    every_frame = analyzer.takes_every_frame or rig.drops_no_frame
    notices = Receiver(Stamps, zmq.SUB, stage.addresses["frames"], newest=not every_frame)
    light, pushes = Receiver(Pushes, zmq.SUB, stage.addresses["pushes"], newest=True), None
    detail = {"type": rig.analyzer.type, "provider": analyzer.provider, "classes": list(analyzer.classes)}
    outputs = [each._asdict() for each in optional(AnalyzerMembers, kind).outputs or ()]
    detail |= {"view": "own"} if rig.view else {}
    gc.freeze()  # garbage collection then skips the imported objects
    ring, heartbeat = layout.open(), stage.heartbeat
    picturing, picture_resets = analyzer if isinstance(analyzer, Picturing) else None, heartbeat.picture_resets
    pictures = image_server(picturing, stage.addresses["pictures"]) if picturing else nullcontext()
    deferring = analyzer if isinstance(analyzer, Hurrying) else None
    # A slow analyzer gets a copy, since the camera would overwrite the frame in the ring.
    in_place, no_result_count = deferring and not optional(AnalyzerMembers, analyzer).max_analysis_s, 0

    def report() -> None:
        members = optional(AnalyzerMembers, analyzer)
        shown = {"measures": list(members.measures), "outputs": outputs, "has_picture": bool(picturing)}
        shown |= networks.status()
        names, about = (list(map(str, analyzer.classes)), list(members.measures)), {**detail, **members.about, **shown}
        stage.report(detail=about, names=names, revision=heartbeat.revision, busy_s=members.max_analysis_s)

    with closing(ring), closing(Journal(stage.addresses)) as journal, pictures:
        if optional(AnalyzerMembers, analyzer).max_analysis_s:
            report()
        while stage.running:
            stamps = notices.receive() if notices.socket.poll(20) else None
            taken_ns = time.perf_counter_ns()
            if stamps is None:
                ring.analysed = ring.newest  # nothing is pending, even if a restart missed frames
            elif (pixels := (ring.view if in_place else ring.read)(stamps.frame)) is not None:
                if journal.begins(stamps.recording):
                    journal.add(stamps.recording, State("analyzer", stamps.frame, capture(analyzer)))
                pushes = (light.receive() or pushes) if heartbeat.armed else None
                frame = Frame(pixels, stamps, heartbeat.armed, pushes)
                result = analyzer.analyse(frame, heartbeat.live)
                covers = no_result_count + 1
                stamps = replace(stamps, taken_ns=taken_ns, analysed_ns=time.perf_counter_ns(), covers=covers)
                no_result_count = stamps.covers if result is None else 0
                if in_place and not ring.holds(stamps.frame):
                    result = None
                if result is not None:
                    results.send(result := replace(result, stamps=stamps))
                if deferring:
                    deferring.afterwards(frame)
                del pixels, frame  # shared memory cannot be closed while a view of it exists
                ring.analysed = stamps.frame
                journal.add(stamps.recording, Analysed(stamps, heartbeat.revision, result, pushes))
            journal.tick()
            heartbeat = stage.heartbeats.receive() or heartbeat
            if picturing and heartbeat.picture_resets != picture_resets:
                picture_resets = heartbeat.picture_resets
                picturing.clear()
            if stage.report_is_due:
                report()
