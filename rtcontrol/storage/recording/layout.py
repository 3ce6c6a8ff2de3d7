"""A recording's files and columns, at format version 1. docs/recording.md describes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtcontrol.interfaces.arrays import Array

FORMAT_VERSION = 1
MANIFEST, END, EVENTS = "recording.json", "end.json", "events.jsonl"
PIXELS, RESULTS, STATES = "frames", "results", "states"
RIG, ORIGINAL_RIG, CALIBRATION, CODE = "rig.toml", "rig-original.toml", "calibration.json", "code"


def _columns(**types: Any) -> np.dtype[Any]:
    return np.dtype(list(types.items()))


_INT, _FLOAT, _XY = "<i8", "<f8", ("<f8", (2,))
_TIMES = dict.fromkeys(("decided_s", "time_s", "output_s", "lease_until_s"), _FLOAT)
TABLES = {
    "frames": _columns(frame=_INT, exposed_ns=_INT, camera_ns=_INT, file="<i4", page="<i4", period_s=_FLOAT),
    "analyses": _columns(frame=_INT, revision=_INT, taken_ns=_INT, analysed_ns=_INT, stale_after_s=_FLOAT),
    "steps": _columns(frame=_INT, revision=_INT, **_TIMES, tripped="?", dark_because="S40", shines_s=_FLOAT),
    "pushes": _columns(frame=_INT, id=_INT, aimed_mw=_XY),
    "spots": _columns(step=_INT, position_um=_XY, power_mw=_FLOAT, owner=_INT, aim=_XY),
}
NAMES = {MANIFEST, END, EVENTS, PIXELS, RESULTS, STATES, RIG, ORIGINAL_RIG, CALIBRATION, CODE}
NAMES |= {f"{name}.npy" for name in TABLES}


def pixel_file(number: int) -> str:
    return f"{PIXELS}/{number:06d}.tif"


def mark_as_missing(frames: Array, files: Sequence[int]) -> None:
    """Mark the rows of `frames` that refer to these files as having no pixels."""
    lost = np.isin(frames["file"], files)
    frames["file"][lost] = frames["page"][lost] = -1
