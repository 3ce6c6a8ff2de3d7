"""Requests and settings for the recorder."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, StrictFloat, StrictInt

from rtcontrol.interfaces.protocols import Strict
from rtcontrol.interfaces.rig_paths import RigPath
from rtcontrol.interfaces.validation import Parameter, Word

_DEVICE_NAMES = {"con", "prn", "aux", "nul", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))}


def _folder_name(name: str) -> str:
    """Accept only a name that is valid on every system and stays inside the recordings folder."""
    plain = all(letter.isalnum() or letter in " _-.,=+()" for letter in name)
    if not plain or name != name.strip(" .") or name.partition(".")[0].lower() in _DEVICE_NAMES:
        raise ValueError("must be a plain folder name: letters, digits, spaces and _ - . , = + ( )")
    return name


class Limits(Strict):
    every: StrictInt = Field(
        1, ge=0, le=1_000_000, description="Store the pixels of every Nth frame, or with 0 of none"
    )
    seconds: StrictFloat | None = Field(None, gt=0, le=1e8, description="Stop after this long", examples=[3600.0])
    gigabytes: StrictFloat | None = Field(None, gt=0, le=1e9, description="Stop at this size", examples=[100.0])


class RecordingSettings(Limits):
    """The `[recording]` table of a rig file. Its limits are the defaults of each recording."""

    folder: RigPath = Field(
        Path("recordings"), validate_default=True, description="Where recordings that are started over HTTP go"
    )
    reserve_gb: float = Field(2.0, ge=0, description="Pixels are not stored on a disk with less than this free")


class RecordingRequest(Limits):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "grid-1", "every": 10, "seconds": 60}]})

    name: Annotated[str, Field(min_length=1, max_length=60), AfterValidator(_folder_name)] | None = Field(
        None, description="Of the new folder; by default the date and time"
    )
    note: str = Field("", max_length=10_000)


class MarkRequest(Strict):
    """A note or a stimulus, stamped with the time and the newest frame."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "valve open", "values": {"flow_ul_min": 2}}]})

    text: str = Field(min_length=1, max_length=10_000)
    values: dict[Word, Parameter] = Field({}, max_length=100)


def limits_of(settings: RecordingSettings, request: RecordingRequest) -> dict[str, Any]:
    return {
        name: getattr(request if name in request.model_fields_set else settings, name) for name in Limits.model_fields
    }
