"""Read a recording as arrays and tidy tables. Frames count from 0, and times from the first frame."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from rtcontrol.geometry.pattern import Pattern, pattern_of
from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Goal
from rtcontrol.storage.recording.folder import RecordingFolder
from rtcontrol.storage.videos.opening import recorded_video
from rtcontrol.storage.videos.video import Video


class Recording:
    """Open a recording's folder. The recording may be incomplete or still running."""

    def __init__(self, path: str | Path) -> None:
        self.folder = folder = RecordingFolder(path)
        self.path, self.sensor = folder.path, folder.sensor
        self.pixel_size_um, self.fps = folder.sensor.pixel_size_um, folder.fps
        self.info: dict[str, Any] = folder.manifest | {"end": folder.end}

    def __len__(self) -> int:
        return self.folder.count

    def __repr__(self) -> str:
        counts = f"{len(self)} frames, {len(self.folder.stored)} stored, {len(self.missing)} missing"
        return f"<Recording {str(self.path)!r}: {counts}>"

    @cached_property
    def missing(self) -> Array:
        """The frames that should have been stored, and were not."""
        wanted = np.arange(0, len(self), self.folder.every) if self.folder.every else np.zeros(0, int)
        return np.setdiff1d(wanted, self.folder.stored["frame"] - self.folder.first, assume_unique=True)

    @property
    def video(self) -> Video:
        """The stored frames as a video. Its `numbers` are their frame numbers."""
        return recorded_video(self.folder)

    def frame(self, number: int) -> Array:
        stored = self.folder.stored["frame"]
        at = int(np.searchsorted(stored, self.folder.first + number))
        if at == len(stored) or stored[at] != self.folder.first + number:
            raise InputError(f"{self.path} has no pixels for frame {number}.")
        (pixels,) = self.folder.pixels(at, at + 1)
        return pixels

    def result(self, name: str) -> Array:
        """An analyzer's table for all frames, as a structured array."""
        if name not in self.folder.results:
            raise InputError(f"{self.path} has no result {name!r}. It has: {', '.join(self.folder.results) or 'none'}.")
        rows = np.array(self.folder.results[name])
        rows["frame"] -= self.folder.first
        return rows

    def tracks(self) -> pd.DataFrame:
        """The columns of `rtcontrol track`, which trackpy takes as they are; and `time_s`, `x_um` and `y_um`."""
        rows, pixel_um = self._particles, self.pixel_size_um
        x_um, y_um = rows["position_um"].T
        table = pd.DataFrame({"frame": rows["frame"] - self.folder.first, "particle": rows["id"]})
        table["x"], table["y"], table["class"] = x_um / pixel_um, y_um / pixel_um, rows["class"]
        table["radius"], table["angle"] = rows["radius_um"] / pixel_um, rows["angle_rad"]
        table = table.assign(confidence=rows["confidence"], time_s=self._times_s(rows["frame"]), x_um=x_um, y_um=y_um)
        if "contrast" not in (rows.dtype.names or ()):  # release 0.2 stored none of these
            return table
        return table.assign(contrast=rows["contrast"], intensity=rows["intensity"], error=rows["error_um"] / pixel_um)

    def commands(self) -> pd.DataFrame:
        """One row per spot, or one row without a position if the beam is off. A command lasts until the next."""
        steps, spots = self.folder.steps, self.folder.spots
        changed = np.flatnonzero(~np.isnan(steps["shines_s"]))
        newest = np.maximum.accumulate(steps["frame"])[changed] - self.folder.first
        times_s = steps["time_s"][changed] - self.folder.origin_s
        commands = pd.DataFrame({"command": changed, "frame": newest, "time_s": times_s})
        commands["dark_because"] = steps["dark_because"][changed].astype(str)
        lit = {"command": spots["step"], "x_um": spots["position_um"][:, 0], "y_um": spots["position_um"][:, 1]}
        lit |= {"power_mw": spots["power_mw"], "particle": spots["owner"].clip(-1)}
        table = commands.merge(pd.DataFrame(lit), "left", "command")
        return table.fillna({"power_mw": 0.0, "particle": -1}).astype({"particle": int})

    def timing(self) -> pd.DataFrame:
        """One row per frame. The durations are empty for a skipped frame."""
        frames, analyses = self.folder.frames, self.folder.analyses
        decided = self.folder.steps[self.folder.steps["frame"] >= 0]
        numbers, exposed = frames["frame"], frames["exposed_ns"] / 1e9
        taken = pd.Series(analyses["taken_ns"] / 1e9, analyses["frame"]).reindex(numbers)
        analysed = pd.Series(analyses["analysed_ns"] / 1e9, analyses["frame"]).reindex(numbers)
        output = pd.Series(decided["output_s"], decided["frame"]).reindex(numbers)
        table = pd.DataFrame({"frame": numbers - self.folder.first, "time_s": exposed - self.folder.origin_s}, numbers)
        table["camera_ns"] = pd.Series(frames["camera_ns"], numbers, "Int64").where(frames["camera_ns"] >= 0)
        table["stored"] = frames["file"] >= 0
        table["waiting_ms"], table["analysis_ms"] = 1000 * (taken - exposed), 1000 * (analysed - taken)
        table["control_ms"], table["latency_ms"] = 1000 * (output - analysed), 1000 * (output - exposed)
        return table.reset_index(drop=True)

    def events(self) -> pd.DataFrame:
        """Changes of pattern, rule, velocities, settings and laser; troubles; and marks."""
        rows = [
            {
                "frame": max(0, event["frame"] - self.folder.first),
                "time_s": max(0.0, event["host_s"] - self.folder.origin_s),
                "date": event["date"],
                "kind": event["kind"],
                "text": event.get("text") or event.get("cause") or event.get("fault") or "",
                "value": event.get("value", event.get("values")),
            }
            for event in self.folder.events
        ]
        return pd.DataFrame(rows, columns=["frame", "time_s", "date", "kind", "text", "value"])

    def errors(self, every: int = 1) -> pd.DataFrame:
        """Each target's distance to its particle (least-squares assignment), in every Nth analysed frame."""
        frames, particles = self.folder.analyses["frame"][::every], self._particles
        times_s = self._times_s(frames) + self.folder.origin_s
        edges = np.searchsorted(np.ascontiguousarray(particles["frame"]), [frames, frames + 1])
        parts: list[Array] = [np.zeros((0, 7))]
        for n, pattern in enumerate(self.patterns_at(times_s)):
            if len(pattern):
                targets, seen = pattern.targets(times_s[n]), particles[edges[0, n] : edges[1, n]]
                seen = seen[pattern.request.selects(seen)]
                squares = cdist(targets, seen["position_um"], "sqeuclidean")
                filled, by = linear_sum_assignment(squares)
                when = frames[n] - self.folder.first, times_s[n] - self.folder.origin_s
                part = np.full((len(targets), 7), (*when, 0, 0, 0, -1, np.nan))
                part[:, 2], part[:, 3:5] = np.arange(len(targets)), targets
                part[filled, 5], part[filled, 6] = seen["id"][by], np.sqrt(squares[filled, by])
                parts.append(part)
        columns = ["frame", "time_s", "target", "x_um", "y_um", "particle", "error_um"]
        table = pd.DataFrame(np.concatenate(parts), columns=columns)
        return table.astype({"frame": int, "target": int, "particle": int})

    def patterns_at(self, host_s: Array) -> Iterator[Pattern]:
        """The pattern that was in force at each of these times, which are on the host's clock."""
        events = [event for event in self.folder.events if event["kind"] == "pattern"]
        in_force = np.maximum(np.searchsorted([event["host_s"] for event in events], host_s) - 1, 0)
        for number, times in itertools.groupby(in_force):
            goal = Goal().changed("pattern", events[number]["value"], events[number]["since_s"]) if events else Goal()
            yield from [pattern_of(goal, self.sensor)] * len(list(times))

    @property
    def _particles(self) -> Array:
        none = np.zeros(0, [("frame", "i8"), *particle_table.columns(["ring"]).descr])
        return self.folder.results.get(particle_table.NAME, none)

    def _times_s(self, frames: Array) -> Array:
        rows = self.folder.frames
        if not len(rows):
            return np.full(len(frames), np.nan)
        # If the service was killed, the last results may be newer than the last listed frame.
        beyond_s = np.maximum(frames - rows["frame"][-1], 0) / self.fps
        return np.asarray(np.interp(frames, rows["frame"], rows["exposed_ns"] / 1e9 - self.folder.origin_s) + beyond_s)
