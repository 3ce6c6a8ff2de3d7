"""No command destroys raw data, and each replaces its own earlier results."""

import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import onnx
import pandas as pd
import pytest
import tifffile
from matplotlib.figure import Figure
from matplotlib.image import imsave

from rtcontrol.inference.shipped import model_path
from rtcontrol.physics.psf.kinds import NAMED
from rtcontrol.storage import output_formats as formats
from rtcontrol.storage.psf_file import write_psf

FLOW, LOCALIZE = "flow --exposures-ms 5", "localize --pixel-size-nm 100"
BEADS, DIFFUSION = "beads --pixel-size-nm 100 --step-nm 50", "diffusion --pixel-size-um 1 --fps 10"
RNG = np.random.default_rng(0)
SPECKLE = RNG.gamma(8, 100, (2, 32, 32)).astype(np.uint16)
SPOT = np.exp(-np.square(np.indices((32, 32)).T - (15.3, 14)).sum(axis=2) / 3.4)
MOVIE = (100 + RNG.poisson(20 + 600 * SPOT, (6, 32, 32))).astype(np.uint16)


def split_ome_stack(names):
    planes = "".join(
        f'<TiffData FirstT="{n}" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{n}</UUID></TiffData>'
        for n, name in enumerate(names)
    )
    for n, name in enumerate(names):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{n}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="32" SizeY="32" '
            f'SizeC="1" SizeZ="1" SizeT="{len(names)}">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(name, SPECKLE[n], description=xml, metadata=None)


