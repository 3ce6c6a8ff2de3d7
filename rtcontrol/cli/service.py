"""The commands that run the live service."""

import errno
import socket
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rtcontrol.cli import options
from rtcontrol.cli.options import Provider, given
from rtcontrol.interfaces.errors import InputError

if TYPE_CHECKING:
    from rtcontrol.pipeline.rig import Rig

Port = Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes any free one.")]
_EXAMPLE = '{"shape": "grid", "count": 9, "spacing_um": 5}'


class Demo(StrEnum):
    particles = "particles"


def demo(
    kind: Annotated[Demo, typer.Argument()] = Demo.particles,
    port: Port = 8000,
    fps: Annotated[float | None, typer.Option(help="Frames a second; by default 200.")] = None,
    seconds: options.Seconds = None,
    seed: Annotated[int | None, typer.Option(help="For the same start each time.")] = None,
    model: options.Model = "particles",
    provider: options.ProviderOption = Provider.auto,
) -> None:
    """Run a simulated rig. It arms once, after warm-up."""
    from rtcontrol.pipeline.rig import make_rig

    with _listen(port) as listener:
        analyzer = {"type": kind.value, "model": model, "provider": provider.value}
        _serve(
            make_rig({"camera": given(type="simulated", fps=fps, seed=seed), "analyzer": analyzer}),
            listener,
            seconds,
            arm=True,
        )


def run(
    rig: options.RigArgument,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="In place of the rig file's.")] = None,
    seconds: options.Seconds = None,
) -> None:
    """Run the service on the rig that a file describes. The laser starts disarmed."""
    from rtcontrol.pipeline.rig import read_rig

    parts = read_rig(rig)
    with _listen(parts.port if port is None else port) as listener:
        _serve(parts, listener, seconds)


def replay(
    video: options.VideoArgument,
    port: Port = 8000,
    fps: Annotated[float | None, typer.Option(help="By default the file's own rate, or 25.")] = None,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end, rather than stop.")] = False,
    pixel_size_um: Annotated[float, typer.Option(help="Left at 1, positions are in pixels.")] = 1.0,
    seconds: options.Seconds = None,
    model: options.Model = "particles",
    invert: options.Invert = False,
    scale: options.Scale = None,
    threshold: options.Threshold = None,
    provider: options.ProviderOption = Provider.auto,
) -> None:
    """Run the service with a recording as its camera, and no laser."""
    from rtcontrol.pipeline.rig import make_rig
    from rtcontrol.storage.video import open_video

    open_video(video)
    camera = given(type="replay", path=video, fps=fps, loop=loop, pixel_size_um=pixel_size_um)
    analyzer = given(model=model, invert=invert, scale=scale, provider=provider.value)
    with _listen(port) as listener:
        _serve(
            make_rig({"camera": camera, "analyzer": analyzer, "settings": given(threshold=threshold)}),
            listener,
            seconds,
        )


def _listen(port: int) -> socket.socket:
    """Bound before anything starts, and held here, so that a restarted API finds it free."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = "is already in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error.strerror})"
        raise InputError(f"Port {port} {cause}. Choose another with --port.") from None
    # Connections inherit this. Without it, each answer's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _serve(rig: "Rig", listener: socket.socket, seconds: float | None, arm: bool = False) -> None:
    from rtcontrol.pipeline.live.supervisor import Supervisor
    from rtcontrol.pipeline.outfit import calibration_for

    print("Starting. The first start after installing compiles for up to half a minute.", file=sys.stderr, flush=True)
    supervisor = Supervisor(
        rig, calibration_for(rig), ("rtcontrol.api.server:work", listener, rig.is_simulated, rig.has_real_deflector)
    )
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def on_ready() -> None:
        if arm:
            supervisor.console.arm()
        status = supervisor.status()
        print(f"Running at {url} on {status['provider']}, with the laser {status['laser']}. Ctrl-C stops.")
        if rig.has_real_deflector:
            print(f"Requests need the token in {supervisor.instance.token_file}")
        if arm:
            print(f"Try:  curl -X PUT {url}/pattern -d '{_EXAMPLE}'")
        sys.stdout.flush()

    status = supervisor.run(on_ready, lambda cause: print(f"Trouble: {cause}", file=sys.stderr, flush=True), seconds)
    if status is not None:
        print(_summary(status))
        if status["fault"]:
            raise InputError(f"The run ended in fault: {status['fault']}")


def _summary(status: dict[str, Any]) -> str:
    counts = "{acquired} acquired, {processed} processed, {skipped} skipped".format(**status["frames"])
    lines = [f"Frames:   {counts}, at {status['fps']:.1f} fps"]
    if status["latency_ms"]["p50"] is not None:
        lines.append(
            "Latency:  {p50:.2f} ms median, {p99:.2f} ms p99, exposure to laser".format(**status["latency_ms"])
        )
    lines.append(f"Provider: {status['provider']}")
    if (pattern := status["pattern"]) and pattern["rms_error_um"] is not None:
        state = "settled" if pattern["settled"] else "not settled"
        lines.append(f"Pattern:  {state}, {1000 * pattern['rms_error_um']:.0f} nm RMS in the last frame")
    return "\n".join(lines)
