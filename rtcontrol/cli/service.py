"""The commands that run the live service."""

from pathlib import Path
from typing import Annotated

import typer

from rtcontrol.cli import options
from rtcontrol.cli.analyse import DEFAULT, NAMES, AnalysisOption, AnalyzerSettings, analyzer_values
from rtcontrol.cli.options import NO_CHOICE, Choice, Provider, given
from rtcontrol.interfaces.discovery import demo_of

Port = Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes any free one.")]
Record = Annotated[Path | None, typer.Option(metavar="DIR", help="Record from the first frame, into this new folder.")]
Every = Annotated[int | None, typer.Option(min=0, help="Record the pixels of every Nth frame only, or with 0 of none.")]
AnyModel = Annotated[str | None, typer.Option(help="A shipped model's name, or an ONNX file.")]
PatternFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Start with this CSV or JSON pattern.")]


def demo(
    kind: Annotated[str, typer.Argument(help=f"One of {NAMES}.")] = DEFAULT,
    port: Port = 8000,
    fps: Annotated[float | None, typer.Option(help="Frames a second; each demo has its own default.")] = None,
    seconds: options.Seconds = None,
    record: Record = None,
    record_every: Every = None,
    pattern: PatternFile = None,
    seed: Annotated[int | None, typer.Option(help="For the same start each time.")] = None,
    model: AnyModel = None,
    provider: options.ProviderOption = Provider.auto,
) -> None:
    """Run a simulated rig with its dashboard. It arms once, after warm-up."""
    from rtcontrol.cli.serving import listen, serve

    with listen("127.0.0.1", port) as listener:
        from rtcontrol.runtime.rig import make_rig

        camera = given(type=(declared := demo_of(kind)).camera, fps=fps, seed=seed)
        analyzer = {**declared.settings, **given(model=model, provider=provider.value)}
        rig = make_rig({"camera": camera, "analyzer": analyzer, "recording": given(every=record_every)})
        serve(rig, listener, seconds, record, pattern, arm=True, goal=declared.goal)


def run(
    rig: options.RigArgument,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="In place of the rig file's.")] = None,
    seconds: options.Seconds = None,
    record: Record = None,
    record_every: Every = None,
    pattern: PatternFile = None,
) -> None:
    """Run the service on the rig that a file describes. The laser starts disarmed."""
    from rtcontrol.cli.serving import listen, serve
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
    fps: Annotated[float | None, typer.Option(help="By default the file's own pace, or 25.")] = None,
    every_frame: Annotated[
        bool, typer.Option("--every-frame", help="Drop no frame; without --fps, go as fast as the analyzer can.")
    ] = False,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end, rather than stop.")] = False,
    pixel_size_um: Annotated[float | None, typer.Option(help="By default the file's own, or else 1.")] = None,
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
    from rtcontrol.cli.serving import listen, serve
    from rtcontrol.runtime.rig import make_rig
    from rtcontrol.storage.videos.opening import open_video

    open_video(video, **choice)
    camera = given(type="replay", path=video, fps=fps, every_frame=every_frame, loop=loop, pixel_size_um=pixel_size_um)
    analyzer = given(
        type=analysis, model=model, invert=invert or None, scale=scale, contrast=contrast and contrast.value
    )
    analyzer |= analyzer_values(setting, provider)
    tables = {
        "camera": {**camera, **choice},
        "analyzer": analyzer,
        "settings": given(threshold=threshold),
        "recording": given(every=record_every),
    }
    with listen("127.0.0.1", port) as listener:
        serve(make_rig(tables), listener, seconds, record)
