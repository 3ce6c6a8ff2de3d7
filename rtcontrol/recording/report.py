"""One HTML page about a recording, which needs no other file."""

import base64
import io
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rtcontrol.analyses.particles.msd import mean_squared_displacement
from rtcontrol.analyses.particles.overlay import display_range
from rtcontrol.recording.reader import Recording
from rtcontrol.storage.outputs import replacing

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MOST_POINTS, _MOST_DRAWN_POINTS, _MOST_EVENTS = 4000, 60_000, 200


def write_report(source: Path, page: Path, cores: int = 1) -> str:
    recording = Recording(source)
    with replacing(page) as partial:
        partial.write_text(_page(recording), "utf-8")
    return f"Saved {page}."


def _page(recording: Recording) -> str:
    tracks, timing, events = recording.tracks(), recording.timing(), recording.events()
    errors = recording.errors(every=1 + len(recording.folder.analyses) // _MOST_POINTS)
    colours = {kind: _COLOURS[n % len(_COLOURS)] for n, kind in enumerate(tracks["class"].value_counts().index)}
    plots = {
        "Trajectories": len(tracks) and _picture(_trajectories, recording, tracks, errors, colours),
        "Mean squared displacement": len(tracks) and _picture(_displacements, recording, tracks, colours),
        "Positioning error": errors["error_um"].notna().any() and _picture(_errors, errors, events),
        "Latency": timing["latency_ms"].notna().any() and _picture(_latency, timing),
    }
    shown = events[(events["time_s"] > 0) | events["value"].notna()]
    if len(shown) > _MOST_EVENTS:  # a stream of patterns must not crowd out the marks and the faults
        shown = shown[~shown["kind"].isin(["pattern", "velocities"])]
    rows = [
        (f"{each['time_s']:.3f}", each["frame"], each["kind"], each["text"], _short(each["value"]))
        for each in shown.head(_MOST_EVENTS).to_dict("records")
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return pages.get_template("report.html").render(
        name=recording.path.resolve().name,
        note=recording.info["note"],
        facts=dict(_facts(recording, tracks, timing, errors)),
        plots=plots,
        events=rows,
        more_events=len(events) - len(rows) if len(events) > _MOST_EVENTS else 0,
    )


def _facts(
    recording: Recording, tracks: pd.DataFrame, timing: pd.DataFrame, errors: pd.DataFrame
) -> Iterator[tuple[str, str]]:
    info, sensor, end = recording.info, recording.sensor, recording.folder.end
    yield "Started", info["started"].replace("T", " ")
    yield "Length", f"{len(recording) / recording.fps:.1f} s at {recording.fps:.1f} fps"
    yield "Frames", f"{len(recording)}, with {len(recording.folder.stored)} stored and {len(recording.missing)} missing"
    yield (
        "Ended",
        "cut off, or still being made"
        if end is None
        else "; ".join(filter(None, dict.fromkeys((end["ended_because"], end["trouble"])))),
    )
    yield "Camera", f"{sensor.name}, {sensor.width_px} × {sensor.height_px} px of {sensor.pixel_size_um:.4g} µm"
    yield "Model", f"{info['model']} ({(info['model_sha256'] or 'no hash')[:12]})"
    yield "Tracks", f"{tracks['particle'].nunique()}, from {len(tracks)} detections"
    if len(latency := timing["latency_ms"].dropna()):
        yield (
            "Latency",
            f"{latency.median():.2f} ms median, {latency.quantile(0.99):.2f} ms p99; "
            f"{len(timing) - len(latency)} frames skipped",
        )
    if len(late := errors[errors["time_s"] >= errors["time_s"].median()]["error_um"].dropna()):
        yield (
            "Positioning error",
            f"{1000 * math.sqrt((late**2).mean()):.0f} nm RMS, in the second half of the time with targets",
        )


def _short(value: Any) -> str:
    text = (
        ""
        if value in (None, {}) or value != value
        else value
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False)
    )
    return text if len(text) <= 240 else text[:240] + " …"


def _picture(draw: Any, *arguments: Any) -> str:
    figure = Figure((6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes, *arguments)
    figure.savefig(png := io.BytesIO(), format="png", dpi=150)
    return base64.b64encode(png.getvalue()).decode()


def _legend(axes: Axes, colours: dict[str, str]) -> None:
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    axes.legend(
        handles,
        [name.replace("$", r"\$") for name in colours],
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(0, 1.1),
        ncols=4,
        fontsize=9,
    )


def _trajectories(
    axes: Axes, recording: Recording, tracks: pd.DataFrame, errors: pd.DataFrame, colours: dict[str, str]
) -> None:
    width, height = recording.sensor.field_um
    if len(stored := recording.folder.stored):
        pixels, half = recording.frame(int(stored["frame"][-1]) - recording.folder.first), recording.pixel_size_um / 2
        low, high = display_range(pixels)
        axes.imshow(
            pixels, "gray_r", vmin=low, vmax=high, alpha=0.45, extent=(-half, width - half, height - half, -half)
        )
    kept = tracks.groupby("particle").cumcount() % (1 + len(tracks) // _MOST_DRAWN_POINTS) == 0
    thinned = tracks[kept].sort_values("particle", kind="stable")
    starts = np.flatnonzero(np.diff(thinned["particle"], prepend=-1))
    lines = np.split(thinned[["x_um", "y_um"]].to_numpy(), starts[1:])
    axes.add_collection(
        LineCollection(lines, colors=[colours[kind] for kind in thinned["class"].iloc[starts]], linewidths=0.7)
    )
    targets = errors[errors["frame"] == errors["frame"].max()]
    axes.plot(targets["x_um"], targets["y_um"], "+", color="black", markersize=8, markeredgewidth=0.8)
    axes.set(xlim=(0, width), ylim=(height, 0), xlabel="x (µm)", ylabel="y (µm)", aspect="equal")
    _legend(axes, colours)


def _displacements(axes: Axes, recording: Recording, tracks: pd.DataFrame, colours: dict[str, str]) -> None:
    drawn = {}
    for kind, colour in colours.items():
        own = tracks[tracks["class"] == kind]
        lags, squares = mean_squared_displacement(
            own["particle"].to_numpy(), own["frame"].to_numpy(), own[["x_um", "y_um"]].to_numpy()
        )
        if (squares > 0).any():
            axes.loglog(lags / recording.fps, squares, "o-", color=colour, markersize=3, linewidth=1)
            drawn[kind] = colour
    axes.set(xlabel="lag (s)", ylabel="MSD (µm²), with drift and steering")
    axes.grid(alpha=0.25)
    _legend(axes, drawn)


def _errors(axes: Axes, errors: pd.DataFrame, events: pd.DataFrame) -> None:
    by_time = (1000 * errors["error_um"]).pow(2).groupby(errors["time_s"])
    axes.plot(by_time.max() ** 0.5, color="#bbbbbb", linewidth=0.6)
    axes.plot(by_time.mean() ** 0.5, color=_COLOURS[0], linewidth=0.9)
    for time_s in events[events["kind"] == "mark"]["time_s"].head(_MOST_EVENTS):
        axes.axvline(time_s, color=_COLOURS[1], linewidth=0.7, linestyle=":")
    axes.set(xlabel="time (s)", ylabel="distance from the target (nm)", yscale="log")
    axes.grid(alpha=0.25)
    _legend(
        axes,
        {"RMS": _COLOURS[0], "worst target": "#bbbbbb"}
        | ({"mark": _COLOURS[1]} if "mark" in set(events["kind"]) else {}),
    )


def _latency(axes: Axes, timing: pd.DataFrame) -> None:
    done = timing.dropna(subset="latency_ms")
    bins = done.groupby(np.arange(len(done)) // max(5, len(done) // 300))
    medians, spans = (
        bins.median(numeric_only=True),
        dict(zip(("waiting", "analysis", "control"), _COLOURS[::-1], strict=False)),
    )
    axes.stackplot(
        medians["time_s"], *(medians[f"{name}_ms"] for name in spans), colors=list(spans.values()), alpha=0.8
    )
    axes.plot(medians["time_s"], bins["latency_ms"].max(), color="#555555", linewidth=0.6)
    axes.set(xlabel="time (s)", ylabel="exposure to laser (ms)", ylim=(0, None))
    _legend(axes, spans | {"slowest frame": "#555555"})
