"""Serve a rig on its port, and print the start message and final summary."""

import errno
import math
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rtcontrol.interfaces.errors import InputError, naming

if TYPE_CHECKING:
    from rtcontrol.interfaces.status import Status
    from rtcontrol.runtime.rig import Rig

_EXAMPLE = '{"shape": "grid", "count": 9, "spacing_um": 5}'
_FROM_HERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    """Bind the port before anything starts. This process holds it, so that a restarted API can reuse it."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is already in use{_by_whom(port)}. Choose another with --port.") from None
        raise InputError(f"Port {port} cannot be opened on {host}: {error.strerror}") from None
    # Connections inherit this. Without it, each response body waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _by_whom(port: int) -> str:
    from rtcontrol.transport.instance import Instance

    for instance in Instance.running():
        if instance.url_file.exists() and instance.url_file.read_text().endswith(f":{port}"):
            return f" by rtcontrol, process {instance.pid}"
    return ""


def serve(
    rig: "Rig",
    listener: socket.socket,
    seconds: float | None,
    record: Path | None,
    pattern: Path | None = None,
    arm: bool = False,
    goal: tuple[str, dict[str, Any]] | None = None,
) -> None:
    from rtcontrol.runtime.calibration.for_rig import calibration_for
    from rtcontrol.runtime.live.supervisor import Supervisor
    from rtcontrol.storage.pattern_files import read_pattern
    from rtcontrol.storage.recording.writer import require_unused

    if record:
        require_unused(record)
    targets = read_pattern(pattern) if pattern else None
    print("Starting. The first start after installing compiles for up to half a minute.", file=sys.stderr, flush=True)
    api = ("rtcontrol.api.server:work", listener, rig, rig.is_simulated)
    host, port = listener.getsockname()[:2]
    host = _FROM_HERE.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"

    def prepare() -> None:
        supervisor.instance.url_file.write_text(url)
        if goal:
            supervisor.control.set_goal(*goal, time.perf_counter())
        with naming(pattern):
            supervisor.control.set_goal("pattern", targets, time.perf_counter())

    def on_ready() -> None:
        if arm and supervisor.control.arming.disarmed_s == -math.inf:  # nobody has disarmed during the warm-up
            supervisor.control.arming.arm()
        status = supervisor.status()
        print(f"Running at {url} on {status['provider']}, with the laser {status['laser']}. Ctrl-C stops.")
        if rig.needs_token:
            print(f"Requests need the token in {rig.api.token_file or supervisor.instance.token_file}")
            if sys.stdout.isatty():  # never into a log
                print(f"Dashboard: {url}/#token={supervisor.instance.token}")
        if arm and not targets and not goal:
            print(f"Open that address and click on the image, or try:  curl -X PUT {url}/pattern -d '{_EXAMPLE}'")
        sys.stdout.flush()

    supervisor = Supervisor(rig, calibration_for(rig), api, record, prepare)
    status = supervisor.run(on_ready, lambda cause: print(f"Trouble: {cause}", file=sys.stderr, flush=True), seconds)
    if status is not None:
        print(_summary(status))
        if status["fault"]:
            raise InputError(f"The run ended in fault: {status['fault']}")
        if record and (status["recording"]["state"] == "failed" or status["recording"].get("missing")):
            raise InputError(f"The recording is not complete: {status['recording']['trouble']}")


def _summary(status: "Status") -> str:
    counts = "{acquired} acquired, {processed} processed, {skipped} skipped".format(**status["frames"])
    lost = f", {status['frames']['lost']} lost by the camera" if status["frames"]["lost"] else ""
    lines = [f"Frames:   {counts}{lost}, at {status['fps']:.1f} fps"]
    if status["latency_ms"]["p50"] is not None:
        lines.append(
            "Latency:  {p50:.2f} ms median, {p99:.2f} ms p99, exposure to laser".format(**status["latency_ms"])
        )
    lines.append(f"Provider: {status['provider']}")
    if (pattern := status["pattern"]) and pattern["rms_error_um"] is not None:
        state = "settled" if pattern["settled"] else "not settled"
        lines.append(f"Pattern:  {state}, {1000 * pattern['rms_error_um']:.0f} nm RMS in the last frame")
    if found := status["stages"]["inference"].get("summary"):
        lines.append(f"Found:    {found}")
    if status["recording"].get("frames"):
        lines.append(
            "Recorded: {folder}, {frames} frames with {stored} stored and {missing} missing, {gigabytes:.3g} GB".format(
                **status["recording"]
            )
        )
    return "\n".join(lines)
