"""The job of `rtcontrol analyse`: every frame goes through `Analyzer.analyse`, and every result to an exporter."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from rtcontrol.geometry.measurement import finite_mean
from rtcontrol.interfaces import value_table
from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.discovery import load
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.messages import Frame, LiveSettings, Result, Sensor, Stamps
from rtcontrol.interfaces.plugins import Plugin
from rtcontrol.interfaces.protocols import AnalyzerMembers, Exporter, analyse_fully, optional
from rtcontrol.runtime.file_runner import FileRun
from rtcontrol.storage.outputs import atomic_write
from rtcontrol.storage.result_tables import flat_columns, table_writer
from rtcontrol.storage.videos.video import Video
from rtcontrol_drivers.replay import sensor_of


@dataclass(frozen=True)
class AnalyzerJob:
    analyzer: Plugin
    live: LiveSettings
    pixel_size_um: float | None
    fps: float | None
    overwrite: bool

    def __call__(self, run: FileRun, output: Path) -> str:
        video, results, frames = run.video, 0, 0
        sensor = replace(sensor_of(video, video.first(), self.pixel_size_um, self.fps), filmed_fps=None)
        analyzer, own = self.analyzer.build(sensor), load(self.analyzer.analysis.exporter)
        times_s = None if self.fps or video.times_s is None else video.times_s - video.times_s[0]
        with ExitStack() as files:
            as_csv = _CsvExporter(output, sensor, video.path, self.overwrite, files)
            exporter: Exporter = own(files.enter_context(atomic_write(output)), sensor) if own else as_csv
            for frames, (pixels, number) in enumerate(zip(run.counted(video), run.numbers(), strict=False), 1):
                time_s = number / sensor.fps if times_s is None else times_s[frames - 1]
                frame = Frame(np.array(pixels), Stamps(number, round(1e9 * time_s), period_s=1 / sensor.fps))
                if (result := analyse_fully(analyzer, frame, self.live)) is not None:
                    exporter.add(_in_whole_video(result, video, sensor))
                    results += 1
            summary = optional(AnalyzerMembers, analyzer).about.get("summary", "")
            if not results:
                raise InputError(f"{self.analyzer.type} gave no result in {frames} frames. {summary}".strip())
            exporter.finish()
        units = "The file states no pixel size, so positions are in pixels." * ("pixel_size_um" in sensor.assumed)
        return "\n".join(filter(None, (f"Saved {output}: {results} results from {frames} frames.", summary, units)))


def _in_whole_video(result: Result, video: Video, sensor: Sensor) -> Result:
    """An analyzer's positions start at a crop's corner, and take the pixels as square."""
    tables = {name: table.copy() for name, table in result.tables.items() if "position_um" in (table.dtype.names or ())}
    for table in tables.values():
        table["position_um"] += np.multiply(video.origin_px, sensor.pixel_size_um)
        table["position_um"] /= (1, video.pixel_aspect)
    return replace(result, tables=result.tables | tables)


class _CsvExporter:
    """Writes the values and image means, or else the first table, to the output. Other tables get their own files."""

    def __init__(self, path: Path, sensor: Sensor, source: Path, overwrite: bool, files: ExitStack) -> None:
        self._path, self._source, self._overwrite, self._files = path, source, overwrite, files
        self._has_time = "fps" not in sensor.assumed
        self._writers: dict[str, Callable[[dict[str, Array]], None]] = {}

    def add(self, result: Result) -> None:
        tables = {name: flat_columns(table) for name, table in result.tables.items()}
        means = {name: np.array([finite_mean(image)]) for name, image in result.images.items()}
        if values := tables.pop(value_table.NAME, {}) | means:
            tables = {value_table.NAME: values} | tables
        when = {"frame": result.stamps.frame} | ({"time_s": result.stamps.exposed_ns / 1e9} if self._has_time else {})
        for name, columns in tables.items():
            count = len(next(iter(columns.values())))
            rows = {key: np.full(count, value) for key, value in when.items()} | columns
            if name not in self._writers:
                path = self._path.with_suffix(f".{name}.csv") if self._writers else self._path
                writer = table_writer(path, list(rows), [self._source], self._overwrite)
                self._writers[name] = self._files.enter_context(writer)
            self._writers[name](rows)

    def finish(self) -> None:
        if not self._writers:
            raise InputError("The results hold no table and no image.")
