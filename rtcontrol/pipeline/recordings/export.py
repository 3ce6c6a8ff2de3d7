"""A recording's tables as CSV files, for programs other than Python."""

import json
from pathlib import Path

from rtcontrol.interfaces.errors import InputError
from rtcontrol.pipeline.recordings.reader import Recording
from rtcontrol.storage.outputs import replacing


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
    # A spreadsheet would run a note that begins like a formula.
    events["text"] = events["text"].astype(str).str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    tables = {
        "tracks": recording.tracks(),
        "commands": recording.commands(),
        "timing": recording.timing(),
        "events": events,
    }
    for name, table in tables.items():
        with replacing(folder / f"{name}.csv") as partial:
            table.round(6).to_csv(partial, index=False)
    return f"Saved {', '.join(f'{name}.csv' for name in tables)} in {folder}."
