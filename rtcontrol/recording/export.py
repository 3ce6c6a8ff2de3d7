"""A recording's tables as CSV files, and its tracks in the formats of other programs."""

import json
from collections.abc import Sequence
from pathlib import Path

from rtcontrol.interfaces import particle_table
from rtcontrol.interfaces.errors import InputError
from rtcontrol.recording.reader import Recording
from rtcontrol.storage.outputs import atomic_write, write_errors
from rtcontrol.storage.result_tables import flat_columns, table_writer
from rtcontrol.storage.spreadsheets import as_text
from rtcontrol.storage.track_files import write_tracks

FILES = ("tracks.csv", "commands.csv", "timing.csv", "events.csv")


def write_track_file(source: Path, outputs: Sequence[Path], *_: object) -> str:
    recording, (path,) = Recording(source), outputs
    if particle_table.NAME not in recording.folder.results:
        raise InputError(f"{source} holds no tracks. Export its results as CSV.")
    tracks, assumed = recording.tracks(), recording.sensor.assumed
    if period_s := recording.sensor.filmed_period_s:  # a replay may run at any speed
        tracks["time_s"] = tracks["frame"] * period_s
    unknown = ["x_um", "y_um"] * ("pixel_size_um" in assumed) + ["time_s"] * ("fps" in assumed)
    write_tracks(path, tracks.drop(columns=unknown))
    return f"Saved {path}: {len(tracks)} detections in {tracks['particle'].nunique()} tracks."


def write_tables(source: Path, outputs: Sequence[Path], overwrite: bool, *_: object) -> str:
    recording, (folder,), names = Recording(source), outputs, list(FILES)
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
    events = recording.events()
    events["value"] = [json.dumps(v, ensure_ascii=False) if isinstance(v, dict) else v for v in events["value"]]
    tables = (recording.tracks(), recording.commands(), recording.timing(), events)
    for name, table in zip(FILES, tables, strict=True):
        for column in table.select_dtypes(exclude=["number", "bool"]):
            table[column] = [as_text(cell) if isinstance(cell, str) else cell for cell in table[column]]
        with atomic_write(folder / name) as partial:
            table.round(6).to_csv(partial, index=False)
    for name, rows in recording.folder.results.items():
        if name != particle_table.NAME and "image" not in (rows.dtype.names or ()):
            columns, names = flat_columns(recording.result(name)), [*names, f"result-{name}.csv"]
            with table_writer(folder / names[-1], list(columns), [source], overwrite) as write:
                write(columns)
    return f"Saved {', '.join(names)} in {folder}."
