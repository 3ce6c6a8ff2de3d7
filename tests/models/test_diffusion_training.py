"""Training DPD networks, and searching the recipes of every task."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from rtcontrol.inference.session import Model
from rtcontrol_models import search
from rtcontrol_models.tasks import training_for

SMALL = (
    'task = "diffusion"\nblocks = 1\nwidth = 8\nbatch = 2\ncrop_px = 64\nshapes = ["gaussian"]\nvalidation_clips = 2\n'
)


def test_the_shipped_weights_come_from_the_shipped_recipe():
    assert Model("dpd", "diffusion", "cpu").card.recipe == json.loads(json.dumps(asdict(training_for("dpd").recipe)))


def test_a_short_training_learns_to_rank_clips(tmp_path):
    (tmp_path / "a.toml").write_text(SMALL + 'flows = ["none"]\nnoise = 0\nparticles = [2000, 2000]\nsteps = 220')
    training = training_for(str(tmp_path / "a.toml"))
    training.run(tmp_path / "a.onnx", lambda *_: None)
    guessing = (7.5 - 0.3) / 4 / 1.948  # the mean error of always answering the middle of the range, in µm²/s
    assert np.abs(training.errors(tmp_path / "a.onnx")).mean() < guessing / 2


def test_v1_sees_only_the_mean_of_its_stack(cli, tmp_path):
    (tmp_path / "a.toml").write_text(SMALL + 'input = "average"\nstack = 6\nsteps = 2')
    assert cli("train", tmp_path / "a.toml", "-o", tmp_path / "a.onnx").returncode == 0
    training = training_for(str(tmp_path / "a.toml"))
    frames = list(training.dataset.stack(np.random.default_rng(0))[1])
    forwards, backwards = (training.spec.crops(each)[0] for each in (frames, frames[::-1]))
    assert forwards == pytest.approx(backwards, abs=1e-3)
    assert Model(str(tmp_path / "a.onnx"), "diffusion", "cpu").run(forwards[:1]).size == 1


def test_a_search_resumes_and_trains_with_the_values_of_least_root_error(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(
        search._ERRORS, "diffusion", lambda training, _: np.array([0, (training.recipe.width - 5) ** 2])
    )
    (tmp_path / "a.toml").write_text(SMALL + "steps = 2\n[search]\nwidth = [2, 30]\nkernel = { choices = [3, 5] }")
    train = ("train", tmp_path / "a.toml", "-o", tmp_path / "a.onnx", "--trial-steps", 1, "--search")
    printed = cli(*train, 2).stdout + cli(*train, 4).stdout
    trials = [line.replace(",", "").split() for line in printed.splitlines() if line.startswith("Trial")]
    assert [(each[1], float(each[2])) for each in trials] == [
        (f"{n + 1}:", abs(int(each[6]) - 5) / 2) for n, each in enumerate(trials)
    ]
    recipe = Model(str(tmp_path / "a.onnx"), "diffusion", "cpu").card.recipe
    assert (len(trials), recipe["steps"], abs(recipe["width"] - 5) / 2) == (4, 2, min(float(t[2]) for t in trials))
    (tmp_path / "a.toml").write_text(SMALL + "steps = 2")
    assert "another search" in cli(*train, 4).stderr


@pytest.mark.parametrize(
    ("recipe", "model", "most"), [("particles", "particles", 3), ("deeploc-astigmatic", "deeploc-astigmatic", 100)]
)
def test_the_other_tasks_have_errors_to_search_on(recipe, model, most):
    training = training_for(recipe)
    errors = search._ERRORS[training.recipe.task](training, model)
    assert len(errors) > 50
    assert 0 < np.median(errors) < most / 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[search]\nwidth = [8, 2]", "search.width"),
        ("[search]\nwidth = [2, 999]", "width is 999"),
        ("[search]\ncolour = [1, 2]", "colour is not a known key"),
        ("search = 3", "must be a table"),
        ('flows = ["swirl"]', "flows is"),
    ],
)
def test_a_bad_recipe_or_space_is_refused_before_training(cli, tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(SMALL + text)
    done = cli("train", tmp_path / "a.toml", "-o", tmp_path / "a.onnx", "--search", 2)
    assert (done.returncode, cause in done.stderr, (tmp_path / "a.search").exists()) == (1, True, False), done.stderr


def test_evaluate_puts_the_network_beside_the_spectral_estimator(cli, tmp_path):
    done = cli("evaluate", "dpd", "--scenes", 1, "-o", tmp_path / "a.png")
    (row,) = (line.split("|") for line in done.stdout.splitlines() if "gaussian" in line and "all" in line)
    assert max(float(cell.split("/")[0]) for cell in row[3:5]) < 0.2
