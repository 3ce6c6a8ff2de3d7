"""Writing results on a disk that is full, and users' text in them."""

import contextlib
import os
import resource

import numpy as np
import pytest

from rtcontrol import InputError
from rtcontrol.interfaces import molecule_table
from rtcontrol.storage.flow_maps import map_writer
from rtcontrol.storage.images import write_png
from rtcontrol.storage.localisations import write_picasso, write_thunderstorm
from rtcontrol.storage.movie_writer import movie_writer
from rtcontrol.storage.outputs import atomic_write, check_writable
from rtcontrol.storage.spreadsheets import as_text

NOISE = np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8)
MOLECULES = np.ones(2000, molecule_table.WITH_FRAMES)


@contextlib.contextmanager
def little_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def maps(path):
    with map_writer(path, {}, None, (1, 1, False)) as write:
        write(NOISE[..., 0])


def film(path):
    with movie_writer(path, 25) as append:
        append(NOISE)


def picture(path):
    with atomic_write(path) as partial:
        write_png(partial, NOISE)


def without_a_cause(path):
    with atomic_write(path) as partial, contextlib.suppress(OSError), partial.open("wb", buffering=0) as file:
        file.write(NOISE.tobytes())
        raise RuntimeError("unexpected pos 64 vs 0")  # as torch has it


WRITERS = {
    "a.tif": maps,
    "a.mp4": film,
    "a.png": picture,
    "a.csv": lambda path: write_thunderstorm(path, MOLECULES, 100, True),
    "a.hdf5": lambda path: write_picasso(path, MOLECULES, 100, np.ones((2000, 2)), [{}]),
    "a.checkpoint": without_a_cause,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_named_as_the_cause_and_the_earlier_file_stays(tmp_path, name):
    (path := tmp_path / name).write_text("earlier")
    with pytest.raises(InputError, match=f"{name} cannot be written: File too large"), little_room():
        WRITERS[name](path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_a_device_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "a.csv")
    with pytest.raises(InputError, match="a device or a pipe"):
        check_writable(tmp_path / "a.csv")


def test_only_text_that_begins_like_a_formula_is_changed():
    formulas, others = ["=2+5", "+1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1"], ["a=b", "ring", "µ-bead", ""]
    assert list(map(as_text, formulas + others)) == [f"'{each}" for each in formulas] + others
