"""A self-contained HTML report of a recording."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rtcontrol.interfaces import value_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.discovery import installed_analyses, load
from rtcontrol.recording.plots import COLOURS, MAX_POINTS, legend, picture
from rtcontrol.recording.reader import Recording
from rtcontrol.storage.outputs import atomic_write

_MAX_EVENTS = 200


def write_report(source: Path, outputs: Sequence[Path], *_: object) -> str:
    recording, (page,) = Recording(source), outputs
    with atomic_write(page) as partial:
        partial.write_text(_page(recording), "utf-8")
    return f"Saved {page}."


def _page(recording: Recording) -> str:
    timing, events, plots = recording.timing(), recording.events(), dict[str, Any]()
    facts = dict(_facts(recording, timing))
    for analysis in installed_analyses().values():  # never run code that the recording names
        if analysis.report:
            load(analysis.report)(recording, facts, plots)
    if value_table.NAME in recording.folder.results:
        values = recording.result(value_table.NAME)
        plots |= {name: picture(_values, values, name, recording.fps) for name in (values.dtype.names or ())[1:]}
    plots["Latency"] = timing["latency_ms"].notna().any() and picture(_latency, timing)
    shown = events[(events["time_s"] > 0) | events["value"].notna()]
    if len(shown) > _MAX_EVENTS:  # a stream of patterns must not crowd out the marks and the faults
        shown = shown[~shown["kind"].isin(["pattern", "velocities"])]
    rows = [
        (f"{each['time_s']:.3f}", each["frame"], each["kind"], each["text"], _short(each["value"]))
        for each in shown.head(_MAX_EVENTS).to_dict("records")
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    more = len(events) - len(rows) if len(events) > _MAX_EVENTS else 0
    name, note, page = recording.path.resolve().name, recording.info["note"], pages.get_template("report.html")
    return page.render(name=name, note=note, facts=facts, plots=plots, events=rows, more_events=more)


def _facts(recording: Recording, timing: pd.DataFrame) -> Iterator[tuple[str, str]]:
    info, sensor, end = recording.info, recording.sensor, recording.folder.end
    yield "Started", info["started"].replace("T", " ")
    yield "Length", f"{len(recording) / recording.fps:.1f} s at {recording.fps:.1f} fps"
    yield "Frames", f"{len(recording)}, with {len(recording.folder.stored)} stored and {len(recording.missing)} missing"
    causes = dict.fromkeys((end["ended_because"], end["trouble"])) if end else ["interrupted, or still running"]
    yield "Ended", "; ".join(filter(None, causes))
    yield "Camera", f"{sensor.name}, {sensor.width_px} × {sensor.height_px} px of {sensor.pixel_size_um:.4g} µm"
    yield "Model", f"{info['model']} ({(info['model_sha256'] or 'no hash')[:12]})"
    if len(latency := timing["latency_ms"].dropna()):
        skipped = f"{len(timing) - len(latency)} frames skipped"
        yield "Latency", f"{latency.median():.2f} ms median, {latency.quantile(0.99):.2f} ms p99; {skipped}"


def _short(value: Any) -> str:
    if value in (None, {}) or value != value:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 240 else text[:240] + " …"


def _values(axes: Axes, values: Array, name: str, fps: float) -> None:
    shown = values[:: 1 + len(values) // MAX_POINTS]
    axes.plot(shown["frame"] / fps, shown[name], color=COLOURS[0], linewidth=0.9)
    axes.set(xlabel="time (s)")


def _latency(axes: Axes, timing: pd.DataFrame) -> None:
    done = timing.dropna(subset="latency_ms")
    bins = done.groupby(np.arange(len(done)) // max(5, len(done) // 300))
    medians = bins.median(numeric_only=True)
    spans = dict(zip(("waiting", "analysis", "control"), COLOURS[::-1], strict=False))
    heights = [medians[f"{name}_ms"] for name in spans]
    axes.stackplot(medians["time_s"], *heights, colors=list(spans.values()), alpha=0.8)
    axes.plot(medians["time_s"], bins["latency_ms"].max(), color="#555555", linewidth=0.6)
    axes.set(xlabel="time (s)", ylabel="exposure to laser (ms)", ylim=(0, None))
    legend(axes, spans | {"slowest frame": "#555555"})
