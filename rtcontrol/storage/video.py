"""One reader for every command: a film, a TIFF stack, an image, or a folder of images."""

from collections import Counter
from pathlib import Path

import natsort

from rtcontrol.interfaces.errors import InputError
from rtcontrol.storage.film import FILM_SUFFIXES, open_film
from rtcontrol.storage.frames import Frames, Video, named_errors
from rtcontrol.storage.images import IMAGE_SUFFIXES, TIFF_SUFFIXES, read_image
from rtcontrol.storage.tiff import open_tiff


def open_video(path: Path, in_folder: bool = False) -> Video:
    suffix = path.suffix.lower()
    with named_errors(path):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.is_dir():
            return _folder(path)
        if suffix in TIFF_SUFFIXES:
            return open_tiff(path, in_folder)
        if suffix in IMAGE_SUFFIXES:
            return Video(path, 1, None, lambda: (read_image(each) for each in [path]))
        if suffix in FILM_SUFFIXES:
            return open_film(path)
    raise InputError(f"{path} is not a kind of video that rtcontrol reads: {' '.join(IMAGE_SUFFIXES + FILM_SUFFIXES)}")


def _folder(path: Path) -> Video:
    """The images of the commonest kind, so that a stray preview is no frame."""
    images = [
        each for each in path.iterdir() if each.suffix.lower() in IMAGE_SUFFIXES and not each.name.startswith(".")
    ]
    kinds = Counter(each.suffix.lower() for each in images).most_common(2)
    if not kinds:
        raise InputError(f"{path} holds no images ({' '.join(IMAGE_SUFFIXES)}).")
    if len(kinds) > 1 and kinds[1][1] > kinds[0][1] / 2:
        raise InputError(f"{path} holds both {kinds[0][0]} and {kinds[1][0]} images. Keep one kind in the folder.")
    names = natsort.natsorted(
        (each for each in images if each.suffix.lower() == kinds[0][0]), key=lambda each: each.stem.removesuffix(".ome")
    )

    def read() -> Frames:
        for name in names:  # each may be a stack, since cameras split a long one over several files
            yield from open_video(name, in_folder=True)

    return Video(path, len(names) if open_video(names[0], in_folder=True).count == 1 else None, None, read)
