"""The shipped molecule models, on movies that are drawn from the optics' formula."""

from dataclasses import replace

import numpy as np
import pytest

from rtcontrol import InputError
from rtcontrol.analyses.molecules.settings import MoleculeSettings
from rtcontrol.physics.psf.kinds import NAMED
from rtcontrol.physics.sensors import CameraNoise
from rtcontrol_models.molecules import evaluation, test_scenes
from rtcontrol_models.molecules.test_scenes import Condition

ASTIGMATIC = NAMED["astigmatic"]


def localise(model, frames, **options):
    return evaluation.localise(MoleculeSettings(model=model), frames, **options)


@pytest.fixture(scope="module")
def sparse():
    return list(evaluation.movies(ASTIGMATIC, evaluation.CONDITIONS[0], 1100, seed=1))


def test_our_model_is_near_the_bound_and_knows_its_errors(sparse):
    score = evaluation.score("deeploc-astigmatic", sparse, 100)
    bound_nm = np.sqrt(
        np.square(evaluation.bound_nm(ASTIGMATIC, sparse, evaluation.CONDITIONS[0])[:, 1:]).sum(axis=1).mean()
    )
    assert score.jaccard >= 0.98
    assert score.rmse_nm <= min(35, 1.2 * bound_nm)
    assert 0.92 < score.coverage < 0.98


def test_lite_reaches_the_papers_figures(sparse):
    score = evaluation.score("deeploc-lite", sparse[:4], 100)
    assert (score.jaccard >= 0.98, score.rmse_nm <= 41) == (True, True)


def test_most_molecules_in_a_crowd_are_found():
    score = evaluation.score(
        "deeploc-astigmatic", list(evaluation.movies(ASTIGMATIC, evaluation.CONDITIONS[-1], 500, 1)), 100
    )
    assert (score.jaccard > 0.62, score.coverage > 0.85) == (True, True)


@pytest.mark.parametrize("em_gain", [None, 200])
@pytest.mark.parametrize("width_px", [0.75, 1.3, 2.4])
def test_the_2d_model_takes_any_usual_width_and_measures_the_camera_itself(width_px, em_gain):
    rng, psf = np.random.default_rng(0), NAMED["ordinary"]
    chip, score = CameraNoise(500, 0.05, 30 if em_gain else 1.5, em_gain), evaluation.Score()
    grid = np.stack(np.meshgrid(np.arange(12, 70, 22), np.arange(12, 70, 22)), axis=-1).reshape(-1, 2)
    truth = [
        np.column_stack([grid + rng.uniform(-1, 1, grid.shape), np.full((9, 2), (np.log(width_px), 2000))])
        for _ in range(80)
    ]
    frames = np.array([chip.read(20 + test_scenes.light_of(psf, each, (0, 0), 70), rng) for each in truth])
    for table, molecules in zip(tables := localise("deeploc-2d", frames), truth, strict=True):
        score.add(table, molecules, 100)
    found = np.concatenate(tables)
    assert (score.jaccard > 0.98, 0.9 < score.coverage < 0.99) == (True, True)
    assert np.median(found["width_um"]) == pytest.approx(width_px / 10, rel=0.05)
    assert np.median(found["photons"]) == pytest.approx(2000, rel=0.1)


@pytest.mark.parametrize("model", ["deeploc-2d", "deeploc-astigmatic"])
def test_noise_hot_pixels_and_a_flat_frame_hold_next_to_nothing(model):
    frames = CameraNoise().read(np.full((20, 101, 90), 30.0), np.random.default_rng(0))
    assert sum(map(len, localise(model, frames))) <= 2
    frames[:, 40, 40] += 3000
    assert sum(map(len, localise(model, frames))) <= 3
    assert sum(map(len, localise(model, 0 * frames[:2]))) == 0


def optics(**aberrations):
    terms = {name[1:].replace("_", ",").replace("m", "-"): [nm] for name, nm in aberrations.items()}
    return replace(ASTIGMATIC, microscope=replace(ASTIGMATIC.microscope, aberrations_nm=terms))


@pytest.mark.parametrize(
    "psf",
    [optics(z2_2=0), optics(z2_m2=70), optics(z2_2=150), NAMED["saddle-point"]],
    ids=["none", "turned", "stronger", "saddle"],
)
def test_other_optics_are_refused_rather_than_given_depths(psf):
    clip = test_scenes.movie(psf, Condition("", (0, 0), 0.03, (4000, 12_000)), 16, np.random.default_rng(0), side=128)
    with pytest.raises(InputError, match="do not look like the PSF"):
        localise("deeploc-astigmatic", clip.frames)


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((64, 64), {"pixel_nm": 130}, "pixels of 100 nm, not 130"),
        ((64, 64), {"corner_px": (2000, 0)}, "beyond the 2048 px sensor"),
        ((8, 64), {}, "too small"),
    ],
)
def test_a_pixel_size_or_a_place_that_the_model_was_not_made_for_is_refused(shape, options, cause):
    with pytest.raises(InputError, match=cause):
        localise("deeploc-astigmatic", np.zeros((1, *shape)), **options)
