"""The molecule analyzer's output table, and a version with frame numbers for a whole movie."""

import numpy as np

from rtcontrol.interfaces.arrays import Array

NAME = "molecules"

COLUMNS = np.dtype(
    [
        ("position_um", "<f4", (2,)),
        ("error_um", "<f4", (2,)),  # standard errors
        ("z_um", "<f4"),  # NaN from a 2D model
        ("error_z_um", "<f4"),
        ("width_um", "<f4"),  # σ of the spot; NaN from a 3D model
        ("photons", "<f4"),
        ("background", "<f4"),  # photons per pixel
        ("confidence", "<f4"),
    ]
)
WITH_FRAMES = np.dtype([("frame", "<i4"), ("detections", "<i4"), *COLUMNS.descr])  # detections per merged blink


def with_frames(table: Array, frame: Array | int) -> Array:
    rows = np.empty(len(table), WITH_FRAMES)
    rows["frame"], rows["detections"] = frame, 1
    rows[list(COLUMNS.names or ())] = table[list(COLUMNS.names or ())]
    return rows
