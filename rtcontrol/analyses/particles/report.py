"""The particles' part of a recording's report."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from rtcontrol.analyses.particles.msd import mean_squared_displacement
from rtcontrol.interfaces import particle_table
from rtcontrol.recording.plots import COLOURS, MAX_POINTS, legend, picture
from rtcontrol.recording.reader import Recording
from rtcontrol.storage.display import display_range

_MAX_DRAWN_POINTS, _MAX_MARKS = 60_000, 200


def add_to(recording: Recording, facts: dict[str, str], plots: dict[str, Any]) -> None:
    if recording.folder.results and particle_table.NAME not in recording.folder.results:
        return
    tracks, errors = recording.tracks(), recording.errors(every=1 + len(recording.folder.analyses) // MAX_POINTS)
    colours = {kind: COLOURS[n % len(COLOURS)] for n, kind in enumerate(tracks["class"].value_counts().index)}
    plots["Trajectories"] = len(tracks) and picture(_trajectories, recording, tracks, errors, colours)
    plots["Mean squared displacement"] = len(tracks) and picture(_displacements, recording, tracks, colours)
    plots["Positioning error"] = errors["error_um"].notna().any() and picture(_errors, errors, recording.events())
    facts["Tracks"] = f"{tracks['particle'].nunique()}, from {len(tracks)} detections"
    if len(late := errors[errors["time_s"] >= errors["time_s"].median()]["error_um"].dropna()):
        rms_nm = 1000 * math.sqrt((late**2).mean())
        facts["Positioning error"] = f"{rms_nm:.0f} nm RMS, in the second half of the time with targets"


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
    kept = tracks.groupby("particle").cumcount() % (1 + len(tracks) // _MAX_DRAWN_POINTS) == 0
    thinned = tracks[kept].sort_values("particle", kind="stable")
    starts = np.flatnonzero(np.diff(thinned["particle"], prepend=-1))
    lines = np.split(thinned[["x_um", "y_um"]].to_numpy(), starts[1:])
    axes.add_collection(
        LineCollection(lines, colors=[colours[kind] for kind in thinned["class"].iloc[starts]], linewidths=0.7)
    )
    targets = errors[errors["frame"] == errors["frame"].max()]
    axes.plot(targets["x_um"], targets["y_um"], "+", color="black", markersize=8, markeredgewidth=0.8)
    axes.set(xlim=(0, width), ylim=(height, 0), xlabel="x (µm)", ylabel="y (µm)", aspect="equal")
    legend(axes, colours)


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
    legend(axes, drawn)


def _errors(axes: Axes, errors: pd.DataFrame, events: pd.DataFrame) -> None:
    by_time = (1000 * errors["error_um"]).pow(2).groupby(errors["time_s"])
    axes.plot(by_time.max() ** 0.5, color="#bbbbbb", linewidth=0.6)
    axes.plot(by_time.mean() ** 0.5, color=COLOURS[0], linewidth=0.9)
    for time_s in events[events["kind"] == "mark"]["time_s"].head(_MAX_MARKS):
        axes.axvline(time_s, color=COLOURS[1], linewidth=0.7, linestyle=":")
    axes.set(xlabel="time (s)", ylabel="distance from the target (nm)", yscale="log")
    axes.grid(alpha=0.25)
    legend(
        axes,
        {"RMS": COLOURS[0], "worst target": "#bbbbbb"}
        | ({"mark": COLOURS[1]} if "mark" in set(events["kind"]) else {}),
    )
