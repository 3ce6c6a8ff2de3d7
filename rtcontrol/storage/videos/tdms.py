"""LabVIEW's TDMS files as videos: flat pixels in the channel Image/Image, and their size in the file's properties."""

from pathlib import Path

from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.storage.images import check_size
from rtcontrol.storage.videos.axes import Choice, select
from rtcontrol.storage.videos.video import Frames, Video, in_ms, per_second


def open_tdms(path: Path, choice: Choice) -> Video:
    tdms = import_extra("nptdms", "tdms").TdmsFile
    select(path, [], choice)
    with tdms.open(path) as file:
        names = ("dimx", "dimy", "dimz", "frames", "exposure", "kinetic_cycle")
        stated = {
            name: float(str(file.properties[name]).replace(",", ".")) for name in names if file.properties.get(name)
        }
        if "Image" not in file or "Image" not in file["Image"] or min(stated.get("dimx", 0), stated.get("dimy", 0)) < 1:
            raise InputError(
                f"{path} is not a video: it needs the properties dimx and dimy, and the channel Image/Image."
            )
        width, height = int(stated["dimx"]), int(stated["dimy"])
        check_size(path, width, height)
        count, rest = divmod(len(file["Image"]["Image"]), width * height)
        expected = int(stated.get("dimz", stated.get("frames", count)))
        if rest or count < expected:
            raise InputError(
                f"{path} is truncated: it has {count} whole frames of {width}×{height} px, and states {expected}."
            )

    def read(start: int) -> Frames:
        with tdms.open(path) as file:
            for number in range(start, count):  # a slice reuses the chunk that was read last
                yield file["Image"]["Image"].read_data(number * width * height, width * height).reshape(height, width)

    fps = per_second(stated.get("kinetic_cycle") or stated.get("exposure"))
    return Video(path, count, read, fps, exposure_ms=in_ms(stated.get("exposure"), "s"))
