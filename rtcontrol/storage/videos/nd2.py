"""Nikon's ND2 files as videos."""

import re
from pathlib import Path

import numpy as np

from rtcontrol.interfaces.extras import import_extra
from rtcontrol.storage.images import check_size, grey
from rtcontrol.storage.videos.axes import CHANNEL, Axis, Choice, kind_of, select
from rtcontrol.storage.videos.camera_metadata import camera_metadata, positive_number
from rtcontrol.storage.videos.video import Frames, Video, aspect_of, in_ms, per_second


def open_nd2(path: Path, choice: Choice) -> Video:
    nd2 = import_extra("nd2", "nd2")
    with nd2.ND2File(path) as file:
        sizes, channels = dict(file.sizes), file.metadata.channels
        check_size(path, sizes["X"], sizes["Y"])
        loops = {letter: size for letter, size in sizes.items() if letter not in "CYXS"}
        axes = [Axis(kind_of(letter), size) for letter, size in loops.items()]
        (*index, channel), time = select(
            path, [*axes, Axis(CHANNEL, sizes.get("C", 1), [each.channel.name for each in channels])], choice
        )
        numbers = np.arange(int(np.prod(list(loops.values())))).reshape(list(loops.values()))
        frames = np.ravel(numbers[tuple(slice(None) if n == time else at for n, at in enumerate(index))]).tolist()
        wanted = (
            [(frames[0], each) for each in range(sizes["C"])]
            if time == len(axes)
            else [(each, channel) for each in frames]
        )
        first_ms, last_ms = (file.frame_metadata(frames[end]).channels[0].time.relativeTimeMs for end in (0, -1))
        fps = per_second((last_ms - first_ms) / 1000 / max(len(frames) - 1, 1))
        width_um, height_um, _ = file.voxel_size() if channels[0].volume.axesCalibrated[0] else (None,) * 3
        # The camera's settings are lines of text, in one section per channel.
        sections = re.split(r"Sample \d+:", file.text_info.get("capturing", ""))
        settings = dict(re.findall(r"^\s*([^:\n]+):(.*)", sections[min(channel + 1, len(sections) - 1)], re.MULTILINE))
        exposure = re.match(r"\s*(\d+(?:[.,]\d+)?) *(\w+)", settings.get("Exposure", ""))
        is_lossy = file.attributes.compressionType == "lossy"

    def read(start: int) -> Frames:
        with nd2.ND2File(path) as file:
            for number, channel in wanted[start:]:
                planes = file.read_frame(number)
                yield grey(np.array(planes[channel] if "C" in sizes else planes))

    return Video(
        path,
        len(wanted),
        read,
        fps,
        width_um,
        pixel_aspect=aspect_of(width_um, height_um),
        exposure_ms=in_ms(positive_number(exposure[1]), exposure[2]) if exposure else None,
        lossy_codec="nd2" if is_lossy else None,
        camera=camera_metadata(settings),
    )
