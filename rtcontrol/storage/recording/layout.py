"""A recording's files and columns, at format version 1. docs/recording.md describes them."""

from collections.abc import Sequence

import numpy as np

from rtcontrol.interfaces.arrays import Array

FORMAT_VERSION = 1
MANIFEST, END, EVENTS = "recording.json", "end.json", "events.jsonl"
PIXELS, RESULTS, STATES = "frames", "results", "states"
RIG, ORIGINAL_RIG, CALIBRATION, CODE = "rig.toml", "rig-original.toml", "calibration.json", "code"

TABLES = {
    "frames": np.dtype(
        [
            ("frame", "<i8"),
            ("exposed_ns", "<i8"),
            ("camera_ns", "<i8"),
            ("file", "<i4"),
            ("page", "<i4"),
            ("period_s", "<f8"),
        ]
    ),
    "analyses": np.dtype(
        [("frame", "<i8"), ("revision", "<i8"), ("taken_ns", "<i8"), ("analysed_ns", "<i8"), ("stale_after_s", "<f8")]
    ),
    "steps": np.dtype(
        [
            ("frame", "<i8"),
            ("revision", "<i8"),
            ("decided_s", "<f8"),
            ("time_s", "<f8"),
            ("output_s", "<f8"),
            ("lease_until_s", "<f8"),
            ("tripped", "?"),
            ("dark_because", "S40"),
            ("shines_s", "<f8"),
        ]
    ),
    "pushes": np.dtype([("frame", "<i8"), ("id", "<i8"), ("aimed_mw", "<f8", (2,))]),
    "spots": np.dtype(
        [("step", "<i8"), ("position_um", "<f8", (2,)), ("power_mw", "<f8"), ("owner", "<i8"), ("aim", "<f8", (2,))]
    ),
}
NAMES = {MANIFEST, END, EVENTS, PIXELS, RESULTS, STATES, RIG, ORIGINAL_RIG, CALIBRATION, CODE}
NAMES |= {f"{name}.npy" for name in TABLES}


def pixel_file(number: int) -> str:
    return f"{PIXELS}/{number:06d}.tif"


def unlist_pixels(frames: Array, files: Sequence[int]) -> None:
    """Mark the rows of `frames` that refer to these files as having no pixels."""
    lost = np.isin(frames["file"], files)
    frames["file"][lost] = frames["page"][lost] = -1
