"""A folder of images as a video, in natural sort order."""

import itertools
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import natsort

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.images import IMAGE_SUFFIXES, TIFF_SUFFIXES
from rtcontrol.storage.videos.axes import CHANNEL, PLANE, POSITION, TIME, Axis, Choice, select
from rtcontrol.storage.videos.tiff import is_z_stack, spans_files
from rtcontrol.storage.videos.video import Frames, Video

OpenFile = Callable[[Path, Choice], Video]

# File name tags of Micro-Manager 2 and 1.4, ZEN, NIS-Elements, LAS X and MetaMorph.
_TAGS = {
    CHANNEL: re.compile(r"(?<![a-z])(?:channel|ch|c|w)(\d+)|^img_\d{9}_(.+)_\d{3}$", re.IGNORECASE),
    POSITION: re.compile(r"(?<![a-z])(?:position|pos|xy|p|s)(\d+)", re.IGNORECASE),
    PLANE: re.compile(r"(?<![a-z])z(\d+)|^img_\d{9}_.+_(\d{3})$", re.IGNORECASE),
}
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SAME_KIND = {".tiff": ".tif", ".jpeg": ".jpg"}
_warn = logging.getLogger(__name__).warning


def open_folder(path: Path, choice: Choice, open_file: OpenFile) -> Video:
    files = _images(path, _files(path))
    are_tiffs = files[0].suffix.lower() in TIFF_SUFFIXES
    if are_tiffs and spans_files(files[0]):
        return replace(open_file(files[0], choice), path=path)
    series = _series(files, lambda file: (open_file(file, choice).count or 0) > 1)
    if others := sorted(each.name for each in {*files} - {*series}):
        _warn(
            "Warning: %s has %d images that are not named like the rest, and are left out: %s",
            path,
            len(others),
            ", ".join(others[:5]),
        )
    files, choice = _chosen(path, series, choice)
    if are_tiffs and len(files) > 1 and choice.plane is None and is_z_stack(files[0]):
        raise InputError(f"{path} holds z stacks. Choose with --plane, or give `all` to take every plane as a frame.")
    head, single_bytes = open_file(files[0], choice), files[0].stat().st_size
    # Each file may be a stack, since cameras split a long one over several.
    counts = [
        open_file(file, choice).count or 0
        if are_tiffs and (head.count != 1 or file.stat().st_size > 1.5 * single_bytes)
        else 1
        for file in files
    ]

    def read(start: int) -> Frames:
        for file, count, end in zip(files, counts, itertools.accumulate(counts), strict=True):
            if end > start:
                yield from open_file(file, choice).frames(max(0, start - end + count))

    _warn_of_gaps(path, files)
    return replace(head, path=path, count=sum(counts), _read=read)


def would_be_frames(path: Path, names: Sequence[str]) -> list[str]:
    """The output names that would become frames of the folder's video, or change which files are its frames."""

    def frames(files: Iterable[Path]) -> set[Path]:
        try:
            return set(_series(_images(path, files), lambda _: True))
        except InputError:
            return set()

    added = {path / name for name in names if Path(name).suffix.lower() in IMAGE_SUFFIXES}
    if not added:
        return []
    present = set(_files(path))
    before, after = frames(present - added), frames(present | added)
    if before == after:
        return []
    return sorted(each.name for each in added & after or added)


def _files(path: Path) -> list[Path]:
    return [each for each in path.iterdir() if each.is_file()]


def _stem(file: Path) -> str:
    return file.stem.removesuffix(".ome")


def _pattern(file: Path) -> str:
    return _NUMBER.sub("#", _stem(file))


def _images(path: Path, files: Iterable[Path]) -> list[Path]:
    """The images of the most common file type, which excludes a stray preview."""
    suffixes = {each: each.suffix.lower() for each in files if each.name[0] != "."}
    kinds = {each: _SAME_KIND.get(suffix, suffix) for each, suffix in suffixes.items() if suffix in IMAGE_SUFFIXES}
    commonest = Counter(kinds.values()).most_common(2)
    if not commonest:
        raise InputError(f"{path} holds no images ({' '.join(IMAGE_SUFFIXES)}).")
    if len(commonest) > 1 and commonest[1][1] > commonest[0][1] / 2:
        raise InputError(
            f"{path} holds both {commonest[0][0]} and {commonest[1][0]} images. Keep one kind in the folder."
        )
    images = (each for each, kind in kinds.items() if kind == commonest[0][0])
    return natsort.natsorted(images, key=_stem, alg=natsort.ns.FLOAT | natsort.ns.NOEXP)


def _series(files: list[Path], is_stack: Callable[[Path], bool]) -> list[Path]:
    """The files whose names differ from many others only in numbers. The first stack of a spool has no number."""
    patterns = Counter(map(_pattern, files))
    usual, most = patterns.most_common(1)[0]
    series = {pattern for pattern, count in patterns.items() if count > max(1, most / 2)}
    if 2 * sum(patterns[pattern] for pattern in series) <= len(files):  # the names follow no rule
        return files
    return [each for each in files if _pattern(each) in series or (usual.startswith(_pattern(each)) and is_stack(each))]


def _chosen(path: Path, files: list[Path], choice: Choice) -> tuple[list[Path], Choice]:
    """The files of one channel, position and plane, and the choice that remains within each file."""
    tags: dict[str, list[str]] = {}
    patterns = list(map(_pattern, files))
    candidates = [
        (kind, list(column))
        for kind, tag in _TAGS.items()
        for column in zip(
            *([found[found.lastindex or 0] for found in tag.finditer(_stem(file))] for file in files), strict=False
        )
    ]
    if min(Counter(patterns).values()) > 1:  # series that differ in a word, such as the dye
        start, end = (_shared_letters([pattern[::way] for pattern in set(patterns)]) for way in (1, -1))
        candidates.append((CHANNEL, [pattern[start : len(pattern) - end] for pattern in patterns]))
    for kind, found in candidates:
        if 1 < len(set(found)) < len(files):  # a tag that differs in every file is the frame number
            tags.setdefault(kind, [str(int(each)) if each.isdecimal() else each for each in found])
    axes = [Axis(kind, len(set(found)), natsort.natsorted(set(found))) for kind, found in tags.items()]
    times = Axis(TIME, math.ceil(len(files) / math.prod(axis.size for axis in axes)))
    index, time = select(path, [times, *axes], Choice(**{kind: getattr(choice, kind) for kind in tags}))
    for n, axis in enumerate(axes, 1):
        tags[axis.kind] = ["" if n == time or each == axis.names[index[n]] else "other" for each in tags[axis.kind]]
    kept = [file for file, *others in zip(files, *tags.values(), strict=True) if not any(others)]
    if not kept:
        raise InputError(f"{path} has no images for that choice.")
    return kept, choice._replace(**dict.fromkeys(tags))


def _shared_letters(words: list[str]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*words, strict=False)))


def _warn_of_gaps(path: Path, files: list[Path]) -> None:
    varying = [
        column
        for column in zip(*(_NUMBER.findall(_stem(file)) for file in files), strict=False)
        if len(set(column)) > 1
    ]
    if len(varying) == 1 and all(map(str.isdecimal, varying[0])):
        steps = Counter(int(b) - int(a) for a, b in itertools.pairwise(varying[0]))
        if steps.most_common(1)[0][0] == 1 and (
            missing := sum((step - 1) * count for step, count in steps.items() if step > 1)
        ):
            _warn(
                "Warning: %s lacks %d of its numbered images, so frames are not evenly spaced in time.", path, missing
            )
