"""A lab's own analyzer: the bright patches of each frame, with a live setting and a running count."""

import cv2
import numpy as np
from pydantic import Field

from rtcontrol.interfaces import value_table
from rtcontrol.interfaces.declarations import Output
from rtcontrol.interfaces.messages import Result
from rtcontrol.interfaces.protocols import Strict

COLUMNS = np.dtype([("position_um", "f8", 2), ("area_um2", "f8")])


class Blobs:
    class Settings(Strict):
        smallest_px: int = Field(20, ge=1, description="Patches of fewer pixels are ignored")

    class LiveSettings(Strict):
        sigmas: float = Field(2.0, gt=0, description="How far a patch lies above the frame's mean")

    takes_every_frame, provider, classes = False, "CPU", ()
    outputs = (Output("blobs", "table"), Output("mean_count", "value"))
    measures = ("density", "area_um2", "mean_count")
    remembers = ("mean_count",)

    def __init__(self, settings, sensor):
        self.settings, self.sensor, self.mean_count = settings, sensor, 0.0

    def analyse(self, frame, live):
        smooth, pixel_um = cv2.blur(frame.pixels.astype(np.float32), (5, 5)), self.sensor.pixel_size_um
        bright = smooth > smooth.mean() + live.own["sigmas"] * smooth.std()
        _, _, stats, centres = cv2.connectedComponentsWithStats(bright.astype(np.uint8))
        areas = stats[1:, cv2.CC_STAT_AREA]
        kept = areas >= self.settings.smallest_px
        blobs = np.zeros(kept.sum(), COLUMNS)
        blobs["position_um"], blobs["area_um2"] = centres[1:][kept] * pixel_um, areas[kept] * pixel_um**2
        self.mean_count += 0.1 * (len(blobs) - self.mean_count)
        tables = {"blobs": blobs, "values": value_table.of({"mean_count": self.mean_count})}
        return Result(frame.stamps, 1 / self.sensor.fps + 0.05, tables)
