"""A recording's tables as CSV files, for programs other than Python."""

import json
from collections.abc import Sequence
from pathlib import Path

from rtcontrol.interfaces import particle_table
from rtcontrol.recording.reader import Recording
from rtcontrol.storage.outputs import replacing, write_errors
from rtcontrol.storage.result_tables import flat_columns, table_writer
from rtcontrol.storage.spreadsheets import as_text

FILES = ("tracks.csv", "commands.csv", "timing.csv", "events.csv")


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
        with replacing(folder / name) as partial:
            table.round(6).to_csv(partial, index=False)
    for name, rows in recording.folder.results.items():
        if name != particle_table.NAME and "image" not in (rows.dtype.names or ()):
            columns, names = flat_columns(recording.result(name)), [*names, f"result-{name}.csv"]
            with table_writer(folder / names[-1], list(columns), [source], overwrite) as write:
                write(columns)
    return f"Saved {', '.join(names)} in {folder}."
