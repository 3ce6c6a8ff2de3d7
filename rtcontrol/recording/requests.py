"""Requests and settings for the recorder."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, StrictFloat, StrictInt

from rtcontrol.interfaces.rig_paths import RigPath
from rtcontrol.interfaces.validation import Parameter, Strict, Word, with_examples

_DEVICE_NAMES = {"con", "prn", "aux", "nul", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))}


def _folder_name(name: str) -> str:
    """Accept only a name that is valid on every system and stays inside the recordings folder."""
    plain = all(letter.isalnum() or letter in " _-.,=+()" for letter in name)
    if not plain or name != name.strip(" .") or name.partition(".")[0].lower() in _DEVICE_NAMES:
        raise ValueError("must be a plain folder name: letters, digits, spaces and _ - . , = + ( )")
    return name


class Limits(Strict):
    every: StrictInt = Field(1, ge=0, le=1_000_000, description="Store every Nth frame's pixels; 0 stores none")
    seconds: StrictFloat | None = Field(None, gt=0, le=1e8, description="Stop after this long", examples=[3600.0])
    gigabytes: StrictFloat | None = Field(None, gt=0, le=1e9, description="Stop at this size", examples=[100.0])


class RecordingSettings(Limits):
    """The `[recording]` table of a rig file. Its limits are the defaults of each recording."""

    folder: RigPath = Field(
        Path("recordings"), validate_default=True, description="The folder for recordings that are started over HTTP"
    )
    reserve_gb: float = Field(2.0, ge=0, description="Stop storing pixels below this much free disk space")


class RecordingRequest(Limits):
    model_config = with_examples({"name": "grid-1", "every": 10, "seconds": 60})

    name: Annotated[str, Field(min_length=1, max_length=60), AfterValidator(_folder_name)] | None = Field(
        None, description="The new folder's name. Default: the date and time"
    )
    note: str = Field("", max_length=10_000)


class MarkRequest(Strict):
    """A note or a stimulus, stamped with the time and the newest frame."""

    model_config = with_examples({"text": "valve open", "values": {"flow_ul_min": 2}})

    text: str = Field(min_length=1, max_length=10_000)
    values: dict[Word, Parameter] = Field({}, max_length=100)
