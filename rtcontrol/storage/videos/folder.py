"""A folder of images as a video, in natural order."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import natsort

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.images import IMAGE_SUFFIXES, TIFF_SUFFIXES
from rtcontrol.storage.videos.axes import CHANNEL, PLANE, POSITION, TIME, Axis, Choice, select
from rtcontrol.storage.videos.tiff import spans_files
from rtcontrol.storage.videos.video import Frames, Video

# As Micro-Manager 2 and 1.4, ZEN, NIS-Elements, LAS X and MetaMorph name single images.
_TAGS = {
    CHANNEL: re.compile(r"(?<![a-z])(?:channel|ch|c|w)(\d+)|^img_\d{9}_(.+)_\d{3}$", re.IGNORECASE),
    POSITION: re.compile(r"(?<![a-z])(?:position|pos|xy|p|s)(\d+)", re.IGNORECASE),
    PLANE: re.compile(r"(?<![a-z])z(\d+)|^img_\d{9}_.+_(\d{3})$", re.IGNORECASE),
}


def open_folder(path: Path, choice: Choice, open_file: Callable[[Path, Choice], Video]) -> Video:
    files = _images(path)
    if files[0].suffix.lower() in TIFF_SUFFIXES and spans_files(files[0]):
        return replace(open_file(files[0], choice), path=path)
    files, choice = _chosen(path, files, choice)
    head = open_file(files[0], choice)
    # Each file may be a stack, since cameras split a long one over several.
    counts = [1] * len(files) if head.count == 1 else [open_file(file, choice).count or 0 for file in files]

    def read(start: int) -> Frames:
        for file, count, end in zip(files, counts, itertools.accumulate(counts), strict=True):
            if end > start:
                yield from open_file(file, choice).frames(max(0, start - end + count))

    return Video(path, sum(counts), read, head.fps, head.pixel_size_um)


def _images(path: Path) -> list[Path]:
    """Those of the commonest kind and of its numbered series, so that a stray preview is no frame."""
    images = [
        each
        for each in path.iterdir()
        if each.suffix.lower() in IMAGE_SUFFIXES and each.name[0] != "." and each.is_file()
    ]
    kinds = Counter(each.suffix.lower() for each in images).most_common(2)
    if not kinds:
        raise InputError(f"{path} holds no images ({' '.join(IMAGE_SUFFIXES)}).")
    if len(kinds) > 1 and kinds[1][1] > kinds[0][1] / 2:
        raise InputError(f"{path} holds both {kinds[0][0]} and {kinds[1][0]} images. Keep one kind in the folder.")
    stems = {each: each.stem.removesuffix(".ome") for each in images if each.suffix.lower() == kinds[0][0]}
    forms = {each: re.sub(r"[\d\W_]+", "", stem).lower() for each, stem in stems.items()}
    usual, count = Counter(forms.values()).most_common(1)[0]
    return natsort.natsorted(
        (each for each in stems if forms[each] == usual or count <= 0.6 * len(stems)), key=stems.__getitem__
    )


def _chosen(path: Path, files: list[Path], choice: Choice) -> tuple[list[Path], Choice]:
    """The files of one channel, position and plane; and what is left to choose within each file."""
    tags, axes = [], []
    for kind, tag in _TAGS.items():
        found = [match[match.lastindex or 0] if (match := tag.search(file.stem)) else "" for file in files]
        if all(found) and 1 < len(set(found)) < len(files):  # one that differs in every file is the frame's number
            tags.append(found)
            axes.append(Axis(kind, len(set(found)), natsort.natsorted(set(found))))
    asked = Choice(**{axis.kind: getattr(choice, axis.kind) for axis in axes})
    index = select(path, [Axis(TIME, len(files)), *axes], asked)[0][1:]
    wanted = [axis.names[at] for axis, at in zip(axes, index, strict=True)]
    kept = [file for file, *own in zip(files, *tags, strict=True) if own == wanted]
    if not kept:
        raise InputError(f"{path} has no images for that choice.")
    return kept, choice._replace(**dict.fromkeys(axis.kind for axis in axes))
