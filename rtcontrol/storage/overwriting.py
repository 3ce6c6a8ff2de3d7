"""Check a command's outputs before it starts, so that it never destroys raw data."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.output_formats import GEFF, Format, is_geff
from rtcontrol.storage.recording import layout
from rtcontrol.storage.videos.companions import companions
from rtcontrol.storage.videos.folder import would_be_frames
from rtcontrol.storage.videos.opening import is_image_folder

_MAX_NAMED = 5


def check_outputs(
    outputs: Iterable[tuple[Format, Iterable[Path | None]]],
    inputs: Iterable[Path | None],
    overwrite: bool = False,
    *,
    are_videos: bool = True,
) -> None:
    """`outputs` are all the files that a command may write, by format, and `inputs` all that it reads.

    Inputs and their companion files are never replaced, earlier results always, and other files only with `overwrite`.
    With `are_videos`, no output may become a frame of an input folder.
    """
    wanted, sources = [(path, kind) for kind, own in outputs for path in own if path], list(filter(None, inputs))
    paths = [path for path, _ in wanted]
    _refuse_files_of({source: [source] for source in sources}, paths, "is the input")
    _refuse_duplicates(paths)
    for path, kind in wanted:
        kind.check_suffix(path)
        _refuse_part_of_recording(path)
    stores = [path for path, kind in wanted if kind is GEFF and path.is_dir()]
    for store in stores:
        _refuse_other_folder(store, [*sources, *(path for path in paths if path != store)])
    if are_videos:
        _refuse_new_frames(sources, paths)
    taken = [(path, kind) for path, kind in wanted if _holds_data(path) or path in stores]
    if others := [path for path, kind in taken if not kind.is_earlier_result(path)]:
        _refuse_files_of({source: companions(source) for source in sources}, others, "belongs to the input")
        if not overwrite:
            more = f" and {len(others) - _MAX_NAMED} more" if len(others) > _MAX_NAMED else ""
            raise InputError(
                f"{', '.join(map(str, others[:_MAX_NAMED]))}{more} would be replaced, and may be raw data, since "
                f"{'they are' if others[1:] else 'it is'} no earlier result of this kind. "
                "Choose another name for the output, or add --overwrite."
            )


def _real(path: Path) -> Path:
    """Unlike `resolve`, this accepts a symlink loop."""
    return Path(os.path.realpath(path))


def _identities(path: Path) -> set[object]:
    """Keys that identify a file under any name, across links and on case-insensitive disks."""
    found: set[object] = {_real(path)}
    with contextlib.suppress(OSError):
        if (status := path.stat()).st_ino:  # some network drives have no inode numbers
            found.add((status.st_dev, status.st_ino))
    return found


def _holds_data(path: Path) -> bool:
    try:
        return path.is_file() and path.stat().st_size > 0
    except OSError:  # writing will fail too, and report the cause
        return False


def _refuse_files_of(files: dict[Path, list[Path]], paths: Sequence[Path], relation: str) -> None:
    """`files` maps each input to its files."""
    owners = {identity: source for source, own in files.items() for each in own for identity in _identities(each)}
    for path in paths:
        for identity in _identities(path) & owners.keys():
            raise InputError(f"{path} {relation} {owners[identity]}. Choose another name for the output.")


def _refuse_duplicates(paths: Sequence[Path]) -> None:
    seen = set[Path]()
    for path in paths:
        if (real := _real(path)) in seen:
            raise InputError(f"{path} is named for two outputs. Choose another name for one of them.")
        seen.add(real)


def _refuse_part_of_recording(path: Path) -> None:
    real = _real(path)
    for folder in real.parents:
        if real.relative_to(folder).parts[0].lower() in layout.NAMES and _holds_data(folder / layout.MANIFEST):
            raise InputError(f"{path} would change the recording {folder}. Choose another place for the output.")


def _refuse_other_folder(store: Path, others: Sequence[Path]) -> None:
    """A GEFF store is a folder, and is replaced with everything in it."""
    if not is_geff(store):
        raise InputError(f"{store} is a folder, and not a GEFF store. Choose another name for the output.")
    for other in others:
        if any(_identities(store) & _identities(folder) for folder in _real(other).parents):
            raise InputError(f"{store} would be replaced, and holds {other}. Choose another name for the output.")


def _refuse_new_frames(sources: Sequence[Path], paths: Sequence[Path]) -> None:
    names = defaultdict[object, list[str]](list)
    for path in paths:
        for identity in _identities(path.parent):
            names[identity].append(path.name)
    for source in sources:
        for identity in _identities(source) & names.keys():
            for name in would_be_frames(source, names[identity]) if is_image_folder(source) else ():
                raise InputError(
                    f"{source / name} would be read as a part of the input {source}. "
                    "Choose another place for the output."
                )
