"""The molecule networks, through the common trainer."""

import numpy as np
import pytest

from rtcontrol.analyses.molecules.settings import MoleculeSettings
from rtcontrol_models.molecules.deeploc import DeepLoc
from rtcontrol_models.molecules.evaluation import localise


@pytest.mark.parametrize(("filters", "count"), [(48, 2_564_218), (6, 40_564)])
def test_deeploc_has_the_published_size(filters, count):
    assert sum(each.numel() for each in DeepLoc(filters).parameters()) == count


@pytest.mark.parametrize("network", ["swift", "fd-deeploc"])
def test_a_recipe_for_own_optics_gives_a_model_that_runs(cli, tmp_path, network):
    recipe = f'task = "molecules"\nnetwork = "{network}"\nfilters = 8\nsteps = 2\n'
    (tmp_path / "r.toml").write_text(recipe + '[optics]\npixel_size_nm = 110\naberrations_nm = {"2,2" = [80]}\n')
    run = cli("train", tmp_path / "r.toml", "-o", tmp_path / "m.onnx", "--threads", 1)
    assert run.returncode == 0, run.stderr
    frames = np.random.default_rng(0).poisson(30, (3, 37, 50))
    assert len(localise(MoleculeSettings(model=str(tmp_path / "m.onnx")), frames, 110)) == 3
