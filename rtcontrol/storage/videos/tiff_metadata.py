"""Read the pixel size, frame rate, camera settings, and channel and position names from TIFF metadata."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import tifffile

from rtcontrol.storage.units import in_s, in_um
from rtcontrol.storage.videos.camera_metadata import camera_metadata, mosaic_in, positive_number
from rtcontrol.storage.videos.video import aspect_of, in_ms, per_second

_MAX_PIXEL_UM = 25.0  # a larger value is probably a screen or printer resolution
_LOSSY = (tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.JPEG_LOSSY)


def stated(file: tifffile.TiffFile, series: int, pages: Sequence[Any], channel: int) -> dict[str, Any]:
    """Fields of `Video`. `pages` starts with the video's first page, or is empty."""
    page, tags = file.series[series].keyframe, _micromanager_tags(file, pages)
    prefix = f"{tags.get('Core-Camera') or tags.get('Camera')}-"
    camera = {name.removeprefix(prefix): value for name, value in tags.items() if name.startswith(prefix)}
    width_um, aspect = _pixel_size(file, series)
    exposure_ms = positive_number(tags.get("Exposure-ms") or tags.get("Exposure") or camera.get("Exposure"))
    pattern = list(page.tags.valueof("CFAPattern", ()))
    is_lossy = page.compression in _LOSSY and not _is_lossless_jpeg(file, page)
    return {
        "pixel_size_um": width_um,
        "pixel_aspect": aspect,
        "exposure_ms": exposure_ms or _ome_exposure_ms(file, series, channel),
        "lossy_codec": "jpeg" if is_lossy else None,
        "mosaic": "".join("RGBCMYW?"[min(each, 7)] for each in pattern)
        if len(pattern) == 4
        else mosaic_in(f"{camera.get('PixelType')} {camera.get('PixelFormat')}"),
        "camera": camera_metadata(camera),
    }


def _pixel_size(file: tifffile.TiffFile, series: int) -> tuple[float | None, float]:
    """A pixel's width in µm, and its aspect."""
    if (pixels := _ome_pixels(file, series)) is not None:
        width, height = (in_um(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "XY")
        return width, aspect_of(width, height)
    if "PixelSize_um" in _summary(file):
        return in_um(_summary(file)["PixelSize_um"], "um"), 1.0
    page = file.series[series].keyframe
    width, height = (1 / each if each else None for each in page.resolution)
    aspect = aspect_of(width, height) if "YResolution" in page.tags and "XResolution" in page.tags else 1.0
    if page.resolutionunit == tifffile.RESUNIT.CENTIMETER:
        size_um = in_um(width, "cm")
        return size_um if size_um and size_um <= _MAX_PIXEL_UM else None, aspect
    return in_um(width, (file.imagej_metadata or {}).get("unit")), aspect


def _is_lossless_jpeg(file: tifffile.TiffFile, page: tifffile.TiffPage) -> bool:
    """Raw camera files use lossless JPEG, which has the frame marker C3."""
    file.filehandle.seek(page.dataoffsets[0])
    return b"\xff\xc3" in file.filehandle.read(512).partition(b"\xff\xda")[0]


def _ome_exposure_ms(file: tifffile.TiffFile, series: int, channel: int) -> float | None:
    """None if the channel's frames have different exposures."""
    pixels = _ome_pixels(file, series)
    planes = [] if pixels is None else pixels.findall(f"{{*}}Plane[@TheC='{channel}'][@ExposureTime]")
    exposures = {in_ms(each.get("ExposureTime"), each.get("ExposureTimeUnit", "s")) for each in planes}
    return exposures.pop() if len(exposures) == 1 else None


def _micromanager_tags(file: tifffile.TiffFile, pages: Sequence[Any]) -> dict[str, Any]:
    """The device properties of the first frame. Some versions wrap each value with its type."""
    if not file.is_micromanager:
        return {}
    page = _with_tags(file, pages[0]) if pages and pages[0].parent is file else file.pages.first
    tags = page.tags.valueof("MicroManagerMetadata") or {}
    return {name: value.get("PropVal") if isinstance(value, dict) else value for name, value in tags.items()}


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