@pytest.fixture
def lab(root, tmp_path, monkeypatch):
    """A working folder of raw data. Gives a function that reads all that is in it."""
    monkeypatch.chdir(tmp_path)
    for name in ("series", "day1", "links"):
        Path(name).mkdir()
    for name in ("a.tif", "b.tif", "day1/z.tif", "series/part_1.tif", "series/part_2.tif", "series/part_3.tif"):
        tifffile.imwrite(name, SPECKLE)
    for name in ("day1/z.npy", "day1/y.npy"):
        np.save(name, SPECKLE)
    tifffile.imwrite("mv.tif", MOVIE)
    MOVIE.tofile("mv.raw")
    Path("mv.yaml").write_text("Width: 32\nHeight: 32\nFrames: 6\nData Type: uint16\n")
    split_ome_stack(["s_0.ome.tif", "s_1.ome.tif"])
    with h5py.File("pixels.hdf5", "w") as pixels, h5py.File("virtual.h5", "w") as virtual:
        layout = h5py.VirtualLayout(MOVIE.shape, MOVIE.dtype)
        layout[:] = h5py.VirtualSource(pixels.create_dataset("frames", data=MOVIE))
        virtual.create_virtual_dataset("frames", layout)
    for name in ("frame.png", "m.psf.png"):
        cv2.imwrite(name, np.dstack([MOVIE[0].astype(np.uint8)] * 3))
    imsave("saved.png", MOVIE[0])
    for name in ("log.csv", "maps.csv", "day1/tracks.csv", "notes.html", "own.json", "own.onnx", "m.checkpoint"):
        Path(name).write_text("time_s,temperature_c\n0,37.1\n")
    Path("film.mp4").write_bytes(b"the start of a film that is still being copied")
    Path("cells.toml").write_text('start_from = "cells.onnx"\n[classes.cell]\ncrops = ["frame*.png"]\n')
    shutil.copy(model_path("particles"), "cells.onnx")
    Path("annotated.toml").write_text('voc = "."\n')
    Path("beam.toml").write_text('[camera]\ntype = "simulated"\n[laser]\ncalibration = "own.json"\n')
    Path("frame.toml").write_text('[camera]\ntype = "simulated"\n[laser]\ncalibration = "frame.json"\n')
    Path("self.toml").write_text('[camera]\ntype = "simulated"\n[laser]\ncalibration = "self.toml"\n')
    Path("soft.tif").symlink_to("a.tif")
    Path("links/0.tif").symlink_to("../a.tif")
    Path("hard.tif").hardlink_to("a.tif")
    shutil.copytree(root / "tests/stored/recording-1", "run")
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("track -o a.tif b.tif", "a.tif would be CSV text"),
        ("track -o a.tif b.tif mv.tif", "a.tif names a file"),
        *((f"track a.tif -o x{suffix}", "must end in .csv") for suffix in (".svg", ".XLSX", ".csv.gz", ".tsv", ".h5")),
        ("report run -o x.pdf", "must end in .html"),
        ("compare run -o x.json", "must end in .csv"),
        (f"{FLOW} a.tif -o day1/../a.tif", "is the input"),
        (f"{FLOW} soft.tif -o a.tif", "is the input"),
        (f"{FLOW} hard.tif -o a.tif", "is the input"),
        (f"{FLOW} a.tif b.tif -o .", "is the input"),
        (f"{FLOW} day1/z.npy day1/z.tif -o new --contrast day1/z.tif", "names a file"),
        (f"{FLOW} a.tif -o x.tif --contrast a.tif", "is the input"),
        (f"{FLOW} a.tif -o x.tif --contrast ./x.tif", "two outputs"),
        (f"{FLOW} series -o series/part_1.tif", "part of the input"),
        (f"{FLOW} series -o series/part_4.tif", "part of the input"),
        (f"{FLOW} links -o a.tif", "belongs to the input"),
        (f"{FLOW} s_0.ome.tif -o s_1.ome.tif", "belongs to the input"),
        (f"{FLOW} a.tif -o run/frames/000000.tif", "would change the recording"),
        (f"{LOCALIZE} mv.raw -o mv.hdf5", "mv.yaml belongs to the input"),
        (f"{LOCALIZE} virtual.h5 -o pixels.hdf5", "belongs to the input"),
        (f"{LOCALIZE} frame.png -o x.csv --image frame.png", "is the input"),
        (f"{DIFFUSION} frame.png --plot frame.png", "is the input"),
        (f"{BEADS} m.psf.png -o m.onnx", "is the input"),
        ("flow-calibrate --frame-ms 1 --still run -o run/recording.json", "would change the recording"),
        ("export run -o run/results", "would change the recording"),
        ("calibrate self.toml", "is the input"),
        ("train cells.toml -o cells.onnx", "is the input"),
        ("evaluate --recipe cells.toml -o frame.png", "is the input"),
        ("evaluate --recipe annotated.toml -o frame.png", "belongs to the input"),
    ],
)
def test_overwrite_never_replaces_an_input_or_allows_a_wrong_suffix(cli, lab, command, cause):
    before, done = lab(), cli(*command.split(), "--overwrite")
    assert (done.returncode, cause in done.stderr, lab() == before) == (1, True, True), done.stderr


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{FLOW} -o a.tif b.tif", "a.tif"),
        (f"{FLOW} day1/z.npy day1/y.npy -o day1", "z.tif"),
        (f"{FLOW} a.tif -o maps.tif --region 8,8,4", "maps.csv"),
        (f"{FLOW} a.tif -o x.tif --image frame.png", "frame.png"),
        (f"{FLOW} a.tif -o x.tif --contrast b.tif", "b.tif"),
        (f"{LOCALIZE} mv.tif -o mv.hdf5", "mv.yaml"),
        (f"{LOCALIZE} mv.tif -o pixels.hdf5", "pixels.hdf5"),
        (f"{DIFFUSION} a.tif --plot saved.png", "saved.png"),
        (f"{DIFFUSION} a.tif --flow log.csv", "log.csv"),
        (f"{BEADS} a.tif -o m.onnx --steps 0", "m.psf.png"),
        (f"{BEADS} a.tif -o own.onnx", "own.onnx"),
        ("track a.tif -o log.csv", "log.csv"),
        ("track a.tif -o x.csv --overlay film.mp4", "film.mp4"),
        ("flow-calibrate --frame-ms 1 --still a.tif -o own.json", "own.json"),
        ("report run -o notes.html", "notes.html"),
        ("export run -o day1", "tracks.csv"),
        ("compare run -o log.csv", "log.csv"),
        ("train particles -o m.onnx", "m.checkpoint"),
        ("evaluate -o frame.png", "frame.png"),
        ("calibrate beam.toml", "own.json"),
        ("calibrate frame.toml --manual", "frame.png"),
    ],
)
def test_possible_raw_data_is_kept(cli, lab, command, name):
    before, done = lab(), cli(*command.split())
    assert (done.returncode, f"{name} would be replaced" in done.stderr, lab() == before) == (1, True, True), done


