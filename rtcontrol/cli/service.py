"""The commands that run the live service."""

import errno
import math
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtcontrol.cli import options
from rtcontrol.cli.analyse import DEFAULT, NAMES, AnalysisOption, AnalyzerSettings, analyzer_values
from rtcontrol.cli.options import NO_CHOICE, Choice, Provider, given
from rtcontrol.interfaces.discovery import demo_of
from rtcontrol.interfaces.errors import InputError, error_prefix

Port = Annotated[int, typer.Option(min=0, max=65535, help="HTTP port on 127.0.0.1; 0 picks a free one.")]
Record = Annotated[Path | None, typer.Option(metavar="DIR", help="Record from the first frame, into this new folder.")]
Every = Annotated[int | None, typer.Option(min=0, help="Store only every Nth frame's pixels; 0 stores none.")]
AnyModel = Annotated[str | None, typer.Option(help="A shipped model's name, a file, or FILE.py:FUNCTION.")]
PatternFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Start with this CSV or JSON pattern.")]
if TYPE_CHECKING:
    from rtcontrol.interfaces.status import Status
    from rtcontrol.runtime.rig import Rig

_EXAMPLE = '{"shape": "grid", "count": 9, "spacing_um": 5}'
_LOCAL_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def demo(
    kind: Annotated[str, typer.Argument(help=f"One of {NAMES}.")] = DEFAULT,
    port: Port = 8000,
    fps: Annotated[float | None, typer.Option(help="Frame rate. Each demo has its own default.")] = None,
    seconds: options.Seconds = None,
    record: Record = None,
    record_every: Every = None,
    pattern: PatternFile = None,
    seed: Annotated[int | None, typer.Option(help="Random seed, for the same start each time.")] = None,
    model: AnyModel = None,
    provider: options.ProviderOption = Provider.auto,
) -> None:
    """Run a simulated rig with its dashboard. It arms once, after warm-up."""

    with listen("127.0.0.1", port) as listener:
        from rtcontrol.runtime.rig import make_rig

        camera = given(type=(declared := demo_of(kind)).camera, fps=fps, seed=seed)
        analyzer = {**declared.settings, **given(model=model, provider=provider.value)}
        rig = make_rig({"camera": camera, "analyzer": analyzer, "recording": given(every=record_every)})
        serve(rig, listener, seconds, record, pattern, arm=True, goal=declared.goal)


def run(
    rig: options.RigArgument,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="HTTP port. Default: the rig file's.")] = None,
    seconds: options.Seconds = None,
    record: Record = None,
    record_every: Every = None,
    pattern: PatternFile = None,
) -> None:
    """Run the service on the rig that a file describes. The laser starts disarmed."""
    from rtcontrol.runtime.rig import read_rig

    parts = read_rig(rig, {"recording": given(every=record_every), "api": given(port=port)})
    with listen(str(parts.api.host), parts.api.port) as listener:
        serve(parts, listener, seconds, record, pattern)


@options.with_choice
def replay(
    video: options.VideoArgument,
    analysis: AnalysisOption = DEFAULT,
    setting: AnalyzerSettings = None,
    port: Port = 8000,
    fps: Annotated[float | None, typer.Option(help="Playback rate. Default: the file's rate, or 25.")] = None,
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Drop no frame; without --fps, go as fast as the analyzer can.")
    ] = False,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end, rather than stop.")] = False,
    pixel_size_um: Annotated[float | None, typer.Option(help="Default: the file's value, or 1.")] = None,
    seconds: options.Seconds = None,
    record: Record = None,
    record_every: Every = None,
    model: AnyModel = None,
    invert: options.Invert = False,
    contrast: options.ContrastOption = None,
    scale: options.Scale = None,
    threshold: options.Threshold = None,
    provider: options.ProviderOption = Provider.auto,
    choice: Choice = NO_CHOICE,
) -> None:
    """Run the service with a video or a recording as its camera, and no laser."""
    from rtcontrol.runtime.rig import make_rig
    from rtcontrol.storage.videos.opening import open_video

    open_video(video, **choice)
    camera = given(type="replay", path=video, fps=fps, every_frame=every_frame, loop=loop, pixel_size_um=pixel_size_um)
    analyzer = given(type=analysis, model=model, invert=invert or None, scale=scale)
    analyzer |= given(contrast=contrast and contrast.value) | analyzer_values(setting, provider)
    tables = {"camera": {**camera, **choice}, "analyzer": analyzer, "settings": given(threshold=threshold)}
    with listen("127.0.0.1", port) as listener:
        serve(make_rig(tables | {"recording": given(every=record_every)}), listener, seconds, record)


def listen(host: str, port: int) -> socket.socket:
    """Bind the port before anything starts. This process holds it, so that a restarted API can reuse it."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is already in use{_port_owner(port)}. Choose another with --port.") from None
        raise InputError(f"Port {port} cannot be opened on {host}: {error.strerror}") from None
    # Connections inherit this. Without it, each response body waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _port_owner(port: int) -> str:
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
    api = ("rtcontrol.api.server:work", listener, rig)
    host, port = listener.getsockname()[:2]
    host = _LOCAL_ADDRESSES.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"

    def prepare() -> None:
        supervisor.instance.url_file.write_text(url)
        if goal:
            supervisor.control.set_goal(*goal, time.perf_counter())
        with error_prefix(pattern):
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
        latency = "{p50:.2f} ms median, {p99:.2f} ms p99".format(**status["latency_ms"])
        lines.append(f"Latency:  {latency}, exposure to laser")
    lines.append(f"Provider: {status['provider']}")
    if (pattern := status["pattern"]) and pattern["rms_error_um"] is not None:
        state = "settled" if pattern["settled"] else "not settled"
        lines.append(f"Pattern:  {state}, {1000 * pattern['rms_error_um']:.0f} nm RMS in the last frame")
    if found := status["stages"]["inference"].get("summary"):
        lines.append(f"Found:    {found}")
    if status["recording"].get("frames"):
        text = "Recorded: {folder}, {frames} frames with {stored} stored and {missing} missing, {gigabytes:.3g} GB"
        lines.append(text.format(**status["recording"]))
    return "\n".join(lines)
