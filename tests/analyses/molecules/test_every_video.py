"""`localize` on every kind of video: the positions are right within their stated errors, or it says why not."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
import tifffile
import yaml
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from video_kinds import KINDS, video

from rtcontrol import InputError
from rtcontrol.analyses.molecules.file_job import LocalizeJob
from rtcontrol.analyses.molecules.reconstruction import Reconstruction
from rtcontrol.analyses.molecules.settings import MoleculeSettings
from rtcontrol.runtime.file_runner import run_file
from rtcontrol.storage.videos.opening import open_video

# What must be said about a video whose spots the default model cannot localise.
CAUSES = {
    "tetrapod": "do not fit the model",
    "pores_compressed": "Lossy compression",
    "pores_mosaic": "Bayer mosaic",
    "pores_truncated": "truncated|damaged",
}
ANY_CAUSE = "do not fit the model|Lossy compression|Bayer mosaic|truncated|damaged|too small"
FAINT = 500  # photons; a molecule that is on for a part of an exposure may be missed


def localize(path, folder, pixel_nm=100, choice=None, model="deeploc-2d", **steps):
    job = LocalizeJob(MoleculeSettings(model=model, provider="cpu"), pixel_nm, (896, 896), Reconstruction(**steps), {})
    said = run_file(job, path, [folder / "o.csv", None], choice or {})
    return pd.read_csv(folder / "o.csv"), list(yaml.safe_load_all((folder / "o.csv.yaml").read_text()))[1], said


def matched(table, truth, pixel_nm):
    """The pairs within 250 nm, and the Jaccard index."""
    truth = truth.assign(true_x=(truth.x + 0.5) * pixel_nm[0], true_y=(truth.y + 0.5) * pixel_nm[1])
    pairs = []
    for frame, true in truth.groupby("frame"):
        found = table[table.frame == frame + 1]
        distances = cdist(found[["x [nm]", "y [nm]"]], true[["true_x", "true_y"]])
        rows, columns = linear_sum_assignment(np.where(distances < 250, distances, 1e6))
        pairs += [(found.index[r], true.index[c], distances[r, c]) for r, c in zip(rows, columns, strict=True)]
    ours, theirs, errors_nm = zip(*(pair for pair in pairs if pair[2] < 250), strict=True)
    photons = truth.get("photons", pd.Series(np.inf, truth.index))
    is_alone = pd.Series(True, truth.index)
    if "z_um" in truth:  # two dyes of one simulated nuclear pore are too close to be told apart
        points = np.column_stack([truth.true_x, truth.true_y, 1000 * truth.frame])
        is_alone &= KDTree(points).query(points, 2)[0][:, 1] > 150
    missed = ((photons > FAINT) & is_alone).drop(list(theirs)).sum()
    pairs = table.loc[list(ours)].assign(error_nm=errors_nm, true_photons=photons[list(theirs)].to_numpy())
    return pairs, len(pairs) / (len(table) + missed)


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_video_is_right_or_refused(tmp_path, name):
    kind, known = KINDS[name], video(name)
    height_nm = 1000 * known.pixel_size_um if kind.content == "molecules" and known.pixel_size_um else 100
    pixel_nm, choice = (height_nm * known.pixel_aspect, height_nm), {}
    try:
        if kind.content != "molecules":  # a part is enough, and quicker
            rows, columns = open_video(known.path).first().shape
            width, height = min(columns, 192), min(rows, 192)
            choice = {"frames": ":12", "crop": f"{(columns - width) // 2},{(rows - height) // 2},{width},{height}"}
        model = "deeploc-astigmatic" if name == "pores_astigmatic" else "deeploc-2d"
        table, about, said = localize(known.path, tmp_path, pixel_nm[0], choice, model)
    except InputError as error:
        table, about, said = None, {"problem": str(error)}, str(error)
    if about["problem"] or name in CAUSES:
        assert re.search(CAUSES.get(name, ANY_CAUSE), said)
        assert kind.content != "molecules" or name in CAUSES
        assert not re.search(r"nm by (FRC|NeNA)", said)
    elif kind.content == "nothing":
        assert len(table) <= 2
    elif kind.content != "molecules":  # small, bright particles are spots too, but they give no resolution
        assert about["resolution_nm"] is None
        assert kind.content != "speckle" or len(table) <= 2
    elif known.positions is not None:
        table = table[table["intensity [photon]"] < 30_000]  # the truth leaves out the fiducial
        pairs, jaccard = matched(table, known.positions.reset_index(), pixel_nm)
        assert jaccard >= 0.98
        # The median of a 2D distance is 1.177 standard errors.
        assert np.median(pairs.error_nm / pairs["uncertainty_xy [nm]"]) < 1.2 * 1.177
        if about["camera"]["photons"] == "calibrated" and np.isfinite(pairs.true_photons).all():
            assert np.median(pairs["intensity [photon]"] / pairs.true_photons) == pytest.approx(1, abs=0.1)
        assert (about["camera"]["photons"] == "uncalibrated") == ("uncalibrated" in said)
    else:
        assert len(table) > 0


def test_an_emccd_is_recognised_by_its_noise(tmp_path):
    _, about, _ = localize(video("emccd_haze").path, tmp_path)
    assert (about["camera"]["emccd"], about["camera"]["photons"]) == (True, "calibrated")


def test_a_measured_psf_is_not_split(tmp_path):
    table, *_ = localize(video("real_psf").path, tmp_path)
    assert table.groupby("frame").size().tolist() == [9] * 20
    assert table["intensity [photon]"].median() == pytest.approx(20_000, rel=0.15)  # some lie beyond 1.3 µm


@pytest.mark.parametrize("name", ["jump", "fiducial"])
def test_drift_is_removed_and_a_fiducial_does_not_set_the_resolution(tmp_path, name):
    known = video(name)
    table, about, said = localize(known.path, tmp_path, drift=True)
    molecules = table[table["intensity [photon]"] < 30_000]
    distances_nm, _ = KDTree(100 * (known.positions[["x0", "y0"]] + 0.5)).query(molecules[["x [nm]", "y [nm]"]])
    assert (np.median(distances_nm) < 6, np.mean(distances_nm > 150) < 0.002) == (True, True)
    assert about["resolution_nm"] == pytest.approx(11, abs=2)
    assert ("from one fiducial" in said) == (name == "fiducial")


def test_a_loop_gives_the_figures_of_one_round(tmp_path):
    frames = np.array([each.copy() for each in itertools.islice(open_video(video("jump").path), 300)])
    figures = []
    for rounds in (1, 3):
        tifffile.imwrite(tmp_path / "loop.tif", np.tile(frames, (rounds, 1, 1)))
        table, about, _ = localize(tmp_path / "loop.tif", tmp_path, merge=True)
        figures.append((len(table), about["resolution_nm"]))
    assert (figures[1], about["repeated_frames"]) == (pytest.approx(figures[0], rel=0.05), 600)
