"""The command that measures what this machine can do."""

import json
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from rtcontrol.cli import options
from rtcontrol.cli.options import Provider, given
from rtcontrol.interfaces.discovery import demo_cameras, demo_of

_RATE_TOLERANCE, _SETTLING_S = 0.02, 1.0
_ROW = "{:<10} {:>11} {:>7} {:>9} {:>10} {:>8}  {}"
_PROVIDER_ROW = "{:<19} {:>19}  {:<8} {:>10} {:>10} {:>8} {:>8}"
_INPUT_SIDE_PX, _PROVIDER_SHARE = 256, 0.2  # of `--seconds`


def bench(
    analysis: Annotated[str | None, typer.Argument(help="Default: every analysis with a demo.")] = None,
    size: Annotated[int | None, typer.Option(help="Frame width and height in pixels. Default: the demo's.")] = None,
    fps: Annotated[float | None, typer.Option(help="Frame rate. Default: the demo's.")] = None,
    seconds: Annotated[float, typer.Option(min=0.5, max=3600, help="Duration of each measurement.")] = 10,
    provider: options.ProviderOption = Provider.auto,
    providers: Annotated[bool, typer.Option("--providers", help="Only compare the providers on each model.")] = False,
    model: Annotated[
        list[str] | None, typer.Option(help="Only compare the providers on this model or ONNX file; repeatable.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Measure the live loop with simulated cameras, and compare the providers on each model. No device is opened."""
    if providers or model:
        if analysis or fps:
            raise typer.BadParameter("Comparing the providers takes no analysis and no --fps. Use --model to choose.")
        _compare_providers(model, provider, size, seconds, as_json)
        return
    if not as_json:
        print(_ROW.format("Analysis", "Frame", "fps", "Analysed", "Median ms", "p99 ms", "").rstrip(), flush=True)
    rows = []
    for kind in [analysis] if analysis else demo_cameras().values():
        for side, rate in [(size, fps), *([] if size or fps else demo_of(kind).bench_cases)]:
            rows.append(row := _measure(kind, given(width_px=side, height_px=side, fps=rate), provider, seconds))
            if not as_json:
                print(_line(row), flush=True)
    if as_json:
        print(json.dumps(rows))
    else:
        print(f"On {rows[0]['provider']}. Latency is from exposure to laser. The simulator shares the cores.")
        if not analysis:
            print()
            _compare_providers(None, provider, None, seconds, False)


def _compare_providers(
    models: list[str] | None, asked: Provider, side_px: int | None, seconds: float, as_json: bool
) -> None:
    from rtcontrol.inference.comparison import compare, providers_to_compare
    from rtcontrol.inference.shipped import model_path, shipped_models
    from rtcontrol.runtime.batch import cores

    options.require_positive(size=side_px)
    paths, (gpus, remarks) = list(map(model_path, models or shipped_models())), providers_to_compare(asked.value)
    side_px, seconds = side_px or _INPUT_SIDE_PX, _PROVIDER_SHARE * seconds
    rows = (row for path in paths for row in compare(path, gpus, side_px, seconds, cores()))
    if as_json:
        print(json.dumps(list(rows)))
        return
    print(_PROVIDER_ROW.format("Model", "Input", "Provider", "Difference", "Median ms", "p99 ms", "Runs/s"), flush=True)
    for row in rows:
        cells = ["–"] * 4
        if not row["error"]:
            times = [f"{ms:.2f}" for ms in row["latency_ms"].values()]
            cells = [f"{row['difference']:.1g}", *times, f"{row['runs_per_s']:.1f}"]
        shape = " × ".join(map(str, row["input_shape"]))
        print(_PROVIDER_ROW.format(row["model"], shape, row["provider"], *cells), row["error"] or "", flush=True)
    print(f"The difference is relative to the CPU's outputs. Runs/s is for {cores()} threads.", *remarks, sep="\n")


def _measure(kind: str, camera: dict[str, Any], provider: Provider, seconds: float) -> dict[str, Any]:
    """Measure with the laser armed and a goal set, as in the demo."""
    import tempfile

    import tomlkit

    from rtcontrol.cli.launch import running
    from rtcontrol.interfaces.plugins import Plugin
    from rtcontrol.runtime.rig import make_rig

    demo = demo_of(kind)
    defaults = Plugin("camera", demo.camera, {}, Path()).settings
    if (area := (camera.get("width_px", defaults.width_px) / defaults.width_px) ** 2) < 1:  # keep the demo's density
        camera |= {name: max(int(getattr(defaults, name) * area), int(n == 0)) for n, name in enumerate(demo.counts)}
    tables = {"camera": {"type": demo.camera, **camera}, "analyzer": {"provider": provider.value}}
    settings = make_rig(tables).camera.settings
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "rig.toml").write_text(tomlkit.dumps(tables))
        with running("run", path, "--seconds", seconds + 60) as rig, rig.armed():
            if demo.goal:
                rig.send_goal(*demo.goal)
            else:
                rig.set_pattern(shape="grid", count=9, spacing_um=min(5, min(rig.status()["field_um"]) / 4))
            time.sleep(_SETTLING_S)
            before, began_s = rig.status()["frames"], time.perf_counter()
            time.sleep(seconds)
            status, took_s = rig.status(), time.perf_counter() - began_s
    counts = {name: count - before[name] for name, count in status["frames"].items()}
    camera_fps = counts["acquired"] / took_s
    analysed_fps = camera_fps * counts["processed"] / max(1, counts["processed"] + counts["skipped"])
    return {
        "analysis": kind,
        "frame_px": [settings.width_px, settings.height_px],
        "fps": settings.fps,
        "camera_fps": camera_fps,
        "analysed_fps": analysed_fps,
        "latency_ms": status["latency_ms"],
        "keeps_up": analysed_fps >= (1 - _RATE_TOLERANCE) * settings.fps - 1 / took_s,
        "provider": status["provider"],
    }


def _line(row: dict[str, Any]) -> str:
    p50, p99 = ("–" if ms is None else f"{ms:.1f}" for ms in row["latency_ms"].values())
    slow_simulator = row["analysed_fps"] >= (1 - _RATE_TOLERANCE) * row["camera_fps"]
    verdict = "keeps up" if row["keeps_up"] else "the simulator falls behind" if slow_simulator else "skips frames"
    frame = "{} × {}".format(*row["frame_px"])
    return _ROW.format(row["analysis"], frame, f"{row['fps']:g}", f"{row['analysed_fps']:.1f}", p50, p99, verdict)
