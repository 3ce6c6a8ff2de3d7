"""Read the pixel size, frame rate, and channel and position names from TIFF metadata."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import tifffile

from rtcontrol.storage.units import in_s, in_um
from rtcontrol.storage.videos.video import per_second

_COARSEST_UM = 25.0  # a larger value is probably a screen or printer resolution


def pixel_size_um(file: tifffile.TiffFile, series: int) -> float | None:
    if (pixels := _ome_pixels(file, series)) is not None:
        return in_um(pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "um"))
    if "PixelSize_um" in _summary(file):
        return in_um(_summary(file)["PixelSize_um"], "um")
    page = file.series[series].keyframe
    per_pixel = 1 / page.resolution[0] if page.resolution[0] else None
    if page.resolutionunit == tifffile.RESUNIT.CENTIMETER:
        size_um = in_um(per_pixel, "cm")
        return size_um if size_um and size_um <= _COARSEST_UM else None
    return in_um(per_pixel, (file.imagej_metadata or {}).get("unit"))


def fps(file: tifffile.TiffFile, series: int, ends: Sequence[Any], count: int) -> float | None:
    """`ends` are the first and last pages. Measured times take priority over the requested interval."""
    if file.is_micromanager and count > 1 and ends and all(page.parent is file for page in ends):
        tags = [_with_tags(file, page).tags.valueof("MicroManagerMetadata", {}) for page in ends]
        first, last = (each.get("ElapsedTime-ms") for each in tags)
        if isinstance(first, int | float) and isinstance(last, int | float) and last > first:
            return 1000 * (count - 1) / (last - first)
    if (pixels := _ome_pixels(file, series)) is not None:
        planes = [each for each in pixels.iterfind("{*}Plane") if each.get("TheC", "0") == each.get("TheZ", "0") == "0"]
        if len(planes) > 1 and all(each.get("DeltaT") for each in (planes[0], planes[-1])):
            span = float(planes[-1].attrib["DeltaT"]) - float(planes[0].attrib["DeltaT"])
            if measured := per_second(in_s(span / (len(planes) - 1), planes[0].get("DeltaTUnit", "s"))):
                return measured
        return per_second(in_s(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")))
    imagej = file.imagej_metadata or {}  # its `fps` is only the speed of playback
    return per_second(in_s(imagej.get("finterval"), imagej.get("tunit", "s")))


def names(file: tifffile.TiffFile, letter: str, size: int) -> list[str]:
    found: list[Any] = []
    if letter == "R":
        found = [each.get("label") or each.get("Label") for each in _summary(file).get("StagePositions") or []]
    elif letter == "C":
        pixels = _ome_pixels(file, 0)
        found = (
            _summary(file).get("ChNames") or []
            if pixels is None
            else [each.get("Name") for each in pixels.iterfind("{*}Channel")]
        )
    return list(map(str, found)) if len(found) == size and all(found) else []


def _with_tags(file: tifffile.TiffFile, page: Any) -> tifffile.TiffPage:
    """Find the page with its tags, since an index gives only the pixel offsets."""
    return file.pages[bisect_left(file.pages, page.dataoffsets, key=lambda each: each.dataoffsets)].aspage()


def _summary(file: tifffile.TiffFile) -> dict[str, Any]:
    return dict((file.micromanager_metadata or {}).get("Summary", {})) if file.is_micromanager else {}


def _ome_pixels(file: tifffile.TiffFile, series: int) -> ElementTree.Element | None:
    if file.series[series].kind not in ("ome", "mmstack") or not file.ome_metadata:
        return None
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
    return images[series] if series < len(images) else None
