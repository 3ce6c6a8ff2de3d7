"""Select the video in a file with several channels, positions or planes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rtcontrol.interfaces.errors import InputError

TIME, CHANNEL, PLANE, POSITION, DATASET, UNLABELLED = "time", "channel", "plane", "position", "dataset", ""
_KINDS = {"t": TIME, "c": CHANNEL, "z": PLANE, "p": POSITION, "r": POSITION}
_MAX_NAMED = 12


class Choice(NamedTuple):
    """Each field is an index from 0, or a name. `all` uses that axis as time, if the file has no time axis."""

    channel: int | str | None = None
    position: int | str | None = None
    plane: int | str | None = None
    dataset: int | str | None = None


class Axis(NamedTuple):
    kind: str
    size: int
    names: Sequence[str] = ()


def kind_of(label: str) -> str:
    """The axis kind for a file's axis letter or name."""
    label = label.lower()
    return label if label in _KINDS.values() else _KINDS.get(label, UNLABELLED)


def select(path: Path, axes: Sequence[Axis], choice: Choice) -> tuple[list[int], int | None]:
    """An index along each axis, and which axis is time, if any. Raises `InputError` if a choice is missing."""
    kinds = [axis.kind if axis.size > 1 or axis.names else None for axis in axes]
    for n, kind in enumerate(kinds):
        if kind == UNLABELLED or (kind and kind in kinds[:n]):
            kinds[n] = next((each for each in (TIME, CHANNEL, PLANE, POSITION) if each not in kinds), None)
            if kinds[n] is None:
                raise InputError(f"{path} has more axes than a video can be chosen from.")
    for kind, wanted in choice._asdict().items():
        if kind not in kinds and wanted not in (None, 0, "0", "all"):
            raise InputError(f"{path} has no {kind} {wanted!r}: it has only one.")
    index, time, unchosen = [0] * len(axes), kinds.index(TIME) if TIME in kinds else None, []
    for n, (kind, axis) in enumerate(zip(kinds, axes, strict=True)):
        if kind is None or kind == TIME:
            continue
        wanted = getattr(choice, kind)
        if wanted == "all" and time is None and kind != DATASET:
            time = n
        elif str(wanted) in axis.names:
            index[n] = axis.names.index(str(wanted))
        elif str(wanted).isdecimal() and int(wanted) < axis.size and not _is_numbered(axis):
            index[n] = int(wanted)
        elif wanted is not None:
            raise InputError(f"{path} has no {kind} {wanted!r}. It has {_describe(kind, axis)}.")
        elif axis.size > 1:
            unchosen.append((kind, axis))
    if unchosen:
        described = " and ".join(_describe(kind, axis) for kind, axis in unchosen)
        or_all = "" if time is not None or unchosen[0][0] == DATASET else ", or give `all` to take them as frames"
        raise InputError(
            f"{path} has {described}. Choose with {' and '.join(f'--{kind}' for kind, _ in unchosen)}{or_all}."
        )
    return index, time


def _is_numbered(axis: Axis) -> bool:
    """Whether the file numbers the entries itself, perhaps from 1. An index from 0 would then be ambiguous."""
    return any(name.isdecimal() and int(name) < axis.size for name in axis.names)


def _describe(kind: str, axis: Axis) -> str:
    named = [name if _is_numbered(axis) else f"{n} {name!r}" for n, name in enumerate(axis.names[:_MAX_NAMED])]
    named += ["…"] * (len(axis.names) > _MAX_NAMED)
    return f"{axis.size} {kind}{'s' * (axis.size > 1)} ({', '.join(named) or f'0 to {axis.size - 1}'})"
