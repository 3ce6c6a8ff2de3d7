"""A recording's tables as CSV files, for programs other than Python."""

import json
from pathlib import Path

from rtcontrol.interfaces.errors import InputError
from rtcontrol.recording.reader import Recording
from rtcontrol.storage.outputs import replacing
from rtcontrol.storage.spreadsheets import as_text

FILES = ("tracks.csv", "commands.csv", "timing.csv", "events.csv")


def write_tables(source: Path, folder: Path, cores: int = 1) -> str:
    recording = Recording(source)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made: {error.strerror}") from None
    events = recording.events()
    events["value"] = [
        json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value for value in events["value"]
    ]
    tables = (recording.tracks(), recording.commands(), recording.timing(), events)
    for name, table in zip(FILES, tables, strict=True):
        for column in table.select_dtypes(exclude=["number", "bool"]):
            table[column] = [as_text(cell) if isinstance(cell, str) else cell for cell in table[column]]
        with replacing(folder / name) as partial:
            table.round(6).to_csv(partial, index=False)
    return f"Saved {', '.join(FILES)} in {folder}."
