"""`rtcontrol localize` and `rtcontrol beads`, on public and simulated movies."""

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import yaml
from scipy import ndimage
from scipy.spatial import KDTree

from rtcontrol.physics.psf.kinds import NAMED
from rtcontrol.physics.sensors import CameraNoise
from rtcontrol_models.molecules import test_scenes


def succeeds(run):
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_the_origami_are_where_picasso_found_them(cli, data, tmp_path):
    """Of the nine, seven blink within the hundred frames that the movie has."""
    succeeds(cli("localize", data / "picasso/testdata.raw", "-o", tmp_path / "o.hdf5", "--pixel-size-nm", 160))
    with h5py.File(tmp_path / "o.hdf5") as ours, h5py.File(data / "picasso/testdata_locs.hdf5") as theirs:
        ours, theirs = (pd.DataFrame(each["locs"][:]).query("frame < 100") for each in (ours, theirs))
    distances_px, _ = KDTree(ours[["frame", "x", "y"]]).query(theirs[["frame", "x", "y"]])
    assert (np.median(distances_px) < 0.01, distances_px.max() < 0.1) == (True, True)
    sites = [{*zip(each.x // 10, each.y // 10, strict=True)} for each in (ours, theirs)]
    assert (sites[0], len(sites[0])) == (sites[1], 7)
    assert np.abs(ours[["x", "y"]] % 10 - 5.5).max(axis=None) < 0.5
    about = next(yaml.safe_load_all((tmp_path / "o.yaml").read_text()))
    assert about == {"Width": 32, "Height": 32, "Frames": 100, "Pixelsize": 160}


def test_a_dense_movie_shows_no_grid(cli, data, tmp_path):
    (movie,) = (data / "dense_microtubules").glob("*.tif")
    succeeds(cli("localize", movie, "-o", tmp_path / "o.csv", "--pixel-size-nm", 100, "--image", tmp_path / "o.png"))
    places_px = pd.read_csv(tmp_path / "o.csv")[["x [nm]", "y [nm]"]].to_numpy() / 100
    assert len(places_px) > 30_000
    for period_px in (0.5, 1, 2, 4):  # the camera's pixels, and the network's cells
        ripple = 2 * np.abs(np.exp(2j * np.pi * places_px / period_px).mean(axis=0))
        assert ripple.max() < 0.1, period_px


@pytest.fixture(scope="module")
def drifting(tmp_path_factory):
    """25 molecules that blink for 300 frames, while the sample drifts by 150 nm in x."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("movie") / "drifting.tif"
    sites = np.stack(np.meshgrid(*[np.arange(8, 60, 12)] * 2), axis=-1).reshape(-1, 2) + rng.uniform(-2, 2, (25, 2))
    frames = []
    for number in range(300):
        lit = sites[rng.random(25) < 0.3] + (1.5 * number / 299, 0)
        molecules = np.column_stack([lit, np.full((len(lit), 2), (np.log(1.3), 3000))])
        frames.append(CameraNoise().read(30 + test_scenes.light_of(NAMED["ordinary"], molecules, (0, 0), 70)[:67], rng))
    tifffile.imwrite(path, frames)
    return path, sites


def test_the_table_has_thunderstorms_conventions_and_drift_is_removed(cli, drifting, tmp_path):
    movie, sites = drifting
    said = succeeds(cli("localize", movie, "-o", tmp_path / "o.csv", "--pixel-size-nm", 100, "--drift"))
    table = pd.read_csv(tmp_path / "o.csv")
    assert (table.frame.min(), table.frame.max(), "Drift: up to 1" in said) == (1, 300, True)
    distances_nm, _ = KDTree(100 * (sites + 0.5)).query(table[["x [nm]", "y [nm]"]])
    assert np.median(distances_nm) < 10
    assert table["intensity [photon]"].median() == pytest.approx(3000, rel=0.1)
    succeeds(cli("localize", movie, "-o", tmp_path / "m.csv", "--pixel-size-nm", 100, "--merge"))
    merged = pd.read_csv(tmp_path / "m.csv")
    assert len(merged) < 0.75 * len(table)
    assert merged["intensity [photon]"].sum() == pytest.approx(table["intensity [photon]"].sum(), rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "Give --pixel-size-nm"),
        (("--pixel-size-nm", 130, "--model", "deeploc-astigmatic"), "pixels of 100 nm, not 130"),
        (("--pixel-size-nm", 100, "--model", "deeploc-astigmatic"), "do not look like the PSF"),
        (("--pixel-size-nm", 100, "--model", "particles"), "particles"),
        (("--pixel-size-nm", 100, "--gain", 0), "--gain"),
    ],
)
def test_what_would_give_wrong_places_is_refused(cli, drifting, tmp_path, arguments, cause):
    run = cli("localize", drifting[0], "-o", tmp_path / "o.csv", *arguments)
    assert (run.returncode, cause in run.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_depths_are_recovered_with_a_model_made_from_a_measured_stack(cli, data, tmp_path):
    pytest.importorskip("torch")
    (path,) = (data / "astigmatic_psf").glob("*.tif")
    model, options = tmp_path / "own.onnx", ("--pixel-size-nm", 74)
    succeeds(cli("beads", path, "-o", model, *options, "--step-nm", 50, "--steps", 400, "--threads", 1))
    stack, rng = tifffile.imread(path).astype(float), np.random.default_rng(0)
    planes = np.tile(np.arange(22, 39), 6)  # ± 400 nm
    images = [ndimage.shift(stack[plane], rng.uniform(-3, 3, 2)).clip(0) / stack[30].sum() for plane in planes]
    tifffile.imwrite(tmp_path / "movie.tif", CameraNoise().read(20 + 8000 * np.array(images), rng))
    succeeds(cli("localize", tmp_path / "movie.tif", "-o", tmp_path / "o.csv", *options, "--model", model))
    table = pd.read_csv(tmp_path / "o.csv")
    assert table.frame.tolist() == list(range(1, len(planes) + 1))
    slope, _ = np.polyfit(50.0 * planes, table["z [nm]"], 1)
    scatter_nm = np.std(table["z [nm]"] - 50.0 * planes)
    assert (slope, scatter_nm < 25) == (pytest.approx(1, abs=0.03), True)


def test_a_stack_without_usable_beads_says_so(cli, tmp_path):
    rng, (z, y, x) = np.random.default_rng(0), np.indices((41, 60, 60))
    width = 1.3 * np.hypot(1, (z - 20) / 8)
    round_bead = 20_000 * np.exp(-((x - 30) ** 2 + (y - 30) ** 2) / 2 / width**2) / width**2 / 2 / np.pi
    for light, cause in ((0 * z, "no usable bead"), (round_bead, "alike above and below")):
        tifffile.imwrite(tmp_path / "s.tif", CameraNoise().read(20.0 + light, rng))
        run = cli("beads", tmp_path / "s.tif", "-o", tmp_path / "m.onnx", "--pixel-size-nm", 100, "--step-nm", 50)
        assert (run.returncode, cause in run.stderr, "s.tif" in run.stderr) == (1, True, True)


def test_a_part_of_a_movie_keeps_the_whole_movies_frames_and_positions(cli, drifting, tmp_path):
    movie, sites = drifting
    options = "--pixel-size-nm", 100, "--frames", "100:140", "--crop", "14,26,48,36", "--image", tmp_path / "o.tif"
    succeeds(cli("localize", movie, "-o", tmp_path / "o.csv", *options, "--image-pixel-nm", 20))
    table = pd.read_csv(tmp_path / "o.csv")
    distances_nm, _ = KDTree(100 * (sites + (1.1, 0.5))).query(table[["x [nm]", "y [nm]"]])
    assert (table.frame.min() in (101, 102), table.frame.max(), np.median(distances_nm) < 12) == (True, 140, True)
    counts = tifffile.imread(tmp_path / "o.tif")
    assert (counts.shape, counts.sum()) == ((180, 240), len(table))
    _, about = yaml.safe_load_all((tmp_path / "o.csv.yaml").read_text())
    assert (about["source"], about["selection"]["crop"], about["settings"]["model"]) == (
        str(movie),
        "14,26,48,36",
        "deeploc-2d",
    )


def test_a_saved_table_is_corrected_filtered_and_converted(cli, drifting, tmp_path):
    movie, sites = drifting
    succeeds(cli("localize", movie, "-o", tmp_path / "o.hdf5", "--pixel-size-nm", 100))
    for _ in range(2):  # its own results may be replaced
        options = "--drift", "--min-photons", 2900, "--image", tmp_path / "n.tif"
        said = succeeds(cli("reconstruct", tmp_path / "o.hdf5", "-o", tmp_path / "n.csv", *options))
    table, curve = pd.read_csv(tmp_path / "n.csv"), pd.read_csv(tmp_path / "n.drift.csv")
    distances_nm, _ = KDTree(100 * (sites + 0.5)).query(table[["x [nm]", "y [nm]"]])
    assert (np.median(distances_nm) < 8, table["intensity [photon]"].min() >= 2900, "by NeNA" in said) == (True,) * 3
    np.testing.assert_allclose(curve[["dx [nm]", "dy [nm]"]], np.outer(curve.frame - 1, (150 / 299, 0)), atol=4)
    said = succeeds(cli("reconstruct", tmp_path / "n.csv", "-o", tmp_path / "again.csv", "--drift"))
    assert "Drift: none" in said
    np.testing.assert_allclose(pd.read_csv(tmp_path / "again.csv"), table, atol=0.011)
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    for arguments, cause in ((["other.csv"], "has no 'x [nm]'"), (["n.csv", "--z-nm", 0, 1], "for 3D")):
        run = cli("reconstruct", tmp_path / arguments[0], *arguments[1:])
        assert (run.returncode, cause in run.stderr) == (1, True), run.stderr


def test_picassos_own_table_is_rendered(cli, data, tmp_path):
    path = data / "picasso/testdata_locs.hdf5"
    succeeds(cli("reconstruct", path, "--pixel-size-nm", 160, "--image", tmp_path / "o.tif", "--image-pixel-nm", 160))
    with h5py.File(path) as file:
        rows = file["locs"][:]
    expected, *_ = np.histogram2d(rows["y"], rows["x"], 32, [(-0.5, 31.5)] * 2)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "o.tif"), expected)