def test_overwrite_replaces_possible_raw_data(cli, lab):
    assert cli(*f"{FLOW} -o a.tif b.tif --overwrite".split()).returncode == 0
    assert tifffile.imread("a.tif").dtype == np.float32


@pytest.mark.parametrize(
    "command",
    [
        "track mv.tif -o track.csv --overlay overlay.mp4",
        "track mv.tif -o tracks.dat --overlay overlay.mkv",
        f"{LOCALIZE} mv.tif -o locs.hdf5 --image molecules.png",
        f"{LOCALIZE} mv.raw -o locs.csv",
        f"{FLOW} a.tif -o flow.tif --image flow.png --region 8,8,4 --contrast k.tif",
        f"{FLOW} series -o series/flow.tif --image series/flow.png",
        "flow-calibrate --exposures-ms 5 --still a.tif --gain 1 -o rig.json",
        "report run",
        "export run",
        "train particles -o new.onnx --preview",
    ],
)
def test_a_command_replaces_its_own_results_and_those_of_the_first_release(cli, lab, root, command):
    if command.startswith("train"):
        pytest.importorskip("torch")
    shutil.copytree(root / "tests/stored/results-1", ".", dirs_exist_ok=True)
    for _ in range(2):
        done = cli(*command.split())
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("text", ["{},x_error,y_error\n", "\ufeff{}\r\n"])
def test_a_table_with_more_columns_or_from_a_spreadsheet_is_an_earlier_result(root, tmp_path, text):
    heading = (root / "tests/stored/results-1/track.csv").read_text().splitlines()[0]
    (tmp_path / "a.csv").write_bytes(text.format(heading).encode())
    assert formats.TABLE.is_earlier_result(tmp_path / "a.csv")


def test_the_results_of_the_slow_commands_are_recognised(root, tmp_path):
    write_psf(tmp_path / "a.psf.json", next(iter(NAMED.values())))
    assert formats.PSF.is_earlier_result(tmp_path / "a.psf.json")
    assert formats.LASER_CALIBRATION.is_earlier_result(root / "tests/stored/calibration-1.json")
    shutil.copy(root / "tests/stored/calibration-1.json", tmp_path / "beam.json")
    cv2.imwrite(tmp_path / "beam.png", np.dstack([MOVIE[0].astype(np.uint8)] * 3))  # as the first release did
    assert formats.BEAM_PICTURE.is_earlier_result(tmp_path / "beam.png")
    assert all(map(formats.MODEL.is_earlier_result, model_path("particles").parent.glob("*.onnx")))
    (figure := Figure(layout="constrained")).subplots().imshow(SPOT)
    for suffix in formats.PLOT.suffixes:
        figure.savefig(tmp_path / f"a{suffix}")
        assert formats.PLOT.is_earlier_result(tmp_path / f"a{suffix}")


def test_a_checkpoint_is_recognised_however_many_layers_it_has(tmp_path):
    torch = pytest.importorskip("torch")
    network = {f"layer{number}.weight": torch.zeros(1) for number in range(2000)}
    torch.save({"network": network, "optimiser": {}, "identity": "", "done": 1}, tmp_path / "ours")
    torch.save({"network": network}, tmp_path / "theirs")
    assert [formats.CHECKPOINT.is_earlier_result(tmp_path / name) for name in ("ours", "theirs")] == [True, False]


def test_a_class_that_looks_like_a_formula_stays_text(cli, lab):
    model = onnx.load("cells.onnx")
    card = model.metadata_props[0]
    card.value = card.value.replace('"name": "spot"', '"name": "=2+5"')
    onnx.save(model, "cells.onnx")
    assert cli("track", "mv.tif", "-o", "a.csv", "--model", "cells.onnx").returncode == 0
    particles = np.load("run/results/particles.npy")
    particles["class"] = "=2+5"
    np.save("run/results/particles.npy", particles)
    assert cli("export", "run").returncode == 0
    assert [set(pd.read_csv(name)["class"]) for name in ("a.csv", "run/csv/tracks.csv")] == [{"'=2+5"}] * 2
